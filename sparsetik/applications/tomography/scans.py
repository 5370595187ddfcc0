"""Checks of the arrays that hold a scan."""

import numpy as np
from numpy.typing import ArrayLike

from ...backend.vectors import Array
from ...operators.base import check_finite
from ...operators.beams import Beam


def checked_scan(name: str, values: ArrayLike) -> Array:
    """A real array indexed (angle, column) or (angle, row, column), in its own type."""
    scan = np.asarray(values)
    if scan.ndim not in (2, 3) or not scan.size or scan.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be real numbers indexed (angle, column) or (angle, row, column), "
            f"not {scan.dtype} of shape {scan.shape}"
        )
    return scan


def checked_sinogram(values: ArrayLike, beam: Beam | None = None) -> Array:
    """Finite line integrals, in the shape of the beam's scan if there is a beam."""
    sinogram = np.asarray(values)
    if beam is not None and sinogram.shape != beam.range_shape:
        if sinogram.shape != beam.shape[:1]:
            axes = "angle, column" if len(beam.range_shape) == 2 else "angle, row, column"
            raise ValueError(f"the sinogram's shape is {sinogram.shape}, but the beam's ({axes}) is {beam.range_shape}")
        sinogram = sinogram.reshape(beam.range_shape)
    check_finite("sinogram", checked_scan("the sinogram", sinogram), "; fill_dead_rays can bridge them")
    return sinogram


def by_rows(scan: Array) -> Array:
    """A view of the scan, indexed (row, angle, column) even if it has one row."""
    return scan[None] if scan.ndim == 2 else scan.swapaxes(0, 1)
