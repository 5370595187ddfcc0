"""The weighted, centred design matrix, kept as a sparse matrix less one of rank one."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from ..backend.vectors import Array, combine, dot
from ..operators.base import Alternation, InPlaceOperator, Operator, Product
from ..operators.dense import DenseMatrix
from ..operators.sparse import SparseMatrix
from .samples import Samples


class Design(InPlaceOperator):
    """``matrix − outer(left, right)``, for a dense or CSR matrix of doubles."""

    def __init__(self, matrix: Any, left: Array, right: Array) -> None:
        super().__init__((matrix.shape[1],), (matrix.shape[0],), np.float64)
        self.stored, self.left, self.right = matrix, left, right
        self.is_sparse, self._is_offset = scipy.sparse.issparse(matrix), bool(left.any() and right.any())

    @cached_property
    def _inner(self) -> Operator:
        return SparseMatrix(self.stored) if self.is_sparse else DenseMatrix(self.stored)

    def _offset(self, inner: Alternation) -> Alternation:
        # The offset goes in first, so that a sweep which also starts the adjoint sees the finished output.
        def before(product: Product) -> Product:
            def offset_product(x: Array, out: Array, scale: float, keep: float) -> float:
                combine(out, self.left, -scale * dot(self.right, x), keep)
                return product(x, out, scale, 1.0)

            return offset_product

        def adjoint(y: Array, out: Array, scale: float, keep: float) -> float:
            inner.adjoint(y, out, scale, keep)
            return combine(out, self.right, -scale * dot(self.left, y), 1.0)

        return Alternation(before(inner.forward), adjoint) if self._is_offset else inner

    def alternation(self, dtype: DTypeLike, *, both_ways: bool) -> Alternation:
        return self._offset(self._inner.alternation(dtype, both_ways=both_ways and not self._is_offset))

    def apply(self, x: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._offset(Alternation(self._inner.apply, self._inner.apply_adjoint)).forward(x, out, scale, keep)

    def apply_adjoint(self, y: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._offset(Alternation(self._inner.apply, self._inner.apply_adjoint)).adjoint(y, out, scale, keep)

    def cost(self) -> float:
        return self._inner.cost() + sum(self.shape)

    def times(self, block: Array, rows: slice = slice(None)) -> Array:
        """Some rows of the product with `block`."""
        product = (self.stored if rows == slice(None) else self.stored[rows]) @ block
        if self._is_offset:
            product -= np.outer(self.left[rows], self.right @ block)
        return product

    def transposed_times(self, block: Array, rows: slice = slice(None)) -> Array:
        """The transpose of some rows, times `block`."""
        return Design(self.stored[rows].T, self.right, self.left[rows]).times(block)

    def transposed(self) -> "Design":
        return Design(self.stored.T.tocsr() if self.is_sparse else self.stored.T, self.right, self.left)

    def _cross_term(self) -> Array:
        """The g for which the Gram matrix is the stored matrix's, less g rightᵀ and its transpose."""
        return self.stored.T @ self.left - self.left @ self.left / 2 * self.right

    def dense_gram(self) -> Array:
        gram = self.stored.T @ self.stored
        gram = gram.toarray() if self.is_sparse else gram
        if self._is_offset:
            cross = np.outer(self._cross_term(), self.right)
            gram -= cross + cross.T
        return gram

    @cached_property
    def _squares(self) -> Array:
        stored = self.stored
        if self.is_sparse:
            squares = np.bincount(stored.indices, stored.data**2, self.shape[1])
        else:
            squares = np.einsum("ij,ij->j", stored, stored)
        return np.maximum(squares - 2 * self._cross_term() * self.right, 0) if self._is_offset else squares

    def gram_diagonal(self) -> Array:
        return self._squares

    def with_scaled_columns(self, factors: Array) -> "Design":
        return Design(self.stored @ scipy.sparse.diags_array(factors), self.left, self.right * factors)

    def reflected(self, level: Array) -> "Design":
        """The same least-squares problem in one row fewer, given columns orthogonal to the unit vector `level`.

        A reflection turns `level` into the first axis. Otherwise a rule would take that direction, in which
        the residual is always zero, for an observation.
        """
        first = self.transposed_times(np.ones((1, 1)), slice(1))[:, 0]
        return Design(self.stored[1:], level[1:], self.right + first / (1 + level[0]))


def design_of(samples: Samples) -> tuple[Design, Array]:
    """The design and the features' means."""
    if not scipy.sparse.issparse(samples.X):
        matrix, means = samples.standardised(samples.X)
        return Design(matrix, samples.level, np.zeros_like(means)), means
    X = scipy.sparse.csr_array(samples.X, dtype=float, copy=True)
    X.sum_duplicates()
    # Only a nearly full column can have a mean far above its spread, which would cancel. It is centred outright.
    full = np.flatnonzero((np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] / 2) & samples.has_intercept)
    centred, full_means = samples.standardised(X[:, full].toarray())
    X.data *= np.repeat(samples.roots, np.diff(X.indptr))
    if full.size:
        X.data[np.isin(X.indices, full)] = 0
        X += scipy.sparse.csr_array(centred) @ scipy.sparse.eye_array(X.shape[1], format="csr")[full]
    right = X.T @ samples.level
    means = right / np.sqrt(samples.weights.sum())
    means[full] += full_means
    return Design(X, samples.level, right), means
