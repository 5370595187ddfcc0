"""Copies between users' arrays and the turned, padded ones that the kernels work on."""

import numpy as np

from ....backend.compilation import kernel
from ....backend.threads import run_ranges
from ....backend.vectors import Array

Pairs = list[tuple[Array, Array]]


@kernel
def copy_matrix(target: Array, source: Array, scale: float, keep: float) -> None:
    """Set ``target = scale * source + keep * target``, in strips, as either matrix may be transposed."""
    rows, columns = target.shape
    for left in range(0, columns, 8):
        for row in range(rows):
            for column in range(np.uintp(left), np.uintp(min(left + 8, columns))):
                kept = keep * target[row, column] if keep else 0.0
                target[row, column] = scale * source[row, column] + kept


def copy_matrices(pairs: Pairs, scale: float = 1.0, keep: float = 0.0) -> None:
    """`copy_matrix` for each (target, source), shared among threads."""

    def run(start: int, stop: int) -> None:
        for target, source in pairs[start:stop]:
            copy_matrix(target, source, scale, keep)

    run_ranges(run, len(pairs), sum(target.size for target, _ in pairs))
