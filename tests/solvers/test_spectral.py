import numpy as np
import pytest

import sparsetik as st
from benchmarks.problems import with_spectrum
from tests.reference import FORMS, dense, draw, influence


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(90, 60), (60, 90)])
def test_randomized_svd_matches_the_dense_one(form, dtype, shape, rng):
    left, right = (np.linalg.qr(draw(rng, (size, 60), dtype))[0] for size in shape)
    values = 0.7 ** np.arange(60)
    A = (left * values @ right.conj().T).astype(dtype)
    u, s, vh = st.randomized_svd(FORMS[form](A), 8)
    assert u.dtype == vh.dtype == dtype
    np.testing.assert_allclose(s, values[:8], rtol=1e-5)
    np.testing.assert_allclose(u.conj().T @ u, np.eye(8), atol=1e-5)
    assert np.linalg.norm(A - u * s @ vh, 2) == pytest.approx(values[8], rel=1e-3)


def test_randomized_svd_refuses_an_impossible_rank():
    with pytest.raises(ValueError, match="from 1 to 3"):
        st.randomized_svd(np.eye(3), 4)


@pytest.mark.parametrize("gamma", [None, st.Difference(20, 2)])
def test_small_problems_get_the_exact_trace(gamma, rng):
    A, weights = draw(rng, (30, 20)), rng.random(30) * (np.arange(30) > 3)
    H = influence(np.sqrt(weights)[:, None] * A, 2.0, None if gamma is None else dense(gamma))
    assert st.degrees_of_freedom(A, 2.0, gamma, weights).value == pytest.approx(np.trace(H))
    assert st.degrees_of_freedom(A, 0.0, gamma, weights).value == pytest.approx(20)


@pytest.mark.parametrize(("boundary", "edge"), [("reflect", "free"), ("periodic", "periodic")])
def test_a_diagonal_problem_gets_the_exact_trace(boundary, edge):
    A, gamma = st.Blur(st.gaussian_psf(1), (9, 8), boundary), st.Gradient((9, 8), boundary=edge)
    assert st.degrees_of_freedom(A, 0.1, gamma).value == pytest.approx(np.trace(influence(dense(A), 0.1, dense(gamma))))


INDEX = np.arange(1.0, 8193)


@pytest.mark.parametrize(("values", "lam"), [(0.8**INDEX, 1e-2), (1 / INDEX, 0.05), (INDEX**-0.25, 0.15)])
def test_sampled_traces_are_within_rtol_with_honest_errors(values, lam):
    exact = np.sum(values**2 / (values**2 + lam**2))
    estimates = [st.degrees_of_freedom(with_spectrum(values), lam, seed=seed) for seed in range(6)]
    assert all(estimate.probes and abs(estimate.value / exact - 1) < 0.01 for estimate in estimates)
    assert np.sqrt(np.mean([((estimate.value - exact) / estimate.stderr) ** 2 for estimate in estimates])) < 2


@pytest.mark.parametrize("values", [0.6**INDEX, INDEX**-0.1])
def test_sampled_traces_with_a_general_gamma(values):
    penalties = np.linspace(1, 2, INDEX.size)
    estimate = st.degrees_of_freedom(with_spectrum(values), 0.1, with_spectrum(penalties))
    assert estimate.value == pytest.approx(np.sum(values**2 / (values**2 + 0.01 * penalties**2)), rel=0.01)
