"""The sRGB transfer curve (IEC 61966-2-1). A lens blurs light, not the values that encode it."""

import warnings

import numpy as np

import sparsetik as st

from ..backend.vectors import Array

_TRIAL_SIDE = 512


def to_linear(encoded: Array, white: float) -> Array:
    """Light, on the same scale of 0 to `white` as the encoded values."""
    level = encoded.astype(np.promote_types(encoded.dtype, np.float32)) / white
    return white * np.where(level <= 0.04045, level / 12.92, ((level.clip(min=0) + 0.055) / 1.055) ** 2.4)


def from_linear(light: Array, white: float) -> Array:
    """The inverse of `to_linear`."""
    level = light / white
    return white * np.where(level <= 0.0031308, level * 12.92, 1.055 * level.clip(min=0) ** (1 / 2.4) - 0.055)


def was_blurred_as_light(image: Array, psf: Array, channel_axis: int | None) -> bool:
    """Whether an 8-bit picture was blurred before its sRGB encoding, as by a lens, and not after, as by an editor.

    The wrong one of the two leaves ripples. So the middle of one channel is restored both ways at one λ, and the
    result with the sparser gradient wins.
    """
    if image.dtype != np.uint8 or psf.ndim != 2 or min(image.size, psf.size) < 2:
        return False
    plane = image if channel_axis is None else image.take(image.shape[channel_axis] // 2, channel_axis)
    if any(size < max(64, 3 * width) for size, width in zip(plane.shape, psf.shape, strict=True)):
        return False
    margins = (
        max(size - max(_TRIAL_SIDE, 3 * width), 0) // 2 for size, width in zip(plane.shape, psf.shape, strict=True)
    )
    middle = plane[tuple(slice(margin, -margin or None) for margin in margins)]
    with warnings.catch_warnings(action="ignore"):
        plain = st.deblur(middle, psf, rtol=1e-2, progress=False)
        light = st.deblur(to_linear(middle, 255), psf, plain.lam, rtol=1e-2, progress=False)

    def roughness(x: Array) -> float:
        return float(np.sqrt(np.hypot(np.diff(x, axis=0)[:, 1:], np.diff(x, axis=1)[1:])).mean())

    return roughness(from_linear(light.x.clip(0, 255), 255)) < roughness(plain.x.clip(0, 255))
