"""The randomized Nyström preconditioner (Frangella, Tropp and Udell)."""

import math
from typing import Self

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from ..backend.vectors import Array, combine, safe_norm, working_dtype
from ..krylov.convergence import Preconditioner
from ..operators.base import Operator
from ..operators.dense import DenseMatrix


class Nystrom:
    """A low-rank approximation, from below, of a Hermitian positive semidefinite operator.

    It costs `rank` products, and one sketch serves every shift. The preconditioned condition number is about
    1 + (the least eigenvalue here) / shift.

    Attributes
    ----------
    eigenvalues : array
        In descending order. There are `rank` of them, or as many as the operator has rows.
    vectors : array
        Their orthonormal eigenvectors, as columns.
    """

    def __init__(self, gram: Operator, rank: int, rng: np.random.Generator, dtype: DTypeLike) -> None:
        dtype, size = working_dtype(dtype, gram.least_dtype), gram.shape[0]
        draws = rng.standard_normal((min(rank, size), size), np.finfo(dtype).dtype).T
        test = scipy.linalg.qr(draws, mode="economic", overwrite_a=True, check_finite=False)[0]
        test = test.astype(dtype, copy=False)
        sketch = np.empty_like(test, order="F")
        for column, image in zip(test.T, sketch.T, strict=True):
            gram.apply(np.ascontiguousarray(column), image)
        lift = _lift(sketch)
        for column, image in zip(test.T, sketch.T, strict=True):
            image += lift * column
        core = test.conj().T @ sketch
        del draws, test, column
        self._diagonalise(sketch, core, lift)

    @classmethod
    def from_columns(cls, columns: Array, indices: Array) -> Self:
        """The approximation from the operator's `columns` at distinct `indices`. They are overwritten."""
        nystrom, lift = cls.__new__(cls), _lift(columns)
        columns[indices, np.arange(indices.size)] += lift
        nystrom._diagonalise(columns, columns[indices], lift)
        return nystrom

    def _diagonalise(self, sketch: Array, core: Array, lift: float) -> None:
        """The eigenpairs of sketch core⁻¹ sketchᴴ, less `lift`."""
        core = core.astype(np.promote_types(core.dtype, np.float64))
        squares, rotation = np.linalg.eigh((core + core.conj().T) / 2)
        basis, triangle = scipy.linalg.qr(sketch, mode="economic", overwrite_a=True, check_finite=False)
        # An operator with more rounding error than the lift allows for can leave the core indefinite.
        least = max(lift, -2 * squares[0], np.finfo(float).tiny)
        turn, values, _ = np.linalg.svd(triangle @ (rotation / np.sqrt(np.maximum(squares, least))))
        self.eigenvalues: Array = np.maximum(values**2 - lift, 0)
        turn = turn.astype(basis.dtype)
        for start in range(0, len(basis), 4096):  # In place, so that one tall matrix is held.
            basis[start : start + 4096] = basis[start : start + 4096] @ turn
        self.vectors: Array = basis

    def preconditioner(self, shift: float) -> Preconditioner:
        """M ≈ (gram + shift I)⁻¹. Beyond the sketch, it takes every eigenvalue to be the least that is known."""
        # The leading gains are a small difference of large terms, which rounding must not turn negative.
        resolution = 100 * float(np.finfo(self.vectors.dtype).eps) * (self.eigenvalues[0] + shift)
        gains = 1 / np.maximum(self.eigenvalues + shift, resolution or 1.0)
        basis, excess = DenseMatrix(self.vectors), gains - gains[-1]

        def apply(x: Array) -> Array:
            out = basis.forward((excess * basis.backward(x)).astype(x.dtype))
            combine(out, x, float(gains[-1]), 1.0)
            return out

        return apply


def _lift(sketch: Array) -> float:
    """The multiple of I that is added to the operator, so that rounding leaves the core positive definite."""
    greatest = max(map(safe_norm, sketch.T))
    return math.sqrt(sketch.shape[1]) * float(np.finfo(sketch.dtype).eps) * greatest
