"""Tall blocks of column vectors.

NumPy and SciPy each have their own BLAS threads, which fight over short jobs. So SciPy's are used only where the job
is long and its working in place saves memory.
"""

import numpy as np
import scipy.linalg

from .vectors import Array

_SHORT_JOB = 2**21  # Entries of a block.
_STRIP = 2**17


def multiply_in_place(block: Array, factor: Array) -> Array:
    """``block @ factor``, written over the block's leading columns."""
    height = max(_STRIP // block.shape[1], 256)
    for start in range(0, len(block), height):
        block[start : start + height, : factor.shape[1]] = block[start : start + height] @ factor
    return block[:, : factor.shape[1]]


def orthonormalise(block: Array) -> tuple[Array, Array]:
    """Q with orthonormal columns and a square R, whose product is the block, which may be overwritten."""
    eps, factor = np.finfo(block.dtype).eps, np.eye(block.shape[1], dtype=block.dtype)
    # Through the Gram matrix this is several times quicker than by reflections, and a second round makes it as exact.
    for _ in range(2):
        with np.errstate(all="ignore"):
            gram = block.conj().T @ block
        if not 1e-20 < np.abs(gram).max() < np.inf:
            break
        squares, rotation = np.linalg.eigh(gram)
        if squares[0] < 100 * eps * squares[-1]:
            break
        block = multiply_in_place(block, rotation / np.sqrt(squares))
        factor = (rotation * np.sqrt(squares)).conj().T @ factor
        if squares[0] > squares[-1] / 10:
            return block, factor
    if block.size < _SHORT_JOB:
        basis, triangle = np.linalg.qr(block)
    else:
        basis, triangle = scipy.linalg.qr(block, mode="economic", overwrite_a=True, check_finite=False)
    return basis, triangle @ factor
