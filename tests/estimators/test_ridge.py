import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.optimize import nnls
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import sparsetik as st
from sparsetik.estimators import KernelRidge, Ridge
from tests.estimators.search import best_alpha
from tests.reference import draw, error, tikhonov
from tests.regression_data import NIST, certified_digits, nist, prostate

SHAPES = [(40, 8), (25, 60)]
CONTAINERS = [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix]


def regression(rng, shape, density=0.4, noise=1.0):
    X = (1 + draw(rng, shape)) * (rng.random(shape) < density) * np.geomspace(2, 0.1, shape[1])
    return X, 5 + X @ draw(rng, shape[1]) + noise * draw(rng, shape[0])


def reference(X, y, alpha, weights=1.0):
    """The intercept, then the coefficients."""
    design = np.column_stack([np.ones(len(X)), X])
    scales = np.maximum(np.abs(design).max(axis=0), 1)
    return tikhonov(design / scales, y, alpha**0.5, np.diag(1 / scales)[1:], weights) / scales


@pytest.mark.parametrize(
    "estimator", [Ridge(), Ridge("gcv"), Ridge(1.0), KernelRidge(), KernelRidge(0.1, kernel="matern")], ids=repr
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert not {item["check_name"]: item["exception"] for item in results if item["status"] == "failed"}
    assert len(results) > 50


@pytest.mark.parametrize("estimator", [Ridge(), KernelRidge()], ids=repr)
def test_estimators_work_in_a_pipeline_and_a_grid_search(estimator, rng):
    X, y = regression(rng, (150, 5), noise=0.1)
    pipeline = make_pipeline(StandardScaler(), estimator)
    name = f"{pipeline.steps[1][0]}__alpha"
    assert GridSearchCV(pipeline, {name: [1e4, "auto"]}).fit(X, y).best_params_ == {name: "auto"}


def test_scikit_learn_is_imported_only_on_use_and_asked_for_if_missing():
    script = (
        "import sys; from sparsetik import *; assert 'sklearn' not in sys.modules; "
        "sys.modules['sklearn'] = None; import sparsetik.estimators"
    )
    failure = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "pip install scikit-learn" in failure.splitlines()[-1]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("method", ["direct", "iterative"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1, 1e5])
def test_a_given_alpha_matches_a_dense_solve(container, method, shape, scale, rng):
    X, y = regression(rng, shape)
    X[:, 1] *= scale
    X[:, 2] += 1e6
    weights, alphas = 3 * rng.random(len(y)) * (np.arange(len(y)) > 1), [0.5, 20]
    model = Ridge(alphas, method=method).fit(container(X), np.column_stack([y, -y]), weights)
    for target, alpha, coefficients, prediction in zip(
        (y, -y), alphas, model.coef_, model.predict(container(X)).T, strict=True
    ):
        exact = reference(X - X[0], target, alpha, weights)
        assert error(coefficients, exact[1:]) < (1e-9 if method == "direct" else 2e-6)
        assert error(prediction, exact[0] + (X - X[0]) @ exact[1:]) < (1e-8 if method == "direct" else 1e-5)


@pytest.mark.parametrize("rule", ["auto", "gcv", "reml"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1e5, 1e10])
def test_sparse_features_in_huge_units_give_the_dense_fit(rule, shape, scale, rng):
    X, y = regression(rng, shape)
    X[:, 1] *= scale
    weights = 3 * rng.random(len(y))
    full, sparse = (Ridge(rule).fit(matrix, y, weights) for matrix in (X, scipy.sparse.csr_array(X)))
    assert sparse.alpha_ == pytest.approx(full.alpha_, rel=1e-2)
    exact = reference(X, y, sparse.alpha_, weights)
    assert error(sparse.predict(X), exact[0] + X @ exact[1:]) < 2e-6


@pytest.mark.parametrize("shape", [(30000, 3000), (4000, 20000)])
def test_a_large_sparse_fit_stays_sparse_and_ignores_a_columns_huge_units(shape, rng):
    X = scipy.sparse.random_array(shape, density=3e5 / np.prod(shape), format="csr", rng=rng)
    y, weights = 5 + X @ draw(rng, shape[1]) + 3 * draw(rng, shape[0]), rng.uniform(0.5, 1, shape[0])
    plain = Ridge().fit(X, y, weights)
    X = X @ scipy.sparse.diags_array(np.r_[1e5, np.ones(shape[1] - 1)])
    tracemalloc.start()
    model = Ridge().fit(X, y, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(shape) / 4
    assert model.alpha_ == pytest.approx(plain.alpha_, rel=0.1)
    residuals = weights * (y - model.predict(X))
    assert abs(residuals.sum()) < 1e-6
    assert error((X.T @ residuals)[1:], model.alpha_ * model.coef_[1:]) < 1e-4


@pytest.mark.parametrize("container", CONTAINERS[:2])
@pytest.mark.parametrize("shape", SHAPES)
def test_leave_one_out_matches_refitting(container, shape, rng):
    X, y = regression(rng, shape, noise=3)
    weights = rng.uniform(0.3, 1.5, len(y))

    def score(alpha):
        errors = []
        for row, lost in enumerate(np.diag(np.minimum(weights, 1))):
            fit = reference(X, y, alpha, weights - lost)
            errors.append(y[row] - fit[0] - X[row] @ fit[1:])
        return weights @ np.square(errors)

    assert Ridge("loo").fit(container(X), y, weights).alpha_ == pytest.approx(best_alpha(score), rel=0.02)


@pytest.mark.parametrize("rule", ["gcv", "reml"])
@pytest.mark.parametrize(("shape", "noise"), [((40, 8), 2), ((40, 60), 4), ((300, 4), 0.02)])
def test_gcv_and_reml_match_their_definitions(rule, shape, noise, rng):
    X, y = regression(rng, shape, noise=noise)
    contrasts = scipy.linalg.null_space(np.ones((1, len(y)))).T
    squares, vectors = np.linalg.eigh(contrasts @ X @ X.T @ contrasts.T)
    squares, energies = np.maximum(squares, 0), (vectors.T @ contrasts @ y) ** 2

    def score(alpha):
        left = alpha / (squares + alpha)
        return energies @ left**2 / left.sum() ** 2 if rule == "gcv" else np.log(energies @ left) - np.log(left).mean()

    model = Ridge(rule).fit(X, y)
    assert model.alpha_ == pytest.approx(best_alpha(score), rel=0.03)
    assert model.status_ is st.Status.CONVERGED


@pytest.mark.parametrize("rule", ["gcv", "reml"])
@pytest.mark.parametrize("shape", [(1500, 300), (600, 900)])
def test_the_iterative_rules_agree_with_the_direct_ones(rule, shape, rng):
    X, y = regression(rng, shape, density=0.03, noise=3)
    weights = 1 + (rng.random(len(y)) < 0.02)
    direct, iterative = (
        Ridge(rule, method=name).fit(scipy.sparse.csr_array(X), y, weights) for name in ("direct", "iterative")
    )
    assert iterative.alpha_ == pytest.approx(direct.alpha_, rel=0.15)


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml", "plugin"])
def test_a_weight_is_a_frequency(rule, rng):
    X, y = regression(rng, (30, 6))
    counts = rng.integers(0, 4, 30)
    weighted, repeated = Ridge(rule).fit(X, y, counts), Ridge(rule).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.alpha_ == pytest.approx(repeated.alpha_, rel=1e-9)
    assert error(weighted.coef_, repeated.coef_) < 1e-9


def test_each_target_gets_its_own_alpha(rng):
    X, y = regression(rng, (60, 8))
    targets = np.column_stack([y, y + 5 * draw(rng, 60), np.full(60, 7.0)])
    model, alone = Ridge().fit(X, targets), [Ridge().fit(X, target) for target in targets.T]
    np.testing.assert_allclose(model.alpha_, [each.alpha_ for each in alone], rtol=0.01)
    np.testing.assert_array_equal(model.predict(X)[:, 2], 7)


def plug_in(X, beta, variance):
    omega = np.linalg.pinv(X.T @ X / len(X))
    return variance * np.trace(omega) / (beta @ omega @ beta + 3 * variance * np.trace(omega @ omega) / len(X))


@pytest.mark.parametrize("intercept", [False, True])
def test_the_plug_in_matches_its_formula(intercept, rng):
    X, y = regression(rng, (40, 8))
    centred, response = X - intercept * X.mean(axis=0), y - intercept * y.mean()
    beta, (residual,), *_ = np.linalg.lstsq(centred, response)
    alpha = Ridge("plugin", fit_intercept=intercept).fit(X, y).alpha_
    assert alpha == pytest.approx(plug_in(centred, beta, residual / (32 - intercept)), rel=1e-9)


@pytest.mark.parametrize("size", [0.1, 1, 3])
def test_the_plug_ins_target_has_less_risk_than_least_squares(size, rng):
    X, beta = draw(rng, (30, 6)) * np.geomspace(1, 0.1, 6), size * draw(rng, 6)
    targets = (X @ beta)[:, None] + draw(rng, (30, 4000))
    ridge, plain = (
        np.sum((Ridge(alpha, fit_intercept=False).fit(X, targets).predict(X).T - X @ beta) ** 2, axis=1)
        for alpha in (plug_in(X, beta, 1.0), 0.0)
    )
    assert np.mean(plain - ridge) > 3 * np.std(plain - ridge) / np.sqrt(4000)


def test_the_plug_in_itself_can_have_more_risk_than_least_squares(rng):
    X = np.ones((30, 1))
    mean = 3 / np.sqrt(30)
    targets = mean + draw(rng, (30, 10000))
    ridge, plain = ((Ridge(alpha, fit_intercept=False).fit(X, targets).coef_ - mean) ** 2 for alpha in ("plugin", 0.0))
    assert np.mean(ridge - plain) > 3 * np.std(ridge - plain) / 100


@pytest.mark.parametrize("container", CONTAINERS[:2])
@pytest.mark.parametrize("alpha", [2.0, "auto"])
def test_positive_coefficients_match_nnls(container, alpha, rng):
    X, y = regression(rng, (50, 12))
    model = Ridge(alpha, positive=True).fit(container(X), y)
    exact = nnls(np.vstack([X - X.mean(axis=0), model.alpha_**0.5 * np.eye(12)]), np.r_[y - y.mean(), np.zeros(12)])[0]
    assert model.coef_.min() == 0
    assert error(model.coef_, exact) < 1e-5
    assert model.predict(X).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("container", CONTAINERS[:2])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_penalty_gives_the_least_norm_fit(container, shape, rng):
    X, y = regression(rng, shape)
    X = np.column_stack([X, np.eye(3)[np.arange(len(y)) % 3], np.full(len(y), 0.1), X[:, 0]])
    exact = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    assert error(Ridge(0).fit(container(X), y).coef_, exact) < 1e-9


@pytest.mark.parametrize("name", NIST)
def test_nist_files_get_nine_digits(name, data, rng):
    A, b, certified = nist(data, name)
    for decades in (0, 2, 8):
        scales = 2.0 ** np.round(3.3 * rng.uniform(-decades, decades, A.shape[1] - 1))
        model = Ridge(0).fit(A[:, 1:] * scales, b)
        assert certified_digits(np.r_[model.intercept_, model.coef_ * scales], certified) >= 9


def test_the_prostate_data_give_the_published_column(data):
    X, y = prostate(data)
    published = [0.420, 0.238, -0.046, 0.162, 0.227, 0.000, 0.040, 0.133]
    result = st.solve(X, y, st.target_freedom(5))
    assert result.lam**2 == pytest.approx(24.1764, abs=1e-3)
    for coefficients in (result.x, Ridge(24.1764, fit_intercept=False).fit(X, y).coef_):
        np.testing.assert_array_equal(coefficients.round(3), published)


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml"])
def test_an_end_of_the_range_is_named(rule, rng):
    X, y = regression(rng, (50, 3), noise=0)
    model = Ridge(rule).fit(X, y)
    assert model.status_ is st.Status.NO_NOISE
    assert error(model.predict(X), y) < 1e-8
    y = draw(rng, 50)
    y -= 0.99 * (Ridge(0).fit(X, y).predict(X))
    assert Ridge(rule).fit(X, y).status_ is st.Status.NO_SIGNAL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "nonnegative"),
        ({"alpha": "best"}, "must be one of"),
        ({"alpha": [1, 2]}, "one for each of 1"),
        ({"alpha": "plugin"}, "more samples than parameters"),
        ({"alpha": "loo", "positive": True}, "without bounds"),
        ({"alpha": "loo", "method": "iterative"}, "needs the direct method"),
        ({"positive": True, "method": "direct"}, "no direct solution"),
        ({"fit_intercept": "no"}, "True or False"),
    ],
)
def test_ridge_refuses_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        Ridge(**options).fit(np.eye(4), np.arange(4))


def test_leave_one_out_refuses_a_matrix_that_is_too_large():
    with pytest.raises(ValueError, match="above the limit"):
        Ridge("loo").fit(scipy.sparse.eye_array(20000), np.arange(20000))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("method", ["direct", "iterative"])
@pytest.mark.parametrize("rounded", [False, True])
def test_copies_do_not_hide_the_noise_from_a_wide_model(container, method, rounded, rng):
    X, y = regression(rng, (60, 80), noise=3)
    y, copied = y.round() if rounded else y, np.tile(np.arange(60), 4)
    once = Ridge(method=method).fit(X, y)
    for data in ((container(X), y, np.full(60, 4)), (container(X[copied]), y[copied])):
        assert Ridge(method=method).fit(*data).alpha_ == pytest.approx(4 * once.alpha_, rel=0.05)


@pytest.mark.parametrize("alpha", ["auto", 1.0])
def test_a_time_stamp_in_single_precision_does_not_hide_the_other_features(alpha, rng):
    X, y = regression(rng, (25, 60))
    X = np.column_stack([1.7e9 + 1e7 * draw(rng, 25), X]).astype(np.float32)
    single, double = (Ridge(alpha).fit(X.astype(dtype), y) for dtype in (np.float32, float))
    assert error(single.coef_, double.coef_) < 1e-4
