"""Every method gives the minimiser, to the accuracy that was asked for."""

import numpy as np
import pylops
import pytest
import scipy.io
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, lsmr, lsqr

import sparsetik as st
from tests.reference import FORMS, ITERATIVE, METHODS, bare, dense, draw, error, tikhonov

each_method = pytest.mark.parametrize("method", METHODS)


@each_method
@pytest.mark.parametrize("seed", range(40))
def test_random_combinations_match_a_dense_solve(method, seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice([np.float64, np.float32, np.complex128, np.complex64])
    rows, columns = rng.integers(3, 40, 2)
    A, b, lam = draw(rng, (rows, columns), dtype), draw(rng, rows, dtype), rng.choice([0, 0.1, 3])
    weights = rng.random(rows).astype(np.float32) * (rng.random(rows) < 0.9)
    gammas = [None, st.Difference(columns, 2), st.Gradient(columns), draw(rng, (rng.integers(1, 50), columns), dtype)]
    gamma = gammas[rng.integers(4)]
    options = {"weights": weights, "prior": draw(rng, columns, dtype)}
    options = {name: value for name, value in options.items() if rng.random() < 0.5}
    if rng.random() < 0.5:
        options["x0"] = 10 * draw(rng, columns, dtype)
    if rng.random() < 0.4 and method != "direct":
        options["preconditioner"] = scipy.sparse.diags_array(rng.uniform(0.3, 3, columns))
    wrap = FORMS[rng.choice(list(FORMS))]
    if wrap is bare and np.finfo(dtype).bits == 32 and gamma is not None:
        gamma = None  # A user's single-precision operator cannot be lifted to double when Γ calls for it.
    exact = tikhonov(
        A, b, lam, None if gamma is None else dense(gamma), options.get("weights", 1), options.get("prior", 0)
    )
    gamma = wrap(gamma) if isinstance(gamma, np.ndarray) else gamma
    result = st.solve(wrap(A), b, lam, gamma=gamma, method=method, **options)
    assert result.converged
    assert result.x.dtype == dtype
    assert error(result.x, exact) < (1e-5 if np.finfo(dtype).bits == 64 else 1e-3)
    residual = np.sqrt(options.get("weights", 1)) * (A @ result.x - b)
    assert result.residual_norm == pytest.approx(np.linalg.norm(residual), rel=1e-3, abs=1e-4)


@each_method
def test_the_start_does_not_change_the_answer(method):
    np.testing.assert_allclose(st.solve(np.eye(2), np.ones(2), 1, x0=[10, 10], method=method).x, 0.5)
    np.testing.assert_allclose(st.solve(np.eye(2), np.ones(2), 2, x0=[0.2, 0.2], method=method).x, 0.2)


@each_method
def test_weights_are_inverse_variances(method):
    assert st.solve([[1], [1]], [0, 1], 0, weights=[1, 3], method=method).x == pytest.approx(0.75)


@each_method
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "power"), [(np.float32, 30), (np.float64, 30), (np.float64, 170)])
def test_no_threshold_is_absolute(method, form, dtype, power):
    for scale in (10.0**-power, 10.0**power):
        A, b = (scale * np.diag([1, 2])).astype(dtype), (scale * np.array([1, 2])).astype(dtype)
        np.testing.assert_allclose(st.solve(FORMS[form](A), b, 0, method=method).x, 1, rtol=1e-5)
        np.testing.assert_allclose(st.solve(FORMS[form](A), b, scale, method=method).x, [0.5, 0.8], rtol=1e-5)


@each_method
@pytest.mark.parametrize("values", [np.logspace(0, -4, 20), np.r_[np.linspace(1, 2, 300), 1e-4], np.r_[1, 1e-7]])
def test_a_small_residual_is_not_taken_for_a_small_error(method, values):
    np.testing.assert_allclose(st.solve(bare(np.diag(values)), values, 0, method=method).x, 1, atol=1e-5)


@pytest.mark.parametrize("method", ITERATIVE)
@pytest.mark.parametrize("rtol", [1e-2, 1e-5, 1e-9])
def test_rtol_bounds_the_error_without_much_waste(method, rtol, rng):
    values = np.logspace(0, -2, 3000)
    b = rng.standard_normal(3000)
    result = st.solve(scipy.sparse.diags_array(values), b, 0.01, method=method, rtol=rtol)
    assert rtol / 30 < error(result.x, values * b / (values**2 + 1e-4)) < rtol


@pytest.mark.parametrize(("method", "peer", "limit"), [("lsqr", lsqr, "iter_lim"), ("lsmr", lsmr, "maxiter")])
def test_too_few_steps_give_scipys_iterate_and_a_warning(method, peer, limit, rng):
    A, b = draw(rng, (50, 30)), draw(rng, 50)
    with pytest.warns(st.ConvergenceWarning, match="raise maxiter") as caught:
        result = st.solve(A, b, 0.5, method=method, maxiter=5)
    assert caught[0].filename == __file__
    assert (result.converged, result.iterations, result.status) == (False, 5, st.Status.MAXITER)
    np.testing.assert_allclose(result.x, peer(A, b, 0.5, **{limit: 5})[0], rtol=1e-9)
    objective = result.residual_norm**2 + 0.25 * result.x @ result.x
    assert result.history.objective[-1] == pytest.approx(objective)


@each_method
@pytest.mark.parametrize("lam", [0, 1, "auto", "gcv"])
@pytest.mark.parametrize("gamma", [None, np.diag([1.0, 2.0])])
def test_data_that_say_nothing_leave_the_prior(method, lam, gamma):
    A, prior = np.array([[1.0, 0], [0, 2], [0, 0]]), np.array([3.0, 4])
    for matrix, b in ((A, A @ prior), (0 * A, np.ones(3)), (A, A @ prior + [0, 0, 1])):
        result = st.solve(matrix, b, lam, gamma=gamma, prior=prior, method=method)
        assert result.converged
        np.testing.assert_allclose(result.x, prior)


@pytest.mark.parametrize("method", ITERATIVE)
@pytest.mark.parametrize("rank", [10, 6])
@pytest.mark.parametrize("consistent", [True, False])
@pytest.mark.parametrize("lam", [0, 0.1])
def test_no_tolerance_stops_at_rounding_level(method, rank, consistent, lam, rng):
    A = draw(rng, (30, rank)) @ draw(rng, (rank, 10))
    b = A @ draw(rng, 10) if consistent else draw(rng, 30)
    result = st.solve(A, b, lam, method=method, rtol=0, maxiter=400)
    assert result.converged
    assert result.iterations < 100
    assert error(result.x, tikhonov(A, b, lam)) < 1e-10


@pytest.mark.parametrize("method", ["auto", *ITERATIVE])
@pytest.mark.parametrize("preconditioner", [None, np.diag([1.0, 9.0])])
def test_of_several_minimisers_the_nearest_to_the_prior_is_given(method, preconditioner):
    options = {"x0": [5, 0], "method": method, "preconditioner": preconditioner}
    np.testing.assert_allclose(st.solve([[1, 1]], [2], 0, **options).x, 1)
    np.testing.assert_allclose(st.solve([[1, 1], [2, 2]], [2, 4], 0, **options).x, 1)
    for gamma in (st.Difference(2), np.array([[1.0, -1.0]])):  # It shares A's null vector.
        np.testing.assert_allclose(st.solve([[1, -1]], [2], 1, gamma=gamma, **options).x, [0.5, -0.5])


@each_method
def test_the_type_follows_all_inputs(method):
    single = np.eye(2, dtype=np.float32)
    assert st.solve(1j * single, np.ones(2), 0, method=method).x.tolist() == pytest.approx([-1j, -1j])
    assert st.solve(single, single[0], 1.0, prior=0.5, gamma=st.Gradient(2), method=method).x.dtype == np.float32
    assert st.solve(single, single[0], 1.0, prior=np.ones(2), method=method).x.dtype == np.float64
    assert st.solve(np.eye(2, dtype=int), [1, 1], 1, x0=[3, 3], method=method).x.tolist() == pytest.approx([0.5, 0.5])
    assert st.solve(bare(single), 1j * single[0], 0, method=method).x.tolist() == pytest.approx([1j, 0])


@each_method
@pytest.mark.parametrize("form", FORMS)
def test_read_only_and_strided_inputs_are_left_unchanged(method, form, rng):
    A, (b, weights, prior, x0) = rng.random((20, 20))[::2, ::2], rng.random((10, 4)).T
    for array in (A, b, weights, prior, x0):
        array.flags.writeable = False
    result = st.solve(FORMS[form](A), b, 0.5, weights=weights, prior=prior, x0=x0, method=method)
    assert error(result.x, tikhonov(A, b, 0.5, None, weights, prior)) < 1e-5


@each_method
def test_an_operator_may_return_its_argument(method, rng):
    identity, b = LinearOperator((9, 9), lambda x: x, lambda x: x, dtype=float), rng.random(9)
    options = {} if method == "direct" else {"preconditioner": identity}
    np.testing.assert_allclose(st.solve(identity, b, 1, gamma=identity, method=method, **options).x, b / 2)


@each_method
def test_masked_and_weightless_data_are_left_out(method, rng):
    A, b = draw(rng, (12, 5)), draw(rng, 12)
    exact = tikhonov(A[2:], b[2:], 0.2)
    b[:2] = np.nan, np.inf
    assert error(st.solve(A, np.ma.masked_invalid(b), 0.2, method=method).x, exact) < 1e-5
    assert error(st.solve(bare(A), b, 0.2, weights=np.isfinite(b), method=method).x, exact) < 1e-5


@each_method
def test_columns_are_solved_each_with_its_own_weights_and_prior(method, rng):
    A, b, weights, prior = draw(rng, (12, 5)), draw(rng, (12, 3)), rng.random((12, 3)), draw(rng, (5, 3))
    result = st.solve(A, b, 0.2, weights=weights, prior=prior, method=method)
    assert result.lam.shape == result.residual_norm.shape == (3,)
    for k in range(3):
        assert error(result.x[:, k], tikhonov(A, b[:, k], 0.2, None, weights[:, k], prior[:, k])) < 1e-5


@pytest.mark.parametrize("method", ["lsqr", "lsmr", "cgls"])
def test_a_good_start_or_preconditioner_saves_steps(method, rng):
    A, b = draw(rng, (200, 100)) * np.logspace(0, 2, 100), draw(rng, 200)
    gamma = st.Difference(100).to_sparse()
    cold = st.solve(A, b, 1, gamma=gamma, method=method, rtol=1e-8)
    diagonal = np.diag(1 / np.sum(A**2, axis=0))
    for options in ({"x0": cold.x}, {"preconditioner": diagonal}):
        result = st.solve(A, b, 1, gamma=gamma, method=method, **options)
        assert result.iterations < cold.iterations / 4
        assert error(result.x, cold.x) < 1e-5


def test_auto_turns_to_a_factorisation_when_iterating_is_hopeless(rng):
    left, right = (np.linalg.qr(draw(rng, (300, 300)))[0] for _ in range(2))
    A, x = left * np.logspace(0, -7, 300) @ right, draw(rng, 300)
    result = st.solve(bare(A), A @ x, 0)
    assert result.method == "direct"
    assert error(result.x, x) < 1e-6


@pytest.mark.parametrize("method", ITERATIVE)
def test_single_precision_is_lifted_where_it_falls_short_or_says_so(method, rng):
    left, right = (np.linalg.qr(draw(rng, (size, 12)))[0] for size in (20, 12))
    A, b = (left * np.logspace(0, -5, 12) @ right).astype(np.float32), draw(rng, 20, np.float32)
    result = st.solve(A, b, 1e-6, method=method)
    assert result.x.dtype == np.float32
    assert error(result.x, tikhonov(A, b, 1e-6)) < 1e-3
    with pytest.warns(st.ConvergenceWarning, match="float64"):
        assert not st.solve(bare(A), b, 1e-6, method=method).converged


def test_pylops_operators_serve_as_a_and_gamma(rng):
    A, gamma = pylops.Smoothing2D((3, 3), (9, 8)), pylops.Laplacian((9, 8))
    b = draw(rng, 72)
    assert error(st.lsqr(A, b, 0.3, gamma=gamma).x, tikhonov(A.todense(), b, 0.3, gamma.todense())) < 1e-5


@each_method
@pytest.mark.parametrize(("name", "size"), [("illc1850", 16200.643684), ("well1850", 16184.102514)])
def test_the_harwell_boeing_problems(method, name, size, data):
    A, b = (scipy.io.mmread(data / "sparse" / f"{name}{end}.mtx", spmatrix=False) for end in ("", "_b"))
    result = st.solve(A, np.ravel(b), 0, method=method)
    assert np.linalg.norm(result.x) == pytest.approx(size, rel=1e-6)
    assert result.residual_norm == pytest.approx(1.27813935, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "lsqr", "cgls"])
@pytest.mark.parametrize(("dtype", "scale"), [(np.float64, 1e-5), (np.float32, 1e7)])
def test_one_badly_scaled_column_is_not_overlooked(method, dtype, scale):
    values = np.linspace(1, 2, 3000, dtype=dtype)
    values[0] = scale
    result = st.solve(scipy.sparse.diags_array(values), values, 0, method=method)
    assert error(result.x, np.ones(3000)) < (1e-5 if dtype is np.float64 else 1e-3)


@pytest.mark.parametrize("form", ["csr", "operator"])
def test_a_few_enormous_weights_do_not_hide_the_rest(form, rng):
    A, x, weights = draw(rng, (300, 100)), draw(rng, 100), np.r_[[1e16] * 3, np.ones(297)]
    assert error(st.lsqr(FORMS[form](A), A @ x, weights=weights).x, x) < 1e-5


@pytest.mark.parametrize("method", ["auto", "lsqr", "cgls"])
@pytest.mark.parametrize(("dtype", "lam"), [(np.float64, 1e-7), (np.float32, 1e-5)])
def test_unknowns_that_only_the_penalty_sees_are_filled_in(method, dtype, lam, rng):
    sampling = scipy.sparse.eye_array(400, dtype=dtype, format="csr")[::3]
    x = np.arange(400, dtype=dtype)
    assert error(st.solve(sampling, x[::3], lam, gamma=st.Gradient(400), method=method).x, x) < 1e-4


def test_a_start_far_from_the_answer_leaves_no_trace():
    values = np.linspace(1, 2, 3000, dtype=np.float32)
    assert error(st.lsqr(scipy.sparse.diags_array(values), 1e-6 * values, x0=1.0).x, np.full(3000, 1e-6)) < 1e-3


@each_method
@pytest.mark.parametrize("lam", [1e12, 1e200])
def test_an_enormous_lambda_gives_the_prior(method, lam, rng):
    result = st.solve(draw(rng, (30, 20)), draw(rng, 30), lam, prior=3.0, method=method)
    assert result.converged
    np.testing.assert_allclose(result.x, 3)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore::sparsetik.ConvergenceWarning")
def test_cgls_survives_a_lambda_at_which_only_the_mean_is_left(seed):
    rng = np.random.default_rng(seed)
    A, b = draw(rng, (9, 12), np.float32), draw(rng, 9, np.float32)
    level = A.sum(axis=1) @ b / np.sum(A.sum(axis=1) ** 2)
    np.testing.assert_allclose(st.cgls(A, b, 1e8, gamma=st.Gradient((3, 4))).x, level, rtol=1e-4)
