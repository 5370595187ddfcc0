"""LSQR on sparse matrices, and whole solves of small problems, beside SciPy."""

import os
import warnings
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from scipy.sparse.linalg import lsqr

import sparsetik as st
from sparsetik import gallery

from .accuracy import Accurate, lsqr_steps_to, relative_error
from .rule_quality import bare

WHO = ("sparsetik", "peer")


@lru_cache(maxsize=1)
def _large_matrix(pattern, layout, rows=2_000_000, columns=1_000_000, per_row=10):
    rng = np.random.default_rng(0)
    if pattern == "banded":
        indices = np.arange(rows)[:, None] * columns // rows + rng.integers(-500, 500, (rows, per_row))
    else:
        indices = rng.integers(0, columns, (rows, per_row))
    indices = np.sort(indices.clip(0, columns - 1).astype(np.int32)).ravel()
    starts = np.arange(0, indices.size + 1, per_row, dtype=np.int32)
    matrix = scipy.sparse.csr_array((rng.standard_normal(indices.size), indices, starts), (rows, columns))
    return matrix.asformat(layout), rng.standard_normal(rows)


class LsqrStep:
    """A call of 40 steps on 2M × 1M with 20M entries. Our checks and set-up are inside the time."""

    params = (("banded", "scattered"), ("csr", "csc"), WHO)
    param_names = ("pattern", "layout", "who")
    steps = 40

    def setup(self, pattern, layout, who):
        self.A, self.b = _large_matrix(pattern, layout)

    def time_step(self, pattern, layout, who):
        if who == "peer":
            lsqr(self.A, self.b, 0.1, atol=0, btol=0, conlim=0, iter_lim=self.steps)
        else:
            with warnings.catch_warnings(action="ignore"):
                st.lsqr(self.A, self.b, 0.1, rtol=0, maxiter=self.steps)


def _small_problem(name):
    rng = np.random.default_rng(0)
    if name.startswith("illc1850"):
        if "SPARSETIK_DATA" not in os.environ:
            raise NotImplementedError
        folder = Path(os.environ["SPARSETIK_DATA"]) / "sparse"
        A, b = (scipy.io.mmread(folder / file, spmatrix=False) for file in ("illc1850.mtx", "illc1850_b.mtx"))
        return A.tocsr(), np.ravel(b.toarray() if scipy.sparse.issparse(b) else b), float(name.split()[1])
    if name == "phillips 100":
        A, x = gallery.phillips(100)
        return A, A @ x + 0.01 * rng.standard_normal(100), 0.1
    A = rng.standard_normal((200, 100))
    if name == "sparse 100":
        A = scipy.sparse.csr_array(A * (rng.random(A.shape) < 0.05))
    return bare(A) if name == "operator 100" else A, rng.standard_normal(200), 0.1


class SmallSolve(Accurate):
    """A whole call at a fixed λ, to an error of 1e-6."""

    params = (
        ("illc1850 0.1", "illc1850 0.001", "dense 100", "sparse 100", "operator 100", "phillips 100"),
        ("auto", "lsqr"),
        WHO,
    )
    param_names = ("problem", "method", "who")

    def setup(self, problem, method, who):
        self.A, self.b, self.lam = _small_problem(problem)
        dense = self.A @ np.eye(self.A.shape[1])
        self.exact = np.linalg.solve(dense.T @ dense + self.lam**2 * np.eye(dense.shape[1]), dense.T @ self.b)
        self.limit = lsqr_steps_to(partial(relative_error, exact=self.exact), 1e-6, self.A, self.b, self.lam)

    def time_solve(self, problem, method, who):
        if who == "peer":
            self.x = lsqr(self.A, self.b, self.lam, atol=0, btol=0, conlim=0, iter_lim=self.limit)[0]
        else:
            self.x = st.solve(self.A, self.b, self.lam, method=method).x
