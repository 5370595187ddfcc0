"""Sets up the Krylov iteration for one λ: the method, its preconditioner, its start and its precision."""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ..backend.replay import recording_in
from ..backend.vectors import Array, norm
from ..krylov.cg import cg
from ..krylov.cgls import cgls
from ..krylov.convergence import Gauge, Step
from ..krylov.golub_kahan import Bidiagonalisation, golub_kahan
from ..krylov.lsqr import lsmr, lsqr
from ..operators.base import Operator
from ..operators.composed import Stack
from ..preconditioners.selection import REQUIREMENTS, BuiltPreconditioner
from .request import default_rtol
from .system import System

# The error that rounding leaves in a preconditioned solve is below eps × condition number × this.
_ROUNDING_GROWTH = 1e-4
_SLOW = 40  # The step at which an iteration that is still far from its tolerance looks for a preconditioner.


def default_maxiter(system: System) -> int:
    return min(1000 + 50 * system.whole_shape[1], 100_000)


def last_step(steps: Iterator[Step], limit: int) -> Step:
    """Run an iteration to its end, or for `limit` steps."""
    return deque(islice(steps, limit), maxlen=1)[0]


def _singular_value_ceiling(system: System, lam: float, strays: bool) -> float:
    """A value that the least singular value of [A; λΓ] cannot exceed."""
    penalty, least = 2 * lam * system.gamma_magnitude, math.inf
    if system.is_wide:
        return math.inf if system.plain and not (strays and lam) else penalty
    if (diagonal := system.preconditioners.diagonal) is not None:  # It is at most any column's norm.
        squares = system.ranks.allgather(diagonal.min(where=(diagonal > 0) | (not system.plain), initial=np.inf))
        least = math.sqrt(min(squares))
    if system.roots is not None and system.ranks.team is None:  # A has full rank only with rows as light as this.
        spare = system.roots.size - system.A.shape[1]
        lightest = np.partition(system.roots, spare)[spare]
        least = min(least, 10 * lightest * system.unweighted.magnitude() / system.unit)
    return math.hypot(least, penalty)


def gauge_for(
    system: System,
    lam: float,
    rtol: float,
    dtype: np.dtype[Any],
    built: BuiltPreconditioner | None = None,
    *,
    strays: bool = False,
) -> Gauge:
    """A gauge that knows which small singular values to expect. A start that `strays` may be off in A's null space.

    Where A is blind, the penalty alone sets x, so the gradient of an error there is only of the order of λ².
    """
    # What single precision cannot rule out is left for double precision to look for.
    insists = system.widens and np.finfo(dtype).bits == 32
    if built is not None:
        suspected = math.sqrt(min(built.least, built.unseen))
        ceiling = partial(math.sqrt, built.unseen) if system.is_wide else None
        return Gauge(rtol, dtype, 0.0, True, suspected=suspected, insists=insists, ceiling=ceiling)
    if system.covariance:
        return Gauge(rtol, dtype, lam**2, True)
    ceiling = partial(_singular_value_ceiling, system, lam, strays)
    if system.plain:
        floor, suspected = lam**2, lam if strays and lam else math.inf
    else:  # Likewise, where Γ is blind the data alone set x.
        floor, suspected = 0.0, min(lam * system.weakest_penalty, system.magnitude or math.inf)
    return Gauge(
        rtol, dtype, floor, False, suspected=suspected, insists=insists, ceiling=ceiling, reach=3 * system.magnitude
    )


class Iteration:
    """The iteration for one system and λ, ready for any right-hand side.

    Under "auto", any `method` gets the transform preconditioner if there is one. The method "auto" chooses
    among them all, as does any method if it `explores`. Unless the caller `needs_x`, an error that shows in
    neither the residual nor the penalty may be left.
    """

    def __init__(
        self,
        system: System,
        lam: float,
        method: str,
        preconditioner: Operator | str | None,
        *,
        explores: bool = False,
        needs_x: bool = True,
    ) -> None:
        self._system = system = system.at(lam)
        self._lam, self._method, self._needs_x = lam, method, needs_x
        self._explores = (explores or method == "auto") and preconditioner == "auto"
        self._built: BuiltPreconditioner | None = None
        if system.covariance:
            self._explores = False
        elif isinstance(preconditioner, Operator):
            self._built = BuiltPreconditioner(lambda x: np.array(preconditioner.forward(x)), "given")
        elif preconditioner == "auto":
            choices = system.preconditioners
            self._built = choices.first(lam) if self._explores else choices.named("transform", lam)
        elif preconditioner is not None:
            self._built = system.preconditioners.named(preconditioner, lam)
            if self._built is None:
                raise ValueError(f"preconditioner={preconditioner!r} needs {REQUIREMENTS[preconditioner]}")

    def _chosen_method(self) -> str:
        if self._method in ("auto", "hybrid"):
            return "lsqr" if self._built is None else "cgls"
        return self._method

    @property
    def name(self) -> str:
        """The method as users read it."""
        return self._chosen_method() + (f" with the {self._built.name} preconditioner" if self._built else "")

    def precision(self, dtype: np.dtype[Any], rtol: float) -> np.dtype[Any]:
        """The type to iterate in: single precision just where it is known to reach `rtol`."""
        if not (self._built and self._built.condition):
            return dtype
        single_serves = rtol >= max(1e-4, float(np.finfo(np.float32).eps) * self._built.condition * _ROUNDING_GROWTH)
        return np.result_type(np.complex64 if dtype.kind == "c" else np.float32, "f4" if single_serves else "f8")

    def steps(self, data: Array, rtol: float, start: Array | None = None, *, trusted: bool = False) -> Iterator[Step]:
        """Iterate from `start`, which may be overwritten. It is `trusted` if built from solutions of this system."""
        if start is not None and not trusted and not self._helps(start, data):
            start = None
        risky = self._built is not None or (start is not None and not trusted)
        if risky and not self.is_unique(data.dtype):
            # From zero and unpreconditioned, the iterates never leave the space of the least-norm solution.
            self._built, self._explores = None, False
            start = start if trusted else None
        # Solutions hold only rounding errors outside A's row space, but their differences can be mostly that.
        strays = start is not None and self._needs_x and (self._system.is_wide or not trusted)
        return self._adapting(data, rtol, start, self.precision(data.dtype, rtol), strays)

    def _helps(self, start: Array, data: Array) -> bool:
        """Whether a start beats zero. A worse one would only leave its rounding errors in x."""
        system = self._system
        if system.covariance:
            return False
        penalty = system.gamma.apply(start, np.empty(system.gamma.shape[0], start.dtype), self._lam)
        return system.residual_norm(start, data) ** 2 + penalty < system.A.range_dot(data, data)

    def _adapting(
        self, data: Array, rtol: float, start: Array | None, dtype: np.dtype[Any], strays: bool
    ) -> Iterator[Step]:
        """Iterate in `dtype`; go on with a preconditioner if that is slow, and in double if it falls short."""
        double, goal = np.promote_types(dtype, np.float64), max(rtol, default_rtol(data.dtype))
        built = self._built if self._needs_x else self._built and self._built._replace(unseen=math.inf)
        gauge = gauge_for(self._system, self._lam, rtol, dtype, built, strays=strays)
        steps = self._run(
            data.astype(dtype, copy=False), gauge, None if start is None else start.astype(dtype, copy=False)
        )
        del start
        for count, step in enumerate(steps, 1):
            short = step.final and step.error > goal
            slow = count == _SLOW and not step.final and step.error**2 > goal
            upgraded = (short or slow) and self._upgrade(gauge.decays_fast, data.dtype)
            widened = short and dtype != double and self._system.widens
            if not (upgraded or widened):
                yield step
                continue
            yield step._replace(final=False)
            steps.close()  # type: ignore[attr-defined]
            yield from self._adapting(data, goal if short else rtol, step.x, double if widened else dtype, strays)
            return

    def _upgrade(self, decays_fast: bool, dtype: np.dtype[Any]) -> bool:
        current = self._built
        if not self._explores or (current is not None and current.name != "diagonal"):
            return False
        self._explores = False
        self._built = self._system.preconditioners.better(self._lam, decays_fast)
        if self._built is None or self._built is current or not self.is_unique(dtype):
            self._built = current
        return self._built is not current

    def _run(self, data: Array, gauge: Gauge, start: Array | None) -> Iterator[Step]:
        system, lam, method = self._system, self._lam, self._chosen_method()
        preconditioner = self._built.apply if self._built else None
        if system.covariance:
            return (lsmr if method == "lsmr" else lsqr)(bidiagonalise(system, data).replay(), lam, gauge)
        if method == "cgls":
            return cgls(system.A, data, system.penalty, lam, gauge, start, preconditioner)
        operator, damp, residual = system.A, lam, data.copy()
        if lam > 0 and not (system.plain and start is None and preconditioner is None):
            operator, damp = Stack(system.A, system.gamma, lam), 0.0
            residual = np.concatenate([data, np.zeros(system.gamma.shape[0], data.dtype)])
        if start is not None:
            operator.apply(start, residual, -1.0, 1.0)
        # Beside dear products, reorthogonalising costs little and saves many steps.
        dear = self._method == "auto" and system.A.cost() > 100 * system.whole_shape[1]
        if preconditioner is None and (dear or self._method == "hybrid"):
            entries = Bidiagonalisation(operator, residual).replay()
        else:
            entries = golub_kahan(operator, residual, preconditioner)
        return (lsmr if method == "lsmr" else lsqr)(entries, damp, gauge, start)

    def invert(self, force: Array, rtol: float) -> Step:
        """Solve (AᴴA + λ²ΓᴴΓ) x = force."""
        system, built = self._system, self._built
        if system.widens:  # CG's residual drifts from the true one by the precision times the condition number.
            force = force.astype(np.promote_types(force.dtype, np.float64), copy=False)
        gauge = gauge_for(system, self._lam, rtol, force.dtype, built)
        steps = cg(
            system.A.gram(), force, gauge, None, built and built.apply, shift=self._lam**2, penalty=system.penalty
        )
        return last_step(steps, default_maxiter(system))

    def is_unique(self, dtype: np.dtype[Any]) -> bool:
        """Whether the objective has only one minimiser."""
        system, damped = self._system, self._lam > 0
        if damped not in system.free_space.unique:
            with recording_in(None):
                system.free_space.unique[damped] = self._decide_uniqueness(dtype)
        return system.free_space.unique[damped]

    def _decide_uniqueness(self, dtype: np.dtype[Any]) -> bool:
        system, damped = self._system, self._lam > 0
        if damped and system.plain:
            return True
        if system.count + (system.ranks.rows_of(system.gamma) if damped else 0) < system.whole_shape[1]:
            return False
        if damped and system.free_space.is_seen(dtype):
            return True
        # With no data, a random start dies away unless part of it lies in a null space.
        dtype = np.promote_types(dtype, np.float64) if system.widens else dtype
        rng = np.random.default_rng((system.seed, 3, getattr(system.unweighted, "first_column", 0)))
        noise = rng.standard_normal(system.A.shape[1]).astype(dtype)
        gauge = gauge_for(system, self._lam, 1e-3, dtype, self._built)
        steps = self._run(np.zeros(system.A.shape[0], dtype), gauge, noise)
        return any(norm(step.x) < 1e-3 for step in islice(steps, default_maxiter(system)))


def bidiagonalise(system: System, data: Array) -> Bidiagonalisation:
    """The process that serves every λ of a system in standard form."""
    return Bidiagonalisation(system.A, data, system.covariance and system.covariance.forward)
