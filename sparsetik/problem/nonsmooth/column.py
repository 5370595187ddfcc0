"""One right-hand side, solved at one λ after another."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend.vectors import Array
from ...krylov.convergence import Step
from ...operators.composed import Identity
from ..column import Column
from ..group import Group
from ..iteration import Iteration, default_maxiter, last_step
from ..monitor import Checkpointing, Monitor, ProgressBar
from ..outcome import Outcome
from ..parts import Part
from ..penalties import CheckedTerm, power_of
from ..request import Request
from ..result import Status
from ..squared_terms import stacked
from ..system import System
from .methods.selection import Minimiser
from .minimum_norm import approach_prior, may_have_many_minimisers
from .objective import Objective
from .proximal import Box, GroupNorm, ProximalTerm
from .reweighting import Power, minimise_powers
from .units import Units

_LARGEST_LAM = float(np.finfo(np.float32).max) ** 0.25  # As good as any larger one, and safe to square.
# A fit has settled once half as many steps again change the objective by this share of the squared residual.
_SETTLED_FIT, _FIRST_CHECK = 0.01, 10
_REWEIGHTED_SOLVES = 10  # A power below 1 takes the steps of up to so many whole solves.
_FAINT_RIDGE, _START_RTOL, _START_STEPS = 1e-3, 1e-3, 50


def _proximal_terms(
    terms: Sequence[CheckedTerm], units: Units, system: System, real: bool
) -> tuple[dict[int, ProximalTerm], Box | None]:
    """Each nonsmooth term by its index, and the box if one is needed. A term whose λ is 0 is left out."""
    nonsmooth = {index: term for index, term in enumerate(terms) if term.kind != "l2"}
    active = {index: term for index, term in nonsmooth.items() if term.lam != 0}
    box = Box(Identity(system.A.domain_shape), *units.bounds)
    found: dict[int, ProximalTerm] = {}
    for index, term in (active if active or units.bounded else nonsmooth).items():  # The methods need at least one.
        if real and isinstance(term.gamma, Identity) and box not in found.values():
            found[index] = box
        else:
            found[index] = GroupNorm(term.gamma, len(term.gamma.domain_shape) if term.kind == "tv" else 1)
    return found, box if units.bounded or box in found.values() else None


class ColumnSolver:
    """Each solve goes on from the one before. Every λ and residual that passes in or out is the user's.

    Only `finish` is counted, limited by `maxiter`, shown to the callback and checkpointed, so none of those can move λ.
    """

    def __init__(
        self,
        system: System,
        part: Part,
        terms: list[CheckedTerm],
        dtype: np.dtype[Any],
        request: Request,
        bar: ProgressBar,
    ) -> None:
        group = Group([system], [part], dtype, replace(request, callback=None, checkpointer=None), bar, centre=False)
        self.x_unit, self.residual_unit = group.x_unit, group.residual_unit
        self._terms, self._request, self._bar, self._index = terms, request, bar, part.column
        self._units = Units(part, self.x_unit, dtype)
        self._proximal, box = _proximal_terms(terms, self._units, system, dtype.kind == "f")
        norms = [term for term in self._proximal.values() if isinstance(term, GroupNorm)]
        self.objective = Objective(system, group.columns[0].data, norms, box)
        self._minimiser = Minimiser(self.objective, group.columns[0].start, request)

    @property
    def x(self) -> Array:
        """The last solution, in the objective's units."""
        return self._minimiser.method.x

    def residual(self) -> Array:
        """The weighted A x − b, in double precision."""
        residual = self.objective.residual(self.x)
        return residual.astype(np.promote_types(residual.dtype, float)) * self.residual_unit

    def support(self, index: int) -> Array:
        """1 for each of a term's magnitudes that is not zero, and 0 for the others."""
        return np.sign(self._minimiser.magnitudes(self._proximal[index]))

    def freedom(self) -> float | None:
        """tr H where it is a count: of the unknowns that neither a bound nor zero holds, if nothing else acts."""
        box = self.objective.box
        return None if box is None or self.objective.norms or self.objective.ridge else box.count_free(self.x)

    def fit(self, lams: Sequence[float], rtol: float) -> None:
        """A trial that is wanted for the size of its residual, with powers below 1 taken as 1."""
        self._set_lams(lams, convex=True)
        self._start_unbounded(lams)
        self._column().follow(self._until_fit_settles(self._minimiser.steps(rtol)), lams[0])

    def trial(self, lams: Sequence[float], rtol: float) -> None:
        """A solve that informs the choice of λ."""
        self._solve(lams, rtol, self._column())

    def finish(self, lams: Sequence[float]) -> Outcome:
        """The final solve. The caller fills in the outcome's λ."""
        request = self._request
        checkpointing = request.checkpointer and Checkpointing(request.checkpointer, self._index, self._units.outward)
        column = self._column(request.callback, checkpointing, request.maxiter)
        status = self._solve(lams, request.rtol, column)
        x, multipliers, name = self.x, list(self._minimiser.method.multipliers()), self._minimiser.method.name
        del self._minimiser  # Its vectors make room for those of the check.
        residual, optimality = self.objective.optimality(x, multipliers)
        history = column.monitor.history()
        return Outcome(self._present(x), None, status, residual * self.residual_unit, history, name, optimality)

    def _present(self, x: Array) -> Array:
        return self._request.present(self._units.outward(x))

    def _column(
        self, callback: Any = None, checkpointing: Checkpointing | None = None, maxiter: int | None = None
    ) -> Column:
        monitor = Monitor(callback, self._bar, self._present, 1.0, self.residual_unit, checkpointing)
        solves = _REWEIGHTED_SOLVES if any(power_of(term.kind) < 1 for term in self._terms) else 1
        monitor.limit = maxiter or solves * default_maxiter(self.objective.system)
        return Column(self.objective.system, self.objective.data, None, monitor)

    def _set_lams(self, lams: Sequence[float], *, convex: bool = False) -> list[Power]:
        """Weigh the objective's terms, and return those whose power is below 1."""
        squares = [term._replace(lam=lam) for term, lam in zip(self._terms, lams, strict=True) if term.kind == "l2"]
        if squares:
            gamma, lam = stacked(squares)
            self.objective.set_ridge(gamma, lam * self.x_unit / self.residual_unit, _LARGEST_LAM)
        powers = []
        for index, term in self._proximal.items():
            power = 1.0 if convex else power_of(self._terms[index].kind)
            lam = min(lams[index] / self.residual_unit * (self.x_unit * term.unit) ** (power / 2), _LARGEST_LAM)
            term.thresholds = lam**2 / 2
            if power < 1 and lam:
                powers.append(Power(term, term.thresholds, power))
        return powers

    def _start_unbounded(self, lams: Sequence[float]) -> None:
        """Start a faintly damped deblurring from its minimiser without bounds, which takes few steps to find."""
        objective, system, minimiser = self.objective, self.objective.system, self._minimiser
        faint = len(self._terms) == 1 and 0 < objective.ridge < _FAINT_RIDGE * objective.magnitude**2
        if faint and minimiser.is_cold and self._request.preconditioner == "auto" and system.periodogram:
            iteration = Iteration(system, system.inner_lam(lams[0], objective.data.dtype), "auto", "auto")
            minimiser.start = last_step(iteration.steps(objective.data, _START_RTOL), _START_STEPS).x.astype(
                objective.data.dtype
            )

    def _solve(self, lams: Sequence[float], rtol: float, column: Column) -> Status:
        def run(tolerance: float) -> Status:
            steps = self._minimiser.steps(tolerance)
            return column.monitor.halt or column.conclude(column.follow(steps, lams[0]), tolerance, "").status

        powers = self._set_lams(lams)
        self._start_unbounded(lams)
        status = minimise_powers(powers, self._minimiser, run, rtol) if powers else run(rtol)

        def solve_instead(objective: Objective, start: Array) -> Array | None:
            nonlocal status
            self._minimiser = Minimiser(objective, start, self._request)
            status = run(rtol / 10)
            return self.x if status.converged else None

        if not any(lams) and status.converged and may_have_many_minimisers(self.objective):
            approach_prior(self.objective, self.x, rtol, solve_instead)
        return status

    def _until_fit_settles(self, steps: Iterator[Step]) -> Iterator[Step]:
        """The objective's distance from its minimum bounds the squared error of A x, which settles long before x."""
        due, before = _FIRST_CHECK, math.inf
        for count, step in enumerate(steps, 1):
            yield step
            if count == due:
                misfit = self.objective.squared_norm(self.objective.residual(step.x))
                if abs(before - step.objective) <= _SETTLED_FIT * misfit:
                    return
                due, before = due * 3 // 2, step.objective
