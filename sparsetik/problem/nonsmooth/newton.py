"""The direct method: semismooth Newton steps on an augmented Lagrangian, with dense Cholesky factors.

Its step count hardly depends on the conditioning or the tolerance, so it finishes what the iterations cannot.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.linalg

from ...backend.vectors import Array, dot, norm
from ...krylov.convergence import Step
from .model import Method, Model, Point, checked_step
from .pieces import Piece

_GENTLEST, _FIRST, _STIFFEST = 1e-13, 1e-3, 1e7  # ρ, over the Hessian's diagonal.
_MOST_INNER, _MOST_OUTER = 20, 100


def _root(derivative: Callable[[float], float], first: float) -> float:
    """Where the derivative of a convex function of the step length, `first` at 0, has all but vanished."""
    low, below, high, above = 0.0, first, 1.0, derivative(1.0)
    if above <= -1e-3 * first:
        return 1.0
    for attempt in range(80):
        middle = (low + high) / 2 if attempt % 2 else low - below * (high - low) / (above - below)
        value = derivative(middle)
        if abs(value) <= -1e-2 * first:
            break
        low, below, high, above = (middle, value, high, above) if value < 0 else (low, below, middle, value)
    return middle


class Newton(Method):
    """For real problems, in double precision."""

    name = "Newton's method"

    def __init__(self, model: Model, start: Point) -> None:
        super().__init__(model)
        self._matrix, self._data = model.A.to_dense(), model.system.whole_and_white(model.data)
        self._normal = self._matrix.T @ self._matrix
        self._gammas = [piece.matrix() for piece in model.pieces]
        self._x = start.x.astype(float)
        self._multipliers = [np.zeros(gamma.shape[0]) for gamma in self._gammas]
        self._multipliers[: len(start.multipliers)] = [values.astype(float) for values in start.multipliers]
        self._splits = [piece.prox(gamma @ self._x, 0.0) for piece, gamma in self._pairs()]

    def _pairs(self) -> Iterator[tuple[Piece, Any]]:
        return zip(self.model.pieces, self._gammas, strict=True)

    def point(self) -> Point:
        return Point(self._x if self.model.box is None else self._splits[-1], self._multipliers)

    def image(self, piece: Piece) -> Array:
        return self._splits[self.model.pieces.index(piece)]

    def steps(self, rtol: float) -> Iterator[Step]:
        model, hessian = self.model, self._normal
        if model.ridge:
            hessian = hessian + model.ridge * model.squares.to_dense()
        diagonal = np.where(hessian.diagonal() > 0, hessian.diagonal(), model.magnitude**2)
        gentle = [diagonal if piece is model.box else float(np.median(diagonal)) for piece in model.pieces]
        stiffness, error = _FIRST, 1.0
        for _ in range(_MOST_OUTER):
            before, rhos = self._x, [stiffness * rho for rho in gentle]
            inner = self._minimise(hessian, diagonal, rhos, 1e-2 * max(error, rtol))
            for count, objective in enumerate(inner, 1):  # noqa: B007
                yield checked_step(self.point().x, objective, error, False)
            if count == _MOST_INNER:  # The corners are too sharp for so distant a start.
                stiffness, error = max(stiffness / 20, _GENTLEST), 1.0
                continue
            gaps = [gamma @ self._x - split for gamma, split in zip(self._gammas, self._splits, strict=True)]
            self._multipliers = [old + rho * gap for old, rho, gap in zip(self._multipliers, rhos, gaps, strict=True)]
            error = max([norm(self._x - before), *map(norm, gaps)]) / self._size(diagonal)
            if error <= max(0.1 * rtol, 1e-14):
                break
            stiffness = min((8 if count <= 5 else 3) * stiffness, _STIFFEST)
        yield checked_step(self.point().x, objective, error, True)

    def _size(self, diagonal: Array) -> float:
        """What errors are relative to. The minimiser may be zero."""
        return max(norm(self._x), 1e-3 * self.model.first_gradient / diagonal.max()) or 1.0

    def _minimise(self, hessian: Array, diagonal: Array, rhos: list[Any], rtol: float) -> Iterator[float]:
        """Minimise the augmented Lagrangian in x, and yield the objective after each factorisation."""
        model, pieces = self.model, self.model.pieces

        def pulls(points: list[Array]) -> list[Array]:
            return [rho * (s - piece.prox(s, 1 / rho)) for piece, s, rho in zip(pieces, points, rhos, strict=True)]

        def shifted() -> list[Array]:
            return [g @ self._x + y / rho for g, y, rho in zip(self._gammas, self._multipliers, rhos, strict=True)]

        def smooth_part(x: Array) -> tuple[float, Array]:
            residual, gradient = self._matrix @ x - self._data, np.empty_like(x)
            return model.smoothing(x, gradient) + dot(residual, residual), gradient + residual @ self._matrix

        for _ in range(_MOST_INNER):
            points, (_, smooth_gradient) = shifted(), smooth_part(self._x)
            gradient, matrix = smooth_gradient.copy(), hessian.copy()
            for (piece, gamma), point, rho, pull in zip(self._pairs(), points, rhos, pulls(points), strict=True):
                gradient += gamma.T @ pull
                added = (gamma.T @ ((piece.curvature(point, 1 / rho) * rho) @ gamma)).tocoo()
                matrix[added.row, added.col] += added.data
            damping = 1e-4 * min(norm(gradient) / (model.first_gradient or 1), 1.0)
            direction = -_solve_damped(matrix, gradient, damping * diagonal)
            images = [gamma @ direction for gamma in self._gammas]
            line = dot(direction, smooth_gradient), dot(direction, hessian @ direction)

            def derivative(length: float, points: Any = points, images: Any = images, line: Any = line) -> float:
                moved = [point + length * image for point, image in zip(points, images, strict=True)]
                return line[0] + length * line[1] + sum(map(dot, pulls(moved), images))

            first = dot(direction, gradient)
            self._x = self._x + (_root(derivative, first) if first < 0 else 0.0) * direction
            self._splits = [piece.prox(s, 1 / rho) for piece, s, rho in zip(pieces, shifted(), rhos, strict=True)]
            x = self.point().x
            yield smooth_part(x)[0] + 2 * sum(piece.value(gamma @ x) for piece, gamma in self._pairs())
            step, level = norm(direction) / self._size(diagonal), norm(gradient) <= 100 * rtol * model.first_gradient
            if step <= (max(rtol, 1e-14) if level else 1e-14) or first >= 0:
                return


def _solve_damped(matrix: Array, right: Array, damping: Array) -> Array:
    """Solve with the damping on the diagonal, and more if rounding leaves the matrix indefinite."""
    diagonal, lift = matrix.diagonal() + damping, 1e-15
    while lift < 1:
        np.fill_diagonal(matrix, diagonal * (1 + lift) + math.ulp(0.0))
        try:
            return scipy.linalg.cho_solve((np.linalg.cholesky(matrix).T, False), right, check_finite=False)
        except np.linalg.LinAlgError:
            lift *= 30
    raise FloatingPointError("the Newton matrix is not positive definite")
