"""Factorisations of problems that are small enough to hold as dense matrices. All work in double precision."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from ..backend.vectors import Array
from .spectrum import Measure

_EPS = float(np.finfo(float).eps)


def _svd(matrix: Array, rcond: float | None = None) -> tuple[Array, Array, Array]:
    """The thin SVD, without the values below `rcond` times the first (by default, rounding level)."""
    u, s, vh = np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(s > s.max(initial=0) * (_EPS * max(matrix.shape) if rcond is None else rcond))
    return u[:, :rank], s[:rank], vh[:rank]


class Decomposition:
    """A X = U diag(cosines), with Γ X orthogonal columns of length `sines`: the SVD, or the generalised SVD.

    X spans the least-norm solutions. `count` is the number of rows that are data, and `eps` the precision
    in which A was given.
    """

    def __init__(self, A: Array, gamma: Array | None, count: int, eps: float) -> None:
        self._eps = eps
        if gamma is None:
            self._u, self._cosines, vh = _svd(A)
            self._x, self._sines = vh.conj().T, np.ones_like(self._cosines)
        else:
            self._generalise(A, gamma)
        with np.errstate(divide="ignore"):
            self._nodes = self._cosines / self._sines
        self._outside = count - self._nodes.size
        self.counts = Measure(self._nodes, np.ones(self._nodes.size)).with_node(0, self._outside)
        self.floor = 1e-13 * self.counts.greatest()
        gains = self._cosines / np.linalg.norm(self._x, axis=0)
        self.condition = np.inf if self._outside else float(gains.max() / gains.min())

    def _generalise(self, A: Array, gamma: Array) -> None:
        balance = (np.linalg.norm(A) or 1.0) / (np.linalg.norm(gamma) or 1.0)
        q, s, vh = _svd(np.vstack([A, balance * gamma]))
        upper, lower = q[: len(A)], q[len(A) :]
        u, cosines, wh = _svd(upper)
        w = wh.conj().T
        # Cosines near 1 do not tell their sines apart, so those come from an SVD of Γ's block.
        large = np.count_nonzero(cosines > 0.5**0.5)
        triangle = np.linalg.qr(lower @ w[:, :large], mode="r")
        w[:, :large] = w[:, :large] @ np.linalg.svd(triangle)[2].conj().T
        image = upper @ w[:, :large]
        cosines[:large] = np.linalg.norm(image, axis=0)
        u[:, :large] = image / cosines[:large]
        sines = np.linalg.norm(lower @ w, axis=0)
        sines[sines < 10 * _EPS * s.max(initial=0) * np.linalg.norm(w / s[:, None], axis=0) * len(s) ** 0.5] = 0
        self._u, self._cosines, self._sines = u, cosines, sines / balance
        self._x = vh.conj().T @ (w / s[:, None])

    def trace(self, lam: float) -> float:
        return float(self._gains(lam) @ self._cosines)

    def energies(self, data: Array) -> Measure:
        coefficients = data.conj() @ self._u
        outside = np.linalg.norm(data - self._u @ coefficients.conj()) ** 2 if self._outside else 0.0
        return Measure(self._nodes, np.abs(coefficients) ** 2).with_node(0, float(outside))

    def _gains(self, lam: float) -> Array:
        gains = self._cosines / (self._cosines**2 + (lam * self._sines) ** 2)
        if lam == 0:  # What A's own rounding put there is no part of its range.
            gains[self._cosines <= 4 * self._eps * self._cosines.max(initial=0)] = 0
        return gains

    def solve(self, data: Array, lam: float) -> Array:
        return self._x @ (self._gains(lam) * (data.conj() @ self._u).conj())


class NormalEquations:
    """Cholesky's method with refinement: many times quicker than an SVD, where the conditioning allows it.

    A and Γ are dense or sparse.
    """

    _LEAST_RCOND = 1e-11

    def __init__(self, A: Any, gamma: Any | None) -> None:
        self._A, self._gamma = A, gamma
        self._grams = [self._gram(matrix) for matrix in (A, gamma) if matrix is not None]
        self._factored: tuple[float, Array, float] | None = None

    @staticmethod
    def _gram(matrix: Any) -> Array:
        gram = matrix.conj().T @ matrix
        return gram.toarray() if scipy.sparse.issparse(gram) else gram

    def _factor(self, lam: float) -> tuple[Array, float]:
        """The Cholesky factor and the reciprocal condition number."""
        factored = self._factored
        if factored is None or factored[0] != lam:
            if self._gamma is None:
                normal = self._grams[0].copy()
                normal.flat[:: len(normal) + 1] += lam**2
            else:
                normal = self._grams[0] + lam**2 * self._grams[1]
            size = np.abs(normal).sum(axis=0).max()
            potrf, pocon = scipy.linalg.get_lapack_funcs(("potrf", "pocon"), (normal,))
            factor, failed = potrf(normal.conj().T, lower=True, overwrite_a=True, clean=False)
            self._factored = factored = lam, factor, 0.0 if failed else pocon(factor, size, "L")[0]
        return factored[1:]

    def solve(self, data: Array, lam: float) -> Array | None:
        """The solution, or None if this method cannot give it accurately."""
        factor, rcond = self._factor(lam)
        if not rcond >= self._LEAST_RCOND:
            return None
        A, gamma = self._A, self._gamma
        x = scipy.linalg.cho_solve((factor, True), (data.conj() @ A).conj(), check_finite=False)
        for _ in range(int(rcond < 1e-3) + int(rcond < 1e-8)):
            penalty = x if gamma is None else ((gamma @ x).conj() @ gamma).conj()
            gradient = ((data - A @ x).conj() @ A).conj() - lam**2 * penalty
            x += scipy.linalg.cho_solve((factor, True), gradient, check_finite=False)
        return x
