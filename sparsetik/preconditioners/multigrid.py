"""Inverses of a sparse stand-in for the normal equations: algebraic multigrid, or a factorisation."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..backend.vectors import Array, combine
from ..operators.sparse import SparseMatrix

_COARSEST = 400
_DAMPING = 1.6  # Over each row's absolute sum, which keeps Jacobi's sweep convergent on any such matrix.


def _shifted(matrix: Any) -> scipy.sparse.csr_array:
    """The matrix made safely definite, with the 32-bit indices that pyamg and SuperLU need."""
    diagonal = matrix.diagonal().real
    matrix = scipy.sparse.csr_array(matrix + scipy.sparse.diags_array(np.where(diagonal > 0, 1e-14 * diagonal, 1)))
    matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix, np.int32)
    return matrix


class SparseFactor:
    """An exact solve, for a matrix whose factors stay sparse."""

    name = "sparse factor"

    def __init__(self, matrix: Any) -> None:
        from scipy.sparse.linalg import splu

        self._dtype = matrix.dtype
        # Positive definite, so the diagonal needs no pivoting and a symmetric ordering holds.
        self._factor = splu(_shifted(matrix).tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    def __call__(self, x: Array) -> Array:
        if x.dtype.kind == "c" and self._dtype.kind != "c":
            return self(x.real) + 1j * self(x.imag)
        return self._factor.solve(x.astype(self._dtype)).astype(x.dtype, copy=False)


class _Level(NamedTuple):
    matrix: SparseMatrix
    sweep: Array
    restriction: SparseMatrix
    prolongation: SparseMatrix


def is_laplacian_like(matrix: Any) -> bool:
    """Whether the negative entries nearly balance the diagonal alone, as for second-order equations."""
    return matrix.dtype.kind != "c" and np.maximum(matrix.data, 0).sum() < 1.2 * matrix.diagonal().sum()


class Multigrid:
    """One V-cycle on a hierarchy from pyamg, run on this package's threaded kernels.

    With `like`, a hierarchy for a similar matrix, its coarse grids are kept and only the products are redone.
    """

    name = "multigrid"

    def __init__(self, matrix: Any, like: "Multigrid | None" = None) -> None:
        matrices = [_shifted(matrix)]
        if like is None:
            built = self._hierarchy(matrices[0]).levels
            matrices = [level.A.tocsr() for level in built]
            transfers = [(SparseMatrix(level.R), SparseMatrix(level.P)) for level in built[:-1]]
        else:
            transfers = [(level.restriction, level.prolongation) for level in like._levels]
            for restriction, prolongation in transfers:
                matrices.append(restriction.matrix @ matrices[-1] @ prolongation.matrix)
        self._levels = [
            _Level(SparseMatrix(matrix), _DAMPING / (abs(matrix) @ np.ones(matrix.shape[1])), *transfer)
            for matrix, transfer in zip(matrices, transfers, strict=False)
        ]
        self._coarsest = SparseFactor(matrices[-1])

    @staticmethod
    def _hierarchy(matrix: Any) -> Any:
        import pyamg

        plain = {"max_coarse": _COARSEST, "presmoother": None, "postsmoother": None}
        if is_laplacian_like(matrix):
            strength = ("classical", {"theta": 0.25, "norm": "min"})
            return pyamg.ruge_stuben_solver(matrix, strength, interpolation="direct", **plain)
        # The other weightings estimate a spectral radius from NumPy's global generator.
        smooth = ("jacobi", {"weighting": "local", "degree": 2})
        return pyamg.smoothed_aggregation_solver(matrix, smooth=smooth, improve_candidates=None, **plain)

    def __call__(self, x: Array) -> Array:
        return self._cycle(0, x)

    def _cycle(self, depth: int, right: Array) -> Array:
        if depth == len(self._levels):
            return self._coarsest(right)
        matrix, sweep, restriction, prolongation = self._levels[depth]
        x, residual = np.multiply(sweep, right, dtype=right.dtype), right.copy()
        matrix.apply(x, residual, -1.0, 1.0)
        prolongation.apply(self._cycle(depth + 1, restriction.forward(residual)), x, 1.0, 1.0)
        residual[:] = right
        matrix.apply(x, residual, -1.0, 1.0)
        residual *= sweep
        combine(x, residual, 1.0, 1.0)
        return x
