"""Direct solves at λ = 0: certified values, and least norm whatever the columns' units."""

import numpy as np
import pytest

import sparsetik as st
from sparsetik.spectral.least_squares import LeastSquares
from tests.reference import FORMS, draw, error
from tests.regression_data import NIST, certified_digits, nist


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["auto", "direct"])
@pytest.mark.parametrize("name", NIST)
def test_nist_files_get_nine_digits_however_the_columns_are_scaled(name, method, form, data, rng):
    A, b, certified = nist(data, name)
    norms = np.linalg.norm(A, axis=0)
    spreads = [10 ** rng.uniform(-decades, decades, norms.size) for decades in (0, 1, 3, 8, 20, 60)]
    for scales in [*spreads, *(spread / norms for spread in spreads)]:
        x = st.solve(FORMS[form](A * scales), b, 0, method=method).x
        assert certified_digits(x * scales, certified) >= 9


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(30, 12), (8, 25)])
def test_rank_deficient_problems_get_the_least_norm_in_the_users_units(dtype, shape, rng):
    A = draw(rng, (shape[0], 5), dtype) @ draw(rng, (5, shape[1]), dtype) * 10 ** rng.uniform(-2, 2, shape[1])
    A[:, 2] = 0
    b = draw(rng, shape[0], dtype)
    assert error(st.solve(A, b, 0, method="direct").x, np.linalg.pinv(A, rtol=1e-12) @ b) < 1e-10
    assert st.degrees_of_freedom(A, 0).value == 5


@pytest.mark.parametrize("scale", [1e-25, 1e-9, 1e9, 1e25])
def test_repeated_columns_in_extreme_units_leave_the_others_alone(scale, rng):
    base, b = draw(rng, (20, 4)), draw(rng, 20)
    first, second, *rest = np.linalg.lstsq(base, b)[0]
    A = np.column_stack([scale * base[:, 0], base[:, 1:], 2 * scale * base[:, 0], base[:, 1]])
    exact = [first / 5 / scale, second / 2, *rest, 2 * first / 5 / scale, second / 2]
    np.testing.assert_allclose(st.solve(A, b, 0, method="direct").x, exact, rtol=1e-9)


def test_a_large_column_hides_no_other_in_single_precision(rng):
    A = draw(rng, (200, 5), np.float32) * np.float32([1e7, 1, 1, 1, 1])
    x = np.float32([1e-7, 1, 2, 3, 4])
    np.testing.assert_allclose(st.solve(A, A @ x, 0, method="direct").x, x, rtol=1e-4)


def test_a_huge_column_hides_no_other_under_a_penalty(rng):
    A, b, scales = draw(rng, (40, 5)), draw(rng, 40), np.array([1e18, 1, 1, 1, 1])
    exact = np.linalg.solve(A.T @ A + np.diag(scales**-2), A.T @ b) / scales
    np.testing.assert_allclose(st.solve(A * scales, b, 1.0, method="direct").x, exact, rtol=1e-10)


def test_an_operators_rounding_is_not_taken_for_a_small_column(rng):
    response = np.fft.rfft([1.0, 2.0, 1.0], 31)

    def product(x):
        return np.tile(np.fft.irfft(np.fft.rfft(x) * response, 31)[:20], 2)

    A, b = np.transpose([product(unit) for unit in np.eye(31)]), draw(rng, 40)
    A[:20] += np.eye(20, 31)
    solver = LeastSquares(A, np.finfo(float).eps, lambda x: product(x) + np.r_[x[:20], np.zeros(20)])
    assert error(solver.solve(b), np.linalg.lstsq(A, b)[0]) < 1e-9
