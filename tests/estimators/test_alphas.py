import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import sparsetik as st
from sparsetik.estimators import Ridge
from tests.estimators.models import CONTAINERS, SHAPES, best_alpha, reference, regression
from tests.reference import draw, error, influence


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


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml"])
def test_an_end_of_the_range_is_named(rule, rng):
    X, y = regression(rng, (50, 3), noise=0)
    model = Ridge(rule).fit(X, y)
    assert model.status_ is st.Status.NO_NOISE
    assert error(model.predict(X), y) < 1e-8
    y = draw(rng, 50)
    y -= 0.99 * (Ridge(0).fit(X, y).predict(X))
    assert Ridge(rule).fit(X, y).status_ is st.Status.NO_SIGNAL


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


def test_many_targets_get_the_alphas_that_they_would_alone(rng):
    X = draw(rng, (700, 6))
    targets = X @ draw(rng, (6, 90)) * np.geomspace(0.01, 10, 90) + draw(rng, (700, 90))
    alone = [Ridge().fit(X, target).alpha_ for target in targets.T[::7]]
    np.testing.assert_allclose(Ridge().fit(X, targets).alpha_[::7], alone, rtol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_leave_one_out_finds_a_shallow_minimum(seed):
    rng = np.random.default_rng(seed)
    X = draw(rng, (200, 6))
    y = X @ draw(rng, 6) + 0.3 * draw(rng, 200)

    def score(alpha):
        H = influence(X, alpha**0.5)
        return np.sum(((y - H @ y) / (1 - H.diagonal())) ** 2)

    assert Ridge(fit_intercept=False).fit(X, y).alpha_ == pytest.approx(best_alpha(score), rel=0.15)


def test_uneven_weights_do_not_hide_the_noise_from_the_iterative_search(rng):
    X, beta = draw(rng, (400, 600)) * (rng.random((400, 600)) < 0.05), draw(rng, 600)
    y, weights = X @ beta + 5 * draw(rng, 400), np.exp(2 * draw(rng, 400))
    auto, gcv = (Ridge(rule, method="iterative").fit(X, y, weights / weights.max()) for rule in ("auto", "gcv"))
    assert error(auto.coef_, beta) < 0.9 * error(gcv.coef_, beta)
