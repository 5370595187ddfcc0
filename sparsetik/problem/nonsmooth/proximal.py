"""The convex, nonsmooth terms of an objective, each a simple function of some Γx."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse

from ...backend.sums import global_sums
from ...backend.vectors import Array, dot
from ...operators.base import Operator
from ...operators.composed import Identity, multiple_of
from .proximal_kernels import shrink_and_clip, shrink_groups
from .sweeps import Values, sweep


def _cast(values: Values, like: Array) -> Values:
    """Values in the precision of a kernel's vectors, so that it does not widen them."""
    real = np.finfo(like.dtype).dtype
    return np.asarray(values, real)[()]


def normalised(gamma: Operator) -> tuple[Operator, float]:
    """Γ divided by its magnitude, and that magnitude."""
    unit = gamma.magnitude() or 1.0
    return multiple_of(gamma, 1 / unit), unit


class ProximalTerm(ABC):
    """A function h(Γx) that weighs magnitudes by `thresholds`, which may change between solves.

    Its Γ is the given one divided by `unit`.
    """

    def __init__(self, gamma: Operator) -> None:
        self._given = gamma
        self.gamma, self.unit = normalised(gamma)
        self.thresholds: Values = 0.0

    def matrix(self) -> scipy.sparse.csr_array:
        """Γ as a matrix."""
        given = self._given
        if isinstance(given, Identity):
            return given.gram_matrix()
        entries = given.to_sparse() if hasattr(given, "to_sparse") else scipy.sparse.csr_array(given.to_dense())
        return entries / self.unit

    @abstractmethod
    def magnitudes(self, image: Array) -> Array:
        """What the thresholds weigh, for ``image = Γx``."""

    @abstractmethod
    def prox(self, point: Array, step: Values) -> Array:
        """The minimiser z of step × h(z) + ½‖z − point‖²."""

    @abstractmethod
    def curvature(self, point: Array, step: Values) -> scipy.sparse.sparray:
        """The derivative of ``point − prox(point)``."""

    @abstractmethod
    def admm_step(self, image: Array, state: Array, split: Array, step: float, relaxation: float) -> list[float]:
        """One fused step of ADMM, whose `split` is ``prox(state)`` and whose scaled multiplier is their difference.

        It adds relaxation × (image − split) to `state`, updates `split`, and turns `image` into image − split +
        multiplier, the gradient of the augmented term over ρ. Returns h(image) and ‖image − split‖².
        """

    def value(self, image: Array) -> float:
        magnitudes = self.magnitudes(image)
        return dot(magnitudes, np.full_like(magnitudes, self.thresholds))


class GroupNorm(ProximalTerm):
    """The weighted sum of the lengths of groups of `width` entries, a `width`-th of Γx apart."""

    def __init__(self, gamma: Operator, width: int) -> None:
        super().__init__(gamma)
        self.width = width

    def magnitudes(self, image: Array) -> Array:
        groups = image.reshape(self.width, -1)
        return np.sqrt(np.einsum("ij,ij->j", groups, groups.conj() if groups.dtype.kind == "c" else groups).real)

    def _removed(self, point: Array, step: float) -> tuple[Array, Array]:
        """The lengths, and the share of each that shrinking takes away."""
        lengths, reach = self.magnitudes(point), step * self.thresholds
        return lengths, np.divide(reach, lengths, out=np.ones_like(lengths), where=lengths > reach)

    def prox(self, point: Array, step: Values) -> Array:
        return (point.reshape(self.width, -1) * (1 - self._removed(point, step)[1])).ravel()

    def curvature(self, point: Array, step: Values) -> scipy.sparse.sparray:
        lengths, removed = self._removed(point, step)
        groups = point.reshape(self.width, -1)
        units = np.divide(groups, lengths, out=np.zeros_like(groups), where=removed < 1)
        blocks = removed * (np.eye(self.width)[..., None] - units[:, None] * units)
        rows = np.broadcast_to(np.arange(point.size).reshape(self.width, 1, -1), blocks.shape)
        return scipy.sparse.csr_array((blocks.ravel(), (rows.ravel(), rows.swapaxes(0, 1).ravel())))

    def admm_step(self, image: Array, state: Array, split: Array, step: float, relaxation: float) -> list[float]:
        groups = (vector.reshape(self.width, -1) for vector in (image, state, split))
        return shrink_groups(*groups, *(_cast(item, image) for item in (self.thresholds, step, relaxation)))


class Box(ProximalTerm):
    """What acts on each real unknown by itself: its bounds, and its weighted magnitude."""

    def __init__(self, identity: Operator, lower: Values, upper: Values) -> None:
        super().__init__(identity)
        self.lower, self.upper = lower, upper

    @property
    def weighs_magnitudes(self) -> bool:
        return np.ndim(self.thresholds) > 0 or self.thresholds > 0

    def settings(self, like: Array) -> list[Any]:
        """The thresholds and both bounds, as the kernels take them."""
        return [_cast(values, like) for values in (self.thresholds, self.lower, self.upper)]

    def count_free(self, x: Array) -> float:
        """How many unknowns neither a bound nor zero holds."""
        thresholds, lower, upper = self.settings(x)
        return global_sums([float(np.count_nonzero((x > lower) & (x < upper) & ((x != 0) | (thresholds == 0))))])[0]

    def magnitudes(self, image: Array) -> Array:
        return np.abs(image)

    def prox(self, point: Array, step: Values) -> Array:
        thresholds, lower, upper = self.settings(point)
        reach = _cast(step, point) * thresholds
        shrunk = np.clip(point, -reach, reach)
        return np.clip(np.subtract(point, shrunk, out=shrunk), lower, upper, out=shrunk)

    def curvature(self, point: Array, step: Values) -> scipy.sparse.sparray:
        z = self.prox(point, step)
        held = (z == self.lower) | (z == self.upper) | (np.abs(point) < step * self.thresholds)
        return scipy.sparse.diags_array(held.astype(float))

    def admm_step(self, image: Array, state: Array, split: Array, step: float, relaxation: float) -> list[float]:
        scalars = _cast(step, image), _cast(relaxation, image)
        return sweep(shrink_and_clip, image, state, split, *self.settings(image), *scalars)
