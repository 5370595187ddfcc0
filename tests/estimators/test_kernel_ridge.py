import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge as Peer
from sklearn.metrics.pairwise import laplacian_kernel, linear_kernel, polynomial_kernel, rbf_kernel

from sparsetik import ConvergenceWarning
from sparsetik.estimators import KernelRidge, Ridge
from tests.estimators.models import best_alpha
from tests.reference import draw, error

METHODS = ["direct", "iterative"]
KERNELS = {
    "linear": ({"kernel": "linear"}, linear_kernel),
    "polynomial": ({"kernel": "poly", "gamma": 0.3, "degree": 2}, lambda X, Y: polynomial_kernel(X, Y, 2, 0.3)),
    "gaussian": ({"gamma": 0.3}, lambda X, Y: rbf_kernel(X, Y, 0.3)),
    "callable": ({"kernel": laplacian_kernel}, laplacian_kernel),
    **{
        f"matern {nu}": ({"kernel": "matern", "gamma": 0.125, "nu": nu}, Matern(2.0, nu=nu))
        for nu in (0.5, 1.5, 2.5, 0.8)
    },
}


def wavy(rng, size, features=3, noise=0.2):
    X = draw(rng, (size, features))
    return X, 10 + np.sin(2 * X[:, 0]) * X[:, -1] + noise * draw(rng, size)


def bordered(K, y, alpha, weights):
    """The dual coefficients, then the intercept."""
    ones = np.ones((len(y), 1))
    return np.linalg.solve(np.block([[K + np.diag(alpha / weights), ones], [ones.T, 0]]), np.append(y, 0))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("method", METHODS)
def test_kernels_match_the_bordered_system(name, method, rng):
    (options, kernel), (X, y), new = KERNELS[name], wavy(rng, 100 if name == "matern 0.8" else 400), draw(rng, (30, 3))
    weights = rng.uniform(0.2, 3, len(y))
    model = KernelRidge([0.1, 3], method=method, **options).fit(X, np.column_stack([y, 1e-6 * y]), weights)
    for alpha, prediction in zip([0.1, 3], (model.predict(new) * [1, 1e6]).T, strict=True):
        exact = bordered(kernel(X, X), y, alpha, weights)
        assert error(prediction - 10, kernel(new, X) @ exact[:-1] + exact[-1] - 10) < (
            1e-8 if method == "direct" else 1e-3
        )


@pytest.mark.parametrize("features", [5, 150])
@pytest.mark.parametrize("name", ["linear", "polynomial", "gaussian", "matern 0.5"])
def test_sparse_samples_give_the_dense_fit(name, features, rng):
    X = scipy.sparse.random_array((60, features), density=0.3, rng=rng)
    y, options = draw(rng, 60), {"kernel": KERNELS[name][0].get("kernel", "gaussian"), "nu": KERNELS[name][0].get("nu")}
    forms = X, scipy.sparse.csr_matrix(X), X.toarray()
    predictions = [KernelRidge(0.1, **options).fit(fitted, y).predict(new) for fitted in forms for new in forms]
    np.testing.assert_allclose(predictions, [predictions[-1]] * 9, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_without_an_intercept_it_is_scikit_learns(method, rng):
    X, y = wavy(rng, 700)
    model = KernelRidge(0.05, kernel="rbf", gamma=0.5, fit_intercept=False, method=method, rtol=1e-8).fit(X, y)
    assert error(model.dual_coef_, Peer(0.05, kernel="rbf", gamma=0.5).fit(X, y).dual_coef_) < 1e-7
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("alpha", ["auto", "reml", 1.0])
@pytest.mark.parametrize("name", ["gaussian", "linear"])
def test_a_constant_is_predicted_everywhere(method, alpha, name, rng):
    model = KernelRidge(alpha, method=method, kernel=name).fit(draw(rng, (50, 2)), np.full(50, 100))
    np.testing.assert_array_equal(model.predict(100 * draw(rng, (20, 2))), 100)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 5, 30])
def test_identical_samples_predict_their_mean(method, size, rng):
    y = draw(rng, size)
    np.testing.assert_allclose(
        KernelRidge(method=method).fit(np.ones((size, 2)), y).predict([[3, 0], [1, 1]]), y.mean()
    )


def test_leave_one_out_matches_refitting(rng):
    X, y = wavy(rng, 40)
    K, others = rbf_kernel(X, gamma=0.3), ~np.eye(40, dtype=bool)

    def score(alpha):
        fits = [bordered(K[np.ix_(kept, kept)], y[kept], alpha, np.ones(39)) for kept in others]
        return sum((y[row] - K[row, others[row]] @ fit[:-1] - fit[-1]) ** 2 for row, fit in enumerate(fits))

    assert KernelRidge(gamma=0.3).fit(X, y).alpha_ == pytest.approx(best_alpha(score), rel=0.02)


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml"])
def test_the_linear_kernel_is_ridge(rule, rng):
    X = 1e6 + draw(rng, (60, 5))
    y = (X - 1e6) @ draw(rng, 5) + 2 * draw(rng, 60)
    kernel, ridge = KernelRidge(rule, kernel="linear").fit(X, y), Ridge(rule).fit(X, y)
    assert kernel.alpha_ == pytest.approx(ridge.alpha_, rel=0.02)
    assert error(kernel.predict(X), ridge.predict(X)) < 1e-3


@pytest.mark.parametrize("rule", ["gcv", "reml"])
@pytest.mark.parametrize(
    ("kernel", "features", "noise"), [("gaussian", 2, 0.1), ("gaussian", 8, 0.3), ("matern", 3, 0.3)]
)
def test_the_iterative_rules_agree_with_the_direct_ones(rule, kernel, features, noise, rng):
    X, y = wavy(rng, 900, features, noise)
    targets = np.column_stack([y, y + 0.5 * draw(rng, 900)])
    direct, iterative = (KernelRidge(rule, kernel=kernel, method=name).fit(X, targets) for name in METHODS)
    np.testing.assert_allclose(iterative.alpha_, direct.alpha_, rtol=0.35)
    assert error(iterative.predict(X) - 10, direct.predict(X) - 10) < 0.04


@pytest.mark.parametrize("kernel", ["gaussian", "matern"])
def test_noise_free_data_end_the_search_within_reach(kernel, rng):
    X, y = wavy(rng, 700, features=2, noise=0)
    model = KernelRidge(kernel=kernel, method="iterative").fit(X, y)
    assert model.status_.converged
    assert error(model.predict(X) - 10, y - 10) < 1e-3


def test_the_default_width_follows_the_units(rng):
    X, y = wavy(rng, 80)
    assert error(KernelRidge().fit(1e9 + 1e4 * X, y).predict(1e9 + 1e4 * X), KernelRidge().fit(X, y).predict(X)) < 1e-6


def test_no_penalty_interpolates(rng):
    X, y = wavy(rng, 30)
    assert error(KernelRidge(0).fit(X[[*range(30), 0]], y[[*range(30), 0]]).predict(X), y) < 1e-8


@pytest.mark.parametrize("count", [2, 64])
def test_a_large_fit_never_holds_the_kernel_matrix(count, threads, rng):
    X, y = wavy(rng, 6000)
    threads(count)
    tracemalloc.start()
    model = KernelRidge(0.1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 4
    assert error(y - model.predict(X), 0.1 * model.dual_coef_) < 1e-3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "cubic"}, "must be one of"),
        ({"degree": 2}, "no use for degree"),
        ({"kernel": "linear", "gamma": 1}, "no use for gamma"),
        ({"kernel": "poly", "degree": 0.5}, "positive integer"),
        ({"gamma": 0}, "positive number"),
        ({"kernel": lambda x, y: 1.0}, "each pair of rows"),
        ({"kernel": lambda x, y: x[:, :1] + 0 * y[:, 0]}, "not symmetric"),
        ({"kernel": lambda x, y: np.cos(3 * x @ y.T), "alpha": 0.01}, "not positive semidefinite"),
        ({"alpha": "plugin"}, "must be one of"),
    ],
)
def test_kernel_ridge_refuses_with_the_reason(options, message, method, rng):
    with pytest.raises(ValueError, match=message):
        KernelRidge(method=method, **options).fit(*wavy(rng, 30))


@pytest.mark.parametrize("method", METHODS)
def test_copies_do_not_hide_the_noise(method, rng):
    (X, y), counts = wavy(rng, 300, features=2), rng.integers(2, 6, 300)
    once, weighted = (KernelRidge(kernel="matern", method=method).fit(X, y, weights) for weights in (None, counts))
    repeated = KernelRidge(kernel="matern", method=method).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.alpha_ == pytest.approx(counts.mean() * once.alpha_, rel=0.5)
    assert error(repeated.predict(X), weighted.predict(X)) < 1e-9


def test_replicates_that_agree_by_chance_are_still_observations(rng):
    X = rng.integers(0, 4, (200, 1))
    y = rng.random(200) < np.array([0.1, 0.9, 0.2, 0.8])[X[:, 0]]
    assert KernelRidge().fit(X, y).alpha_ == KernelRidge("loo").fit(X, y).alpha_


@pytest.mark.parametrize("alpha", ["auto", 0, 1e-3])
def test_the_linear_kernel_keeps_a_feature_in_small_units(alpha, rng):
    X = draw(rng, (100, 2)) * [1e8, 1]
    assert error(KernelRidge(alpha, kernel="linear").fit(X, X[:, 1]).predict(X), X[:, 1]) < 1e-4


@pytest.mark.parametrize("features", [4, 50])
def test_the_linear_kernels_attributes_give_its_predictions(features, rng):
    X, y, weights = 3 + draw(rng, (30, features)), draw(rng, (30, 2)), rng.uniform(0.2, 3, 30)
    model = KernelRidge([0, 2], kernel="linear").fit(X, y, weights)
    assert error(X @ model.X_fit_.T @ model.dual_coef_ + model.intercept_, model.predict(X)) < 1e-9


def test_an_alpha_that_rounding_swamps_is_reported(rng):
    X = draw(rng, (100, 2)) * [1e4, 1]
    with pytest.warns(ConvergenceWarning, match="rounding"):
        assert not KernelRidge(1, kernel="poly", gamma=1).fit(X, X[:, 1]).status_.converged


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("nu", "features", "alpha"), [(0.5, 2, 1e-8), (1.5, 1, 1e-8), (1.5, 3, 1e-6), (2.5, 5, 1e-5)])
def test_a_matern_kernel_in_few_dimensions_takes_a_tiny_alpha(nu, features, alpha, intercept, rng):
    (X, y), weights = wavy(rng, 900, features), rng.uniform(0.2, 3, 900)
    X[:20] = X[20:40]
    options = {"kernel": "matern", "nu": nu, "fit_intercept": intercept}
    direct, iterative = (KernelRidge(alpha, method=name, **options).fit(X, y, weights) for name in METHODS)
    assert error(iterative.dual_coef_, direct.dual_coef_) < 1e-4
    assert error(iterative.predict(X), direct.predict(X)) < 1e-3


def test_a_small_alpha_enlarges_the_gaussian_kernels_preconditioner(rng):
    X, y = wavy(rng, 1500, features=4)
    exact = bordered(rbf_kernel(X, gamma=0.25), y, 1e-4, np.ones(1500))
    assert error(KernelRidge(1e-4, gamma=0.25, method="iterative").fit(X, y).dual_coef_, exact[:-1]) < 1e-4


@pytest.mark.parametrize("options", [{}, {"gamma": 0.1}, {"kernel": "matern", "nu": 0.5, "gamma": 0.1}])
@pytest.mark.parametrize("spread", [0, 1, 1e7])
def test_a_time_stamp_among_sparse_features_gives_the_dense_fit(options, spread, rng):
    X, y = draw(rng, (60, 150)) * (rng.random((60, 150)) < 0.05), draw(rng, 60)
    X[:, 7] = 1.7e9 + spread * rng.integers(0, 3, 60)
    full, sparse = (KernelRidge(0.1, **options).fit(form, y) for form in (X, scipy.sparse.csr_array(X)))
    assert error(sparse.predict(scipy.sparse.csr_array(X)), full.predict(X)) < 1e-5


def test_copies_do_not_hide_the_noise_beside_true_replicates(rng):
    X = draw(rng, (300, 2))
    X[:100] = X[100:200]
    y, counts = np.sin(2 * X[:, 0]) + 0.2 * draw(rng, 300), rng.integers(1, 6, 300)
    repeated = KernelRidge().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert repeated.alpha_ == pytest.approx(KernelRidge().fit(X, y, counts).alpha_, rel=1e-6)


def test_uneven_weights_do_not_hide_the_noise_from_the_iteration(rng):
    (X, y), (new, truth) = wavy(rng, 700), wavy(rng, 500, noise=0)
    weights = np.exp(2 * draw(rng, 700))
    direct, iterative = (error(KernelRidge(method=name).fit(X, y, weights).predict(new), truth) for name in METHODS)
    assert iterative < 1.2 * direct


def test_single_precision_gives_way_where_its_products_round_too_much(rng):
    y = draw(rng, 130)
    model = KernelRidge(1e-8, method="iterative").fit(np.zeros((130, 2)), y)
    assert error(model.dual_coef_, 1e8 * (y - y.mean())) < 1e-4


def test_the_linear_kernels_memory_is_linear_in_the_targets(rng):
    X, y = draw(rng, (10, 3)), draw(rng, (10, 3000))
    tracemalloc.start()
    predictions = KernelRidge(1.0, kernel="linear", fit_intercept=False).fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * y.nbytes
    assert error(predictions, Peer(1.0).fit(X, y).predict(X)) < 1e-9
