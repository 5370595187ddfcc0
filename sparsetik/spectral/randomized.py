"""The leading singular triplets of an operator, by random sketching (Halko, Martinsson and Tropp)."""

from numbers import Integral
from typing import Any

import numpy as np

from ..backend.blocks import orthonormalise
from ..backend.vectors import Array, working_dtype
from ..operators.base import Operator
from ..operators.convert import as_operator


def sketched_svd(
    operator: Operator, rank: int, width: int, passes: int, dtype: np.dtype[Any], rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """`rank` triplets from a sketch of `width` columns, after `passes` products with A Aᴴ."""
    right = rng.standard_normal((width, operator.shape[1]), np.finfo(dtype).dtype).T.astype(dtype, copy=False)
    for _ in range(passes + 1):
        left, _ = orthonormalise(operator.apply_to_columns(right))
        del right
        right, core = orthonormalise(operator.apply_to_columns(left, adjoint=True))
    u, s, vh = np.linalg.svd(core.conj().T)
    return left @ u[:, :rank], s[:rank], vh[:rank] @ right.conj().T


def randomized_svd(
    A: Any, rank: int, *, oversampling: int = 10, power_iterations: int = 2, seed: int = 0
) -> tuple[Array, Array, Array]:
    """The `rank` leading singular triplets of A, from products with A and Aᴴ alone.

    Parameters
    ----------
    A : array, sparse matrix or LinearOperator
    rank : int
    oversampling : int
        Extra columns in the sketch.
    power_iterations : int
        Extra products with A Aᴴ. Raise it where the singular values decay slowly.
    seed : int

    Returns
    -------
    U, s, Vh
        With A ≈ ``U * s @ Vh``, as from `numpy.linalg.svd`.

    Examples
    --------
    >>> randomized_svd(np.diag(2.0 ** -np.arange(40)), 3)[1].round(9)
    array([1.  , 0.5 , 0.25])
    """
    operator = as_operator(A, "A", check_adjoint=True)
    if not isinstance(rank, Integral) or not 1 <= rank <= min(operator.shape):
        raise ValueError(f"rank must be an integer from 1 to {min(operator.shape)}, not {rank!r}")
    for name, count in (("oversampling", oversampling), ("power_iterations", power_iterations)):
        if not isinstance(count, Integral) or count < 0:
            raise ValueError(f"{name} must be a nonnegative integer, not {count!r}")
    dtype = working_dtype(getattr(A, "dtype", np.float64))
    width = min(rank + oversampling, *operator.shape)
    return sketched_svd(operator, rank, width, power_iterations, dtype, np.random.default_rng(seed))
