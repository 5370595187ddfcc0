"""A NumPy array as an operator."""

import math

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from ..backend.vectors import Array, safe_norm, working_dtype
from .base import Operator
from .sparse import SparseMatrix


class DenseMatrix(Operator):
    """A 2-D array, multiplied by BLAS."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix.astype(working_dtype(matrix.dtype), copy=False)
        if not (self.matrix.flags.c_contiguous or self.matrix.flags.f_contiguous):
            self.matrix = np.ascontiguousarray(self.matrix)
        rows, columns = matrix.shape
        super().__init__((columns,), (rows,), self.matrix.dtype if matrix.dtype.kind in "fc" else np.float32)
        self._widened = {np.finfo(self.matrix.dtype).dtype: self.matrix}

    def _multiply(self, x: Array, transpose: bool) -> Array:
        # NumPy would convert the whole matrix to x's type anew in every product.
        precision = np.finfo(x.dtype).dtype
        if precision not in self._widened:
            self._widened[precision] = self.to_dense(precision)
        matrix = self._widened[precision].T if transpose else self._widened[precision]
        if x.dtype.kind == "c" and matrix.dtype.kind != "c":
            return (matrix @ x.view(precision).reshape(-1, 2)).astype(precision).view(x.dtype).ravel()
        return (matrix @ x).astype(x.dtype, copy=False)

    def forward(self, x: Array) -> Array:
        return self._multiply(x, False)

    def backward(self, y: Array) -> Array:
        return self._multiply(y.conj(), True).conj()

    def _matmat(self, block: Array) -> Array:
        return self.matrix @ block

    def _rmatmat(self, block: Array) -> Array:
        return (self.matrix.T @ block.conj()).conj()

    def with_scaled_rows(self, factors: Array) -> Operator:
        return DenseMatrix(self.matrix * factors[:, None])

    def gram_diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self.matrix.conj(), self.matrix, dtype=self.dtype).real

    def gram_matrix(self) -> scipy.sparse.csr_array | None:
        if np.count_nonzero(self.matrix) > 9 * self.shape[0]:
            return None
        return SparseMatrix(scipy.sparse.csr_array(self.matrix)).gram_matrix()

    def cost(self) -> float:
        return self.matrix.size / 4  # BLAS is that much quicker per entry than the other kernels.

    def magnitude(self) -> float:
        return safe_norm(self.matrix) / math.sqrt(self.shape[1])

    def to_dense(self, dtype: DTypeLike = np.float64) -> Array:
        return self.matrix.astype(working_dtype(dtype, self.least_dtype), copy=False)
