"""Projected conjugate gradients, for bounds and ℓ1 on x itself.

The objective is quadratic between its corners: the bounds, and zero under ℓ1. A step is the exact one of
conjugate gradients, with each entry stopped at its first corner. Once the corners are found, this is plain CG.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from ....backend.compilation import kernel
from ....backend.vectors import Array, combine, dot
from ....krylov.convergence import Step
from ....operators.composed import Identity
from ....operators.transforms import corner
from ..objective import Objective
from ..sweeps import Values, entry, sweep
from .base import Method, checked_step
from .error_estimate import ErrorEstimate

_SUFFICIENT_DECREASE, _BACKTRACK = 0.05, 0.4
_USUAL_SLACK = 3.0  # The factor by which the true error may exceed its estimate.
_VANISHED = 1e-70  # A squared slope whose entries are about to underflow in single precision.
_LEAST_DESCENT = 0.1  # A direction with less than this share of the steepest one's slope restarts the recurrence.


def _blur_diagonal(objective: Objective) -> Array | None:
    """The diagonal of AᴴA for a weighted convolution: the weights, blurred back by the squared PSF."""
    system, embedding = objective.system, objective.system.unweighted.embedding()
    if system.roots is None or embedding is None or not embedding.exact:
        return None
    torus, weights = embedding.torus, system.roots.astype(float).reshape(system.A.range_shape) ** 2
    psf = torus.inverse((embedding.response / system.unit).astype(complex))
    sums = torus.inverse(torus.forward(torus.padded(weights)) * torus.forward(psf**2).conj())
    return np.maximum(sums.reshape(torus.shape)[corner(system.A.domain_shape)].ravel(), 1e-12 * sums.max())


def _hessian_diagonal(objective: Objective) -> Array | None:
    """A positive diagonal that matches the Hessian's, if that is known."""
    diagonal = objective.gram_diagonal()
    if diagonal is None and (diagonal := _blur_diagonal(objective)) is None:
        return None
    if objective.ridge:
        penalty = objective.ridge_gamma.gram_diagonal()
        diagonal = diagonal + objective.ridge * (1.0 if penalty is None else penalty)
    return np.where(diagonal > 0, diagonal, objective.magnitude**2)


class ProjectedCG(Method):
    """It works in the type of `x`. If `scaled`, it is preconditioned by the Hessian's diagonal where that is known."""

    name = "projected conjugate gradients"

    def __init__(self, objective: Objective, x: Array, *, scaled: bool) -> None:
        super().__init__(objective)
        assert objective.box is not None
        self._box, self._scaled, self._estimate = objective.box, scaled, ErrorEstimate()
        self._x = objective.box.prox(x, 0.0)

    @property
    def x(self) -> Array:
        return self._x

    def _curvature(self, direction: Array, image: Array, scratch: Array) -> float:
        """The Hessian's along a direction. `image` becomes A times it."""
        objective = self.objective
        return objective.A.apply(direction, image) + (objective.ridge and objective.ridge_gradient(direction, scratch))

    def _unseen_curvature(self) -> float:
        """About the least curvature, along a direction as long as x, that the steps may have missed.

        Only the data act on what Γ leaves free. With more free unknowns than data, only the penalty acts on some.
        """
        objective, x = self.objective, self._x
        square = dot(x, x)
        of_data = math.inf if isinstance(objective.ridge_gamma, Identity) else objective.magnitude**2 * square
        underdetermined = self._box.count_free(x) > objective.system.count
        of_penalty = objective.ridge * square + self._box.value(x) if underdetermined else math.inf
        return _USUAL_SLACK * min(of_data or math.inf, of_penalty or math.inf)

    def _judge(
        self, value: float, steepness: float, least: float, greatest: float, scales: Values, rtol: float
    ) -> bool:
        """Update the error from the scaled subgradient's norm and the range of curvatures, and say if x is final."""
        x, estimate = self._x, self._estimate
        size = math.sqrt(dot(x, (x / scales).astype(x.dtype, copy=False))) or 1.0
        rounding = 4 * float(np.finfo(x.dtype).eps) * (greatest * size + math.sqrt(greatest * abs(value)))
        moved = estimate.measure(x)
        if max(moved, steepness / least / size) <= rtol or steepness <= rounding:
            least = min(least, self._unseen_curvature() / size**2)
        estimate.error = max(moved, min(steepness / least / size, 1.0))
        if steepness <= rounding and estimate.error > rtol:
            estimate.error = min(estimate.error, rounding / least / size)
        return estimate.error <= rtol or steepness <= rounding

    def steps(self, rtol: float) -> Iterator[Step]:
        objective, x, estimate = self.objective, self._x, self._estimate
        box, diagonal = self._box.settings(x), _hessian_diagonal(objective) if self._scaled else None
        scales = x.dtype.type(objective.magnitude**-2) if diagonal is None else (1 / diagonal).astype(x.dtype)
        residual = objective.residual(x)
        image = np.empty_like(residual)
        gradient, slope, direction, trial = (np.zeros_like(x) for _ in range(4))
        estimate.restart(x)
        square, least, greatest, flattest = math.inf, math.inf, 0.0, float(np.finfo(x.dtype).eps) ** 2
        for taken in count():
            smooth, previous = objective.gradient(x, residual, gradient), square
            square, overlap, penalty = sweep(_least_subgradient, slope, x, gradient, scales, *box)
            value = smooth + 2 * penalty
            if square < _VANISHED:
                yield checked_step(x, value, 0.0, True)
                return
            if taken:
                final = False
                if estimate.is_due():
                    final = self._judge(value, math.sqrt(square), least, greatest, scales, rtol)
                    residual = objective.residual(x)  # The recurrence drifts.
                yield checked_step(x, value, estimate.error, final)
                if final:
                    return

            along, length_square = sweep(_turn, direction, x, slope, scales, *box, max(square - overlap, 0) / previous)
            if along > -_LEAST_DESCENT * square:
                along, length_square = sweep(_turn, direction, x, slope, scales, *box, 0.0)
            curvature = max(self._curvature(direction, image, gradient), flattest * length_square)
            least, greatest = min(least, curvature / length_square), max(greatest, curvature / length_square)
            share = self._search(trial, direction, slope, image, gradient, -along / curvature)
            combine(residual, image, share, 1.0)
            self._x, x, trial = trial, trial, x

    def _search(self, out: Array, direction: Array, slope: Array, image: Array, scratch: Array, length: float) -> float:
        """Set `out` to the next x, backtracking while corners spoil the step. A x moves by `image` times the result."""
        x, box = self._x, self._box.settings(self._x)
        stopped, along = sweep(_move, out, x, direction, slope, *box, length)
        if not stopped:
            return length
        while True:
            curvature = self._curvature(out - x, image, scratch)
            if curvature / 2 <= (_SUFFICIENT_DECREASE - 1) * along or not stopped:
                return 1.0
            length *= _BACKTRACK
            stopped, along = sweep(_move, out, x, direction, slope, *box, length)


@kernel
def _least_subgradient(
    out: Array, x: Array, gradient: Array, scales: Values, thresholds: Values, lower: Values, upper: Values
) -> tuple[float, float, float]:
    """Overwrite `out` with the shortest subgradient v at x.

    Returns vᵀSv and vᵀS(the old `out`) for the diagonal S of `scales`, and the sum of thresholded magnitudes.
    """
    square = overlap = value = 0.0
    for i in range(x.size):
        threshold = entry(thresholds, i)
        upwards = gradient[i] + (threshold if x[i] >= 0 else -threshold)
        downwards = gradient[i] + (threshold if x[i] > 0 else -threshold)
        v = upwards if (upwards < 0) & (x[i] < entry(upper, i)) else 0.0
        v = downwards if (downwards > 0) & (x[i] > entry(lower, i)) else v
        square += v * v * entry(scales, i)
        overlap += v * out[i] * entry(scales, i)
        value += threshold * abs(x[i])
        out[i] = v
    return square, overlap, value


@kernel
def _turn(
    direction: Array,
    x: Array,
    slope: Array,
    scales: Values,
    thresholds: Values,
    lower: Values,
    upper: Values,
    keep: float,
) -> tuple[float, float]:
    """Set ``direction = keep * direction − scales * slope``, but leave a corner only downhill.

    Returns the slope along it, and its square in the inner product of 1 / scales.
    """
    along = square = 0.0
    for i in range(x.size):
        p = keep * direction[i] - entry(scales, i) * slope[i]
        corner = (x[i] <= entry(lower, i)) | (x[i] >= entry(upper, i)) | ((x[i] == 0) & (entry(thresholds, i) > 0))
        p = 0.0 if corner & (p * slope[i] >= 0) else p
        direction[i] = p
        along += p * slope[i]
        square += p * p / entry(scales, i)
    return along, square


@kernel
def _move(
    out: Array,
    x: Array,
    direction: Array,
    slope: Array,
    thresholds: Values,
    lower: Values,
    upper: Values,
    length: float,
) -> tuple[float, float]:
    """Set `out` to x + length × direction, with each entry stopped at its first corner.

    Returns how many were stopped, and the slope along the whole move.
    """
    stopped = along = 0.0
    for i in range(x.size):
        free = x[i] + length * direction[i]
        new = 0.0 if (free * x[i] < 0) & (entry(thresholds, i) > 0) else free
        new = min(max(new, entry(lower, i)), entry(upper, i))
        stopped += new != free
        along += (new - x[i]) * slope[i]
        out[i] = new
    return stopped, along
