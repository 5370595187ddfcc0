"""Projected conjugate gradients, for bounds and magnitudes of x itself.

The objective is quadratic between its corners: the bounds, and zero under ℓ1. A step is the exact one of
conjugate gradients, with each entry stopped at its first corner. Once the corners are found, this is plain CG.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...backend.vectors import Array, combine, dot
from ...krylov.convergence import Step
from . import kernels
from .kernels import sweep
from .model import Method, Model, Point, checked_step
from .settling import Settling

_SUFFICIENT, _RETREAT = 0.05, 0.4


class ProjectedGradients(Method):
    """It scales the unknowns by the Hessian's diagonal where that is known, and works in the type of `x`."""

    name = "projected conjugate gradients"

    def __init__(self, model: Model, x: Array, *, scaled: bool) -> None:
        super().__init__(model)
        assert model.box is not None
        self._box, self._scaled, self._settling = model.box, scaled, Settling()
        self._x = model.box.prox(x, 0.0)

    def point(self) -> Point:
        return Point(self._x, [])

    def _curvature(self, direction: Array, image: Array, scratch: Array) -> float:
        return self.model.A.apply(direction, image) + (self.model.ridge and self.model.smoothing(direction, scratch))

    def steps(self, rtol: float) -> Iterator[Step]:
        model, x = self.model, self._x
        box, diagonal = self._box.settings(x), model.diagonal() if self._scaled else None
        scales = x.dtype.type(model.magnitude**-2) if diagonal is None else (1 / diagonal).astype(x.dtype)
        residual = model.residual(x)
        image = np.empty_like(residual)
        gradient, slope, direction, trial, taken = (np.zeros_like(x) for _ in range(5))
        settling, eps = self._settling, float(np.finfo(x.dtype).eps)
        settling.restart(x)
        square, least, greatest = math.inf, math.inf, 0.0
        count = 0
        while True:
            objective = model.gradient(x, residual, gradient)
            previous, (square, overlap, value) = (
                square,
                sweep(kernels.least_subgradient, slope, x, gradient, scales, *box),
            )
            objective += 2 * value
            if square == 0:
                yield checked_step(x, objective, 0.0, True)
                return
            if count:
                error, final = settling.error, False
                if settling.is_due():
                    size = math.sqrt(dot(x, (x / scales).astype(x.dtype, copy=False))) or 1.0
                    error = settling.error = max(settling.measure(x), min(math.sqrt(square) / least / size, 1.0))
                    rounding = 4 * eps * (greatest * size + math.sqrt(greatest * abs(objective)))
                    final = error <= rtol or math.sqrt(square) <= rounding
                    if final and error > rtol:
                        error = min(error, rounding / least / size)
                    residual = model.residual(x)  # The recurrence drifts.
                yield checked_step(x, objective, error, final)
                if final:
                    return
            count += 1

            along, length_square = sweep(
                kernels.turn, direction, x, slope, scales, *box, max(square - overlap, 0) / previous
            )
            if along > -0.1 * square:
                along, length_square = sweep(kernels.turn, direction, x, slope, scales, *box, 0.0)
            curvature = max(self._curvature(direction, image, gradient), eps**2 * length_square)
            least, greatest = min(least, curvature / length_square), max(greatest, curvature / length_square)
            length = -along / curvature
            share = length
            while True:
                stopped, along = sweep(kernels.move, trial, x, direction, slope, *box, length)
                if not stopped and share == length:
                    break
                np.subtract(trial, x, out=taken)
                share = 1.0
                if self._curvature(taken, image, gradient) / 2 <= (_SUFFICIENT - 1) * along or not stopped:
                    break
                length *= _RETREAT
            combine(residual, image, share, 1.0)
            self._x, x, trial = trial, trial, x
