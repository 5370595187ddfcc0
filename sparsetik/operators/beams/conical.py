"""Projection of a volume in cone beam.

The rays of one detector column share a vertical plane. Interpolating the volume onto that plane is the work
of one fan-beam ray, done on whole columns of voxels. Within the plane, the detector's rows are a fan again.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...backend.compilation import kernel
from ...backend.threads import run_ranges, threads_for
from ...backend.vectors import Array
from .lanes import (
    WIDEST,
    Pointer,
    address,
    aligned_zeros,
    counting,
    filled,
    fused,
    inlined,
    load,
    moved,
    padded,
    root,
    store,
    width,
)
from .planar import blank_lines
from .rays import Fan, spread_on_line, sum_lines, trace, transfer

# Neighbouring views, and the lines of voxels, that share the cache.
BATCH = 16
TILE = 16


class Elevation(NamedTuple):
    """The vertical geometry, in voxels."""

    rows: int
    center: float  # The detector row in the plane of the orbit.
    pitch: float  # The distance between rows of rays as they pass the axis.
    slices: int
    orbit: float  # The slice in the plane of the orbit.


@inlined
def _lines_met(start: float, slope: float, size: int, depth: int, top: int, bottom: int) -> tuple[int, int]:
    """The lines, from `top` up to `bottom`, that a ray crosses inside the volume."""
    position = start + (depth - 1) / 2 * slope
    while top < bottom and not 0 < position - top * slope < size + 1:
        top += 1
    while top < bottom and not 0 < position - (bottom - 1) * slope < size + 1:
        bottom -= 1
    return top, bottom


@inlined
def _trace_rows(up: Elevation, spread: float, growth: float, starts: Pointer, slopes: Pointer) -> None:
    """Rays that cross the line at height h a distance ``spread + h * growth`` apart."""
    for row in range(0, up.rows, width(starts)):
        offset = counting(starts) + row - up.center
        store(starts, row, fused(offset, spread, up.orbit + 1))
        store(slopes, row, offset * growth)


@inlined
def _times_length(values: Pointer, row: int, slope: float, slopes: Pointer) -> Any:
    rise = load(slopes, row)
    return load(values, row) * root(fused(rise, rise, 1 + slope * slope))


@inlined
def _neighbours(voxels: Array, line: int, position: float) -> tuple[Pointer, Pointer, float]:
    """The two columns of voxels around a position, and the second's share."""
    left = min(int(position), voxels.shape[1] - 2)
    along, across = voxels.strides[0] // voxels.itemsize, voxels.strides[1] // voxels.itemsize
    column = moved(address(voxels), (line + 1) * along + left * across)
    return column, moved(column, across), position - left


@kernel
def _project(
    views: Array,
    voxels: Array,
    bundles: Array,
    fan: Fan,
    up: Elevation,
    columns: Array,
    plane: Array,
    scratch: Array,
) -> None:
    depth, size, stride = voxels.shape[0] - 2, voxels.shape[1] - 2, plane.shape[1]
    starts, slopes, totals = address(scratch[0]), address(scratch[1]), address(scratch[2])
    lanes = width(starts)
    for tile in range(0, depth, TILE):
        for column in columns:
            for member in range(len(bundles)):
                bundle = bundles[member]
                if not 0 <= column - bundle.first < bundle.count:
                    continue
                start, slope, gain = trace(fan, bundle, column - bundle.first, size)
                top, bottom = _lines_met(start, slope, size, depth, tile, min(tile + TILE, depth))
                if top == bottom:
                    continue
                height = (depth - 1) / 2 - top
                for line in range(bottom - top):
                    left, right, share = _neighbours(voxels, top + line, start + (height - line) * slope)
                    blend = moved(address(plane), line * stride)
                    for z in range(0, up.slices, lanes):
                        store(blend, z, fused(load(right, z), share, load(left, z) * (1 - share)))
                _trace_rows(up, up.pitch * gain * bundle.cos, up.pitch * gain * fan.divergence, starts, slopes)
                for row in range(0, up.rows, lanes):
                    store(totals, row, filled(totals, 0))
                lines = address(plane), stride, bottom - top
                sum_lines(totals, (starts, slopes, up.rows), lines, up.slices, height)
                out = moved(address(views), (member * views.shape[1] + column) * views.shape[2])
                for row in range(0, up.rows, lanes):
                    store(out, row, load(out, row) + _times_length(totals, row, slope, slopes))


@kernel
def _backproject(
    voxels: Array,
    views: Array,
    bundles: Array,
    fan: Fan,
    up: Elevation,
    span: tuple[int, int],
    plane: Array,
    scratch: Array,
) -> None:
    depth, size = voxels.shape[0] - 2, voxels.shape[1] - 2
    starts, slopes = address(scratch[0]), address(scratch[1])
    values, spare = address(scratch[2]), (address(scratch[3]), address(scratch[4]))
    blend = address(plane)
    lanes = width(starts)
    for tile in range(span[0], span[1], TILE):
        for column in range(views.shape[1]):
            for member in range(len(bundles)):
                bundle = bundles[member]
                if not 0 <= column - bundle.first < bundle.count:
                    continue
                start, slope, gain = trace(fan, bundle, column - bundle.first, size)
                top, bottom = _lines_met(start, slope, size, depth, tile, min(tile + TILE, span[1]))
                if top == bottom:
                    continue
                spread, growth = up.pitch * gain * bundle.cos, up.pitch * gain * fan.divergence
                _trace_rows(up, spread, growth, starts, slopes)
                measured = moved(address(views), (member * views.shape[1] + column) * views.shape[2])
                for row in range(0, up.rows, lanes):
                    store(values, row, _times_length(measured, row, slope, slopes))
                for line in range(top, bottom):
                    height = (depth - 1) / 2 - line
                    gap = spread + height * growth
                    inverse = 1 / gap, up.center - (up.orbit + 1) / gap, 0.0, 1.0
                    rays = starts, slopes, up.rows
                    spread_on_line(blend, up.slices, height, rays, values, gap, inverse, spare)
                    left, right, share = _neighbours(voxels, line, start + height * slope)
                    for z in range(0, up.slices, lanes):
                        value = load(blend, z)
                        store(left, z, fused(value, 1 - share, load(left, z)))
                        store(right, z, fused(value, share, load(right, z)))
                        store(blend, z, filled(blend, 0))


def copy_matrices(pairs: list[tuple[Array, Array]], scale: float = 1.0, keep: float = 0.0) -> None:
    """`transfer` for each (target, source), shared among threads."""

    def run(start: int, stop: int) -> None:
        for target, source in pairs[start:stop]:
            transfer(target, source, scale, keep)

    run_ranges(run, len(pairs), sum(target.size for target, _ in pairs))


def blank_voxels(volume: Array) -> tuple[Array, list[tuple[Array, Array]]]:
    """Zeros indexed (y, x, slice) with a border, and each of their rows paired with the volume's."""
    slices, height, breadth = volume.shape
    voxels = aligned_zeros((height + 2, breadth + 2, padded(slices)), volume.dtype)
    return voxels, [(voxels[y + 1, 1:-1, :slices], volume[:, y].T) for y in range(height)]


def _batches(scan: Array, turns: dict[int, Array]) -> Iterator[tuple[int, Array, Array, list[tuple[Array, Array]]]]:
    """A turn, some of its bundles, zeros indexed (bundle, column, row), and those paired with the scan."""
    _, rows, columns = scan.shape
    views = aligned_zeros((min(BATCH, len(scan)), columns, padded(rows)), scan.dtype)
    for turn, bundles in turns.items():
        for batch in np.array_split(bundles, -(-len(bundles) // BATCH)):
            spans = [(view, slice(first, first + count)) for view, first, count, *_ in batch.tolist()]
            pairs = [(own[span, :rows], scan[view, :, span].T) for own, (view, span) in zip(views, spans, strict=False)]
            yield turn, batch, views, pairs
            views.fill(0)


def _scratch(up: Elevation, lines: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    rays = aligned_zeros((5, padded(max(up.rows, up.slices)) + WIDEST), dtype, margin=up.rows)
    return blank_lines(lines, up.slices, dtype), rays


def project_volume(
    scan: Array, volume: Array, turns: dict[int, Array], fan: Fan, up: Elevation, scale: float, keep: float
) -> None:
    """Set ``scan = scale * A volume + keep * scan``, with lengths in voxels."""
    voxels, rows = blank_voxels(volume)
    copy_matrices(rows)

    def project(turn: int, batch: Array, views: Array) -> None:
        work = len(batch) * volume.size / 4
        threads = threads_for(work)
        # Runs of columns are dealt out in turn, as the middle ones cross more voxels.
        owners = np.arange(scan.shape[2]) // max(1, scan.shape[2] // (4 * threads)) % threads

        def run(thread: int, _: int) -> None:
            columns = np.flatnonzero(owners == thread)
            _project(views, np.rot90(voxels, turn), batch, fan, up, columns, *_scratch(up, TILE, scan.dtype))

        run_ranges(run, threads, work)

    for turn, batch, views, pairs in _batches(scan, turns):
        project(turn, batch, views)
        copy_matrices([pair[::-1] for pair in pairs], scale, keep)


def backproject_volume(
    volume: Array, scan: Array, turns: dict[int, Array], fan: Fan, up: Elevation, scale: float, keep: float
) -> None:
    """Set ``volume = scale * Aᵀ scan + keep * volume``, with lengths in voxels."""
    voxels, rows = blank_voxels(volume)

    def backproject(turned: Array, batch: Array, views: Array) -> None:
        def run(*span: int) -> None:
            _backproject(turned, views, batch, fan, up, span, *_scratch(up, 1, scan.dtype))

        run_ranges(run, len(turned) - 2, len(batch) * volume.size / 4)

    for turn, batch, views, pairs in _batches(scan, turns):
        copy_matrices(pairs)
        backproject(np.rot90(voxels, turn), batch, views)
    copy_matrices([pair[::-1] for pair in rows], scale, keep)
