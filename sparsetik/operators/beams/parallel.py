"""Parallel beam."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from .angles import checked_angles
from .beam import Beam


class ParallelBeam(Beam):
    """Parallel-beam projection of one slice, or of a stack of them.

    The view at angle θ measures line integrals at t = x cos θ + y sin θ, with y up and row 0 at the top.

    Parameters
    ----------
    shape : tuple of int
        The grid, (y, x) or (slices, y, x), centred on the rotation axis. The scan is then
        (angle, column) or (angle, slice, column).
    degrees, radians : array_like
        The angle of each view, in any order. Give one of the two.
    detectors : int
        The number of detector columns.
    center : float, optional
        The axis's column, counted from 0. By default the middle, ``(detectors - 1) / 2``.
    pixel_size : float
        The side of a pixel. The image holds attenuation per unit of this length.
    detector_spacing : float, optional
        The distance between columns. By default `pixel_size`.

    Examples
    --------
    >>> import numpy as np
    >>> beam = ParallelBeam((2, 2), degrees=[0, 90], detectors=2)
    >>> (beam @ np.array([1.0, 2.0, 3.0, 4.0])).reshape(beam.range_shape)
    array([[4., 6.],
           [7., 3.]])
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        degrees: ArrayLike | None = None,
        radians: ArrayLike | None = None,
        detectors: int,
        center: float | None = None,
        pixel_size: float = 1.0,
        detector_spacing: float | None = None,
    ) -> None:
        spacing = pixel_size if detector_spacing is None else detector_spacing
        super().__init__(shape, checked_angles(degrees, radians), detectors, center, pixel_size, spacing)
