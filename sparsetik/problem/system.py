"""A and Γ, weighted and scaled, with the set-up that solves share."""

import copy
import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..backend.vectors import Array, combine
from ..krylov.roots import power_times
from ..operators.base import Operator
from ..operators.composed import Identity, Multiple
from ..operators.foreign import ForeignOperator
from ..operators.metric import Metric, hermitian_root
from ..operators.sparse import SparseMatrix
from ..operators.split.base import SplitOperator, refuse_outside_solve
from ..preconditioners.blockwise import BlockwisePreconditioners
from ..preconditioners.selection import Preconditioners
from ..spectral.dense import Decomposition
from ..spectral.diagonal import DiagonalForm, Periodogram
from ..spectral.gram import DataSpaceForm, GramForm, gram_form
from ..spectral.normal_equations import NormalEquations
from ..spectral.probes import Probes
from ..spectral.standard_form import StandardForm
from ..spectral.svd import low_rank_svd
from .ranks import Ranks


def unit_of(magnitude: float) -> float:
    """A power of two by which to divide values of this magnitude, so that their powers cannot overflow."""
    return 1.0 if magnitude == 0 or 2**-8 < magnitude < 2**8 else 2.0 ** round(math.log2(magnitude))


def _times(operator: Operator, factor: float) -> Operator:
    return operator if factor == 1 else Multiple(operator, factor)


class System:
    """The problem min ‖A x − d‖² + λ² ‖Γ x‖², in which A and Γ are of order 1 and A includes the weights.

    In the user's terms, λ is `lam_unit` times this one, and a weighted residual `residual_unit` times. Systems
    that are to share a λ take their units from the first, `like`. With a `covariance` C, the penalty is xᴴ C⁻¹ x.
    """

    def __init__(
        self,
        A: Operator,
        gamma: Operator | None,
        weights: Array | Operator | None,
        eps: float,
        seed: int,
        *,
        covariance: Operator | None = None,
        like: "System | None" = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.unweighted, self.eps, self.seed, self.ranks = A, eps, seed, ranks or Ranks()
        refuse_outside_solve(A)
        self.whole_shape = A.whole_shape
        #: Whether products in double precision are more accurate, even if the operators' type is single.
        given = getattr(A, "local", A), gamma, weights, covariance
        self.widens = not self.ranks.any(any(isinstance(operator, ForeignOperator) for operator in given))
        A = self._weigh(A, weights, like)
        # A weighted operator with split unknowns has no way to measure itself.
        magnitude = self.unweighted.magnitude() * self._typical_root if self.ranks.splits_unknowns else A.magnitude()
        self.unit: float = like.unit if like else unit_of(magnitude)
        self.A = _times(A, 1 / self.unit)
        self.magnitude = magnitude / self.unit
        self.residual_unit = self.unit * math.sqrt(self._weight_unit)
        self._penalise(gamma, covariance)

    def _weigh(self, A: Operator, weights: Array | Operator | None, like: "System | None") -> Operator:
        self.count, self._weight_unit, self._typical_root = A.whole_shape[0], 1.0, 1.0
        #: Whether the weights are inverse variances, and not just a mask.
        self.graded = self.ranks.any(weights is not None and weights.dtype != bool)
        self.roots: Array | None = None
        self.metric: Metric | None = None
        if isinstance(weights, Operator):
            self._weight_unit = unit_of(weights.magnitude())
            self.metric = Metric(A, _times(weights, 1 / self._weight_unit), "weights")
            return self.metric
        if not self.ranks.any(weights is not None):
            return A
        weights = np.ones(A.shape[0], bool) if weights is None else weights
        parts = self.ranks.allgather((np.count_nonzero(weights), weights.sum(dtype=float), weights.max(initial=0)))
        (self.count, total), heaviest = np.sum(parts, axis=0)[:2].tolist(), float(np.max(parts, axis=0)[2])
        self.count = int(self.count)
        if self.count == 0:
            raise ValueError("no data are left: every datum is masked or has weight 0")
        self._weight_unit = like._weight_unit if like else heaviest
        if not self.ranks.any(np.any(weights != self._weight_unit)):
            return A
        self._typical_root = math.sqrt(total / self._weight_unit / A.whole_shape[0])
        precision = np.float32 if weights.dtype in (np.float32, bool) else np.float64
        self.roots = np.sqrt(np.divide(weights, self._weight_unit, dtype=precision))
        return A.with_scaled_rows(self.roots)

    def _penalise(self, gamma: Operator | None, covariance: Operator | None) -> None:
        magnitude = gamma.magnitude() if gamma else (covariance.magnitude() or 1.0) ** -0.5 if covariance else 1.0
        unit = unit_of(magnitude)
        self.gamma = Identity(self.A.domain_shape) if gamma is None else _times(gamma, 1 / unit)
        self.gamma_metric = gamma if isinstance(gamma, Metric) else None
        self.covariance = covariance and _times(covariance, unit**2)
        #: Whether the penalty is ‖x‖², and whether one bidiagonalisation serves every λ.
        self.plain, self.standard = gamma is None and covariance is None, gamma is None
        self.gamma_magnitude, self.lam_unit = magnitude / unit, self.residual_unit / unit
        #: The λ at which both terms weigh alike.
        self.balance = (self.magnitude or 1.0) / (self.gamma_magnitude or 1.0)
        #: Whether the minimiser is unique, for λ = 0 and for λ > 0, once that has been found out.
        self.unique: dict[bool, bool] = {}
        self.preconditioners: Preconditioners | BlockwisePreconditioners
        if isinstance(split := self.unweighted, SplitOperator):
            self.preconditioners = BlockwisePreconditioners(self.A, split, self.gamma)
        else:
            self.preconditioners = Preconditioners(
                self.A, self.unweighted, self.roots, self.gamma, self.magnitude, self.seed
            )

    @cached_property
    def without_penalty(self) -> "System":
        """The system to use at λ = 0, where Γ has no say in which minimiser is wanted."""
        system = copy.copy(self)
        for name in [name for name in vars(system) if isinstance(getattr(System, name, None), cached_property)]:
            delattr(system, name)
        system._penalise(None, None)
        return system

    @property
    def sketchable(self) -> bool:
        """Whether a randomized SVD can be taken of A or H."""
        return not (self.metric or self.ranks.splits_unknowns)

    @property
    def in_data_space(self) -> bool:
        """Whether a direct solve factors A C Aᴴ, and never forms C."""
        return bool(self.covariance) and not (self.metric or self.ranks.team) and self.A.shape[0] <= self.A.shape[1]

    @cached_property
    def weakest_penalty(self) -> float:
        """The least norm of a column of Γ, where that is known and not zero."""
        diagonal = None if self.ranks.splits_unknowns else self.gamma.gram_diagonal()
        least = math.inf if diagonal is None else math.sqrt(diagonal.min(where=diagonal > 0, initial=np.inf))
        return min(least, self.gamma_magnitude)

    def at(self, lam: float) -> "System":
        return self.without_penalty if lam == 0 and not self.plain else self

    def inner_lam(self, lam: float, dtype: np.dtype[Any]) -> float:
        """The user's λ in this system's units. One so large that its square would overflow is as good as the cap."""
        return min(lam / self.lam_unit, float(np.finfo(dtype).max) ** 0.3)

    def reduce(self, b: Array, prior: Array | None, dtype: np.dtype[Any], overwrite: bool = False) -> Array:
        """The weighted b − A prior as a new vector, or in b. It still has to be divided by `unit`."""
        data = b.astype(dtype, copy=not overwrite)
        if self.roots is not None:
            data[self.roots == 0] = 0
        if prior is not None:
            self.unweighted.apply(prior, data, -1.0, 1.0)
        if self.roots is not None:
            data *= self.roots
        return data

    @cached_property
    def free_space(self) -> Array | None:
        """Rows that span Γ's null space, if it is known."""
        return self.gamma.null_space()

    def _free_images(self, dtype: np.dtype[Any]) -> tuple[list[Array], list[Array], Array] | None:
        """A real basis of Γ's null space, A times it, and those images' Gram matrix; None if A is blind to any."""
        if self.free_space is None or not len(self.free_space) or self.unique.get(True) is False:
            return None
        vectors = [*self.free_space, *(1j * self.free_space if dtype.kind == "c" else ())]
        images = [self.A.forward(np.ascontiguousarray(vector, dtype)) for vector in vectors]
        gram = np.array([[self.A.range_dot(u, v) for v in images] for u in images])
        squares = np.linalg.eigvalsh(gram)
        if squares[0] <= 1e-10 * max(self.magnitude**2, squares[-1]):
            return None
        self.unique[True] = True
        return vectors, images, gram

    def sees_free_space(self, dtype: np.dtype[Any]) -> bool:
        """Whether A is known to pin down all that Γ leaves free."""
        return self.free_space is not None and (not len(self.free_space) or self._free_images(dtype) is not None)

    def remove_free_part(self, data: Array) -> Array | None:
        """Take from `data` what Γ's null space fits at no penalty, and return that part of x.

        A mean level then costs neither steps nor precision, and `rtol` applies to the detail.
        """
        if (free := self._free_images(data.dtype)) is None:
            return None
        vectors, images, gram = free
        coefficients = np.linalg.solve(gram, [self.A.range_dot(image, data) for image in images])
        for coefficient, image in zip(coefficients, images, strict=True):
            combine(data, image, -coefficient, 1.0)
        if self.A.range_dot(data, data) <= (8 * np.finfo(data.dtype).eps) ** 2 * (coefficients @ gram @ coefficients):
            data[:] = 0
        if len(vectors) == 1 and vectors[0].size and not vectors[0].strides[0]:  # A constant needs no memory.
            return np.broadcast_to(data.dtype.type(coefficients[0] * vectors[0][0] / self.unit), vectors[0].shape)
        return np.einsum("i,in->n", coefficients / self.unit, vectors).astype(data.dtype)

    def residual_norm(self, x: Array, data: Array) -> float:
        return math.sqrt(self.A.apply(x, data.copy(), 1.0, -1.0))

    def shaped_residual(self, x: Array, data: Array) -> Array:
        """The weighted residual in the data's shape, to be judged for whiteness."""
        residual = data.copy()
        self.A.apply(x.astype(data.dtype, copy=False), residual, 1.0, -1.0)
        if self.metric and residual.any():
            residual = power_times(self.metric.precision, 0.5, residual)
        return (
            np.concatenate(self.ranks.allgather(residual)) if self.ranks.team else residual.reshape(self.A.range_shape)
        )

    def probes(self, dtype: np.dtype[Any]) -> Probes:
        """Vectors that are white in the data's inner product."""
        colour = self.metric and partial(power_times, self.metric.precision, -0.5)
        return Probes(
            self.A.shape[0],
            None if self.roots is None else self.roots > 0,
            dtype,
            self.seed,
            colour,
            self.ranks.team,
            getattr(self.unweighted, "first_row", 0),
        )

    @cached_property
    def penalty(self) -> Operator:
        """ΓᴴΓ."""
        matrix = vars(self.preconditioners).get("penalty") if isinstance(self.gamma, SparseMatrix) else None
        if matrix is not None:  # A preconditioner has formed it, and one product is cheaper than two.
            return SparseMatrix(matrix)
        return self.gamma.gram()

    @cached_property
    def diagonal_form(self) -> DiagonalForm | None:
        return None if self.covariance else DiagonalForm.of(self.A, self.gamma, self.plain)

    @cached_property
    def periodogram(self) -> Periodogram | None:
        embedding = self.A.embedding() if self.roots is None and not self.covariance else None
        if embedding is None or self.gamma.domain_shape != self.A.domain_shape:
            return None
        penalty = self.gamma.gram_symbol(embedding.torus)
        return None if penalty is None else Periodogram(embedding, self.A.range_shape, penalty)

    @cached_property
    def dense(self) -> tuple[Array, Array | None]:
        """A and Γ as matrices, with plain inner products."""
        return self.A.to_dense(), None if self.standard else self.gamma.to_dense()

    def whole_and_white(self, data: Array) -> Array:
        """The data that go with `dense`."""
        return self.metric.root() @ data if self.metric else np.concatenate(self.ranks.allgather(data))

    @cached_property
    def decomposition(self) -> Decomposition | StandardForm | DataSpaceForm:
        if self.covariance and self.in_data_space:
            return DataSpaceForm.with_covariance(self.A, self.covariance, self.count)
        A, gamma = self.dense
        if not (self.metric or self.covariance or self.ranks.team):
            return Decomposition(A, gamma, self.count, self.eps, self.A.forward)
        colouring = self.covariance and hermitian_root(self.covariance.to_dense(), "prior_covariance")
        inner = Decomposition(A if colouring is None else A @ colouring, gamma, self.count, self.eps)
        return StandardForm(inner, self.whole_and_white, colouring)

    def has(self, name: str) -> bool:
        """Whether the cached property of this name is already computed."""
        return name in vars(self)

    @cached_property
    def has_low_rank(self) -> bool:
        """Whether a sketch holds all of A, in which case `decomposition` comes from it."""
        if (triplets := low_rank_svd(self.dense[0])) is not None:
            self.decomposition = Decomposition(self.dense[0], None, self.count, self.eps, self.A.forward, triplets)
        return triplets is not None

    @cached_property
    def gram_form(self) -> GramForm | None:
        return gram_form(self.normal_equations, self.count)

    @cached_property
    def normal_equations(self) -> NormalEquations:
        A = self.A
        if self.plain and isinstance(A, SparseMatrix) and A.matrix.nnz < math.prod(A.shape) / 50 > 4000:
            return NormalEquations(A.matrix.astype(A.dtype, copy=False), None)
        return NormalEquations(*self.dense)
