"""Filtered backprojection."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from ...backend.threads import run_ranges
from ...backend.vectors import Array, working_dtype
from ...operators.base import check_choice
from ...operators.beams import Beam, ConeBeam
from ...operators.beams.copying import copy_matrices
from ...operators.beams.planar import blank_lines, for_each_slice
from ...operators.beams.voxels import blank_voxels
from .coverage import ray_weights
from .memory import backprojection_bytes, check_fits
from .scans import by_rows, checked_sinogram, shaped_scan
from .smearing import smear_on_lines, smear_on_voxels

# Gains by frequency, in cycles per column.
WINDOWS: dict[str, Callable[[Array], Array]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}


def fbp(sinogram: ArrayLike, beam: Beam, *, window: str = "ramp") -> Array:
    """Reconstruct by filtered backprojection; in cone beam, by Feldkamp, Davis and Kress's method.

    The angles may be uneven and cover a half turn, a short scan or a whole turn, in which the axis may be
    near one end of the detector. A sample that is wider than the detector is continued as a cylinder, so
    it gets no bright rim.

    Parameters
    ----------
    sinogram : array_like
        Finite line integrals, of shape ``beam.range_shape`` or flat.
    beam : ParallelBeam, FanBeam or ConeBeam
        The geometry.
    window : {"ramp", "shepp-logan", "cosine", "hann"}
        The filter, from the sharpest to the least noisy.

    Returns
    -------
    ndarray
        Attenuation per unit length, of shape ``beam.domain_shape``, in the sinogram's precision.

    Examples
    --------
    >>> from sparsetik.operators.beams import ParallelBeam
    >>> beam = ParallelBeam((64, 64), degrees=np.arange(180), detectors=92)
    >>> print(fbp(beam @ np.ones(64 * 64), beam)[16:48, 16:48].mean().round(2))
    1.0
    """
    check_choice("window", window, WINDOWS)
    scan = shaped_scan("the sinogram", sinogram, beam)
    check_fits("this backprojection", backprojection_bytes(beam, working_dtype(scan.dtype)))
    checked_sinogram(scan)
    volume = np.empty((1, *beam.domain_shape)[-3:], working_dtype(scan.dtype))
    ramp = _Ramp(scan, beam, window, volume.dtype)
    if isinstance(beam, ConeBeam):
        _fill_volume(volume, scan, beam, ramp)
    else:
        sinograms = by_rows(scan)
        for_each_slice(
            lambda index, work: _fill_slice(volume[index], sinograms[index], beam, ramp, work),
            len(volume),
            volume[0].size * len(scan) / 4,
        )
    return volume.reshape(beam.domain_shape)


class _Ramp:
    """The weights and the filter, on a detector widened to hold the grid's shadow and the sample's."""

    def __init__(self, scan: Array, beam: Beam, window: str, dtype: np.dtype) -> None:
        fan, self.measured = beam.fan, scan.shape[-1]
        # From each end to the middle of the sample, which is taken to be on the axis unless that is near an end.
        middle = np.clip(fan.center + 0.5, 0.3 * self.measured, 0.7 * self.measured)
        self.halves = np.array([middle, self.measured - middle])
        self.longest = math.ceil(max(_overhangs(row, self.halves)[1].max() for row in by_rows(scan)))
        shadow = beam.radius / math.sqrt(1 - (beam.radius * fan.divergence) ** 2) / fan.pitch
        shadow = min(shadow, 4 * self.measured)
        self.before = max(self.longest, math.ceil(shadow - fan.center))
        self.columns = self.before + max(self.measured + self.longest, math.ceil(shadow + fan.center) + 1)
        self.fan = fan._replace(center=fan.center + self.before)
        offsets = np.arange(self.columns) - self.fan.center
        self.weights = (ray_weights(beam, offsets) / (fan.pitch * beam.pixel_size)).astype(dtype)
        self.tangents = (offsets * fan.pitch * fan.divergence).astype(dtype)
        self.length = scipy.fft.next_fast_len(2 * self.columns, real=True)
        # The ramp is sampled in space, since sampling it in frequency would shift the image's mean.
        lags = np.minimum(np.arange(self.length), self.length - np.arange(self.length))
        impulse = np.where(lags == 0, 0.25, -(lags % 2) / (np.pi * np.maximum(lags, 1)) ** 2)
        frequency = scipy.fft.rfftfreq(self.length)
        # A pixel that is wider than a column gets the mean over its width.
        averaging = np.sinc(frequency / min(fan.pitch, 1)) / np.sinc(frequency)
        self.gains = (scipy.fft.rfft(impulse).real * WINDOWS[window](frequency) * averaging).astype(dtype)

    def __call__(self, lines: Array, views: int | slice, rise: Array | float = 0.0) -> Array:
        """Filter detector lines of these views, whose rays climb by `rise` per unit of depth."""
        wide = np.zeros((len(lines), self.length), self.gains.dtype)
        end = self.before + self.measured
        wide[:, self.before : end] = lines
        values, lengths = _overhangs(lines, self.halves)
        beyond, half = np.arange(1, self.longest + 1, dtype=wide.dtype), self.halves[:, None].astype(wide.dtype)
        spent = beyond * (beyond + 2 * half[..., None]) / (lengths * (lengths + 2 * half))[..., None]
        left, right = values[..., None] * np.sqrt(np.maximum(1 - spent, 0))
        wide[:, self.before - self.longest : self.before] = left[:, ::-1]
        wide[:, end : end + self.longest] = right
        wide[:, : self.columns] *= self.weights[views] / np.sqrt(1 + self.tangents**2 + rise**2)
        spectrum = scipy.fft.rfft(wide)
        spectrum *= self.gains
        return scipy.fft.irfft(spectrum, self.length, overwrite_x=True)[:, : self.columns]


def _overhangs(lines: Array, halves: Array) -> tuple[Array, Array]:
    """The value at both ends of each line, and how many columns further a uniform cylinder would reach.

    The cylinder's middle is `halves` from the ends. It is fitted to the outer columns; as features there can
    mislead, the whole line bounds it.
    """
    columns = lines.shape[1]
    unit = float(np.abs(lines).max()) or 1.0  # The squares must not overflow.
    lines = np.divide(lines, unit, dtype=working_dtype(lines.dtype))

    def length(inwards: Array, value: Array, half: float, count: int) -> Array:
        """From the mean square of the first `count` columns."""
        part, share = inwards[:, :count], count / half
        mean_square = np.einsum("ij,ij->i", part, part) / count
        ratio = value**2 / np.maximum(mean_square, value**2 / 0.99 + np.finfo(lines.dtype).tiny)
        return half * (np.sqrt((1 - (1 - share + share**2 / 3) * ratio) / (1 - ratio)) - 1)

    values, lengths = np.empty((2, 2, len(lines)), lines.dtype)
    for side, (inwards, half) in enumerate(zip((lines, lines[:, ::-1]), halves.tolist(), strict=True)):
        values[side] = inwards[:, : max(1, columns // 128)].mean(axis=1)
        least = length(inwards, values[side], half, max(1, min(int(2 * half), columns)))
        lengths[side] = np.clip(length(inwards, values[side], half, max(1, columns // 10)), least, 2 * least)
    return values * unit, np.clip(lengths, 1, columns)


def _batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _fill_slice(image: Array, sinogram: Array, beam: Beam, ramp: _Ramp, work: float) -> None:
    depth, size = image.shape
    lines = blank_lines(depth, size, image.dtype)
    for batch in _batches(len(sinogram), 64):
        _add_to_lines(lines, size, ramp(sinogram[batch], batch), beam.radians[batch], ramp, work / len(sinogram))
    image[:] = lines[:, :size]


def _add_to_lines(lines: Array, size: int, filtered: Array, radians: Array, ramp: _Ramp, work: float) -> None:
    views = blank_lines(2 * len(filtered), ramp.columns, lines.dtype)
    views[::2, : ramp.columns], views[1::2, : ramp.columns] = filtered, filtered[:, ::-1]
    run_ranges(
        lambda top, bottom: smear_on_lines(lines, size, top, bottom, views, ramp.columns, radians, ramp.fan),
        len(lines),
        work * len(filtered),
    )


def _fill_volume(volume: Array, scan: Array, beam: ConeBeam, ramp: _Ramp) -> None:
    up = beam.elevation
    voxels, rows = blank_voxels(volume)
    rise = ((np.arange(up.rows) - up.center) * up.pitch * beam.fan.divergence).astype(volume.dtype)[:, None]

    def add(batch: slice) -> None:
        count = batch.stop - batch.start
        views = blank_lines(count * ramp.columns, up.rows, volume.dtype).reshape(count, ramp.columns, -1)

        def filter_views(start: int, stop: int) -> None:
            for own, view in enumerate(range(batch.start + start, batch.start + stop), start):
                views[own, :, : up.rows] = ramp(scan[view], view, rise).T

        run_ranges(filter_views, count, 10 * views.size)
        run_ranges(
            lambda top, bottom: smear_on_voxels(voxels, top, bottom, views, beam.radians[batch], ramp.fan, up),
            volume.shape[1],
            count * volume.size / 4,
        )

    for batch in _batches(len(scan), min(16, 1 + len(scan) // 16)):
        add(batch)
    copy_matrices([pair[::-1] for pair in rows])
