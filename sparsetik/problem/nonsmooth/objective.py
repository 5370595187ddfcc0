"""One column's convex objective, in units of order 1."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...backend.vectors import Array, combine, dot, norm
from ...operators.base import Operator
from ...operators.composed import Identity
from ..system import System
from .proximal import Box, GroupNorm, ProximalTerm, normalised

_PROBES = 32
_CHANCE_VARIANCE = 6 / _PROBES  # Three times the relative variance that the probes alone give to equal columns.


@dataclass
class Objective:
    """½‖A x − data‖² + ½ ridge ‖ridge_gamma x‖² + the proximal terms, in the system's units and less the prior.

    That is half of the objective that users see, which is the one that steps report.
    """

    system: System
    data: Array
    norms: list[GroupNorm]
    box: Box | None

    def __post_init__(self) -> None:
        self.set_ridge(Identity(self.A.domain_shape), 0.0)
        self._probed_diagonal: Array | None = None

    def set_ridge(self, gamma: Operator, lam: float, largest: float = math.inf) -> None:
        """Make the squared penalty λ² ‖Γx‖²."""
        self.ridge_gamma, unit = normalised(gamma)
        self.ridge_gram, self.ridge = self.ridge_gamma.gram(), min(lam * unit, largest) ** 2

    @property
    def A(self) -> Operator:
        return self.system.A

    @property
    def terms(self) -> list[ProximalTerm]:
        """The norms, and last the box."""
        return [*self.norms, *([] if self.box is None else [self.box])]

    @property
    def is_box_and_squares(self) -> bool:
        """Whether the bounds are all that is not smooth."""
        return self.box is not None and not self.norms and not self.box.weighs_magnitudes

    @property
    def magnitude(self) -> float:
        """The root mean square of the norms of A's columns."""
        return self.system.magnitude or 1.0

    @cached_property
    def first_gradient(self) -> float:
        """The norm of the gradient at the prior."""
        return norm(self.A.backward(self.data))

    @property
    def least_size(self) -> float:
        """The norm that x's error is relative to where x is smaller, because a norm of Γx can make it zero."""
        return 1e-3 * math.sqrt(self.squared_norm(self.data)) / (self.magnitude + self.ridge / self.magnitude)

    def gram_diagonal(self) -> Array | None:
        """The squared norms of A's columns, if A knows them or `probe_columns` has found them to differ."""
        return self.A.gram_diagonal() if self._probed_diagonal is None else self._probed_diagonal

    def probe_columns(self) -> None:
        """Estimate those norms from products with random signs, unless they are known or a convolution's."""
        if self.gram_diagonal() is not None or self.system.unweighted.embedding() is not None:
            return
        squares, probes = np.zeros(self.A.shape[1]), self.system.probes(self.data.dtype)
        for index in range(_PROBES):
            squares += np.abs(self.A.backward(probes[index])) ** 2 / _PROBES
        total = dot(squares, np.ones_like(squares))
        if dot(squares, squares) * self.A.whole_shape[1] > (1 + _CHANCE_VARIANCE) * total**2:
            self._probed_diagonal = squares

    def squared_norm(self, residual: Array) -> float:
        """Of a vector in the data's space, whose rows may be split among ranks."""
        return self.A.range_dot(residual, residual)

    def residual(self, x: Array) -> Array:
        """A x − data, in x's type."""
        residual = self.data.astype(x.dtype)
        self.A.apply(x, residual, 1.0, -1.0)
        return residual

    def ridge_gradient(self, x: Array, out: Array) -> float:
        """Set `out` to the gradient of the squared penalty, and return twice its value."""
        if not self.ridge:
            out[:] = 0
            return 0.0
        self.ridge_gram.apply(x, out, self.ridge)
        return dot(x, out)

    def gradient(self, x: Array, residual: Array, out: Array) -> float:
        """Set `out` to the gradient of the smooth part, and return twice its value."""
        value = self.ridge_gradient(x, out) if self.ridge else 0.0
        self.A.apply_adjoint(residual, out, 1.0, float(self.ridge > 0))
        return value + self.squared_norm(residual)

    def optimality(self, x: Array, multipliers: Iterable[Array]) -> tuple[float, float]:
        """The residual norm, and how far x and the norms' multipliers are from the conditions for a minimum.

        Each condition is a fixed point of a proximal step. Its defect is taken relative to the gradient at the prior.
        The multipliers are overwritten.
        """
        residual, gradient = self.residual(x), np.empty_like(x)
        self.gradient(x, residual, gradient)
        step, scale, defects = self.magnitude**-2, self.first_gradient or norm(gradient) or 1.0, []
        for term, multiplier in zip(self.norms, multipliers, strict=False):
            term.gamma.apply_adjoint(multiplier, gradient, 1.0, 1.0)
            term.gamma.apply(x, multiplier, 1.0, step)
            defects.append(math.sqrt(term.gamma.apply(x, term.prox(multiplier, step), 1.0, -1.0)) / step)
        if self.box is not None:
            combine(gradient, x, 1.0, -step)
            gradient = self.box.prox(gradient, step)
            combine(gradient, x, 1 / step, -1 / step)
        return math.sqrt(self.squared_norm(residual)), max([norm(gradient), *defects]) / scale
