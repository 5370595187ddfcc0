"""ADMM, for any terms: each Γx is split off as a variable z of its own, and tied to x by a penalty ρ ‖Γx − z‖² / 2.

The step in x is left to a subclass.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import DTypeLike

from ....backend.vectors import Array, combine, dot, norm, scaled
from ....krylov.convergence import Step
from ....operators.base import Operator
from ....operators.composed import Identity
from ....operators.transforms import Transform
from ..objective import Objective
from ..proximal import ProximalTerm
from .base import Method, checked_step
from .error_estimate import ErrorEstimate

RELAXATION = 1.8
_LEAST_RHO, _FIRST_RHO = 1e-8, 0.4  # Relative to the mean of the Hessian's diagonal.
_LEAST_SINGLE_RHO = 3e-7  # Below this, the step in x needs double precision.
_MOST_RHO = {4: 3e3, 8: 1e6}  # By the bytes in a number: a multiplier holds x's rounding errors times ρ.
_LEAST_CHANGE, _MOST_CHANGE = 1.15, 4.0  # The factors by which a ρ may change at the end of a window.
_FAINT, _FAINTEST = 0.1, 3e-3  # The contrast below which rtol is tightened, and the least factor on it.
_SAMPLE = 2**14  # Entries from which a split's travel is judged.
_MOST_DRAG = 100.0  # At λ = 0 no ρ is small enough to be usual.
_BALANCED = 0.1  # Until the imbalance is below this, small moves only show that x crawls.
_USUAL_WINDOWS = 4.0  # In about so many windows, a penalty could move its split all the way to zero.


def symbols_of(gammas: Iterable[Operator], transform: Transform, dtype: DTypeLike) -> list[Array] | None:
    """The eigenvalues of each ΓᴴΓ, if the transform (nearly) diagonalises them all."""
    symbols = []
    for gamma in gammas:
        if isinstance(gamma, Identity):
            symbols.append(np.ones((), dtype))
        elif len(gamma.domain_shape) == len(transform.shape) and (symbol := gamma.gram_symbol(transform)) is not None:
            symbols.append(symbol.astype(dtype))
        else:
            return None
    return symbols


def inverse_of_sum(symbols: Sequence[Array], weights: Sequence[float]) -> Array:
    """One over Σ weight × symbol, kept finite."""
    total = np.zeros(np.broadcast_shapes(*(symbol.shape for symbol in symbols)), symbols[-1].dtype)
    for symbol, weight in zip(symbols, weights, strict=True):
        total += weight * symbol
    return np.reciprocal(np.maximum(total, 1e-12 * total.max(initial=0), out=total), out=total)


class Balance:
    """Adapts a ρ towards the one at which a split variable and its multiplier have equally far to go."""

    def __init__(self, like: Array, bias: float) -> None:
        stride = next(k for k in count(like.size // _SAMPLE or 1) if math.gcd(k, like.size) == 1)
        #: The entries to pass to `next_rho`. The stride has no factor in common with an image's width.
        self.sample = slice(None, None, stride)
        self._bias, self._marks = bias, np.zeros((2, like[self.sample].size), like.dtype)

    def next_rho(self, rho: float, z: Array, multiplier: Array) -> float:
        """From how far both have moved since the last call."""
        marks = np.array([z, multiplier])
        moves = [combine(old, new, 1.0, -1.0) for old, new in zip(self._marks, marks, strict=True)]
        self._marks = marks
        balanced = self._bias * math.sqrt(moves[1] / moves[0]) if moves[0] else math.inf if moves[1] else rho
        factor = min(max(math.sqrt(balanced / rho), 1 / _MOST_CHANGE), _MOST_CHANGE)
        return rho if 1 / _LEAST_CHANGE < factor < _LEAST_CHANGE else rho * factor


class _Split:
    """A term's variable z = prox(state), and its multiplier ρ (state − z)."""

    def __init__(self, term: ProximalTerm, x: Array, rho: float, bias: float) -> None:
        self.term, self.rho = term, rho
        self.state = term.gamma.forward(x).copy()
        self.z = term.prox(self.state, 1 / rho)
        self.value = self.squared_gap = 0.0
        #: Whether ρ last fell as fast as it may, because the multiplier hardly moves.
        self.is_slack = False
        self._balance = Balance(self.z, bias)

    def multiplier(self) -> Array:
        multiplier = scaled(self.state, self.rho)
        combine(multiplier, self.z, -self.rho, 1.0)
        return multiplier

    def steps_to_vanish(self) -> float:
        """How many steps the term's own pull would take to bring z to zero against ρ."""
        return self.rho * dot(self.z, self.z) / self.value if self.value else 0.0

    def rebalance(self, scale: float, usual_steps: float) -> bool:
        """Adapt ρ, keeping z and the multiplier, and say whether it changed."""
        z, state, old = self.z[self._balance.sample], self.state[self._balance.sample], self.rho
        rho = self._balance.next_rho(old, z, old * (state - z))
        if rho > old and (steps := self.steps_to_vanish()):  # Any higher, and ρ would only hold x back.
            rho = min(rho, old * max(usual_steps / steps, 1.0))
        self.rho = min(max(rho, _LEAST_RHO * scale), _MOST_RHO[z.real.itemsize] * scale)
        self.is_slack = self.rho <= old / _MOST_CHANGE
        if self.rho != old:
            combine(self.state, self.z, 1 - old / self.rho, old / self.rho)
        return self.rho != old


class ADMM(Method):
    """Works in the type of `x`, which it moves in place. `visible` picks the part of x whose error counts."""

    #: The factor on a norm's balanced ρ that measures best with the subclass's step in x.
    _norm_bias: float
    #: The share of the penalty's gradient that inexact steps in x have yet to balance.
    _imbalance = 0.0

    def __init__(self, objective: Objective, x: Array, visible: Callable[[Array], Array]) -> None:
        super().__init__(objective)
        self._x, self._estimate = x, ErrorEstimate(visible)
        rho, box = _FIRST_RHO * objective.magnitude**2, objective.box
        self._splits = [_Split(term, x, rho, 1.0 if term is box else self._norm_bias) for term in objective.terms]
        # A split of x itself has the exact zeros and keeps the bounds.
        self._shown = next((split.z for split in self._splits[::-1] if isinstance(split.term.gamma, Identity)), x)

    @abstractmethod
    def _set_gammas(self, gammas: list[Operator]) -> None:
        """Set up the step in x, whose Hessian is AᴴA + Σ weight ΓᴴΓ."""

    @abstractmethod
    def _set_weights(self, weights: list[float]) -> None:
        """Take a new weight for each of those Γ."""

    @abstractmethod
    def _advance(self, gradient: Array, scratch: Array) -> float:
        """Take a step, by `_move_splits` and then in x, and return the objective before it."""

    @property
    def x(self) -> Array:
        return self._shown

    def multipliers(self) -> Iterable[Array]:
        return (split.multiplier() for split in self._splits)

    def image(self, term: ProximalTerm) -> Array:
        return self._splits[self.objective.terms.index(term)].z

    def _weights(self) -> list[float]:
        return [split.rho for split in self._splits] + [self.objective.ridge] * bool(self.objective.ridge)

    def _rebalance(self) -> bool:
        """Adapt every ρ, and say whether any changed."""
        scale, usual_steps = self.objective.magnitude**2, _USUAL_WINDOWS * self._estimate.window
        return sum(split.rebalance(scale, usual_steps) for split in self._splits) > 0

    def _move_splits(self, gradient: Array, scratch: Array) -> float:
        """Move each z and multiplier to suit x. Set `gradient` to that of all but the data, and return the penalty."""
        x, ridge = self._x, self.objective.ridge
        penalty = self.objective.ridge_gradient(x, gradient) if ridge else 0.0
        for index, split in enumerate(self._splits):
            term, image = split.term, scratch[: split.z.size]
            term.gamma.apply(x, image)
            split.value, split.squared_gap = term.admm_step(image, split.state, split.z, 1 / split.rho, RELAXATION)
            term.gamma.apply_adjoint(image, gradient, split.rho, float(bool(ridge or index)))
            penalty += 2 * split.value
        return penalty

    def _gap(self) -> float:
        """The greatest distance of a split from its Γx, in units of x."""
        return math.sqrt(max(split.squared_gap for split in self._splits))

    def _drag(self) -> float:
        """By how much more than usual ρ slows the parts of x that only the penalty determines.

        Their moves understate their error by as much.
        """
        objective, box = self.objective, self._splits[-1]
        if not objective.is_box_and_squares:
            steps = max(split.steps_to_vanish() for split in self._splits)
            return max(steps / (_USUAL_WINDOWS * self._estimate.window), 1.0)
        if box.is_slack and box.rho > objective.ridge:  # The bounds hold so little that ρ has much further to fall.
            return box.rho / max(objective.ridge, _LEAST_RHO * objective.magnitude**2)
        usual = math.sqrt(objective.ridge) * objective.magnitude
        return max(box.rho / max(usual, box.rho / _MOST_DRAG), 1.0)

    def _needs_double(self, stuck: bool) -> bool:
        """Whether single precision loses a norm's pull, because it leaves x `stuck` or ρ has had to fall very far."""
        if self._x.real.itemsize == 8 or not self.objective.norms:
            return False
        first = self._splits[0]
        return first.steps_to_vanish() > 0 and (stuck or first.rho < _LEAST_SINGLE_RHO * self.objective.magnitude**2)

    def _is_final(self, rtol: float) -> bool:
        """End a window of steps, and update the error. If x is final with a large error, rounding has stopped it."""
        objective, estimate, rounding = self.objective, self._estimate, 30 * float(np.finfo(self._x.dtype).eps)
        least = objective.least_size
        gap = self._gap() / (max(norm(self._x), least) or 1.0)
        moved, drag = estimate.measure(self.x, least if objective.norms else 0.0), self._drag()
        at_rest = moved <= rounding and not self._splits[-1].is_slack
        crawls = self._imbalance > _BALANCED and any(split.steps_to_vanish() for split in self._splits)
        if self._needs_double(at_rest and (crawls or drag > _MOST_DRAG)):
            estimate.error = 1.0
            return True
        remaining = moved if at_rest else max(moved * drag, self._imbalance if crawls else 0.0)
        estimate.error = min(max(remaining, gap), 1.0)
        if estimate.error <= rtol and objective.norms:  # A high pedestal is not to hide the edges on top of it.
            rtol *= min(max(estimate.contrast() / _FAINT, _FAINTEST), 1.0)
        return estimate.error <= max(rtol, rounding)

    def steps(self, rtol: float) -> Iterator[Step]:
        objective = self.objective
        self._set_gammas([term.gamma for term in objective.terms] + [objective.ridge_gamma] * bool(objective.ridge))
        self._set_weights(self._weights())
        gradient = np.empty_like(self._x)
        scratch = np.empty(max(self._x.size, *(split.z.size for split in self._splits)), self._x.dtype)
        self._estimate.restart(self.x)
        final = False
        while not final:
            value = self._advance(gradient, scratch)
            if self._estimate.is_due():
                changed = self._rebalance()
                final = self._is_final(rtol)
                if changed and not final:
                    self._set_weights(self._weights())
            yield checked_step(self.x, value, self._estimate.error, final)
