"""Interpolation by multigrid, paths, and the choice of method."""

import contextlib
import time
import warnings
from functools import lru_cache, partial

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import lsqr, spsolve

import sparsetik as st
from sparsetik import gallery

from .accuracy import Accurate, lsqr_steps_to, relative_error
from .rule_quality import bare

WHO = ("sparsetik", "peer")


@lru_cache(maxsize=1)
def field_from_points(size, share=0.001):
    """A, b and a sparse gradient, for a smooth field that is known at a few of its points."""
    points = np.random.default_rng(0).choice(size * size, round(share * size * size), replace=False)
    y, x = np.divmod(points, size)
    A = scipy.sparse.eye_array(size * size, format="csr")[points]
    return A, np.sin(5 * x / size) * np.cos(3 * y / size), st.Gradient((size, size)).to_sparse()


class Field(Accurate):
    """To an error of 1e-5, with all set-up inside the time."""

    params = ((512, 1024), ("lsqr", "spsolve", "spsolve, symmetric ordering"), WHO)
    param_names = ("size", "peer", "who")
    lam = 0.1

    def setup(self, size, peer, who):
        self.A, self.b, self.gamma = field_from_points(size)
        self.exact = st.solve(self.A, self.b, self.lam, gamma=self.gamma, rtol=1e-8).x
        if (who, peer) == ("peer", "lsqr"):
            error = partial(relative_error, exact=self.exact)
            self.limit = lsqr_steps_to(error, 1e-5, self.A, self.b, self.lam, gamma=bare(self.gamma))

    def time_solve(self, size, peer, who):
        A, b, gamma = self.A, self.b, self.gamma
        if who == "sparsetik":
            self.x = st.solve(A, b, self.lam, gamma=gamma, rtol=1e-5).x
        elif peer != "lsqr":
            ordering = "COLAMD" if peer == "spsolve" else "MMD_AT_PLUS_A"
            self.x = spsolve((A.T @ A + self.lam**2 * (gamma.T @ gamma)).tocsc(), A.T @ b, ordering)
        else:
            stack, data = scipy.sparse.vstack([A, self.lam * gamma], "csr"), np.r_[b, np.zeros(gamma.shape[0])]
            self.x = lsqr(stack, data, atol=0, btol=0, conlim=0, iter_lim=self.limit)[0]


_EXAMPLES = {
    "shaw 200": lambda: gallery.shaw(200),
    "heat 1000": lambda: gallery.heat(1000),
    "phillips 3000": lambda: gallery.phillips(3000),
    "hilbert 3000": lambda: gallery.hilbert(3000),
    "blur 256": lambda: gallery.blur(256),
    "tomography 128": lambda: gallery.tomography(128),
    "travel times 96": lambda: gallery.travel_times(96),
}


class Path:
    """50 values of λ over three decades. The peer is our own plain solve at the least of them."""

    params = (("blur 256", "tomography 128", "travel times 96", "phillips 3000"), WHO)
    param_names = ("problem", "who")

    def setup(self, problem, who):
        example = _EXAMPLES[problem]()
        self.A, self.b = example.A, example.data(0.01)
        self.lams = st.randomized_svd(self.A, 1)[1][0] * np.geomspace(0.01, 10, 50)

    def time_path(self, problem, who):
        if who == "peer":
            st.lsqr(self.A, self.b, self.lams[0], preconditioner=None)
        else:
            st.Problem(self.A).path(self.b, self.lams)


class MethodChoice:
    """`method="auto"` at the λ that the default rule picks. The peer is the quickest method named by hand."""

    params = (tuple(_EXAMPLES), ("identity", "gradient"), WHO)
    param_names = ("problem", "gamma", "who")

    def setup(self, problem, gamma, who):
        example = _EXAMPLES[problem]()
        A, b, gamma = example.A, example.data(0.01), st.Gradient(example.x.shape) if gamma == "gradient" else None
        with warnings.catch_warnings(action="ignore"):
            self.solve = partial(st.solve, A, b, st.solve(A, b, gamma=gamma).lam, gamma=gamma)
        if who == "peer":
            self.solve = self._quickest(example.x.size)

    def _quickest(self, size):
        def give_up(step):
            return time.perf_counter() > start + best

        best, winner = 10.0, None
        named = [("cgls", name) for name in ("transform", "amg", "nystrom", "diagonal")]
        for method, preconditioner in [*named, *((m, None) for m in ("hybrid", "lsqr", "cgls", "lsmr", "direct"))] * 2:
            candidate = partial(self.solve, method=method, preconditioner=preconditioner)
            start = time.perf_counter()
            with contextlib.suppress(ValueError):  # The operators do not allow this one.
                if (method != "direct" or size <= 3000) and candidate(callback=give_up).converged:
                    best, winner = min(
                        (best, winner), (time.perf_counter() - start, candidate), key=lambda pair: pair[0]
                    )
        return winner

    def time_solve(self, problem, gamma, who):
        self.solve()
