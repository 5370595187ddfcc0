"""The other rules against their definitions, computed from dense solves."""

import pickle
from functools import cache

import numpy as np
import pytest
import scipy.linalg

import sparsetik as st
from benchmarks.problems import gaussian_blur, signal
from tests.reference import bare, dense, error, tikhonov

SIZE, NOISE = 300, 0.01
GRID = np.geomspace(3e-3, 300, 201)
A = gaussian_blur(SIZE, 3)
B = A @ signal(SIZE) + NOISE * np.random.default_rng(2).standard_normal(SIZE)
GAMMAS = {"identity": None, "difference": st.Difference(SIZE), "sparse": st.Difference(SIZE, 2).to_sparse()}
everywhere = pytest.mark.parametrize(("gamma", "method"), [(g, m) for g in GAMMAS for m in ("direct", "hybrid")])


@cache
def definitions(name):
    """Each criterion on GRID."""
    gamma = np.eye(SIZE) if name == "identity" else dense(GAMMAS[name])
    shares, vectors = scipy.linalg.eigh(A.T @ A, A.T @ A + gamma.T @ gamma)
    denominators = shares + GRID[:, None] ** 2 * (1 - shares)
    x, factors = (vectors.T @ A.T @ B / denominators) @ vectors.T, shares / denominators
    residuals, t = x @ A.T - B, np.log(GRID)
    misfit, size = np.linalg.norm(residuals, axis=1), np.linalg.norm(x @ gamma.T, axis=1)
    du, dv = np.gradient(np.log(misfit), t), np.gradient(np.log(size), t)
    power = np.abs(np.fft.rfft(residuals)[:, 1:]) ** 2
    ranked = len(gamma)
    return {
        "upre": misfit**2 + 2 * NOISE**2 * factors.sum(axis=1),
        "quasi": np.linalg.norm(np.gradient(x, t, axis=0) @ gamma.T, axis=1),
        "lcurve": (np.gradient(du, t) * dv - du * np.gradient(dv, t)) / np.hypot(du, dv) ** 3,
        "reml": (misfit**2 + (GRID * size) ** 2) * np.exp(-np.log(1 - factors[:, :ranked]).mean(axis=1)),
        "ncp": np.linalg.norm(np.cumsum(power, 1) / power.sum(1)[:, None] - np.arange(1, 151) / 150, axis=1),
        "trace": factors.sum(axis=1),
    }


@everywhere
@pytest.mark.parametrize("rule", ["upre", "quasi", "lcurve", "reml", "ncp"])
def test_each_rule_minimises_its_definition(rule, gamma, method):
    values = definitions(gamma)[rule]
    dips = [i for i in range(2, GRID.size - 2) if values[i] < min(values[i - 1], values[i + 1])]
    if not dips:
        pytest.skip("the criterion has no minimum in the range of the table")
    best = min(dips, key=values.__getitem__)
    result = st.solve(bare(A), B, rule, gamma=GAMMAS[gamma], method=method, noise=NOISE if rule == "upre" else None)
    near = abs(np.log(result.lam / GRID[best])) < 0.1
    assert near or np.interp(result.lam, GRID, values) - values[best] < 0.01 * abs(values[best])


@everywhere
def test_targets_are_met(gamma, method):
    options = {"gamma": GAMMAS[gamma], "method": method, "prior": 0.1}
    lam = st.solve(bare(A), B, st.target_freedom(40), **options).lam
    assert lam == pytest.approx(np.interp(-40, -definitions(gamma)["trace"], GRID), rel=0.1)
    matrix = np.eye(SIZE) if gamma == "identity" else GAMMAS[gamma]
    size = 1e3 * np.linalg.norm(matrix @ (st.solve(A, B, 0.3, **options).x - 0.1))
    result = st.solve(
        bare(A), 1e3 * (B - A @ np.full(SIZE, 0.1)), st.target_norm(size), gamma=GAMMAS[gamma], method=method
    )
    assert np.linalg.norm(matrix @ result.x) == pytest.approx(size, rel=2e-3)


@pytest.mark.parametrize("method", ["direct", "hybrid"])
def test_a_target_out_of_reach_says_so(method):
    for target in (st.target_norm(100), st.target_freedom(4)):
        with pytest.warns(st.LambdaWarning, match="no λ meets"):
            result = st.solve(np.diag([1.0, 2, 3]), [1, 2, 3], target, method=method)
        np.testing.assert_allclose(result.x, 1, rtol=1e-5)


@everywhere
def test_the_noise_is_estimated(gamma, method):
    result = st.solve(A, B, gamma=GAMMAS[gamma], method=method)
    assert result.noise == pytest.approx(NOISE, rel=0.12)
    assert pickle.loads(pickle.dumps(result)).noise == result.noise


def test_known_spreads_set_lambda():
    result = st.solve(A, B, noise=0.02, prior_std=0.5)
    assert (result.lam, result.noise) == (0.04, 0.02)
    with pytest.raises(ValueError, match="needs noise="):
        st.solve(A, B, prior_std=0.5)


def test_a_search_limit_is_not_an_optimum_with_a_general_gamma():
    x, blur = signal(SIZE), gaussian_blur(SIZE, 1)
    tall = np.vstack([blur, blur])
    b = tall @ x + 1e-7 * np.random.default_rng(0).standard_normal(2 * SIZE)
    assert error(st.hybrid(tall, b, gamma=st.Gradient(SIZE)).x, x) < 1e-5


def test_a_few_heavy_weights_do_not_mislead_the_search(rng):
    matrix, x, weights = rng.standard_normal((400, 200)), rng.standard_normal(200), np.r_[[1e10] * 3, np.ones(397)]
    b = matrix @ x + 0.1 * rng.standard_normal(400) / weights**0.5
    assert error(st.hybrid(matrix, b, weights=weights, gamma=st.Gradient(200)).x, x) < 0.02


@pytest.mark.parametrize("lam", ["auto", "gcv", "lcurve", "discrepancy", 0.1])
@pytest.mark.parametrize("method", ["direct", "hybrid"])
def test_plots_mark_the_chosen_lambda(lam, method, tmp_path):
    result = st.solve(A, B, lam, method=method, noise=NOISE if lam == "discrepancy" else None)
    result.plot().savefig(tmp_path / "all.png", dpi=20)
    if lam == 0.1:
        with pytest.raises(ValueError, match="no rule"):
            result.plot("lcurve")
    else:
        ((misfit, size),) = result.plot("lcurve").axes[0].lines[1].get_xydata()
        assert (misfit, size) == pytest.approx((result.residual_norm, np.linalg.norm(result.x)), rel=0.05)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.filterwarnings("ignore::sparsetik.LambdaWarning")
def test_a_search_does_not_chase_rounding_errors_to_a_huge_lambda(seed):
    rng, gamma = np.random.default_rng(seed), st.Gradient((3, 4))
    A = rng.standard_normal((30, 12), np.float32)
    b = A @ np.repeat(np.float32([1, 0, 2]), 4) + rng.standard_normal(30, np.float32)
    result = st.hybrid(A, b, "quasi", gamma=gamma)
    assert result.lam < 1e5
    assert error(result.x, tikhonov(A, b, result.lam, gamma.to_dense())) < 1e-3
