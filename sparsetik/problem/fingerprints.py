"""A few numbers that tell one array, or one operator, from another."""

import zlib
from typing import Any

import numpy as np

from ..backend.vectors import Array, random_signs
from ..operators.base import Operator


def checksum(*arrays: Array | None) -> list[int | None]:
    """The CRC-32 of each array."""
    return [None if array is None else zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]


def signature(operator: Operator, dtype: np.dtype[Any]) -> list[float]:
    """The norm of the operator's product with fixed random signs, and one projection of that product."""
    rng, (rows, columns) = np.random.default_rng(0), operator.shape
    image = operator.forward(random_signs(rng, columns, dtype)).astype(np.promote_types(dtype, float))
    return [float(np.linalg.norm(image)), float((image.real + image.imag) @ random_signs(rng, rows, float))]
