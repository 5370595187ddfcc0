"""Fan beam."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from .angles import checked_angles
from .beam import Beam
from .checks import checked_length, checked_real


class FanBeam(Beam):
    """Fan-beam projection onto a flat detector, of one slice or of a stack of them.

    At angle 0 the source is below the image's last row, and the columns run from left to right.

    Parameters
    ----------
    shape, degrees, radians, detectors, center, pixel_size
        As for `ParallelBeam`.
    source_distance, detector_distance : float
        The distances from the rotation axis to the source and to the detector. The source must be outside
        the grid. Rays cross the whole grid, so the detector may be a virtual one at distance 0.
    detector_spacing : float
        The distance between columns, on the detector.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        degrees: ArrayLike | None = None,
        radians: ArrayLike | None = None,
        detectors: int,
        source_distance: float,
        detector_distance: float,
        detector_spacing: float,
        center: float | None = None,
        pixel_size: float = 1.0,
    ) -> None:
        self.source_distance = checked_length("source_distance", source_distance)
        self.detector_distance = checked_real("detector_distance", detector_distance)
        if self.detector_distance < 0:
            raise ValueError(f"detector_distance runs from the axis, and cannot be {detector_distance!r}")
        super().__init__(shape, checked_angles(degrees, radians), detectors, center, pixel_size, detector_spacing)
