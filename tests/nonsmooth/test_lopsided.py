"""Where the data or the penalty is faint beside the other, x moves slowly, and that is not to pass for convergence."""

import numpy as np
import pytest
import scipy.optimize

import sparsetik as st
from tests.nonsmooth.reference import minimiser
from tests.reference import dense, draw, error, noisy

GRADIENT = st.Gradient((6, 6))


@pytest.fixture
def few_data(rng):
    """A and b, both exact in single precision."""
    A = draw(rng, (18, 36)).astype(np.float32)
    b = noisy(A @ (np.repeat([1.0, 2.0, 0.5], 12) + 0.1 * rng.random(36)), 0.02, rng).astype(np.float32)
    return A.astype(float), b.astype(float)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(None, None), (0, None)])
def test_faint_total_variation_decides_what_the_data_leave_open(few_data, method, dtype, bounds):
    (A, b), lam = few_data, 2e-4
    options = {"gamma": GRADIENT, "penalty": "tv", "bounds": bounds, "method": method, "rtol": 1e-4}
    result = st.solve(A.astype(dtype), b.astype(dtype), lam, x0=(np.linalg.pinv(A) @ b).astype(dtype), **options)
    assert error(result.x, minimiser(A, b, [(GRADIENT, lam, "tv")], bounds=bounds, unit=lam**2)) < 1e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_faint_squared_penalty_does_so_too(few_data, method, dtype):
    (A, b), lam = few_data, 2e-4
    exact = scipy.optimize.nnls(np.vstack([A, lam * dense(GRADIENT)]), np.pad(b, (0, GRADIENT.shape[0])))[0]
    options = {"gamma": GRADIENT, "bounds": (0, None), "method": method, "rtol": 1e-4, "maxiter": 10**4}
    result = st.solve(A.astype(dtype), b.astype(dtype), lam, **options)
    assert error(result.x, exact) < 1e-3


def test_a_clean_scan_from_few_views_is_not_left_at_the_quadratic_fit(iterations_only):
    beam, truth = st.gallery.tomography(24, 8)[:2]
    scan, gradient = beam @ truth.ravel(), st.Gradient((24, 24))
    result = st.solve(beam, scan, gamma=gradient, penalty="tv", rtol=3e-3)
    assert error(result.x.ravel(), minimiser(beam, scan, [(gradient, result.lam, "tv")], unit=result.lam**2)) < 0.03


def test_the_lambda_of_an_exact_fit_follows_the_units(rng):
    A, options = draw(rng, (7, 12)), {"gamma": st.Gradient((3, 4)), "penalty": "tv"}
    b = A @ np.repeat([1.0, 0.0, -0.5, 2.0], 3)
    plain, scaled = st.solve(A, b, **options), st.solve(A, 1e8 * b, **options)
    assert not plain.noise
    assert scaled.lam == pytest.approx(1e4 * plain.lam)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_data_decide_what_a_heavy_penalty_leaves_open(rng, method, dtype):
    A = rng.random((30, 6)).astype(dtype)
    b, x0 = noisy(A @ np.full(6, 0.25), 0.3, rng).astype(dtype), (0.5 + 3e-8 * draw(rng, 6)).astype(dtype)
    result = st.solve(A, b, 1e4, gamma=st.Difference(6), bounds=(-1, 1), x0=x0, method=method, rtol=1e-4)
    sums = A.sum(axis=1)
    np.testing.assert_allclose(result.x, sums @ b / (sums @ sums), rtol=1e-3)


def test_an_answer_of_zero_survives_underflow(method):
    A, x0 = np.random.default_rng(14).random((30, 6)).astype(np.float32), np.full(6, 1e-8, np.float32)
    result = st.solve(A, np.zeros(30, np.float32), 1e-3, gamma=st.Difference(6), bounds=(0, None), x0=x0, method=method)
    assert np.abs(result.x).max() < 1e-14


@pytest.mark.parametrize("lam", [2e-4, 1e-5])
def test_newtons_method_does_not_stop_at_a_corner_of_a_faint_lasso(rng, lam):
    for _ in range(4):
        A, b = draw(rng, (18, 36)), draw(rng, 18)
        result = st.solve(A, b, lam, penalty="l1", method="direct", rtol=1e-3, x0=np.linalg.pinv(A) @ b)
        assert error(result.x, minimiser(A, b, [(None, lam, "l1")], unit=lam**2)) < 3e-3


def test_an_ordinary_noisy_scan_is_not_taken_for_a_crawl(rng):
    beam, truth = st.gallery.tomography(128, 90)
    result = st.reconstruct(noisy(beam @ truth.ravel(), 0.02, rng), beam, penalty="tv", bounds=(0, None))
    assert result.iterations < 120
    assert error(result.x, truth) < 0.1
