"""Checks of the numbers that describe a scan."""

import math
from numbers import Real
from typing import Any

import numpy as np


def checked_real(name: str, value: Any) -> float:
    """`value` as a finite float."""
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def checked_length(name: str, value: Any) -> float:
    """`value` as a positive, finite float."""
    length = checked_real(name, value)
    if length <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return length


def checked_pair(name: str, value: Any) -> tuple[Any, Any]:
    """`value` as (row, column)."""
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair, for the detector's rows and columns, not {value!r}")
    return value[0], value[1]
