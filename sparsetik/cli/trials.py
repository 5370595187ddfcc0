"""Quick restorations of the middle of a photograph, from which `deblur` learns how to treat the whole."""

import math
import warnings
from typing import Any

import numpy as np

import sparsetik as st

from ..backend.vectors import Array
from .srgb import from_linear, to_linear

_SIDE = 512
# The noise that a JPEG hides, over its quantisation step; fitted on four photographs at qualities of 50 to 95.
_HIDDEN_NOISE = 0.15


def middle_of(image: Array, psf: Array, channel_axis: int | None) -> Array | None:
    """Part of one channel of an 8-bit picture, or None if the image is no such picture or is too small."""
    if image.dtype != np.uint8 or psf.ndim != 2 or min(image.size, psf.size) < 2:
        return None
    plane = image if channel_axis is None else image.take(image.shape[channel_axis] // 2, channel_axis)
    sides = list(zip(plane.shape, psf.shape, strict=True))
    if any(size < max(64, 3 * width) for size, width in sides):
        return None
    margins = (max(size - max(_SIDE, 3 * width), 0) // 2 for size, width in sides)
    return plane[tuple(slice(margin, -margin or None) for margin in margins)]


def _restored(middle: Array, psf: Array, **options: Any) -> st.Result:
    with warnings.catch_warnings(action="ignore"):
        return st.deblur(middle, psf, rtol=1e-2, progress=False, **options)


def was_blurred_as_light(middle: Array, psf: Array) -> bool:
    """Whether a picture was blurred before its sRGB encoding, as by a lens, and not after, as by an editor.

    The wrong one of the two leaves ripples. So it is restored both ways at one λ, and the sparser gradient wins.
    """
    plain = _restored(middle, psf)
    light = _restored(to_linear(middle, 255), psf, lam=plain.lam)

    def roughness(x: Array) -> float:
        return float(np.sqrt(np.hypot(np.diff(x, axis=0)[:, 1:], np.diff(x, axis=1)[1:])).mean())

    return roughness(from_linear(light.x.clip(0, 255), 255)) < roughness(plain.x.clip(0, 255))


def jpeg_noise(middle: Array, psf: Array, quantisation: float, *, linear: bool) -> float:
    """The noise level of a JPEG. Compression wipes out the fine noise, from which the rule would judge the rest."""
    values, slope = middle, 1.0
    if linear:
        values = to_linear(middle, 255)
        slope = float(np.sqrt(np.mean((to_linear(middle + 1.0, 255) - values) ** 2)))
    return math.hypot(_restored(values, psf).noise or 0, _HIDDEN_NOISE * quantisation * slope)
