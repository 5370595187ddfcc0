"""An SVD from Gram matrices: as quick as the normal equations, but accurate in the small singular values too."""

import numpy as np

from ...backend.vectors import Array
from .design import Design

# A Gram matrix gives nine digits of the eigenvalues down to this fraction of its largest.
_TRUSTED = 1e-7
_GRAM_ERROR = 1e-12  # No eigenvalue errs by this fraction of the largest, even after centring by a rank-one term.
_MOST_ROUNDS = 20
_BLOCK_ENTRIES = 2**19


def _products(tall: Design, vectors: Array) -> tuple[Array, Array]:
    """YᵀY and tallᵀY, for Y = tall × vectors, which is never held whole."""
    height = max(_BLOCK_ENTRIES // vectors.shape[1], 256)
    gram, pulled = np.zeros((vectors.shape[1],) * 2), np.zeros(vectors.shape)
    for start in range(0, tall.shape[0], height):
        strip = tall[start : start + height]
        image = strip @ vectors
        gram += image.T @ image
        pulled += strip.T @ image
    return gram, pulled


def gram_svd(tall: Design, offsets: Array, eps: float) -> tuple[Array, Array]:
    """The singular values above rounding level, and their right vectors as columns.

    Each round keeps the eigenpairs that its Gram matrix resolves, and forms a new one for the others from the
    matrix itself. `offsets` are the norms that centring took from the columns, whose precision was `eps`.
    """
    gram = tall.T @ tall
    rounding = max(eps / 2, 4 * np.finfo(float).eps * tall.shape[1] ** 0.5) ** 2 * (gram.diagonal() + offsets**2)
    used = np.flatnonzero(gram.diagonal() > rounding)
    scale = gram.diagonal().max()
    squares, rotation = np.linalg.eigh(gram if used.size == len(gram) else gram[np.ix_(used, used)])
    rest = np.zeros((len(gram), used.size))
    rest[used] = rotation
    found, vectors = np.zeros(0), rest[:, :0]
    for _ in range(_MOST_ROUNDS):
        real = squares + _GRAM_ERROR * squares.max(initial=0) > rounding @ rest**2
        trusted = squares > _TRUSTED * scale
        found, vectors = np.append(found, squares[real & trusted]), np.hstack([vectors, rest[:, real & trusted]])
        rest = rest[:, real & ~trusted]
        if not rest.size:
            break
        gram, pulled = _products(tall.by_rows(), rest)
        # Rounding left a little of the found vectors in the rest, and its image would swamp theirs.
        cross = vectors.T @ pulled
        stray, scale = cross / found[:, None], gram.diagonal().max()
        squares, rotation = np.linalg.eigh(gram - cross.T @ stray)
        rest = (rest - vectors @ stray) @ rotation
    return np.sqrt(found), vectors
