"""The sRGB transfer curve (IEC 61966-2-1). A lens blurs light, not the values that encode it."""

import numpy as np

from ..backend.vectors import Array


def to_linear(encoded: Array, white: float) -> Array:
    """Light, on the same scale of 0 to `white` as the encoded values."""
    level = encoded.astype(np.promote_types(encoded.dtype, np.float32)) / white
    return white * np.where(level <= 0.04045, level / 12.92, ((level.clip(min=0) + 0.055) / 1.055) ** 2.4)


def from_linear(light: Array, white: float) -> Array:
    """The inverse of `to_linear`."""
    level = light / white
    return white * np.where(level <= 0.0031308, level * 12.92, 1.055 * level.clip(min=0) ** (1 / 2.4) - 0.055)
