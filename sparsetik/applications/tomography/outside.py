"""What lies outside the grid, and what the rays beyond the detector's ends would have measured.

Material outside the grid adds to the line integrals, and least squares would heap it up as a bright rim. A
coarse model of the whole sample gives its share, to be taken off. The grid's corners are also seen from few
directions, which slows a solver tenfold; the model, or plain air, supplies the rays that are missing.
"""

import math

import numpy as np

from ...backend.vectors import Array
from ...operators.beams import Beam, ConeBeam
from .coarse import VIEWS, Frame, binned, fit
from .coverage import Coverage
from .dead_rays import bridged
from .fbp import fbp
from .scans import Scan, some_views

OUTSIDES = ("auto", "sample", "air", "ignore")


def open_ends(beam: Beam) -> tuple[bool, bool]:
    """Whether the lines beyond the first and the last column go unmeasured.

    In a whole turn, those beyond the end that is nearer to the axis are measured from the other side.
    """
    excess = 2 * beam.fan.center - (beam.range_shape[-1] - 1)
    if abs(excess) < 2 or Coverage(beam.radians, 2 * np.pi).holes.any():
        return True, True
    return excess > 0, excess < 0


def _whole_sample(scan: Scan) -> tuple[Frame, Array]:
    """A coarse image of the sample, within the grid and around it, that agrees with the rays."""
    coarse, views = binned(scan.sinogram, scan.beam), some_views(scan.beam, VIEWS)
    frame = Frame.of_sample(scan.beam, coarse.beam)
    # The rays do not fix the interior's mean level, so the model stays near the backprojection's guess.
    guess = fbp(scan.sinogram[views], frame.seen_by(scan.beam.replace(views=views)))
    seen = frame.seen_by(coarse.beam)
    damping = 0.02 * seen.magnitude() * math.sqrt(seen.domain_shape[-1])
    return frame, fit(seen, coarse.sinogram, damping, guess, steps=300).x


def widened(beam: Beam, outside: str) -> tuple[Beam, list[tuple[int, int]]]:
    """The beam of a completed scan, and what it adds at both ends of each of the scan's axes."""
    pads = [(0, 0)] * len(beam.range_shape)
    if outside == "ignore":
        return beam, pads
    columns, fan, nearness = beam.range_shape[-1], beam.fan, beam.radius * beam.fan.divergence
    shadow = min(beam.radius / math.sqrt(1 - nearness**2) / fan.pitch, 2 * columns)
    wanted = shadow - fan.center, shadow + fan.center - (columns - 1)
    before, after = (max(int(more), 0) * is_open for more, is_open in zip(wanted, open_ends(beam), strict=True))
    pads[-1] = before, after
    if not isinstance(beam, ConeBeam):
        return beam.replace(detectors=before + columns + after, center=fan.center + before), pads
    up = beam.elevation
    if outside == "sample":
        # Far enough for the top and bottom slices to be seen from all round, but for their corners.
        ends = (np.array([0, up.slices - 1]) - up.orbit) / (1 - nearness / math.sqrt(2)) / up.pitch + up.center
        pads[1] = int(np.clip(-ends[0], 0, up.rows)), int(np.clip(ends[1] - up.rows + 1, 0, up.rows))
    below, above = pads[1]
    return beam.replace(
        detectors=(below + up.rows + above, before + columns + after), center=(up.center + below, fan.center + before)
    ), pads


def misses_corners(beam: Beam) -> bool:
    """Whether the detector is well short of covering the grid from every side."""
    return max(widened(beam, "air")[1][-1]) > max(2, 0.03 * beam.range_shape[-1])


def completed(scan: Scan, outside: str) -> Scan:
    """The scan of the grid's contents alone, on a detector that covers the grid.

    `outside` is "sample" or "air", or "ignore" for the scan as it is.
    """
    beam, pads = widened(scan.beam, outside)
    if outside != "sample" and not np.any(pads):
        return scan
    scan = scan._replace(sinogram=bridged(scan))
    sinogram = np.pad(scan.sinogram, pads)
    if outside == "sample":
        frame, model = _whole_sample(scan)
        measured = tuple(slice(start, start + size) for (start, _), size in zip(pads, scan.sinogram.shape, strict=True))
        sinogram[measured] -= frame.seen_by(scan.beam).forward(model).reshape(scan.sinogram.shape)
        beam.apply(frame.on_grid(model, beam).ravel(), sinogram.reshape(-1), 1.0, 1.0)
    # The outermost pixels are often dead.
    return Scan(beam, sinogram, None if scan.weights is None else np.pad(scan.weights, pads, "maximum", stat_length=4))
