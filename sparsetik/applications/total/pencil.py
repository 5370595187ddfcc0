"""The stationary points of a small dense total least-squares problem, for one multiplier on the penalty."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import brentq

from ...backend.vectors import Array


class Point(NamedTuple):
    """x solves (AᴴA + mu ΓᴴΓ − theta T) x = Aᴴb, and that matrix is positive semidefinite.

    `mode` is the direction in which it is nearest to singular, which it would be at theta = 1 / `kappa`.
    """

    x: Array
    mu: float
    theta: float
    mode: Array
    kappa: float


def _triangular(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


class SmallProblem:
    """‖A x − b‖² / (1 + xᴴ T x), with a penalty on Γ x. `augmented` is [A b], and T is `spread`'s Gram matrix."""

    def __init__(self, augmented: Array, gamma: Array, spread: Array) -> None:
        self.fit, self.gamma, self.spread = map(_triangular, (augmented, gamma, spread))
        self.balance = float(np.linalg.norm(self.fit[:, :-1]) or 1) / float(np.linalg.norm(self.gamma) or 1)

    def triangle(self, mu: float) -> Array:
        """The square triangular factor of [A b; √mu Γ 0]."""
        stacked = np.vstack([self.fit, np.pad(math.sqrt(mu) * self.gamma, ((0, 0), (0, 1)))])
        triangle = _triangular(stacked)
        return np.pad(triangle, ((0, triangle.shape[1] - len(triangle)), (0, 0)))

    def is_singular(self, mu: float) -> bool:
        triangle = self.triangle(mu)[:-1, :-1]
        norms = np.linalg.norm(triangle, axis=0)
        return not norms.all() or scipy.linalg.svdvals(triangle / norms)[-1] < 1e-14

    def size(self, x: Array) -> float:
        """xᴴ T x."""
        return float(np.linalg.norm(self.spread @ x) ** 2)

    def misfit(self, x: Array) -> float:
        return float(np.linalg.norm(self.fit @ np.append(x, -1)) ** 2) / (1 + self.size(x))

    def roughness(self, x: Array) -> float:
        return float(np.linalg.norm(self.gamma @ x))


def log_root(function: Callable[[float], float], low: float, high: float) -> float:
    """The root between two positive numbers, to full relative precision."""
    return math.exp(brentq(lambda log: function(math.exp(log)), math.log(low), math.log(high), xtol=1e-15, maxiter=500))


class Pencil:
    """AᴴA + mu ΓᴴΓ and T, diagonalised together.

    Points are found by their gap, 1 − theta × the greatest eigenvalue, which keeps its digits at the pole.
    """

    def __init__(self, problem: SmallProblem, mu: float) -> None:
        self._mu, triangle = mu, problem.triangle(mu)
        factor, self._objective = triangle[:-1, :-1], abs(triangle[-1, -1]) ** 2
        whitened = scipy.linalg.solve_triangular(factor, problem.spread.conj().T, trans="C")
        rotation, values, _ = np.linalg.svd(whitened)
        self._kappas = np.pad(values**2, (0, len(factor) - values.size))
        self._modes = scipy.linalg.solve_triangular(factor, rotation)
        self._loads = rotation.conj().T @ triangle[:-1, -1]
        # If the data lack the leading mode (the hard case), a trace of it lets the root fall at the pole.
        trace = 1e-16 * np.linalg.norm(triangle[:, -1])
        self._loads[0] = self._loads[0] if abs(self._loads[0]) > trace else trace
        self._ratios, self._energies = self._kappas / self._kappas[0], self._kappas * np.abs(self._loads) ** 2

    def _divisors(self, gap: float) -> Array:
        return 1 - self._ratios + gap * self._ratios

    def at(self, gap: float) -> Point:
        x = self._modes @ (self._loads / self._divisors(gap))
        return Point(x, self._mu, (1 - gap) / self._kappas[0], self._modes[:, 0], self._kappas[0])

    def on_sphere(self, size: float) -> Point:
        """The global minimiser of ‖A x − b‖² + mu ‖Γ x‖² with xᴴ T x = `size`."""
        seen = self._ratios > 0
        low, high = (
            math.sqrt(top / size) for top in (self._energies[0], self._energies[seen] @ self._ratios[seen] ** -2)
        )
        return self.at(
            log_root(lambda gap: math.log(self._energies @ self._divisors(gap) ** -2 / size), low / 2, 2 * high)
        )

    def least_quotient(self, allowance: float) -> Point:
        """The global minimiser of (‖A x − b‖² + mu ‖Γ x‖² − allowance) / (1 + xᴴ T x)."""
        excess = self._kappas[0] * (self._objective - allowance)

        def balance(gap: float) -> float:
            return math.asinh(excess - (1 - gap) * (1 + self._energies @ (1 / self._divisors(gap))))

        return self.at(log_root(balance, min(self._energies[0] / (4 + 4 * abs(excess)), 0.1), 2 + 2 * abs(excess)))
