"""The dense problems on which rules are judged."""

import numpy as np
from scipy.linalg import toeplitz

from sparsetik import gallery
from sparsetik.gallery.example import midpoints


def signal(n):
    """A 1-D signal with a step, a ramp and a smooth bump."""
    t = midpoints(n, 0, 1)
    return (abs(t - 0.2) < 0.08) + np.maximum(0, 1 - abs(t - 0.5) / 0.1) + np.exp(-(((t - 0.8) / 0.06) ** 2))


def gaussian_blur(n, sigma):
    column = np.exp(-0.5 * (np.arange(n) / sigma) ** 2)
    return toeplitz(column / (2 * column.sum() - 1))


def as_dense(example):
    return example.A @ np.eye(example.x.size), example.x.ravel()


def rule_problems(rng, n=200, size=24):
    """Yield (family, name, A, x) over the kinds of problem on which rules are judged."""
    for name, build in gallery.CLASSIC.items():
        for rows in (n // 2, n, 2 * n):
            yield "classic", f"{name} {rows}×{n}", *build(n, rows)
    for sigma in (0.5, 1, 2, 5):
        blur = gaussian_blur(n, sigma)
        yield "blur", f"1-D blur {sigma}", blur, signal(n)
        yield "blur", f"1-D blur {sigma}, smooth", blur, np.sin(midpoints(n, 0, np.pi)) ** 2
        yield "blur", f"1-D blur {sigma}, halved", blur[::2], signal(n)
    for sigma in (0.5, 1, 2):
        yield "blur", f"2-D blur {sigma}", *as_dense(gallery.blur(size, sigma))
    yield "blur", "box blur", toeplitz(1.0 * (np.arange(n) < 5)) / 9, signal(n)
    for views in (size // 3, 2 * size // 3, size, 2 * size):
        yield "CT", f"CT, {views} views", *as_dense(gallery.tomography(size, views))
    yield "CT", "travel times", *as_dense(gallery.travel_times(size))
    ramp = np.linspace(1, 2, n)
    for kind, x in {"ones": np.ones(n), "random": rng.standard_normal(n), "signal": signal(n)}.items():
        near_identity = np.eye(n) + 0.1 * rng.standard_normal((n, n)) / np.sqrt(n)
        yield "well-conditioned", f"diag(1…2), {kind}", np.diag(ramp), x
        yield "well-conditioned", f"diag(1…10), {kind}", np.diag(9 * ramp - 8), x
        yield "well-conditioned", f"near identity, {kind}", near_identity, x
    for rows in (n // 2, n, n + 5, 3 * n):
        gaussian = rng.standard_normal((rows, n))
        yield "well-conditioned", f"Gaussian {rows}×{n}", gaussian, rng.standard_normal(n)
