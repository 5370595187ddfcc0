"""A filter that imitates AᵀA, for preconditioning."""

import math

import numpy as np
import scipy.fft

from ...backend.vectors import Array
from ..transforms import Transform
from .rays import Fan

_DIRECTIONS = 2048
_BLURS = np.geomspace(2 * np.pi / _DIRECTIONS, 2, 24)


def plane_symbol(transform: Transform, radians: Array, fan: Fan) -> Array:
    """Roughly the eigenvalues of one slice's AᵀA, with lengths in pixels.

    Each view adds a ridge along its own direction in frequency space. Where the ridges overlap, V views sum
    to 2V / ‖ω‖, in proportion to their density in that direction. Where they part, the symbol stays at one
    ridge's height: their average there is far below the eigenvalues that matter, and slows the solver.
    """
    down, across = (axis.reshape(axis.shape[-2:]) for axis in transform.frequencies()[-2:])
    side = math.sqrt(math.prod(transform.shape[-2:]))
    frequency = np.sqrt(down**2 + across**2 + (2 / side) ** 2)
    # A cosine holds the frequencies of a view and of its mirror image.
    angles = np.concatenate([radians, -radians]) if transform.kind == "cosine" else radians
    blur = np.hypot(0.5 / (side * frequency), _angular_blur(radians, side * fan.divergence))
    density = _density(angles, np.arctan2(-down, across), blur)
    return density * np.hypot(2 * len(radians) / frequency, side) / fan.pitch


def _angular_blur(radians: Array, fan_angle: float) -> float:
    """The angle to average over, so that a missing wedge shows but the gaps between views do not."""
    gaps = np.diff(np.unique(np.round(radians % np.pi, 4)))
    return math.hypot(np.quantile(gaps, 0.9, method="lower") / 2 if len(gaps) else 0, fan_angle / 16)


def _density(angles: Array, direction: Array, blur: Array) -> Array:
    """The views per unit angle around each direction, over their mean, under a Lorentzian blur."""
    from scipy.ndimage import map_coordinates

    counts = np.bincount(np.rint(angles * _DIRECTIONS / np.pi).astype(int) % _DIRECTIONS, minlength=_DIRECTIONS)
    harmonics = scipy.fft.rfft(counts / counts.mean())
    table = scipy.fft.irfft(harmonics * np.exp(-2 * np.outer(_BLURS, np.arange(len(harmonics)))))
    row = np.interp(np.log(blur), np.log(_BLURS), np.arange(len(_BLURS)))
    return map_coordinates(table, [row, direction * _DIRECTIONS / np.pi], order=1, mode="grid-wrap")
