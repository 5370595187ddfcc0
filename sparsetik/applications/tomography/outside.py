"""What lies outside the grid, and what the rays beyond the detector's ends would have measured.

Material outside the grid adds to the line integrals, and least squares would heap it up as a bright rim. A
coarse model of the whole sample gives its share, to be taken off. The grid's corners are also seen from few
directions, which slows a solver tenfold; the model, or plain air, supplies the rays that are missing.
"""

import math

import numpy as np

from ...backend.vectors import Array
from ...operators.beams import Beam, ConeBeam
from ...operators.differences import Gradient
from ...problem import inputs
from ...problem.problem import Problem
from ...problem.result import Outcome
from .coarse import VIEWS, Frame, binned
from .coverage import Coverage
from .dead_rays import bridged
from .fbp import fbp
from .scans import Scan, noise_level, some_views

OUTSIDES = ("auto", "sample", "air", "ignore")

# Line integrals below this share of the largest are taken for air.
_AIR = 0.03
# A wider grid must cut the objective to this share to show that the sample does not fit.
_BETTER_FIT = 0.45


def _open_ends(beam: Beam) -> tuple[bool, bool]:
    """Whether the lines beyond the first and the last column go unmeasured.

    In a whole turn, those beyond the end that is nearer to the axis are measured from the other side.
    """
    excess = 2 * beam.fan.center - (beam.range_shape[-1] - 1)
    if abs(excess) < 2 or Coverage(beam.radians, 2 * np.pi).holes.any():
        return True, True
    return excess > 0, excess < 0


def reaches_rim(lines: Array, beam: Beam) -> bool:
    """Whether the sample shows at the edge of the detector or of the grid. `lines` are some views and rows."""
    from scipy.ndimage import uniform_filter1d

    lines = lines.reshape(len(lines), -1, lines.shape[-1])
    columns, width = lines.shape[-1], max(3, lines.shape[-1] // 100)
    smooth = uniform_filter1d(lines, width, mode="nearest")
    offsets = (np.arange(columns) - beam.fan.center) * beam.fan.pitch
    rim = np.abs(offsets) / np.hypot(1, offsets * beam.fan.divergence) > min(beam.domain_shape[-2:]) / 2
    rim[[0, -1]] |= _open_ends(beam)
    highest = smooth[..., rim].max(axis=(1, 2), initial=0)
    if isinstance(beam, ConeBeam):
        highest = np.maximum(highest, smooth[:, _rows_beyond(beam, lines.shape[1])].max(axis=(1, 2)))
    return bool(np.quantile(highest, 0.9) > max(_AIR * smooth.max(), 6 * noise_level(lines) / math.sqrt(width)))


def _rows_beyond(beam: ConeBeam, count: int) -> Array:
    """Among `count` evenly spaced rows, the outermost and those whose rays leave by the grid's top or bottom."""
    up = beam.elevation
    heights = (np.linspace(0, up.rows - 1, count) - up.center) * up.pitch
    far = up.orbit + heights * (1 + min(beam.domain_shape[1:]) / 2 * beam.fan.divergence)
    beyond = (far < 0) | (far > up.slices - 1)
    beyond[[0, -1]] = True
    return beyond


def overhangs(sinogram: Array, beam: Beam) -> bool:
    """Whether the sample extends beyond the grid. One that only fills the grid does not."""
    if min(beam.domain_shape[-2:]) < 8 or not reaches_rim(sinogram[some_views(beam, 16)], beam):
        return False
    scan = binned(sinogram, beam)
    if sinogram.ndim == 3 and not isinstance(beam, ConeBeam):
        heaviest = np.argmax(scan.sinogram.sum(axis=(0, 2)))
        beam = beam.replace(shape=beam.domain_shape[1:])
        scan = Scan(scan.beam.replace(shape=beam.domain_shape), scan.sinogram[:, heaviest])
    # Coarse pixels misplace the edge of a grid that is full, so the fine grid accounts for its mean level.
    few = beam.replace(views=some_views(beam, VIEWS))
    level = binned(few.forward(np.ones(few.shape[1], sinogram.dtype)).reshape(few.range_shape), few).sinogram
    detail = scan.sinogram - level * (np.vdot(level, scan.sinogram) / (np.vdot(level, level) or 1))
    lam = scan.beam.magnitude()
    within, around = (
        _fit(frame(beam, scan.beam).seen_by(scan.beam), data, lam, None, steps=40).history.objective[-1]
        for frame, data in ((Frame.of_grid, detail), (Frame.of_sample, scan.sinogram))
    )
    return bool(around < _BETTER_FIT * within)


def _fit(beam: Beam, sinogram: Array, lam: float, prior: Array | None, steps: int) -> Outcome:
    """A solve that is drawn towards `prior` or, without one, towards a smooth image."""
    request = inputs.checked_request(lam, sinogram.dtype, beam.shape[1], rtol=1e-3, maxiter=steps, progress=False)
    problem = Problem(beam, gamma=Gradient(beam.domain_shape) if prior is None else None)
    return problem.solve_each(sinogram, request, prior, None)[0]


def _whole_sample(scan: Scan) -> tuple[Frame, Array]:
    """A coarse image of the sample, within the grid and around it, that agrees with the rays."""
    coarse, views = binned(scan.sinogram, scan.beam), some_views(scan.beam, VIEWS)
    frame = Frame.of_sample(scan.beam, coarse.beam)
    # The rays do not fix the interior's mean level, so the model stays near the backprojection's guess.
    guess = fbp(scan.sinogram[views], frame.seen_by(scan.beam.replace(views=views)))
    seen = frame.seen_by(coarse.beam)
    damping = 0.02 * seen.magnitude() * math.sqrt(seen.domain_shape[-1])
    return frame, _fit(seen, coarse.sinogram, damping, guess, steps=300).x


def widened(beam: Beam, outside: str) -> tuple[Beam, list[tuple[int, int]]]:
    """The beam of a completed scan, and what it adds at both ends of each of the scan's axes."""
    pads = [(0, 0)] * len(beam.range_shape)
    if outside == "ignore":
        return beam, pads
    columns, fan, nearness = beam.range_shape[-1], beam.fan, beam.radius * beam.fan.divergence
    shadow = min(beam.radius / math.sqrt(1 - nearness**2) / fan.pitch, 2 * columns)
    wanted = shadow - fan.center, shadow + fan.center - (columns - 1)
    before, after = (max(int(more), 0) * is_open for more, is_open in zip(wanted, _open_ends(beam), strict=True))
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
