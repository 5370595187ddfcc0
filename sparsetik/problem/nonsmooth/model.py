"""One column's convex problem, and what every method for it offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...backend.vectors import Array, combine, dot, norm
from ...krylov.convergence import Step
from ...operators.base import Operator
from ...operators.composed import Identity
from ...operators.transforms import corner
from ..system import System
from .pieces import Box, Lengths, Piece, normalised


@dataclass
class Model:
    """min ½‖A x − data‖² + ½ ridge ‖smooth x‖² + the pieces, in the system's units and relative to the prior.

    That is half of the objective that users see, which is the one that steps report.
    """

    system: System
    data: Array
    lengths: list[Lengths]
    box: Box | None

    def __post_init__(self) -> None:
        self.set_squares(Identity(self.A.domain_shape), 0.0)

    def set_squares(self, gamma: Operator, lam: float, largest: float = math.inf) -> None:
        """Make the squared penalty λ² ‖Γx‖²."""
        self.smooth, unit = normalised(gamma)
        self.squares, self.ridge = self.smooth.gram(), min(lam * unit, largest) ** 2

    @property
    def A(self) -> Operator:
        return self.system.A

    @property
    def pieces(self) -> list[Piece]:
        return [*self.lengths, *([] if self.box is None else [self.box])]

    @cached_property
    def magnitude(self) -> float:
        return self.system.magnitude or 1.0

    @cached_property
    def first_gradient(self) -> float:
        """The norm of the gradient at the prior."""
        return norm(self.A.backward(self.data))

    def square(self, rays: Array) -> float:
        """The squared norm of a vector in the data's space, whose rows may be split among ranks."""
        return self.A.range_dot(rays, rays)

    def _blur_diagonal(self) -> Array | None:
        """The diagonal of AᴴA for a weighted convolution: the weights, blurred back by the squared PSF."""
        system, embedding = self.system, self.system.unweighted.embedding()
        if system.roots is None or embedding is None or not embedding.exact:
            return None
        torus, weights = embedding.torus, system.roots.astype(float).reshape(self.A.range_shape) ** 2
        psf = torus.inverse((embedding.response / system.unit).astype(complex))
        sums = torus.inverse(torus.forward(torus.padded(weights)) * torus.forward(psf**2).conj())
        return np.maximum(sums.reshape(torus.shape)[corner(self.A.domain_shape)].ravel(), 1e-12 * sums.max())

    def diagonal(self) -> Array | None:
        """A positive diagonal that matches the Hessian's, if that is known."""
        diagonal = self.A.gram_diagonal()
        diagonal = self._blur_diagonal() if diagonal is None else diagonal
        if diagonal is not None and self.ridge:
            penalty = self.smooth.gram_diagonal()
            diagonal = diagonal + self.ridge * (self.smooth.magnitude() ** 2 if penalty is None else penalty)
        return None if diagonal is None else np.where(diagonal > 0, diagonal, self.magnitude**2)

    def residual(self, x: Array) -> Array:
        """A x − data, in x's type."""
        residual = self.data.astype(x.dtype)
        self.A.apply(x, residual, 1.0, -1.0)
        return residual

    def smoothing(self, x: Array, out: Array) -> float:
        """Set `out` to the gradient of the squared penalty, and return twice its value."""
        if not self.ridge:
            out[:] = 0
            return 0.0
        self.squares.apply(x, out, self.ridge)
        return dot(x, out)

    def gradient(self, x: Array, residual: Array, out: Array) -> float:
        """Set `out` to the gradient of the smooth part, and return twice its value."""
        value = self.smoothing(x, out) if self.ridge else 0.0
        self.A.apply_adjoint(residual, out, 1.0, float(self.ridge > 0))
        return value + self.square(residual)

    def optimality(self, point: "Point") -> tuple[float, float]:
        """The residual norm, and the greater of the relative errors in stationarity and complementarity."""
        x = point.x
        residual, gradient = self.residual(x), np.empty_like(x)
        objective, slack = self.gradient(x, residual, gradient) / 2, 0.0
        scale = self.first_gradient or norm(gradient)
        for piece, multiplier in zip(self.lengths, point.multipliers, strict=False):
            image = piece.gamma.forward(x)
            value = piece.value(image)
            objective, slack = objective + value, slack + value - dot(multiplier, image)
            piece.gamma.apply_adjoint(multiplier, gradient, 1.0, 1.0)
        if self.box is not None:
            step = self.magnitude**-2
            combine(gradient, x, 1.0, -step)
            gradient = self.box.prox(gradient, step)
            combine(gradient, x, 1 / step, -1 / step)
        floor = float(np.finfo(x.dtype).eps) * self.square(self.data)
        return math.sqrt(self.square(residual)), max(norm(gradient) / (scale or 1), slack / (objective + floor or 1))


class Point(NamedTuple):
    """A feasible x, with a subgradient for each piece at its Γx, as far as they are known."""

    x: Array
    multipliers: list[Array]


class Method(ABC):
    """An iteration that keeps its state, so that it goes on from there when the model's weights have changed."""

    name: str

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def steps(self, rtol: float) -> Iterator[Step]:
        """Iterate until x is within `rtol`. Every x is feasible."""

    @abstractmethod
    def point(self) -> Point:
        """Where the iteration stands."""

    def image(self, piece: Piece) -> Array:
        """A piece's Γx, with exact zeros where the method knows them."""
        return piece.gamma.forward(self.point().x)


def checked_step(x: Array, objective: float, error: float, final: bool) -> Step:
    if not math.isfinite(objective):
        raise FloatingPointError("the iteration overflowed")
    return Step(x, objective, error, final)
