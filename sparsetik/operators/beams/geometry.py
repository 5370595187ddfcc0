"""Checks of the numbers that describe a scan."""

import inspect
import math
import warnings
from numbers import Real
from pathlib import Path
from traceback import walk_stack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...backend.vectors import Array
from ..base import check_finite


class Trusted(tuple[float, ...]):
    """Angles taken from an existing beam, whose unit is not in doubt."""


def checked_angles(degrees: ArrayLike | None, radians: ArrayLike | None) -> Array:
    """The angles in radians, with a warning if they look like the other unit."""
    if (degrees is None) == (radians is None):
        raise ValueError("give the angles of the views as either degrees= or radians=")
    name, given = ("degrees", degrees) if radians is None else ("radians", radians)
    angles = np.array(given, ndmin=1)
    if angles.ndim != 1 or not angles.size or angles.dtype.kind not in "iuf":
        raise ValueError(f"{name} must list one real angle for each view, not {angles.dtype} of shape {angles.shape}")
    angles = angles.astype(np.float64)
    check_finite(name, angles)
    span = 0.0 if isinstance(given, Trusted) else np.ptp(angles)
    if name == "degrees" and 0 < span <= 2.02 * np.pi and np.abs(angles).max() <= 4 * np.pi:
        _warn(f"the angles span only {span:.3g} degrees; if they are in radians, pass them as radians=")
    if name == "radians" and span > 4.04 * np.pi and not _is_golden(angles):
        _warn(
            f"the angles span {span:.4g} radians, or {span / (2 * np.pi):.1f} turns; "
            "if they are in degrees, pass them as degrees="
        )
    angles = np.radians(angles) if name == "degrees" else angles
    angles.flags.writeable = False
    return angles


def _is_golden(radians: Array) -> bool:
    """Whether each view is a golden section of a half or whole turn past the last, as in dynamic scans."""
    sections = np.pi * np.outer([1, 2], [(3 - math.sqrt(5)) / 2, (math.sqrt(5) - 1) / 2]).ravel()
    return bool(np.isclose(np.abs(np.diff(radians))[:, None], sections, rtol=1e-3).all(axis=0).any())


def _warn(message: str) -> None:
    """Warn at the line that made the beam."""
    folders = (Path(frame.f_code.co_filename).parent for frame, _ in walk_stack(inspect.currentframe()))
    level = next(level for level, folder in enumerate(folders, 1) if folder != Path(__file__).parent)
    warnings.warn(message, stacklevel=level)


def checked_number(name: str, value: Any) -> float:
    """`value` as a finite float."""
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def checked_length(name: str, value: Any) -> float:
    """`value` as a positive, finite float."""
    length = checked_number(name, value)
    if length <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return length


def checked_pair(name: str, value: Any) -> tuple[Any, Any]:
    """`value` as (row, column)."""
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair, for the detector's rows and columns, not {value!r}")
    return value[0], value[1]
