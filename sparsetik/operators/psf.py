"""Common point-spread functions. Each is odd-sized, centred and antialiased, and sums to 1."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..backend.vectors import Array

_GAUSSIAN_REACH = 4  # In standard deviations: the tails beyond hold 6e-5 of the light.
_SAMPLES_PER_PIXEL = 64


def gaussian_psf(sigma: float | Sequence[float], ndim: int = 2) -> Array:
    """A Gaussian blur, integrated over each pixel.

    Parameters
    ----------
    sigma : float or sequence of float
        The standard deviation in pixels, or one for each axis.
    ndim : int
        The number of axes, where `sigma` is a single number.

    Examples
    --------
    >>> gaussian_psf(1.5).shape, gaussian_psf((2, 1, 1)).shape
    ((13, 13), (17, 9, 9))
    """
    sigmas = np.full(ndim, sigma) if np.ndim(sigma) == 0 else np.asarray(sigma)
    if sigmas.ndim != 1 or sigmas.size == 0:
        raise ValueError(f"sigma must give one number for each of one or more axes, not {sigma!r}")
    profiles = []
    for width in sigmas.tolist():
        _check_size("sigma", width)
        edges = _pixel_edges(_GAUSSIAN_REACH * width)
        profiles.append(np.diff([math.erf(edge / (width * math.sqrt(2))) for edge in edges]))
    psf = reduce(np.multiply.outer, profiles)
    return psf / psf.sum()


def disk_psf(radius: float) -> Array:
    """The blur of a lens out of focus: each pixel's exact share of a disk.

    Parameters
    ----------
    radius : float
        The disk's radius in pixels.

    Examples
    --------
    >>> disk_psf(3).shape
    (7, 7)
    """
    _check_size("radius", radius)
    edges = np.clip(_pixel_edges(radius) / radius, -1, 1)
    x, y = np.abs(edges), np.abs(edges)[:, None]
    # The unit disk's area within [0, x] × [0, y]: a rectangle until the rim drops below y, then the rim.
    corner = np.minimum(x, np.sqrt(1 - y**2))
    area = corner * y + _area_under_rim(x) - _area_under_rim(corner)
    signed = area * np.sign(edges) * np.sign(edges)[:, None]
    psf = np.diff(np.diff(signed, axis=0), axis=1).clip(min=0)
    return psf / psf.sum()


def motion_psf(length: float, degrees: float = 0) -> Array:
    """The blur of steady movement in a straight line: a streak one pixel wide.

    Parameters
    ----------
    length : float
        The streak's length in pixels.
    degrees : float
        Its direction, anticlockwise from the horizontal as seen with row 0 at the top.

    Examples
    --------
    >>> motion_psf(4)
    array([[0.125, 0.25 , 0.25 , 0.25 , 0.125]])
    """
    _check_size("length", length)
    if not math.isfinite(degrees):
        raise ValueError(f"degrees must be finite, not {degrees!r}")
    along, across = _midpoints(length)[:, None], _midpoints(min(length, 1))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rows = np.rint(across * cos - along * sin).astype(int)
    columns = np.rint(along * cos + across * sin).astype(int)
    half_height, half_width = np.abs(rows).max(), np.abs(columns).max()
    height, width = 2 * half_height + 1, 2 * half_width + 1
    counts = np.bincount(((rows + half_height) * width + columns + half_width).ravel(), minlength=height * width)
    return counts.reshape(height, width) / counts.sum()


def _check_size(name: str, size: float) -> None:
    if not 0 < size < math.inf:
        raise ValueError(f"{name} must be a positive number of pixels, not {size!r}")


def _pixel_edges(reach: float) -> Array:
    """The edges of the pixels that lie partly within `reach` of the middle one's centre."""
    half = math.ceil(reach - 0.5)
    return np.arange(-half, half + 2) - 0.5


def _area_under_rim(x: Array) -> Array:
    return (x * np.sqrt(1 - x**2) + np.arcsin(x)) / 2


def _midpoints(length: float) -> Array:
    count = math.ceil(length * _SAMPLES_PER_PIXEL)
    return (np.arange(count) - (count - 1) / 2) * (length / count)
