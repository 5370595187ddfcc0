"""One column under bounds or nonsmooth terms: its units, its model, and its solves at changing λ."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from ...backend.vectors import Array, combine, dot, norm
from ...operators.composed import Identity
from ..column import Column
from ..group import Group, Part
from ..inputs import Request
from ..iteration import default_maxiter
from ..monitor import Keeping, Monitor, ProgressBar
from ..penalties import Penalty, power_of
from ..result import Outcome, Status, worst
from ..system import System
from ..terms import stacked
from .kernels import Values
from .methods import Solver
from .model import Method, Model
from .nearest import approach_prior, may_have_many_minimisers
from .pieces import Box, Lengths, Piece

_SOFTENINGS = (1.0, 0.3, 0.1, 0.03, 0.01)  # Of the cusp at zero, in turn, before the true power is used.
_ROUGH = 1e-2  # The tolerance while the weights are still changing fast.


def _compact(bound: Array | None, absent: float, dtype: np.dtype[Any]) -> Values:
    """A bound in x's type, rounded inwards; one number if it is the same for every unknown."""
    if bound is None:
        return dtype.type(absent)
    exact = bound[:1] if bound.strides == (0,) or (bound == bound[:1]).all() else bound
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    outside = rounded < exact if absent < 0 else rounded > exact
    rounded[outside] = np.nextafter(rounded[outside], dtype.type(-absent))
    return rounded[0] if rounded.size == 1 else rounded


class _Units:
    """The user's x is ``prior + unit * (the model's x)``, except that a bound is met exactly."""

    def __init__(self, part: Part, unit: float, dtype: np.dtype[Any]) -> None:
        self._prior, self._unit, self._dtype = part.prior, unit, dtype
        real = np.finfo(dtype).dtype
        self._outer = _compact(part.lower, -np.inf, real), _compact(part.upper, np.inf, real)
        self.bounded = part.lower is not None
        shift = part.prior if self.bounded and part.prior is not None else 0.0
        self.inner = [np.subtract(bound, shift, dtype=float) / unit for bound in self._outer]

    def outward(self, x: Array) -> Array:
        out = np.zeros(x.size, self._dtype) if self._prior is None else self._prior.copy()
        combine(out, x.astype(self._dtype, copy=False), self._unit, 1.0)
        if self.bounded:
            for outer, inner, reached in zip(self._outer, self.inner, (np.less_equal, np.greater_equal), strict=True):
                np.copyto(out, outer, where=reached(x, np.asarray(inner, x.dtype)) | reached(out, outer))
        return out


def _pieces(terms: Sequence[Penalty], units: _Units, system: System, real: bool) -> tuple[dict[int, Piece], Any]:
    """The piece of each nonsmooth term by its place, and the box. A term whose λ is 0 gets none, if any is left."""
    rough = {index: term for index, term in enumerate(terms) if term.kind != "l2"}
    active = {index: term for index, term in rough.items() if term.lam != 0}
    box = Box(Identity(system.A.domain_shape), *units.inner)
    pieces: dict[int, Piece] = {}
    for index, term in (active if active or units.bounded else rough).items():
        if real and isinstance(term.gamma, Identity) and box not in pieces.values():
            pieces[index] = box
        else:
            pieces[index] = Lengths(term.gamma, len(term.gamma.domain_shape) if term.kind == "tv" else 1)
    return pieces, box if units.bounded or box in pieces.values() else None


class Task:
    """Every λ that passes in or out is the user's."""

    def __init__(
        self, system: System, part: Part, terms: list[Penalty], dtype: np.dtype[Any], request: Request, bar: ProgressBar
    ) -> None:
        group = Group([system], [part], dtype, replace(request, callback=None, checkpointer=None), bar, centre=False)
        data, start = group.columns[0].data, group.columns[0].start
        self.x_unit, self.residual_unit = group.x_unit, group.residual_unit
        self._terms, self._request = terms, request
        self._units = units = _Units(part, self.x_unit, dtype)
        self.pieces, box = _pieces(terms, units, system, dtype.kind == "f")
        self.model = Model(system, data, [piece for piece in self.pieces.values() if isinstance(piece, Lengths)], box)
        keeping = request.checkpointer and Keeping(request.checkpointer, part.column, units.outward)
        monitor = Monitor(
            request.callback, bar, lambda x: request.present(units.outward(x)), 1.0, self.residual_unit, keeping
        )
        monitor.limit = request.maxiter or default_maxiter(system)
        self.column = Column(system, data, start, monitor)
        self._solver: Solver | None = None
        self._status = Status.CONVERGED

    @property
    def _method(self) -> Method:
        assert self._solver is not None
        return self._solver.method

    def nonzeros(self, index: int) -> float:
        """How many of a term's magnitudes are not zero."""
        piece = self.pieces[index]
        signs = np.sign(piece.magnitudes(self._method.image(piece)))
        return dot(signs, signs)

    def freedom(self) -> float | None:
        """tr H where it is a count: of the unknowns that neither a bound nor zero holds, if nothing else acts."""
        box = self.model.box
        if box is None or self.model.lengths or self.model.ridge:
            return None
        x = self._method.point().x
        thresholds, lower, upper = box.settings(x)
        free = ((x > lower) & (x < upper) & ((x != 0) | (thresholds == 0))).astype(x.dtype)
        return dot(free, free)

    def residual(self) -> Array:
        """The weighted A x − b, in the user's units and in double precision."""
        residual = self.model.residual(self._method.point().x)
        return residual.astype(np.promote_types(residual.dtype, float)) * self.residual_unit

    def solve(self, lams: Sequence[float], rtol: float, *, convex: bool = False) -> None:
        """Solve at these λ, going on from the last solve. With `convex`, powers below 1 are taken as 1."""
        if self._request.maxiter is None:  # The default limit is for one λ, and a search tries many.
            self.column.monitor.limit = self.column.monitor.steps + default_maxiter(self.model.system)
        squares = [term._replace(lam=lam) for term, lam in zip(self._terms, lams, strict=True) if term.kind == "l2"]
        largest = float(np.finfo(np.float32).max) ** 0.25  # As good as any larger λ, and safe to square.
        if squares:
            gamma, lam = stacked(squares)
            self.model.set_squares(gamma, lam * self.x_unit / self.residual_unit, largest)
        cusps = {}
        for index, piece in self.pieces.items():
            power = 1.0 if convex else power_of(self._terms[index].kind)
            lam = min(lams[index] / self.residual_unit * (self.x_unit * piece.unit) ** (power / 2), largest)
            piece.thresholds = lam**2 / 2
            if power < 1 and lam:
                cusps[piece] = piece.thresholds, power
        if cusps:
            self._reweight(cusps, rtol, lams[0])
        else:
            self._run(rtol, lams[0])
        if not any(lams) and self._status.converged and may_have_many_minimisers(self.model):
            approach_prior(self.model, self._method.point().x, rtol, partial(self._solve_instead, rtol=rtol / 10))

    def _solve_instead(self, model: Model, x: Array, rtol: float) -> Array | None:
        self._solver = Solver(model, x, self._request, self._request.present)
        self._run(rtol, 0.0)
        return self._method.point().x if self._status.converged else None

    def _run(self, rtol: float, shown: float) -> None:
        column = self.column
        if self._solver is None:
            start = np.zeros(self.model.A.shape[1], column.data.dtype) if column.start is None else column.start
            self._solver, column.start = Solver(self.model, start, self._request, self._request.present), None
        if column.monitor.halt is None:
            self._status = column.conclude(column.follow(self._solver.steps(rtol), shown), rtol, "").status
        else:
            self._status = column.monitor.halt

    def _reweight(self, cusps: dict[Piece, tuple[float, float]], rtol: float, shown: float) -> None:
        """Minimise weight × magnitude ** power by its tangents, from a blunted cusp down to the true one."""
        start, before = self.column.start, None
        for softening in chain(_SOFTENINGS if start is None else _SOFTENINGS[2:], repeat(0.0)):
            for piece, (weight, power) in cusps.items():
                # Below about this size, the penalty sets a lone entry to zero.
                cusp = (weight / self.model.magnitude**2) ** (1 / (2 - power))
                if self._solver is not None:
                    sizes = piece.magnitudes(self._method.image(piece))
                else:
                    sizes = np.zeros(()) if start is None else piece.magnitudes(piece.gamma.forward(start))
                piece.thresholds = weight * power * np.maximum(sizes + softening * cusp, 1e-8 * cusp) ** (power - 1)
            self._run(max(rtol, _ROUGH) if softening else rtol, shown)
            x = self._method.point().x.astype(self.column.data.dtype)
            if not self._status.converged:
                return
            if before is not None and combine(before, x, 1.0, -1.0) <= (max(rtol, 1e-12) * norm(x)) ** 2:
                self._status = worst([self._status, Status.LOCAL_MINIMUM])
                return
            before = None if softening else x

    def outcome(
        self,
    ) -> Outcome:
        """All but the λ, which the caller fills in."""
        point = self._method.point()
        for piece, multiplier in zip(self.model.lengths, point.multipliers, strict=False):
            if np.ndim(piece.thresholds):  # At a cusp, any pull is a subgradient.
                moved = piece.magnitudes(self._method.image(piece)) > 0
                piece.thresholds = np.where(moved, piece.thresholds, piece.magnitudes(multiplier))
        residual, optimality = self.model.optimality(point)
        return Outcome(
            self._request.present(self._units.outward(point.x)),
            None,
            self._status,
            residual * self.residual_unit,
            self.column.monitor.history(),
            self._method.name,
            optimality,
        )
