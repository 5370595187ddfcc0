"""ADMM, for any pieces: each Γx is split off as a variable of its own, and tied to x by a spring of stiffness ρ."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np

from ...backend.vectors import Array, combine, norm, scaled
from ...krylov.convergence import Step
from ...operators.composed import Identity
from .model import Method, Point, checked_step
from .pieces import Piece
from .settling import Settling
from .updates import Update

_RELAXATION = 1.8
_GENTLEST, _FIRST, _STIFFEST = 1e-8, 0.4, 1e6  # ρ, over the mean of the Hessian's diagonal.
_WORTH_CHANGING = 1.5
_FAINT, _FAINTEST = 0.1, 3e-3  # The contrast below which rtol is tightened, and the least factor on it.
_SAMPLE = 2**16  # Entries from which a split's travel is judged.


class _Split:
    """A piece's variable z = prox(state), and its multiplier ρ (state − z)."""

    def __init__(self, piece: Piece, x: Array, rho: float) -> None:
        self.piece, self.rho = piece, rho
        self.state = piece.gamma.forward(x).copy()
        self.z = piece.prox(self.state, 1 / rho)
        self.gap = 0.0
        self._stride = next(k for k in count(self.z.size // _SAMPLE or 1) if math.gcd(k, self.z.size) == 1)
        self._marks = np.zeros((2, self.z[:: self._stride].size), x.dtype)

    def travel_ratio(self) -> float:
        """How far the multiplier has moved since the last call, over how far z has."""
        z, state = self.z[:: self._stride], self.state[:: self._stride]
        marks = np.array([z, self.rho * (state - z)])
        moves = [combine(old, new, 1.0, -1.0) for old, new in zip(self._marks, marks, strict=True)]
        self._marks = marks
        return math.sqrt(moves[1] / moves[0]) if moves[0] else math.inf if moves[1] else self.rho

    def multiplier(self) -> Array:
        multiplier = scaled(self.state, self.rho)
        combine(multiplier, self.z, -self.rho, 1.0)
        return multiplier

    def stiffen(self, rho: float) -> None:
        combine(self.state, self.z, 1 - self.rho / rho, self.rho / rho)
        self.rho = rho


class Splitting(Method):
    """Works in the type of the update's x. `visible` picks the part of x whose error counts."""

    def __init__(self, update: Update, visible: Callable[[Array], Array]) -> None:
        model = update.model
        super().__init__(model)
        self._update, self._settling = update, Settling(visible)
        self._splits = [_Split(piece, update.x, _FIRST * model.magnitude**2) for piece in model.pieces]
        self._direct = next((split for split in self._splits[::-1] if isinstance(split.piece.gamma, Identity)), None)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"ADMM{self._update.label}"

    def _x(self) -> Array:
        """The split of x itself, if there is one: it has the exact zeros and keeps the bounds."""
        return self._update.x if self._direct is None else self._direct.z

    def point(self) -> Point:
        return Point(self._x(), [split.multiplier() for split in self._splits])

    def image(self, piece: Piece) -> Array:
        return self._splits[self.model.pieces.index(piece)].z

    def _tune(self) -> None:
        smooth = [(self.model.smooth, self.model.ridge)] if self.model.ridge else []
        self._update.tune([(split.piece.gamma, split.rho) for split in self._splits] + smooth)

    def _balance(self) -> None:
        """Move each ρ towards the one at which the split and its multiplier have equally far to go."""
        changed, scale = False, self.model.magnitude**2
        for split in self._splits:
            ratio = split.travel_ratio() * (1.0 if split.piece is self.model.box else self._update.stiffness)
            rho = math.sqrt(split.rho * min(max(ratio, split.rho / 100), 100 * split.rho))
            rho = min(max(rho, _GENTLEST * scale), _STIFFEST * scale)
            if not 1 / _WORTH_CHANGING < rho / split.rho < _WORTH_CHANGING:
                split.stiffen(rho)
                changed = True
        if changed:
            self._tune()

    def _pull(self, gradient: Array, scratch: Array) -> tuple[float, Array]:
        x = self._update.x
        penalty = self.model.smoothing(x, gradient)
        for split in self._splits:
            image = scratch[: split.z.size]
            split.piece.gamma.apply(x, image)
            value, split.gap = split.piece.advance(image, split.state, split.z, 1 / split.rho, _RELAXATION)
            split.piece.gamma.apply_adjoint(image, gradient, split.rho, 1.0)
            penalty += 2 * value
        return penalty, gradient

    def steps(self, rtol: float) -> Iterator[Step]:
        model, x = self.model, self._update.x
        self._tune()
        pull = partial(self._pull, np.empty_like(x), np.empty(max(split.z.size for split in self._splits), x.dtype))
        settling, eps = self._settling, float(np.finfo(x.dtype).eps)
        settling.restart(self._x())
        while True:
            objective = self._update.advance(pull, _RELAXATION)
            if settling.is_due():
                size = max(norm(x), 1e-6 * math.sqrt(model.square(model.data)) / model.magnitude) or 1.0
                gap = math.sqrt(max((split.gap for split in self._splits), default=0.0))
                settling.error = max(settling.measure(self._x()), min(gap / size, 1.0))
                done = settling.error <= max(rtol, 30 * eps)
                if done and model.lengths:  # A high pedestal is not to hide the edges on top of it.
                    share = max(settling.contrast(self._x()) / _FAINT, _FAINTEST)
                    done = settling.error <= max(rtol * share, 30 * eps)
                if done:
                    yield checked_step(self._x(), objective, settling.error, True)
                    return
                self._balance()
            yield checked_step(self._x(), objective, settling.error, False)
