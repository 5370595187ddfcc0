"""Copies between users' arrays and the turned, padded ones that the kernels work on."""

import numpy as np

from ....backend.compilation import kernel
from ....backend.threads import run_ranges
from ....backend.vectors import Array


@kernel
def copy_matrix(target: Array, source: Array, scale: float, keep: float) -> None:
    """Set ``target = scale * source + keep * target``, in strips, as either matrix may be transposed."""
    rows, columns = target.shape
    for left in range(0, columns, 8):
        for row in range(rows):
            for column in range(np.uintp(left), np.uintp(min(left + 8, columns))):
                kept = keep * target[row, column] if keep else 0.0
                target[row, column] = scale * source[row, column] + kept


@kernel
def _copy_planes(target: Array, source: Array, start: int, stop: int, scale: float, keep: float) -> None:
    for plane in range(start, stop):
        copy_matrix(target[plane], source[plane], scale, keep)


def copy_planes(target: Array, source: Array, scale: float = 1.0, keep: float = 0.0) -> None:
    """`copy_matrix` along the first axis, shared among threads."""
    run_ranges(lambda start, stop: _copy_planes(target, source, start, stop, scale, keep), len(target), target.size)


@kernel
def _read_bundles(views: Array, scan: Array, bundles: Array, start: int, stop: int) -> None:
    for own in range(start, stop):
        bundle = bundles[own]
        span = slice(bundle.first, bundle.first + bundle.count)
        copy_matrix(views[own, span], scan[bundle.index, span], 1.0, 0.0)


@kernel
def _write_bundles(scan: Array, views: Array, bundles: Array, start: int, stop: int, scale: float, keep: float) -> None:
    for own in range(start, stop):
        bundle = bundles[own]
        span = slice(bundle.first, bundle.first + bundle.count)
        copy_matrix(scan[bundle.index, span], views[own, span], scale, keep)


def read_bundles(views: Array, scan: Array, bundles: Array) -> None:
    """Copy each bundle's rays from a scan, (row, angle, column), to padded `views`, (bundle, column, row)."""
    views, scan = views[..., : len(scan)], scan.transpose(1, 2, 0)
    run_ranges(lambda start, stop: _read_bundles(views, scan, bundles, start, stop), len(bundles), views.size)


def write_bundles(scan: Array, views: Array, bundles: Array, scale: float, keep: float) -> None:
    """The reverse of `read_bundles`, with the factors of `copy_matrix`."""
    views, scan = views[..., : len(scan)], scan.transpose(1, 2, 0)
    run_ranges(
        lambda start, stop: _write_bundles(scan, views, bundles, start, stop, scale, keep), len(bundles), views.size
    )
