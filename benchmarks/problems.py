"""Test problems with known solutions, written from their formulas. Each gives a dense (A, x)."""

from functools import partial

import numpy as np
from scipy.linalg import toeplitz


def _midpoints(count, start, stop):
    return start + (stop - start) * (np.arange(count) + 0.5) / count


def _fredholm(kernel, solution, s_range, t_range, m, n):
    s, t = _midpoints(m, *s_range), _midpoints(n, *t_range)
    return kernel(s[:, None], t) * (t_range[1] - t_range[0]) / n, solution(t)


def _bump(t):
    return np.where(np.abs(t) < 3, 1 + np.cos(np.pi * t / 3), 0.0)


def _heat_kernel(s, t):
    lag = np.maximum(s - t + 0.5 / t.size, 1e-6)
    return lag**-1.5 * np.exp(-0.25 / lag) / (2 * np.sqrt(np.pi))


def _heat_pulse(t):
    t = 20 * t
    return np.select([t < 2, t < 3], [0.1875 * t**2, 0.75 + (t - 2) * (3 - t)], 0.75 * np.exp(6 - 2 * t))


_UNIT, _HALF_TURN = (0, 1), (-np.pi / 2, np.pi / 2)

#: First-kind integral equations by the midpoint rule, as functions of (m, n).
CLASSIC = {
    name: partial(_fredholm, *definition)
    for name, definition in {
        "shaw": (
            lambda s, t: ((np.cos(s) + np.cos(t)) * np.sinc(np.sin(s) + np.sin(t))) ** 2,
            lambda t: 2 * np.exp(-6 * (t - 0.8) ** 2) + np.exp(-2 * (t + 0.5) ** 2),
            _HALF_TURN,
            _HALF_TURN,
        ),
        "phillips": (lambda s, t: _bump(s - t), _bump, (-6, 6), (-6, 6)),
        "baart": (lambda s, t: np.exp(s * np.cos(t)), np.sin, (0, np.pi / 2), (0, np.pi)),
        "deriv2": (lambda s, t: np.minimum(s, t) * (np.maximum(s, t) - 1), lambda t: t, _UNIT, _UNIT),
        "foxgood": (np.hypot, lambda t: t, _UNIT, _UNIT),
        "gravity": (
            lambda s, t: 0.25 * (0.0625 + (s - t) ** 2) ** -1.5,
            lambda t: np.sin(np.pi * t) + 0.5 * np.sin(2 * np.pi * t),
            _UNIT,
            _UNIT,
        ),
        "heat": (_heat_kernel, _heat_pulse, _UNIT, _UNIT),
        "wing": (lambda s, t: t * np.exp(-s * t**2), lambda t: 1.0 * (abs(t - 0.5) < 1 / 6), _UNIT, _UNIT),
    }.items()
}


def signal(n):
    """A 1-D signal with a step, a ramp and a smooth bump."""
    t = _midpoints(n, 0, 1)
    return (abs(t - 0.2) < 0.08) + np.maximum(0, 1 - abs(t - 0.5) / 0.1) + np.exp(-(((t - 0.8) / 0.06) ** 2))


def phantom(size):
    """Overlapping ellipses."""
    y, x = np.meshgrid(*[_midpoints(size, -1, 1)] * 2, indexing="ij")
    ellipses = [(0, 0, 0.85, 0.7, 0.5), (0.2, -0.25, 0.3, 0.15, 0.5), (-0.35, 0.2, 0.2, 0.25, -0.3)]
    return sum(level * (((y - cy) / a) ** 2 + ((x - cx) / b) ** 2 < 1) for cy, cx, a, b, level in ellipses)


def gaussian_blur(n, sigma):
    column = np.exp(-0.5 * (np.arange(n) / sigma) ** 2)
    return toeplitz(column / (2 * column.sum() - 1))


def radon(size, views):
    """Parallel-beam projections in which each pixel is shared between its two nearest detectors."""
    detectors = int(1.42 * size) + 3
    y, x = (np.indices((size, size)) - (size - 1) / 2).reshape(2, -1)
    angles = np.pi * np.arange(views)[:, None] / views
    position = x * np.cos(angles) + y * np.sin(angles) + (detectors - 1) / 2
    return np.maximum(0, 1 - abs(position[:, None] - np.arange(detectors)[:, None])).reshape(-1, size * size)


def rule_problems(rng, n=200, size=24):
    """Yield (family, name, A, x) over the kinds of problem on which rules are judged."""
    for name, build in CLASSIC.items():
        for rows in (n // 2, n, 2 * n):
            yield "classic", f"{name} {rows}×{n}", *build(rows, n)
    for sigma in (0.5, 1, 2, 5):
        blur = gaussian_blur(n, sigma)
        yield "blur", f"1-D blur {sigma}", blur, signal(n)
        yield "blur", f"1-D blur {sigma}, smooth", blur, np.sin(_midpoints(n, 0, np.pi)) ** 2
        yield "blur", f"1-D blur {sigma}, halved", blur[::2], signal(n)
    for sigma in (0.5, 1, 2):
        blur = gaussian_blur(size, sigma)
        yield "blur", f"2-D blur {sigma}", np.kron(blur, blur), phantom(size).ravel()
    yield "blur", "box blur", toeplitz(1.0 * (np.arange(n) < 5)) / 9, signal(n)
    for views in (size // 3, 2 * size // 3, size, 2 * size):
        yield "CT", f"CT, {views} views", radon(size, views), phantom(size).ravel()
    ramp = np.linspace(1, 2, n)
    for kind, x in {"ones": np.ones(n), "random": rng.standard_normal(n), "signal": signal(n)}.items():
        near_identity = np.eye(n) + 0.1 * rng.standard_normal((n, n)) / np.sqrt(n)
        yield "well-conditioned", f"diag(1…2), {kind}", np.diag(ramp), x
        yield "well-conditioned", f"diag(1…10), {kind}", np.diag(9 * ramp - 8), x
        yield "well-conditioned", f"near identity, {kind}", near_identity, x
    for rows in (n // 2, n, n + 5, 3 * n):
        gaussian = rng.standard_normal((rows, n))
        yield "well-conditioned", f"Gaussian {rows}×{n}", gaussian, rng.standard_normal(n)
