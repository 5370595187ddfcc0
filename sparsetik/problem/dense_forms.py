"""A system as dense matrices, and their factorisations. Each is computed when first needed, and kept."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..backend.vectors import Array
from ..operators.base import Operator
from ..operators.metric import Metric, hermitian_root
from ..operators.sparse import SparseMatrix
from ..spectral.dense import Decomposition
from ..spectral.gram import DataSpaceForm, GramForm, gram_form
from ..spectral.normal_equations import NormalEquations
from ..spectral.standard_form import StandardForm
from ..spectral.svd import low_rank_svd
from .ranks import Ranks

_SPARSE_SHARE, _FEWEST_SPARSE = 0.02, 200_000  # A sparser and larger matrix gives its Gram matrix by sparse products.


@dataclass(eq=False)
class DenseForms:
    """The fields are those of a `System`, with None for a Γ that is the identity."""

    A: Operator
    gamma: Operator | None
    covariance: Operator | None
    metric: Metric | None
    ranks: Ranks
    count: int
    eps: float

    def has(self, name: str) -> bool:
        """Whether the property of this name is already computed."""
        return name in vars(self)

    @property
    def in_data_space(self) -> bool:
        """Whether a direct solve factors A C Aᴴ, and never forms C."""
        return bool(self.covariance) and not (self.metric or self.ranks.team) and self.A.shape[0] <= self.A.shape[1]

    @cached_property
    def matrices(self) -> tuple[Array, Array | None]:
        """A and Γ, over all ranks and with plain inner products."""
        return self.A.to_dense(), None if self.gamma is None else self.gamma.to_dense()

    def data_for(self, data: Array) -> Array:
        """A rank's weighted data as they go with `matrices`."""
        return self.metric.root() @ data if self.metric else np.concatenate(self.ranks.allgather(data))

    @cached_property
    def decomposition(self) -> Decomposition | StandardForm | DataSpaceForm:
        if self.covariance and self.in_data_space:
            return DataSpaceForm.with_covariance(self.A, self.covariance, self.count)
        A, gamma = self.matrices
        if not (self.metric or self.covariance or self.ranks.team):
            return Decomposition(A, gamma, self.count, self.eps, self.A.forward)
        colouring = self.covariance and hermitian_root(self.covariance.to_dense(), "prior_covariance")
        inner = Decomposition(A if colouring is None else A @ colouring, gamma, self.count, self.eps)
        return StandardForm(inner, self.data_for, colouring)

    @cached_property
    def has_low_rank(self) -> bool:
        """For Γ = I: whether a sketch holds all of A, in which case `decomposition` comes from it."""
        A, _ = self.matrices
        if (triplets := low_rank_svd(A)) is not None:
            self.decomposition = Decomposition(A, None, self.count, self.eps, self.A.forward, triplets)
        return triplets is not None

    @cached_property
    def normal_equations(self) -> NormalEquations:
        A, size = self.A, math.prod(self.A.shape)
        large = self.gamma is None and size > _FEWEST_SPARSE
        if large and isinstance(A, SparseMatrix) and A.matrix.nnz < _SPARSE_SHARE * size:
            return NormalEquations(A.matrix.astype(A.dtype, copy=False), None)
        return NormalEquations(*self.matrices)

    @cached_property
    def gram_form(self) -> GramForm | None:
        return gram_form(self.normal_equations, self.count)
