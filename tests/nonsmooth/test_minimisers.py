"""Every method finds the minimum that SciPy, scikit-learn or a convex solver finds."""

import numpy as np
import pytest
import scipy.optimize

import sparsetik as st
from tests.nonsmooth.reference import minimiser, objective
from tests.reference import FORMS, draw, error, tikhonov


def assert_as_good(result, exact, *problem, **options):
    assert result.converged
    assert objective(result.x, *problem, **options) <= objective(exact, *problem, **options) * (1 + 1e-6)
    assert result.optimality < 1e-4


def nnls(A, b, lam):
    size = A.shape[1]
    return scipy.optimize.nnls(np.vstack([A, lam * np.eye(size)]), np.r_[b, np.zeros(size)], maxiter=10**5)[0]


def blocks(rng, shape):
    return np.kron(rng.random([2] * len(shape)), np.ones([size // 2 for size in shape])).ravel()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lam", [0, 0.7])
def test_nonnegative_least_squares(rng, method, form, lam):
    A, b = draw(rng, (40, 25)), draw(rng, 40)
    result, exact = st.solve(FORMS[form](A), b, lam, bounds=(0, None), method=method), nnls(A, b, lam)
    assert error(result.x, exact) < 2e-6
    assert np.array_equal(result.x == 0, exact == 0)
    assert result.residual_norm == pytest.approx(np.linalg.norm(A @ result.x - b))


def test_badly_scaled_columns(rng, method):
    scales = np.logspace(-5, 5, 25)
    A, b = draw(rng, (40, 25)), draw(rng, 40)
    assert error(scales * st.solve(A * scales, b, 0, bounds=(0, None), method=method).x, nnls(A, b, 0)) < 1e-5


@pytest.mark.parametrize("lam", [1e-2, 1e-4])
def test_an_ill_conditioned_problem_is_handed_to_newton(rng, lam):
    A, x = st.gallery.shaw(80)[:2]
    b = A @ np.maximum(x - 0.5, 0) + 1e-3 * draw(rng, 80)
    assert error(st.solve(A, b, lam, bounds=(0, None)).x, nnls(A, b, lam)) < 1e-6


@pytest.mark.parametrize("shape", [(60, 20), (30, 80)])
@pytest.mark.parametrize("ratio", [1.0, 0.4])
def test_lasso_and_elastic_net_have_scikit_learns_zeros(rng, method, shape, ratio):
    linear_model = pytest.importorskip("sklearn.linear_model")
    A, alpha = draw(rng, shape), 0.1
    b = A[:, :5].sum(axis=1) + 0.3 * draw(rng, len(A))
    exact = linear_model.ElasticNet(alpha, l1_ratio=ratio, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(A, b)
    lams = np.sqrt([2 * len(A) * alpha * ratio, len(A) * alpha * (1 - ratio)])
    terms = [st.Term(None, lams[0], "l1"), st.Term(None, lams[1], "l2")]
    options = {"lam": lams[0], "penalty": "l1"} if ratio == 1 else {"penalty": terms}
    result = st.solve(A, b, method=method, **options)
    assert_as_good(result, exact.coef_, A, b, terms)
    assert np.array_equal(result.x == 0, exact.coef_ == 0)


@pytest.mark.parametrize("shape", [(30,), (8, 6), (4, 4, 4)])
@pytest.mark.parametrize("bounds", [(None, None), (0.3, 0.7)])
def test_total_variation(rng, method, shape, bounds):
    x, gradient = blocks(rng, shape), st.Gradient(shape, spacing=np.arange(1, len(shape) + 1))
    A = draw(rng, (x.size - 5, x.size))
    b, terms = A @ x + 0.1 * draw(rng, len(A)), [(gradient, 1.0, "tv")]
    result = st.solve(A, b, 1.0, gamma=gradient, penalty="tv", bounds=bounds, method=method, rtol=1e-7)
    assert_as_good(result, minimiser(A, b, terms, bounds=bounds), A, b, terms)


def test_everything_at_once(rng, method):
    A, b, weights, prior = draw(rng, (30, 24)), draw(rng, 30), rng.random(30), 0.1 * draw(rng, 24)
    weights[3], bounds = 0, (-0.2 * rng.random(24), 0.25)
    terms = [
        st.Term(st.Gradient((6, 4)), 0.4, "tv"),
        st.Term(None, 0.5, "l1"),
        st.Term(draw(rng, (5, 24)), 0.3, "l1"),
        st.Term(st.Laplacian((6, 4)), 0.1, "l2"),
        st.Term(None, 0.2, "l2"),
    ]
    exact = minimiser(A, b, terms, weights, prior, bounds)
    options = {"weights": weights, "prior": prior, "bounds": bounds, "x0": 50 * draw(rng, 24), "rtol": 1e-7}
    result = st.solve(A, np.where(weights == 0, np.nan, b), penalty=terms, method=method, **options)
    assert_as_good(result, exact, A, b, terms, weights, prior)
    assert result.lam == (0.4, 0.5, 0.3, 0.1, 0.2)
    assert np.all((bounds[0] <= result.x) & (result.x <= bounds[1]))
    assert result.history.objective[-1] == pytest.approx(objective(result.x, A, b, terms, weights, prior), rel=1e-4)


@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect", "zero"])
@pytest.mark.parametrize("kind", ["tv", "l1", "l2"])
def test_deblurring(rng, iterations_only, boundary, kind):
    psf, weights = rng.random((3, 2)), rng.random(56) + 0.2
    blur, weights[20] = st.Blur(psf / psf.sum(), (8, 7), boundary), 0
    image = blur @ (rng.random(blur.shape[1]) < 0.3) + 0.05 * draw(rng, 56)
    terms = [(None if kind == "l1" else st.Gradient(blur.domain_shape), 0.3, kind)]
    exact = minimiser(blur, image, terms, weights, bounds=(0, 0.8)).reshape(blur.domain_shape)[blur.frame]
    options = {"boundary": boundary, "weights": weights.reshape(8, 7), "penalty": kind, "bounds": (0, 0.8)}
    for rtol in (1e-3, 1e-5):
        assert error(st.deblur(image.reshape(8, 7), psf, 0.3, rtol=rtol, **options).x, exact) < max(5 * rtol, 3e-4)


@pytest.mark.parametrize("kind", ["l1", "tv"])
def test_complex_numbers_are_shrunk_by_their_magnitude(rng, kind):
    A, b, gamma = draw(rng, (20, 12), complex), draw(rng, 20, complex), st.Gradient((4, 3)) if kind == "tv" else None
    result = st.solve(A, b, 3.0, gamma=gamma, penalty=kind)
    assert_as_good(result, minimiser(A, b, [(gamma, 3.0, kind)]), A, b, [(gamma, 3.0, kind)])
    assert kind == "tv" or (result.x == 0).any()


def test_a_power_below_one_ends_at_a_local_minimum_with_the_true_support(rng, method):
    A, x = draw(rng, (40, 100)), np.r_[1 + rng.random(6), np.zeros(94)]
    b = A @ x + 0.05 * draw(rng, 40)
    result = st.solve(A, b, 1.0, penalty="l0.5", method=method)
    assert result.status is st.Status.LOCAL_MINIMUM
    assert np.array_equal(result.x != 0, x != 0)
    np.testing.assert_allclose(2 * (b - A @ result.x) @ A[:, :6], 0.5 * result.x[:6] ** -0.5, rtol=1e-3)


def test_bounds_that_do_not_bind_change_nothing(rng, method):
    A, b, gamma = draw(rng, (20, 12)), draw(rng, 20), draw(rng, (7, 12))
    assert error(st.solve(A, b, 2, gamma=gamma, bounds=(-99, 99), method=method).x, tikhonov(A, b, 2, gamma)) < 2e-6


@pytest.mark.parametrize("x0", [None, [5.0, 0.0, 1.0]])
def test_of_several_minimisers_the_nearest_to_the_prior_is_given(method, x0):
    result = st.solve([[1.0, 2.0, -1.0]], [5.0], 0, bounds=(0, None), x0=x0, method=method)
    np.testing.assert_allclose(result.x, [1, 2, 0], atol=1e-5)
    np.testing.assert_allclose(st.solve([[1.0, 1.0]], [2.0], 0, penalty="l1", method=method).x, [1, 1])
