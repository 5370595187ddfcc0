"""Sparse matrices, with a threaded sweep that gives a product and the next adjoint product at once."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from ..backend.compilation import kernel
from ..backend.threads import run_parts, run_ranges, threads_for
from ..backend.vectors import Array, as_real, combine_serially, safe_norm, working_dtype
from .base import Alternation, InPlaceOperator, Operator

_CHUNK = 2048


@kernel
def _sweep(
    starts: Array,
    columns: Array,
    values: Array,
    x: Array,
    y: Array,
    sums: Array,
    shift: int,
    scale: float,
    keep: float,
    gather: bool,
    scatter: bool,
) -> float:
    """For the rows S: ``y = scale * S x + keep * y`` if `gather`, then ``sums += Sᴴ y`` if `scatter`.

    A row is still in cache when it is scattered, so the matrix crosses the memory bus once.
    """
    total = 0.0
    offset = np.uint64(shift)
    for row in range(y.size):
        start, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        value = sums.dtype.type(0)
        if gather:
            for entry in range(start, stop):
                value += values[entry] * sums.dtype.type(x[columns[entry]])
            value *= scale
            if keep != 0:
                value += keep * y[row]
            y[row] = value
            total += value.real * value.real + value.imag * value.imag
        if scatter:
            value = y[row]
            for entry in range(start, stop):
                sums[columns[entry] - offset] += values[entry].conjugate() * sums.dtype.type(value)
    return total


@kernel
def _collect(
    sums: Array, spans: Array, out: Array, start: int, stop: int, scale: float, keep: float
) -> float:
    """Set ``out = scale * (the blocks' sums) + keep * out`` on a range, and clear the sums there."""
    total = 0.0
    gathered = np.empty(_CHUNK)
    for low in range(start, stop, _CHUNK):
        high = min(low + _CHUNK, stop)
        for i in range(high - low):
            gathered[i] = 0
        for block in range(len(spans)):
            first, last = max(low, spans[block, 0]), min(high, spans[block, 1])
            source, target = np.uint64(first - spans[block, 0] + spans[block, 2]), np.uint64(first - low)
            for i in range(np.uint64(max(last - first, 0))):
                gathered[target + i] += sums[source + i]
                sums[source + i] = 0
        total += combine_serially(out[low:high], gathered, scale, keep)
    return total


class _Rows:
    """Compressed rows S, cut into blocks of equal work, one for each thread."""

    def __init__(self, starts: Array, columns: Array, values: Array, width: int) -> None:
        # Unsigned indices spare the kernels a test for negative ones.
        self.starts, self.columns = (index.view(f"u{index.itemsize}") for index in (starts, columns))
        self.values = values
        self.width = width
        count = threads_for(values.size)
        self.blocks = self._cut(count)
        # Scattering needs private sums for each block's span of columns, which must not grow with the threads.
        self.scatter_blocks = self.blocks
        while sum(high - low for *_, low, high in self.scatter_blocks) > max(4 * width, values.size // 4):
            count = count * 3 // 4
            self.scatter_blocks = self._cut(count)

    def _cut(self, count: int) -> list[tuple[int, int, int, int]]:
        """Each block's rows and the columns that they touch, as two half-open ranges."""
        shares = [self.starts.dtype.type(self.values.size * block // count) for block in range(1, count)]
        edges = [0, *(int(self.starts.searchsorted(share)) for share in shares), self.starts.size - 1]

        def describe(block: int) -> tuple[int, int, int, int]:
            first, last = edges[block], edges[block + 1]
            columns = self.columns[self.starts[first] : self.starts[last]]
            low, high = (int(columns.min()), int(columns.max()) + 1) if columns.size else (0, 0)
            if high > self.width:
                raise ValueError(f"the sparse matrix holds an index outside its {self.width} rows or columns")
            return first, last, low, high

        return run_parts(describe, range(count))


class _Sweeper:
    """Products with S and Sᴴ for one caller. With `ahead`, each S x also prepares Sᴴ of its result."""

    def __init__(self, rows: _Rows, dtype: DTypeLike, *, scatters: bool, ahead: bool = False) -> None:
        self._rows, self._ahead, self._prepared = rows, ahead, False
        blocks = rows.scatter_blocks if scatters else [(first, last, 0, 0) for first, last, *_ in rows.blocks]
        self._sums = np.zeros(
            sum(high - low for *_, low, high in blocks), np.promote_types(dtype, np.float64)
        )
        self._parts, spans, position = [], [], 0
        for first, last, low, high in blocks:
            sums = self._sums[position : position + high - low]
            self._parts.append((slice(first, last), rows.starts[first : last + 1], sums, low))
            spans.append((low, high, position))
            position += high - low
        self._spans = np.array(spans) * (2 if self._sums.dtype.kind == "c" else 1)

    def _run(self, x: Array, y: Array, scale: float, keep: float, gather: bool, scatter: bool) -> float:
        columns, values = self._rows.columns, self._rows.values

        def sweep(part: tuple[slice, Array, Array, int]) -> float:
            span, starts, sums, shift = part
            return _sweep(starts, columns, values, x, y[span], sums, shift, scale, keep, gather, scatter)

        return sum(run_parts(sweep, self._parts))

    def gather(self, x: Array, out: Array, scale: float, keep: float) -> float:
        self._prepared = self._ahead
        return self._run(x, out, scale, keep, True, self._ahead)

    def scatter(self, y: Array, out: Array, scale: float, keep: float) -> float:
        if not self._prepared:
            y = y if y.flags.writeable else y.copy()
            self._run(out, y, 0.0, 0.0, False, True)
        self._prepared = False
        sums, out = as_real(self._sums), as_real(out)
        totals = run_ranges(
            lambda start, stop: _collect(sums, self._spans, out, start, stop, scale, keep), out.size, out.size
        )
        return sum(totals)


class SparseMatrix(InPlaceOperator):
    """Any SciPy sparse matrix. CSR and CSC of floats are used in place."""

    def __init__(self, matrix: Any) -> None:
        matrix = matrix if matrix.format == "csc" else matrix.tocsr()
        self.matrix = matrix.astype(working_dtype(matrix.dtype), copy=False)
        rows, columns = matrix.shape
        super().__init__((columns,), (rows,), self.matrix.dtype if matrix.dtype.kind in "fc" else np.float32)
        # The compressed columns of A, conjugated, are the compressed rows of Aᴴ.
        self._holds_adjoint = matrix.format == "csc"
        values = self.matrix.data.conj() if self._holds_adjoint else self.matrix.data
        parts = (matrix.indptr, matrix.indices[: matrix.nnz], values[: matrix.nnz])
        starts, indices, values = (np.ascontiguousarray(part) for part in parts)
        self._rows = _Rows(starts, indices, values, rows if self._holds_adjoint else columns)

    def _product(self, scatters: bool, x: Array, out: Array, scale: float, keep: float) -> float:
        sweeper = _Sweeper(self._rows, out.dtype, scatters=scatters)
        return (sweeper.scatter if scatters else sweeper.gather)(x, out, scale, keep)

    def apply(self, x: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._product(self._holds_adjoint, x, out, scale, keep)

    def apply_adjoint(self, y: Array, out: Array, scale: float = 1.0, keep: float = 0.0) -> float:
        return self._product(not self._holds_adjoint, y, out, scale, keep)

    def alternation(self, dtype: DTypeLike, *, both_ways: bool) -> Alternation:
        sweeper = _Sweeper(self._rows, dtype, scatters=True, ahead=both_ways or not self._holds_adjoint)
        if self._holds_adjoint:
            return Alternation(sweeper.scatter, sweeper.gather)
        return Alternation(sweeper.gather, sweeper.scatter)

    def with_scaled_rows(self, factors: Array) -> Operator:
        matrix = self.matrix
        spread = (
            factors[matrix.indices] if self._holds_adjoint else np.repeat(factors, np.diff(matrix.indptr))
        )
        values = matrix.data[: spread.size] * spread
        return SparseMatrix(type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape))

    def cost(self) -> float:
        return self._rows.values.size + sum(self.shape)

    def magnitude(self) -> float:
        return safe_norm(self._rows.values) / math.sqrt(self.shape[1])

    def to_dense(self, dtype: DTypeLike = np.float64) -> Array:
        return self.matrix.toarray().astype(working_dtype(dtype, self.least_dtype), copy=False)

    def to_sparse(self) -> scipy.sparse.csr_array:
        """The matrix in CSR form."""
        return scipy.sparse.csr_array(self.matrix)
