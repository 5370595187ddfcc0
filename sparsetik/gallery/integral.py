"""The classic first-kind integral equations, by the midpoint rule with n unknowns and m data (by default n)."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..backend.vectors import Array
from .example import Example, midpoints


def _grid(
    n: int, m: int | None, t_range: tuple[float, float], s_range: tuple[float, float]
) -> tuple[Array, Array, float]:
    """The data's points as a column, the unknowns' points, and the quadrature weight."""
    return midpoints(m or n, *s_range)[:, None], midpoints(n, *t_range), (t_range[1] - t_range[0]) / n


def shaw(n: int, m: int | None = None) -> Example:
    """Light through a thin slit. Severely ill-posed."""
    s, t, h = _grid(n, m, (-np.pi / 2, np.pi / 2), (-np.pi / 2, np.pi / 2))
    kernel = ((np.cos(s) + np.cos(t)) * np.sinc(np.sin(s) + np.sin(t))) ** 2
    return Example(h * kernel, 2 * np.exp(-6 * (t - 0.8) ** 2) + np.exp(-2 * (t + 0.5) ** 2))


def phillips(n: int, m: int | None = None) -> Example:
    """A cosine bump convolved with itself. Moderately ill-posed."""

    def bump(t: Array) -> Array:
        return np.where(np.abs(t) < 3, 1 + np.cos(np.pi * t / 3), 0.0)

    s, t, h = _grid(n, m, (-6, 6), (-6, 6))
    return Example(h * bump(s - t), bump(t))


def baart(n: int, m: int | None = None) -> Example:
    """The kernel exp(s cos t). Severely ill-posed."""
    s, t, h = _grid(n, m, (0, np.pi), (0, np.pi / 2))
    return Example(h * np.exp(s * np.cos(t)), np.sin(t))


def deriv2(n: int, m: int | None = None) -> Example:
    """The second derivative, through its Green's function. Mildly ill-posed."""
    s, t, h = _grid(n, m, (0, 1), (0, 1))
    return Example(h * np.minimum(s, t) * (np.maximum(s, t) - 1), t)


def foxgood(n: int, m: int | None = None) -> Example:
    """The kernel √(s² + t²). Severely ill-posed."""
    s, t, h = _grid(n, m, (0, 1), (0, 1))
    return Example(h * np.hypot(s, t), t)


def gravity(n: int, m: int | None = None) -> Example:
    """The vertical pull of a line of mass at depth 0.25. Severely ill-posed."""
    s, t, h = _grid(n, m, (0, 1), (0, 1))
    return Example(h * 0.25 * (0.0625 + (s - t) ** 2) ** -1.5, np.sin(np.pi * t) + 0.5 * np.sin(2 * np.pi * t))


def heat(n: int, m: int | None = None) -> Example:
    """A surface temperature from a reading below it. Moderately ill-posed."""
    s, t, h = _grid(n, m, (0, 1), (0, 1))
    lag, u = np.maximum(s - t + h / 2, 1e-6), 20 * t
    pulse = np.select([u < 2, u < 3], [0.1875 * u**2, 0.75 + (u - 2) * (3 - u)], 0.75 * np.exp(6 - 2 * u))
    return Example(h * lag**-1.5 * np.exp(-0.25 / lag) / (2 * np.sqrt(np.pi)), pulse)


def wing(n: int, m: int | None = None) -> Example:
    """The kernel t exp(−s t²), with a discontinuous solution. Severely ill-posed."""
    s, t, h = _grid(n, m, (0, 1), (0, 1))
    return Example(h * t * np.exp(-s * t**2), 1.0 * (np.abs(t - 0.5) < 1 / 6))


def hilbert(n: int) -> Example:
    """The Hilbert matrix 1 / (i + j + 1), with a solution of ones."""
    return Example(scipy.linalg.hilbert(n), np.ones(n))


CLASSIC: dict[str, Callable[..., Example]] = {
    build.__name__: build for build in (shaw, phillips, baart, deriv2, foxgood, gravity, heat, wing)
}
