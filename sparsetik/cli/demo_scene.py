"""The demo's picture: a lake at dusk, with edges, fine detail, smooth shading and text."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..backend.vectors import Array

_SKY = {0.0: (22, 28, 72), 0.45: (104, 62, 124), 0.75: (226, 116, 104), 1.0: (250, 202, 128)}
_RIDGES = {0.70: (136, 84, 124), 0.79: (88, 60, 108), 0.89: (50, 42, 82)}
_SHORE, _LIGHT = (20, 22, 44), (250, 240, 214)
_OVERSAMPLING = 2


def draw_scene(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """An RGB picture with values from 0 to 1."""
    height, width = shape
    horizon, across = int(0.72 * height) * _OVERSAMPLING, width * _OVERSAMPLING
    land = np.asarray(_draw_land(horizon, across, rng), dtype=np.float32)
    depth = np.arange(height * _OVERSAMPLING - horizon)[:, None]
    ripple = (np.sin(7 * np.sqrt(depth)) * (2 + depth / 25)).astype(int)
    lake = land[horizon - 1 - 2 * depth, (np.arange(across) + ripple).clip(0, across - 1)] * (0.6, 0.66, 0.8)
    picture = Image.fromarray(np.vstack([land, lake]).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    for text, level, size in (
        ("sparsetik", 0.22, 0.13),
        ("Tikhonov regularisation at any scale", 0.44, 0.036),
    ):
        pen.text((across / 2, level * horizon), text, _LIGHT, ImageFont.load_default(size * across), "mm")
    return np.asarray(picture.reduce(_OVERSAMPLING)) / 255


def draw_shake(size: int) -> Array:
    """A square PSF: the curling path of a hand that moves at an uneven speed."""
    time = np.linspace(0, 1, 2000) ** 1.6
    path = np.array([np.sin(5.5 * time + 0.6) * (0.3 + 0.5 * time), 2 * time - 1 + 0.3 * np.sin(9 * time)])
    path -= path.mean(axis=1, keepdims=True)
    psf, *_ = np.histogram2d(path[0], path[1], bins=size, range=[(-np.abs(path).max(), np.abs(path).max())] * 2)
    return psf / psf.sum()


def _draw_land(height: int, width: int, rng: np.random.Generator) -> Image.Image:
    levels = np.linspace(0, 1, height)
    sky = np.transpose([np.interp(levels, list(_SKY), channel) for channel in np.transpose([*_SKY.values()])])
    land = Image.fromarray(np.repeat(sky[:, None], width, axis=1).astype(np.uint8))
    pen = ImageDraw.Draw(land)

    def disk(x: float, y: float, radius: float) -> None:
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), _LIGHT)

    for star in rng.uniform((0, 0, 0.8), (width, 0.35 * height, 2.6), (90, 3)):
        disk(*star)
    disk(0.7 * width, 0.66 * height, 0.06 * width)
    for level, colour in _RIDGES.items():
        walk = rng.standard_normal(width // 10).cumsum()
        walk -= np.linspace(walk[0], walk[-1], len(walk))
        ridge = height * (level + 0.035 * (walk - walk.mean()) / walk.std())
        outline = zip(np.linspace(0, width, len(ridge)), ridge, strict=True)
        pen.polygon([(0, height), *outline, (width, height)], colour)
    for x in rng.uniform(0, width, 70):
        tall = height * rng.uniform(0.6, 1) * (0.04 + 0.9 * (x / width - 0.6) ** 2)
        for tier in np.linspace(0.3, 1, 6):
            top, base, half = height - tall * (1.3 - tier), height - tall * (1 - tier), 0.2 * tall * tier
            pen.polygon([(x, top), (x - half, base), (x + half, base)], _SHORE)
    return land
