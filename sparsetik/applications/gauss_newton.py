"""Regularised nonlinear least squares by the Gauss–Newton method."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend.vectors import Array, safe_norm, working_dtype
from ..operators.base import check_finite
from ..operators.convert import as_operator
from ..problem.inputs import checked_request, default_rtol, floating_types, numeric
from ..problem.monitor import Iterate, Monitor, ProgressBar
from ..problem.penalties import bound_columns
from ..problem.problem import Problem, summarise
from ..problem.result import Outcome, Result, Status, worst
from ..rules.catalogue import Rule
from .single import check_data, finite_vector, missing_data

_SUFFICIENT = 0.2  # The share of the predicted decrease that a step must achieve.
_SHORTEST = 1e-10
_SETTLED = 0.02  # A rule's λ is held once it, and x, change by less than this fraction.


class _Linearisation:
    """The linear problem at one point, which also knows how to weigh a residual and to apply Γ."""

    def __init__(self, problem: Problem, b: Array, missing: Array | None, prior: Array) -> None:
        self.problem, self._b, self._prior, self._system = problem, b, prior, problem.system(None, missing)
        check_data(b, self._system.roots)

    def norm(self, values: Array) -> float:
        """The weighted norm of a vector shaped like the data."""
        system = self._system
        weighted = system.reduce(values, None, np.result_type(self._prior, float))
        return math.sqrt(abs(system.A.range_dot(weighted, weighted))) * system.residual_unit / system.unit

    def objective(self, x: Array, prediction: Array, lam: float) -> float:
        gamma, shift = self.problem.gamma, x - self._prior
        misfit, penalty = self.norm(self._b - prediction), lam * safe_norm(shift if gamma is None else gamma @ shift)
        return misfit * misfit + penalty * penalty


def _next_lam(lams: list[float], proposed: float) -> float:
    """The rule's λ, or the middle of the last two if it has turned back, which ends any cycle."""
    if len(lams) > 1 and (proposed - lams[-1]) * (lams[-1] - lams[-2]) < 0:
        return math.sqrt(proposed * lams[-1])
    return proposed


def gauss_newton(
    model: Callable[[Array], Any],
    b: Any,
    lam: float | str = "auto",
    *,
    jacobian: Callable[[Array], Any],
    x0: Any,
    gamma: Any = None,
    weights: Any = None,
    prior: Any = None,
    bounds: Any = None,
    noise: float | None = None,
    method: str = "auto",
    preconditioner: Any = "auto",
    rtol: float | None = None,
    maxiter: int = 200,
    check_adjoint: bool = True,
    seed: int = 0,
    callback: Callable[[Iterate], Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Find a local minimum of ‖model(x) − b‖²_weights + λ² ‖Γ (x − prior)‖², starting from `x0`.

    Each step solves the linearised problem with `solve`, and is halved until the objective falls enough.

    Parameters
    ----------
    model : callable
        Takes an array shaped like `x0`, and returns one shaped like b. It may return NaN where it is undefined.
    lam : float or a rule's name
        A rule chooses λ anew on each linearisation, until λ and x have settled.
    jacobian : callable
        The model's derivative at x, as an array, sparse matrix or LinearOperator of shape (b.size, x.size).
    x0 : array
        Which local minimum is found depends on it.
    b, gamma, weights, prior, bounds, noise, rtol, check_adjoint, seed, progress
        As in `solve`. The prior is zero by default, not `x0`.
    method, preconditioner
        For the linear problems.
    maxiter, callback
        For the Gauss–Newton steps.

    Returns
    -------
    Result

    Examples
    --------
    >>> gauss_newton(np.exp, [1.0, np.e], 0, jacobian=lambda x: np.diag(np.exp(x)), x0=[3.0, 3.0]).x.round(6) + 0
    array([0., 1.])
    """
    for name, function in (("model", model), ("jacobian", jacobian)):
        if not callable(function):
            raise TypeError(f"{name} must be a function of x, not {type(function).__name__}")
    shape, data, missing = np.shape(x0), numeric("b", b).ravel(), missing_data(b)
    dtype = working_dtype(*floating_types(x0, prior) or [np.dtype(float)])
    x, centre = (
        finite_vector(*named, shape or (1,), dtype) for named in (("x0", x0), ("prior", 0 if prior is None else prior))
    )
    assert x is not None and centre is not None
    options = {"noise": noise, "method": method, "preconditioner": preconditioner, "rtol": rtol, "bounds": bounds}
    outer = checked_request(lam, dtype, x.size, maxiter=maxiter, callback=callback, progress=progress, **options)
    if np.shape(weights) == np.shape(b):
        weights = np.ravel(weights)
    inner = replace(outer, rtol=outer.rtol / 10, maxiter=None, callback=None, progress=False)
    if outer.bounds is not None:
        inner.bounds = tuple(side.ravel() if side.ndim else side for side in outer.bounds)  # type: ignore[assignment]
        x = np.clip(x, *(side[:, 0] for side in bound_columns(inner.bounds, x.shape) if side is not None)).astype(dtype)
    penalty = None if gamma is None else as_operator(gamma, "gamma", check_adjoint=check_adjoint)

    def predict(point: Array) -> Array:
        with np.errstate(all="ignore"):  # A long step may well overflow; it is then shortened.
            values = numeric("model(x)", model(point.reshape(shape).copy())).flatten()
        if values.size != data.size:
            raise ValueError(f"model(x) has {values.size} entries, but b has {data.size}")
        if dtype.kind != "c" and "c" in (values.dtype.kind, data.dtype.kind):
            raise TypeError("complex data need a complex x0; for real unknowns, stack the real and imaginary parts")
        return values

    def linearise(point: Array, check: bool) -> _Linearisation:
        J = as_operator(jacobian(point.reshape(shape).copy()), "jacobian(x)", check_adjoint=check)
        if J.shape != (data.size, point.size):
            raise ValueError(f"jacobian(x) has shape {J.shape}, but b and x0 call for {(data.size, point.size)}")
        return _Linearisation(Problem(J, gamma=penalty, weights=weights, seed=seed), data, missing, centre)

    prediction = predict(x)
    check_finite("model(x0)", prediction)
    eps, least_size = float(np.finfo(working_dtype(prediction.dtype)).eps), outer.rtol * safe_norm(x - centre)
    eps, lams, last_change = max(eps, float(np.finfo(dtype).eps)), list[float](), math.inf
    with closing(ProgressBar(outer.progress, outer.rtol)) as bar:
        monitor = Monitor(callback, bar, lambda point: point.reshape(shape).copy(), 1.0, 1.0)
        monitor.limit, ending, verdict = maxiter, None, None
        while ending is None:
            local = linearise(x, check_adjoint and not lams)
            linear = np.ma.array((data - prediction + local.problem.A @ x).astype(dtype), mask=missing)
            (outcome,) = local.problem.solve_each(linear, inner, centre, x)
            if choosing := isinstance(inner.lam, Rule):
                verdict = outcome
            lams.append(_next_lam(lams, outcome.lam))
            if lams[-1] != outcome.lam:
                (outcome,) = local.problem.solve_each(linear, replace(inner, lam=lams[-1], noise=None), centre, x)
            step = (outcome.x - x).astype(dtype)
            change = safe_norm(step) / (max(safe_norm(outcome.x - centre), least_size) or 1.0)
            before = local.objective(x, prediction, lams[-1])
            promised = before - local.objective(outcome.x, prediction + local.problem.A @ step, lams[-1])
            rounding = 10 * eps * (before + math.sqrt(before) * local.norm(prediction))
            length = 1.0
            while length >= _SHORTEST:
                trial = predict(x + length * step)
                after = local.objective(x + length * step, trial, lams[-1])
                if after <= before - _SUFFICIENT * length * promised + rounding:
                    break
                length /= 2
            if length * promised < rounding < promised / 1e4 or length < _SHORTEST:
                if change > 10 * max(outer.rtol, default_rtol(dtype)):
                    raise ValueError(
                        f"step {len(lams)} does not lower the objective, however short: "
                        "jacobian(x) is not the derivative of model(x), or the model is not smooth"
                    )
                ending, after = Status.ROUNDING_LEVEL, before
            else:
                x, prediction = x + length * step, trial
            # With large residuals the convergence is only linear, and the error exceeds the step.
            error = change / max(1 - change / last_change, 0.1)
            halted = monitor.record(lams[-1], after, error, x.view)
            if choosing:
                settled = len(lams) > 1 and max(abs(lams[-1] / lams[-2] - 1), change) < _SETTLED
                if settled or 2 * len(lams) > maxiter:
                    inner = replace(inner, lam=lams[-1], noise=None)
                    verdict = verdict if settled else outcome._replace(status=Status.UNRESOLVED)
            elif error <= outer.rtol:
                ending = Status.CONVERGED
            elif promised <= rounding and change >= last_change:
                near = change <= 10 * max(outer.rtol, default_rtol(dtype))
                ending = Status.ROUNDING_LEVEL if near else Status.ILL_CONDITIONED
            ending, last_change = ending or (monitor.halt if halted else None), change or math.inf
    chosen = verdict.status if verdict is not None and verdict.status.converged else Status.CONVERGED
    status = worst([ending, chosen, Status.CONVERGED if outcome.status.converged else outcome.status])
    final = Outcome(x.reshape(shape), lams[-1], status, local.norm(data - prediction), monitor.history(), "")
    final = final._replace(method=f"Gauss–Newton and {outcome.method}")
    return summarise([final], final.x, final.lam, final.residual_norm, final.history)
