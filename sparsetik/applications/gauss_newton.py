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
from ..problem.inputs import Request, checked_request, default_rtol, floating_types, numeric
from ..problem.monitor import Iterate, Monitor, ProgressBar
from ..problem.penalties import bound_columns
from ..problem.problem import Problem
from ..problem.result import Outcome, Result, Status, worst
from ..rules.catalogue import Rule
from .single_column import as_result, finite_vector

_SUFFICIENT = 0.2  # The share of the predicted decrease that a step must achieve.
_MOST_STEPS = 200
_SETTLED = 0.02  # A rule's λ is held once it, and x, change by less than this fraction.


class _Descent:
    """The current point, with its prediction and its linear problem."""

    def __init__(
        self, model: Callable[[Array], Any], linearise: Callable[[Array], Problem], b: Any, x: Array, prior: Array
    ) -> None:
        self._model, self._linearise, self._prior = model, linearise, prior
        self._data, self._missing = numeric("b", b).ravel(), np.ma.getmaskarray(b).ravel()
        self.x, self.prediction = x, self._predict(x)
        check_finite("model(x0)", self.prediction)
        self._eps = max(float(np.finfo(working_dtype(item.dtype)).eps) for item in (x, self.prediction))

    def _predict(self, x: Array) -> Array:
        with np.errstate(all="ignore"):  # A long step may well overflow; it is then shortened.
            values = numeric("model(x)", self._model(x)).flatten()
        if values.size != self._data.size:
            raise ValueError(f"model(x) has {values.size} entries, but b has {self._data.size}")
        if x.dtype.kind != "c" and "c" in (values.dtype.kind, self._data.dtype.kind):
            raise TypeError("complex data need a complex x0; for real unknowns, stack the real and imaginary parts")
        return values

    def linearise(self) -> None:
        self._problem = self._linearise(self.x)
        self._system = self._problem.system(None, self._missing)

    def target(self, request: Request) -> Outcome:
        """The solution of the linear problem."""
        data = (self._data - self.prediction + self._problem.A @ self.x).astype(self.x.dtype)
        return self._problem.solve_each(np.ma.array(data, mask=self._missing), request, self._prior, self.x)[0]

    def _norm(self, values: Array) -> float:
        system = self._system
        weighted = system.reduce(values, None, np.result_type(self.x, float))
        return math.sqrt(abs(system.A.range_dot(weighted, weighted))) * system.residual_unit / system.unit

    def residual_norm(self) -> float:
        return self._norm(self._data - self.prediction)

    def effect(self, step: Array) -> float:
        """The relative change in the prediction. It shows a step in an unknown whose units make it look small."""
        J = self._problem.A
        size = max(map(self._norm, (self._data, self.prediction, J @ self.x)))
        return self._norm(J @ step) / (size or 1.0)

    def _objective(self, x: Array, prediction: Array, lam: float) -> float:
        gamma, shift = self._problem.gamma, x - self._prior
        misfit, penalty = (
            self._norm(self._data - prediction),
            lam * safe_norm(shift if gamma is None else gamma @ shift),
        )
        return misfit * misfit + penalty * penalty

    def advance(self, step: Array, lam: float) -> tuple[float, bool]:
        """Move as far along `step` as pays. Return the objective, and whether the gain is lost in rounding."""
        before = self._objective(self.x, self.prediction, lam)
        promised = before - self._objective(self.x + step, self.prediction + self._problem.A @ step, lam)
        rounding = 10 * self._eps * (before + math.sqrt(before) * self._norm(self.prediction))
        length = 1.0
        while length == 1 or length * promised > rounding:
            x = self.x + length * step
            prediction = self._predict(x)
            after = self._objective(x, prediction, lam)
            if after <= before - _SUFFICIENT * length * promised + rounding * (length == 1):
                self.x, self.prediction = x, prediction
                return after, promised <= rounding
            length /= 2
        if promised > math.sqrt(rounding * before):
            raise ValueError(
                "no step, however short, lowers the objective: jacobian(x) is not the derivative of model(x), "
                "or the model is not smooth"
            )
        return before, True


def _descend(descent: _Descent, prior: Array, request: Request, monitor: Monitor) -> tuple[float, Status, str]:
    """Take steps to the end, and return λ, the status and the linear method."""
    inner = replace(request, rtol=request.rtol / 10, maxiter=None, callback=None, progress=False)
    least_size, last_change, lams = request.rtol * safe_norm(descent.x - prior), math.inf, list[float]()
    ending, verdict = None, Status.CONVERGED
    while ending is None:
        descent.linearise()
        outcome = descent.target(inner)
        lam, choosing = outcome.lam, isinstance(inner.lam, Rule)
        verdict = outcome.status if choosing and outcome.status.converged else verdict
        if choosing and len(lams) > 1 and (lam - lams[-1]) * (lams[-1] - lams[-2]) < 0:
            lam = math.sqrt(lam * lams[-1])  # Meeting a rule halfway when it turns back ends any cycle.
            outcome = descent.target(replace(inner, lam=lam, noise=None))
        lams.append(lam)
        step = (outcome.x - descent.x).astype(prior.dtype)
        change = safe_norm(step) / (max(safe_norm(outcome.x - prior), least_size) or 1.0)
        change = max(change, descent.effect(step))
        objective, at_rounding = descent.advance(step, lam)
        # With large residuals the convergence is only linear, and the error exceeds the step.
        error = change / max(1 - change / last_change, 0.1)
        if choosing:
            settled = len(lams) > 1 and max(abs(lam / lams[-2] - 1), change) < _SETTLED
            if settled or 2 * len(lams) > monitor.limit:
                inner, verdict = replace(inner, lam=lam, noise=None), verdict if settled else Status.UNRESOLVED
        elif error <= request.rtol:
            ending = Status.CONVERGED
        elif at_rounding and change >= last_change:
            near = change <= 10 * max(request.rtol, default_rtol(prior.dtype))
            ending = Status.ROUNDING_LEVEL if near else Status.ILL_CONDITIONED
        if monitor.record(lam, objective, error, descent.x.view):
            ending = ending or monitor.halt
        last_change = change or math.inf
    return lam, worst([ending, verdict, ending if outcome.status.converged else outcome.status]), outcome.method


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
    maxiter: int | None = None,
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
    shape, size, dtype = np.shape(x0), np.size(x0), working_dtype(*floating_types(x0, prior) or [np.dtype(float)])
    x = finite_vector("x0", x0, shape or (1,), dtype)
    centre = finite_vector("prior", 0 if prior is None else prior, shape or (1,), dtype)
    assert x is not None and centre is not None
    options = {"noise": noise, "method": method, "preconditioner": preconditioner, "rtol": rtol, "bounds": bounds}
    request = checked_request(lam, dtype, size, maxiter=maxiter, callback=callback, progress=progress, **options)
    lower, upper = bound_columns(request.bounds, shape or (1,))
    if lower is not None and upper is not None:
        request.bounds = lower.ravel(), upper.ravel()
        x = np.clip(x, *request.bounds).astype(dtype)
    penalty = None if gamma is None else as_operator(gamma, "gamma", check_adjoint=check_adjoint)
    flat_weights = np.ravel(weights) if weights is not None and np.shape(weights) == np.shape(b) else weights

    def shaped(point: Array) -> Array:
        return point.reshape(shape).copy()

    def linearise(point: Array) -> Problem:
        J = as_operator(jacobian(shaped(point)), "jacobian(x)", check_adjoint=check_adjoint and point is x)
        if J.shape != (np.size(b), size):
            raise ValueError(f"jacobian(x) has shape {J.shape}, but b and x0 call for {(np.size(b), size)}")
        return Problem(J, gamma=penalty, weights=flat_weights, seed=seed)

    descent = _Descent(lambda point: model(shaped(point)), linearise, b, x, centre)
    with closing(ProgressBar(request.progress, request.rtol)) as bar:
        monitor = Monitor(callback, bar, shaped, 1.0, 1.0)
        monitor.limit = maxiter or _MOST_STEPS
        final, status, linear = _descend(descent, centre, request, monitor)
    history, method = monitor.history(), f"Gauss–Newton and {linear}"
    return as_result(Outcome(shaped(descent.x), final, status, descent.residual_norm(), history, method))
