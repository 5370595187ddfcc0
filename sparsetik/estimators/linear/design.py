"""The weighted, centred design matrix, kept as a dense or sparse matrix less one of rank one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ...backend.vectors import Array
from ..samples import Samples

_SAMPLED_ROWS = 64
_GREATEST_MEAN = 3  # In standard deviations. Centring by a rank-one term loses its square in precision.


@dataclass(eq=False)
class Design:
    """``stored − outer(left, right)``, in double precision. It has as much of an array's interface as solvers use."""

    stored: Any
    left: Array
    right: Array

    def __post_init__(self) -> None:
        self.shape: tuple[int, int] = self.stored.shape
        self.is_sparse = scipy.sparse.issparse(self.stored)
        self.is_offset = bool(self.left.any() and self.right.any())

    @property
    def T(self) -> "Design":
        return Design(self.stored.T, self.right, self.left)

    def conj(self) -> "Design":
        return self

    def __getitem__(self, rows: slice) -> "Design":
        return Design(self.stored[rows], self.left[rows], self.right)

    def __matmul__(self, other: "Array | Design") -> Array:
        """The product with a block of columns, or with this matrix's own transpose."""
        if isinstance(other, Design):
            return other._gram()
        product = self.stored @ other
        if self.is_offset:
            product -= np.outer(self.left, self.right @ other)
        return product

    def _cross_term(self) -> Array:
        """The g for which the Gram matrix is the stored matrix's, less g rightᵀ and its transpose."""
        return self.stored.T @ self.left - self.left @ self.left / 2 * self.right

    def _gram(self) -> Array:
        gram = self.stored.T @ self.stored
        gram = gram.toarray() if self.is_sparse else gram
        if self.is_offset:
            pair = np.array([self._cross_term(), self.right])
            gram -= pair.T @ pair[::-1].copy()
        return gram

    @cached_property
    def column_squares(self) -> Array:
        """The columns' squared norms. A sparse matrix must be CSR."""
        stored = self.stored
        if self.is_sparse:
            squares = np.bincount(stored.indices, stored.data**2, self.shape[1])
        else:
            squares = np.einsum("ij,ij->j", stored, stored)
        return np.maximum(squares - 2 * self._cross_term() * self.right, 0) if self.is_offset else squares

    def by_rows(self) -> "Design":
        """This matrix, stored so that its rows are cheap to slice."""
        return Design(self.stored.tocsr(), self.left, self.right) if self.is_sparse else self

    def with_scaled_columns(self, factors: Array) -> "Design":
        return Design(self.stored @ scipy.sparse.diags_array(factors), self.left, self.right * factors)

    def reflected(self, level: Array) -> "Design":
        """The same least-squares problem in one row fewer, given columns orthogonal to the unit vector `level`.

        A reflection turns `level` into the first axis. Otherwise a rule would take that direction, in which
        the residual is always zero, for an observation.
        """
        first = (self[:1].T @ np.ones((1, 1)))[:, 0]
        return Design(self.stored[1:], level[1:], self.right + first / (1 + level[0]))


def _dense_design(samples: Samples) -> tuple[Design, Array]:
    """Where the rows are unweighted and the means are modest, X serves as it is, without a centred copy."""
    X, level = samples.X, samples.level
    if samples.is_unweighted and (X.flags.c_contiguous or X.flags.f_contiguous):
        stored = X.astype(float, copy=False)
        right = level @ stored if samples.has_intercept else np.zeros(X.shape[1])
        means = right / np.sqrt(len(X))
        sampled = stored[:: max(len(X) // _SAMPLED_ROWS, 1)] - means
        if np.all(len(sampled) * means**2 <= _GREATEST_MEAN**2 * np.einsum("ij,ij->j", sampled, sampled)):
            return Design(stored, level, right), means
    stored, means = samples.weighted_and_centred(X)
    return Design(stored, level, np.zeros_like(means)), means


def _sparse_design(samples: Samples) -> tuple[Design, Array]:
    X = scipy.sparse.csr_array(samples.X, dtype=float, copy=True)
    X.sum_duplicates()
    # Only a nearly full column can have a mean far above its spread, which would cancel. It is centred outright.
    full = np.flatnonzero((np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] / 2) & samples.has_intercept)
    centred, full_means = samples.weighted_and_centred(X[:, full].toarray())
    X.data *= np.repeat(samples.roots, np.diff(X.indptr))
    if full.size:
        X.data[np.isin(X.indices, full)] = 0
        X += scipy.sparse.csr_array(centred) @ scipy.sparse.eye_array(X.shape[1], format="csr")[full]
    right = X.T @ samples.level
    means = right / np.sqrt(samples.weights.sum())
    means[full] += full_means
    return Design(X, samples.level, right), means


def design_of(samples: Samples) -> tuple[Design, Array]:
    """The design and the features' means."""
    return _sparse_design(samples) if scipy.sparse.issparse(samples.X) else _dense_design(samples)
