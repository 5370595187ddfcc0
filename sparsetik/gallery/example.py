"""A problem with its true solution."""

from typing import Any, NamedTuple

import numpy as np

from ..backend.vectors import Array


class Example(NamedTuple):
    """An operator and the true solution, which is shaped like its grid."""

    A: Any
    x: Array

    def data(self, noise: float = 0.0, seed: int = 0) -> Array:
        """A x plus white Gaussian noise, whose standard deviation is `noise` times the root mean square of A x."""
        clean = self.A @ self.x.ravel()
        return clean + noise * np.sqrt(np.mean(clean**2)) * np.random.default_rng(seed).standard_normal(clean.size)

    def error(self, x: Array) -> float:
        """The relative error of an estimate."""
        return float(np.linalg.norm(np.ravel(x) - self.x.ravel()) / np.linalg.norm(self.x))


def midpoints(count: int, start: float = 0.0, stop: float = 1.0) -> Array:
    """The centres of `count` equal cells."""
    return start + (stop - start) * (np.arange(count) + 0.5) / count
