"""A and Γ, weighted and scaled, with the set-up that solves share."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ..backend.vectors import Array, norm
from ..operators.base import Operator
from ..operators.composed import Identity, Multiple
from ..operators.foreign import ForeignOperator
from ..operators.sparse import SparseMatrix
from ..preconditioners.transform import TransformPreconditioner, transform_preconditioner
from ..spectral.dense import Decomposition, NormalEquations
from ..spectral.diagonal import DiagonalForm, Periodogram
from ..spectral.probes import Probes


def unit_of(magnitude: float) -> float:
    """A power of two by which to divide values of this magnitude, so that their powers cannot overflow."""
    return 1.0 if magnitude == 0 or 2**-8 < magnitude < 2**8 else 2.0 ** round(math.log2(magnitude))


def _times(operator: Operator, factor: float) -> Operator:
    return operator if factor == 1 else Multiple(operator, factor)


class System:
    """The problem min ‖A x − d‖² + λ² ‖Γ x‖², in which A and Γ are of order 1 and A includes the weights.

    In the user's terms, λ is `lam_unit` times this one, and a weighted residual `residual_unit` times.
    """

    def __init__(self, A: Operator, gamma: Operator | None, weights: Array | None, eps: float, seed: int) -> None:
        self.unweighted, self._eps, self.seed = A, eps, seed
        #: Whether products in double precision are more accurate, even if the operators' type is single.
        self.widens = not any(isinstance(operator, ForeignOperator) for operator in (A, gamma))
        self.count = A.shape[0] if weights is None else int(np.count_nonzero(weights))
        if self.count == 0:
            raise ValueError("no data are left: every datum is masked or has weight 0")
        heaviest = 1.0 if weights is None else float(weights.max())
        self.roots: Array | None = None
        if weights is not None and weights.min() < heaviest:
            precision = np.float32 if weights.dtype in (np.float32, bool) else np.float64
            self.roots = np.sqrt(weights / heaviest, dtype=precision)
            A = A.with_scaled_rows(self.roots)
        magnitude, gamma_magnitude = A.magnitude(), 1.0 if gamma is None else gamma.magnitude()
        self.unit = unit_of(magnitude)
        self.A = _times(A, 1 / self.unit)
        self.plain = gamma is None
        self.gamma = Identity(A.domain_shape) if gamma is None else _times(gamma, 1 / unit_of(gamma_magnitude))
        self.residual_unit = self.unit * math.sqrt(heaviest)
        self.lam_unit = self.residual_unit / unit_of(gamma_magnitude)
        #: The λ at which both terms weigh alike.
        self.balance = (magnitude / self.unit or 1.0) / (gamma_magnitude / unit_of(gamma_magnitude) or 1.0)
        #: Whether the minimiser is unique, for λ = 0 and for λ > 0, once that has been found out.
        self.unique: dict[bool, bool] = {}
        self._preconditioner: tuple[float, TransformPreconditioner | None] | None = None

    def reduce(self, b: Array, prior: Array | None, dtype: np.dtype[Any]) -> Array:
        """The weighted b − A prior as a new vector. It still has to be divided by `unit`."""
        data = b.astype(dtype)
        if self.roots is not None:
            data[self.roots == 0] = 0
        if prior is not None:
            self.unweighted.apply(prior, data, -1.0, 1.0)
        if self.roots is not None:
            data *= self.roots
        return data

    @cached_property
    def free_fit(self) -> tuple[Array, Array] | None:
        """Rows X that span Γ's null space, and the orthonormal rows A X.

        None if that space is unknown, or if A is blind to a part of it.
        """
        null_space = self.gamma.null_space()
        if null_space is None or not len(null_space):
            return None if null_space is None else (null_space, np.empty((0, self.A.shape[0])))
        images = np.array([self.A.forward(vector.astype(self.A.dtype)) for vector in null_space])
        squares, rotation = np.linalg.eigh(np.einsum("im,jm->ij", images, images.conj()))
        if squares[0] <= max((1e-5 * self.balance * self.gamma.magnitude()) ** 2, 1e-10 * squares[-1]):
            return None
        mixture = (rotation / np.sqrt(squares)).conj().T
        return np.einsum("ij,jn->in", mixture, null_space), np.einsum("ij,jm->im", mixture, images)

    def remove_free_part(self, data: Array) -> Array | None:
        """Take from `data` what Γ's null space fits at no penalty, and return that part of x.

        A mean level then costs neither steps nor precision, and `rtol` applies to the detail.
        """
        if self.free_fit is None or not len(self.free_fit[0]):
            return None
        x, before = np.zeros(self.A.shape[1], data.dtype), norm(data)
        for vector, image in zip(*self.free_fit, strict=True):
            coefficient = np.einsum("m,m->", image.conj(), data)
            x += coefficient * vector
            data -= coefficient * image
        if norm(data) <= 8 * np.finfo(data.dtype).eps * before:
            data[:] = 0
        return x / self.unit

    def residual_norm(self, x: Array, data: Array) -> float:
        return math.sqrt(self.A.apply(x, data.copy(), 1.0, -1.0))

    def probes(self, dtype: np.dtype[Any]) -> Probes:
        return Probes(self.A.shape[0], None if self.roots is None else self.roots > 0, dtype, self.seed)

    @cached_property
    def penalty(self) -> Operator:
        """ΓᴴΓ."""
        return self.gamma.gram()

    @cached_property
    def without_penalty(self) -> "System":
        """The system to use at λ = 0, where Γ has no say in which minimiser is wanted."""
        if self.plain:
            return self
        system = System(self.A, None, None, self._eps, self.seed)
        system.A, system.count, system.widens = self.A, self.count, self.widens
        return system

    @cached_property
    def diagonal_form(self) -> DiagonalForm | None:
        return DiagonalForm.of(self.A, self.gamma, self.plain)

    @cached_property
    def periodogram(self) -> Periodogram | None:
        embedding = self.A.embedding() if self.roots is None else None
        if embedding is None or self.gamma.domain_shape != self.A.domain_shape:
            return None
        penalty = self.gamma.gram_symbol(embedding.torus)
        return None if penalty is None else Periodogram(embedding, self.A.range_shape, penalty)

    @cached_property
    def _dense(self) -> tuple[Array, Array | None]:
        return self.A.to_dense(), None if self.plain else self.gamma.to_dense()

    @cached_property
    def decomposition(self) -> Decomposition:
        return Decomposition(*self._dense, self.count, self._eps)

    @property
    def is_decomposed(self) -> bool:
        return "decomposition" in vars(self)

    @cached_property
    def normal_equations(self) -> NormalEquations:
        A = self.A
        if self.plain and isinstance(A, SparseMatrix) and A.matrix.nnz < math.prod(A.shape) / 50 > 4000:
            return NormalEquations(A.matrix.astype(A.dtype, copy=False), None)
        return NormalEquations(*self._dense)

    def transform_preconditioner(self, lam: float) -> TransformPreconditioner | None:
        latest = self._preconditioner
        if latest is None or latest[0] != lam:
            latest = self._preconditioner = None  # Free the old one first.
            latest = self._preconditioner = lam, transform_preconditioner(self.A, self.gamma, lam)
        return latest[1]
