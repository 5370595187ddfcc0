"""A and Γ, weighted and scaled, with the set-up that solves share."""

import copy
import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..backend.vectors import Array
from ..krylov.roots import power_times
from ..operators.base import Operator
from ..operators.composed import Identity, multiple_of
from ..operators.foreign import ForeignOperator
from ..operators.metric import Metric
from ..operators.sparse import SparseMatrix
from ..operators.split.base import SplitOperator, refuse_outside_solve
from ..preconditioners.blockwise import BlockwisePreconditioners
from ..preconditioners.selection import Preconditioners
from ..spectral.diagonal import DiagonalForm, Periodogram
from ..spectral.probes import Probes
from .dense_forms import DenseForms
from .free_space import FreeSpace
from .ranks import Ranks


def unit_of(magnitude: float) -> float:
    """A power of two by which to divide values of this magnitude, so that their powers cannot overflow."""
    return 1.0 if magnitude == 0 or 2**-8 < magnitude < 2**8 else 2.0 ** round(math.log2(magnitude))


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
        self.A = multiple_of(A, 1 / self.unit)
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
            self.metric = Metric(A, multiple_of(weights, 1 / self._weight_unit), "weights")
            return self.metric
        if not self.ranks.any(weights is not None):
            return A
        weights = np.ones(A.shape[0], bool) if weights is None else weights
        counts, totals, peaks = zip(
            *self.ranks.allgather((np.count_nonzero(weights), weights.sum(dtype=float), weights.max(initial=0))),
            strict=True,
        )
        self.count, total, heaviest = int(sum(counts)), float(sum(totals)), float(max(peaks))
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
        self.gamma = Identity(self.A.domain_shape) if gamma is None else multiple_of(gamma, 1 / unit)
        self.gamma_metric = gamma if isinstance(gamma, Metric) else None
        self.covariance = covariance and multiple_of(covariance, unit**2)
        #: Whether the penalty is ‖x‖², and whether one bidiagonalisation serves every λ.
        self.plain, self.standard = gamma is None and covariance is None, gamma is None
        self.gamma_magnitude, self.lam_unit = magnitude / unit, self.residual_unit / unit
        #: The λ at which both terms weigh alike.
        self.balance = (self.magnitude or 1.0) / (self.gamma_magnitude or 1.0)
        self.free_space = FreeSpace(self.A, self.gamma, self.magnitude, self.unit)
        given = None if gamma is None else self.gamma
        self.dense = DenseForms(self.A, given, self.covariance, self.metric, self.ranks, self.count, self.eps)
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
    def is_wide(self) -> bool:
        """Whether there are fewer data than unknowns, so that A is sure to have a null space."""
        return self.count < self.whole_shape[1]

    @property
    def sketchable(self) -> bool:
        """Whether a randomized SVD can be taken of A or H."""
        return not (self.metric or self.ranks.splits_unknowns)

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
        matrix = vars(self.preconditioners).get("penalty_matrix") if isinstance(self.gamma, SparseMatrix) else None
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
