"""The direct method: semismooth Newton steps on an augmented Lagrangian, with dense Cholesky factors.

Its step count hardly depends on the conditioning or the tolerance, so it finishes what the iterations cannot.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import scipy.linalg

from ....backend.vectors import Array, dot, norm
from ....krylov.convergence import Step
from ..objective import Objective
from ..proximal import ProximalTerm
from .base import Method, checked_step

_LEAST_RHO, _FIRST_RHO, _MOST_RHO = 1e-13, 1e-3, 1e7  # Relative to the Hessian's diagonal.
_MOST_INNER, _MOST_OUTER = 20, 100
_BALANCED = 1e-2  # The share of the nonsmooth terms' gradient that may be left unbalanced.


def _line_search(derivative: Callable[[float], float], first: float) -> float:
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

    def __init__(self, objective: Objective, x: Array, multipliers: Iterable[Array] = ()) -> None:
        super().__init__(objective)
        self._matrix, self._data = objective.A.to_dense(), objective.system.dense.data_for(objective.data)
        self._normal = self._matrix.T @ self._matrix
        self._gammas = [term.matrix() for term in objective.terms]
        self._x = x.astype(float)
        self._multipliers = [np.zeros(gamma.shape[0]) for gamma in self._gammas]
        for index, multiplier in enumerate(multipliers):
            self._multipliers[index] = multiplier.astype(float)
        self._splits = [term.prox(gamma @ self._x, 0.0) for term, gamma in self._pairs()]

    def _pairs(self) -> Iterator[tuple[ProximalTerm, Any]]:
        return zip(self.objective.terms, self._gammas, strict=True)

    @property
    def x(self) -> Array:
        return self._x if self.objective.box is None else self._splits[-1]

    def multipliers(self) -> Iterable[Array]:
        return (multiplier.copy() for multiplier in self._multipliers)

    def image(self, term: ProximalTerm) -> Array:
        return self._splits[self.objective.terms.index(term)]

    def steps(self, rtol: float) -> Iterator[Step]:
        objective, hessian = self.objective, self._normal
        if objective.ridge:
            hessian = hessian + objective.ridge * objective.ridge_gram.to_dense()
        diagonal = np.where(hessian.diagonal() > 0, hessian.diagonal(), objective.magnitude**2)
        scales = [diagonal if term is objective.box else float(np.median(diagonal)) for term in objective.terms]
        relative_rho, error = _FIRST_RHO, 1.0
        for _ in range(_MOST_OUTER):
            before, rhos = self._x, [relative_rho * rho for rho in scales]
            inner = self._minimise(hessian, diagonal, rhos, 1e-2 * max(error, rtol))
            for count, value in enumerate(inner, 1):  # noqa: B007
                yield checked_step(self.x, value, error, False)
            if count == _MOST_INNER:  # The corners are too sharp for so distant a start.
                relative_rho, error = max(relative_rho / 20, _LEAST_RHO), 1.0
                continue
            gaps = [gamma @ self._x - split for gamma, split in zip(self._gammas, self._splits, strict=True)]
            self._multipliers = [old + rho * gap for old, rho, gap in zip(self._multipliers, rhos, gaps, strict=True)]
            error = max([norm(self._x - before), *map(norm, gaps)]) / self._size(diagonal)
            if error <= max(0.1 * rtol, 1e-14):
                break
            # An easy subproblem shows that ρ can rise faster.
            relative_rho = min((8 if count <= 5 else 3) * relative_rho, _MOST_RHO)
        yield checked_step(self.x, value, error, True)

    def _size(self, diagonal: Array) -> float:
        """What errors are relative to. The minimiser may be zero."""
        return max(norm(self._x), 1e-3 * self.objective.first_gradient / diagonal.max()) or 1.0

    def _minimise(self, hessian: Array, diagonal: Array, rhos: list[Any], rtol: float) -> Iterator[float]:
        """Minimise the augmented Lagrangian in x, and yield the objective after each factorisation."""
        objective, terms = self.objective, self.objective.terms

        def gradients(points: list[Array]) -> list[Array]:
            """Of the terms' Moreau envelopes."""
            return [rho * (s - term.prox(s, 1 / rho)) for term, s, rho in zip(terms, points, rhos, strict=True)]

        def shifted() -> list[Array]:
            return [g @ self._x + y / rho for g, y, rho in zip(self._gammas, self._multipliers, rhos, strict=True)]

        def smooth_part(x: Array) -> tuple[float, Array]:
            residual, gradient = self._matrix @ x - self._data, np.empty_like(x)
            return objective.ridge_gradient(x, gradient) + dot(residual, residual), gradient + residual @ self._matrix

        for _ in range(_MOST_INNER):
            points, smooth_gradient = shifted(), smooth_part(self._x)[1]
            gradient, matrix = smooth_gradient.copy(), hessian.copy()
            for gamma, envelope in zip(self._gammas, gradients(points), strict=True):
                gradient += gamma.T @ envelope
            for (term, gamma), point, rho in zip(self._pairs(), points, rhos, strict=True):
                added = (gamma.T @ ((term.curvature(point, 1 / rho) * rho) @ gamma)).tocoo()
                matrix[added.row, added.col] += added.data
            damping = 1e-4 * min(norm(gradient) / (objective.first_gradient or 1), 1.0)
            direction = -_solve_damped(matrix, gradient, damping * diagonal)
            images = [gamma @ direction for gamma in self._gammas]
            line = dot(direction, smooth_gradient), dot(direction, hessian @ direction)

            def derivative(length: float, points: Any = points, images: Any = images, line: Any = line) -> float:
                moved = [point + length * image for point, image in zip(points, images, strict=True)]
                return line[0] + length * line[1] + sum(map(dot, gradients(moved), images))

            first = dot(direction, gradient)
            self._x = self._x + (_line_search(derivative, first) if first < 0 else 0.0) * direction
            self._splits = [term.prox(s, 1 / rho) for term, s, rho in zip(terms, shifted(), rhos, strict=True)]
            x = self.x
            yield smooth_part(x)[0] + 2 * sum(term.value(gamma @ x) for term, gamma in self._pairs())
            flat = norm(gradient) <= self._allowed_gradient(norm(gradient - smooth_gradient), rtol)
            if norm(direction) / self._size(diagonal) <= (max(rtol, 1e-14) if flat else 1e-14) or first >= 0:
                return

    def _allowed_gradient(self, pull: float, rtol: float) -> float:
        """A corner can make a step short, so the gradient must be small too, even beside a faint term's `pull`."""
        scale = self.objective.first_gradient
        return min(100 * rtol * scale, max(_BALANCED * pull, 1e-14 * scale) if pull else math.inf)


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
