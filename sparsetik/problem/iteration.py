"""Sets up the Krylov iteration for one λ: the method, its preconditioner, its start and its precision."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ..backend.vectors import Array, combine, norm
from ..krylov.cgls import cgls
from ..krylov.convergence import Gauge, Preconditioner, Step
from ..krylov.golub_kahan import Bidiagonalisation, golub_kahan
from ..krylov.lsqr import lsmr, lsqr
from ..operators.base import Operator
from ..operators.composed import Stack
from .inputs import default_rtol
from .system import System

# The error that rounding leaves in a preconditioned solve is below eps × condition number × this.
_ROUNDING_GROWTH = 1e-4


def default_maxiter(system: System) -> int:
    return min(1000 + 50 * system.A.shape[1], 100_000)


class Iteration:
    """The iteration for one system and λ, ready for any right-hand side."""

    def __init__(self, system: System, lam: float, method: str, preconditioner: Operator | str | None) -> None:
        self._system, self._lam = system.without_penalty if lam == 0 else system, lam
        self._method = method
        self._preconditioner: Preconditioner | None = None
        self._condition = 0.0
        self._label = ""
        if isinstance(preconditioner, Operator):
            self._preconditioner, self._label = _applying(preconditioner), "the given"
        elif preconditioner is not None:
            transform = system.transform_preconditioner(lam) if lam > 0 else None
            if transform is not None:
                self._preconditioner, self._label, self._condition = (
                    transform,
                    "the transform",
                    transform.condition,
                )
            elif preconditioner == "transform":
                raise ValueError(
                    'preconditioner="transform" needs λ > 0, and sparsetik\'s own operators on one grid as A and Γ'
                )

    def _chosen_method(self) -> str:
        if self._method in ("auto", "hybrid"):
            return "lsqr" if self._preconditioner is None else "cgls"
        return self._method

    @property
    def name(self) -> str:
        """The method as users read it."""
        with_preconditioner = f" with {self._label} preconditioner" if self._preconditioner else ""
        return self._chosen_method() + with_preconditioner

    def precision(self, dtype: np.dtype[Any], rtol: float) -> np.dtype[Any]:
        """The type to iterate in: single precision just where it is known to reach `rtol`."""
        if not self._condition:
            return dtype
        eps = float(np.finfo(np.float32).eps)
        single_serves = rtol >= max(1e-4, eps * self._condition * _ROUNDING_GROWTH)
        return np.result_type(np.complex64 if dtype.kind == "c" else np.float32, "f4" if single_serves else "f8")

    def steps(self, data: Array, rtol: float, start: Array | None = None, *, trusted: bool = False) -> Iterator[Step]:
        """Iterate from `start`, which is `trusted` if it was built from solutions of this system."""
        risky = self._preconditioner is not None or (start is not None and not trusted)
        if risky and not self._is_unique(data.dtype):
            # From zero and unpreconditioned, the iterates never leave the space of the least-norm solution.
            self._preconditioner, self._condition = None, 0.0
            start = start if trusted else None
        return self._with_fallback(data, rtol, start, self.precision(data.dtype, rtol))

    def _with_fallback(self, data: Array, rtol: float, start: Array | None, dtype: np.dtype[Any]) -> Iterator[Step]:
        """Iterate in `dtype`, and go on in double precision if single precision falls short."""
        double = np.promote_types(dtype, np.float64)
        reachable = max(rtol, default_rtol(data.dtype)) if dtype != double and self._system.widens else np.inf
        start = None if start is None else start.astype(dtype, copy=False)
        for step in self._run(data.astype(dtype, copy=False), rtol, start):
            if step.final and step.error > reachable:
                yield step._replace(final=False)
                yield from self._run(data.astype(double), reachable, step.x.astype(double))
            else:
                yield step

    def _run(self, data: Array, rtol: float, start: Array | None) -> Iterator[Step]:
        system, lam, preconditioner = self._system, self._lam, self._preconditioner
        floor = lam**2 if system.plain and preconditioner is None else 0.0
        gauge = Gauge(rtol, data.dtype, floor, preconditioner is not None)
        method = self._chosen_method()
        if method == "cgls":
            return cgls(system.A, data, system.penalty, lam, gauge, start, preconditioner)
        operator, damp, residual = system.A, lam, data.copy()
        if lam > 0 and not (system.plain and start is None and preconditioner is None):
            operator, damp = Stack(system.A, system.gamma, lam), 0.0
            residual = np.concatenate([data, np.zeros(system.gamma.shape[0], data.dtype)])
        if start is not None:
            operator.apply(start, residual, -1.0, 1.0)
        if self._method == "hybrid" and preconditioner is None:
            entries = Bidiagonalisation(operator, residual).replay()
        else:
            entries = golub_kahan(operator, residual, preconditioner)
        return (lsmr if method == "lsmr" else lsqr)(entries, damp, gauge, start)

    def _is_unique(self, dtype: np.dtype[Any]) -> bool:
        system, damped = self._system, self._lam > 0
        if damped not in system.unique:
            system.unique[damped] = self._decide_uniqueness(dtype)
        return system.unique[damped]

    def _decide_uniqueness(self, dtype: np.dtype[Any]) -> bool:
        system, unknowns = self._system, self._system.A.shape[1]
        if system.count + (system.gamma.shape[0] if self._lam else 0) < unknowns:
            return False
        if self._lam and system.free_fit is not None:
            return True
        # With no data, a random start dies away unless part of it lies in a null space.
        noise = np.random.default_rng((system.seed, 3)).standard_normal(unknowns).astype(dtype)
        steps = self._run(np.zeros(system.A.shape[0], dtype), 1e-3, noise)
        return any(norm(step.x) < 1e-3 for step in islice(steps, default_maxiter(system)))


def _applying(operator: Operator) -> Preconditioner:
    def apply(x: Array) -> Array:
        # A fresh vector, because the operator may return its argument or a buffer of its own.
        out = np.empty_like(x)
        combine(out, operator.forward(x))
        return out

    return apply
