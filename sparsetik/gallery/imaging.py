"""Two-dimensional problems on a square grid."""

import numpy as np
import scipy.sparse

from ..backend.vectors import Array
from ..operators.beams import ParallelBeam
from ..operators.blur import Blur
from ..operators.psf import gaussian_psf
from .example import Example, midpoints


def phantom(size: int) -> Array:
    """Overlapping ellipses, with values from 0 to 1."""
    y, x = np.meshgrid(midpoints(size, -1, 1), midpoints(size, -1, 1), indexing="ij")
    ellipses = [(0, 0, 0.85, 0.7, 0.5), (0.2, -0.25, 0.3, 0.15, 0.5), (-0.35, 0.2, 0.2, 0.25, -0.3)]
    return np.sum([level * (((y - cy) / a) ** 2 + ((x - cx) / b) ** 2 < 1) for cy, cx, a, b, level in ellipses], axis=0)


def blur(size: int, sigma: float = 2.0) -> Example:
    """The phantom under a Gaussian blur of `sigma` pixels, on a black background."""
    return Example(Blur(gaussian_psf(sigma), (size, size), "zero"), phantom(size))


def tomography(size: int, views: int | None = None) -> Example:
    """The phantom in a parallel beam, from `views` angles (by default `size`) over half a turn."""
    degrees = np.linspace(0, 180, views or size, endpoint=False)
    return Example(ParallelBeam((size, size), degrees=degrees, detectors=int(1.42 * size) + 1), phantom(size))


def travel_times(size: int, sources: int | None = None, receivers: int | None = None) -> Example:
    """Straight seismic rays through a unit square, whose slowness is unknown.

    The sources (by default `size`) are in a borehole on the right. The receivers (by default twice as many) are
    shared between a borehole on the left and the surface. A holds the length of each ray in each cell.
    """
    sources, receivers = sources or size, receivers or 2 * size
    depths, offsets = midpoints(receivers - receivers // 2), midpoints(receivers // 2)
    ends = np.concatenate([np.stack([depths, 0 * depths], axis=1), np.stack([0 * offsets, offsets], axis=1)])
    lines, blocks = np.arange(size + 1) / size, []
    for start in np.stack([midpoints(sources), np.ones(sources)], axis=1):
        steps = ends - start
        # The fractions of each ray at which it crosses a grid line cut it into one piece for each cell.
        crossings = np.divide(
            lines - start[:, None],
            steps[..., None],
            out=np.zeros((receivers, 2, size + 1)),
            where=steps[..., None] != 0,
        )
        cuts = np.sort(crossings.clip(0, 1).reshape(receivers, -1))
        lengths = np.diff(cuts) * np.hypot(*steps.T)[:, None]
        rays, pieces = np.nonzero(lengths > 1e-12)
        middles = start + steps[rays] * ((cuts[rays, pieces] + cuts[rays, pieces + 1]) / 2)[:, None]
        cells = np.ravel_multi_index(tuple((size * middles.T).astype(int)), (size, size), mode="clip")
        blocks.append(scipy.sparse.csr_array((lengths[rays, pieces], (rays, cells)), (receivers, size * size)))
    depth, offset = np.meshgrid(midpoints(size), midpoints(size), indexing="ij")
    slab = np.exp(-(((depth - 0.25 - 0.4 * offset) / 0.08) ** 2))
    body = np.exp(-((depth - 0.25) ** 2 + (offset - 0.7) ** 2) / 0.01)
    return Example(scipy.sparse.vstack(blocks, format="csr"), 1 - 0.3 * depth - 0.25 * slab + 0.3 * body)
