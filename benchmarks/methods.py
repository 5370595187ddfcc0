"""Interpolation by multigrid, paths, and the choice of method."""

import contextlib
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve

import sparsetik as st
from sparsetik import gallery

from .comparison import Comparison, lsqr_steps_to, scipy_lsqr
from .problems import bare, field_from_points


class Field(Comparison):
    cases = {
        "512², beside `lsqr`": (512, None),
        "512², beside `spsolve`": (512, "COLAMD"),
        "512², beside `spsolve` with a symmetric ordering": (512, "MMD_AT_PLUS_A"),
        "1024², beside `lsqr`": (1024, None),
        "1024², beside `spsolve` with a symmetric ordering": (1024, "MMD_AT_PLUS_A"),
    }
    lam, rtol = 0.1, 1e-5

    def prepare(self, size, ordering):
        (self.A, self.b, self.gamma), self.ordering = field_from_points(size), ordering
        self.exact = st.solve(self.A, self.b, self.lam, gamma=self.gamma, rtol=1e-8).x

    def prepare_peer(self):
        if self.ordering is None:
            self.limit = lsqr_steps_to(self.error, self.rtol, self.A, self.b, self.lam, gamma=bare(self.gamma))

    def ours(self):
        return st.solve(self.A, self.b, self.lam, gamma=self.gamma, rtol=self.rtol).x

    def peer(self):
        A, b, gamma = self.A, self.b, self.gamma
        if self.ordering:
            return spsolve((A.T @ A + self.lam**2 * (gamma.T @ gamma)).tocsc(), A.T @ b, self.ordering)
        stack = scipy.sparse.vstack([A, self.lam * gamma], "csr")
        return scipy_lsqr(stack, np.r_[b, np.zeros(gamma.shape[0])], self.limit)


_EXAMPLES = {
    "`shaw(200)`": partial(gallery.shaw, 200),
    "`heat(1000)`": partial(gallery.heat, 1000),
    "`phillips(3000)`": partial(gallery.phillips, 3000),
    "`blur(256)`": partial(gallery.blur, 256),
    "`tomography(128)`": partial(gallery.tomography, 128),
    "`travel_times(96)`": partial(gallery.travel_times, 96),
}


class Path(Comparison):
    """The peer is our own plain solve at the least λ."""

    peer_is_ours = True
    cases = {label: (make,) for label, make in list(_EXAMPLES.items())[2:]}

    def prepare(self, make):
        example = make()
        self.A, self.b = example.A, example.data(0.01)
        self.lams = st.randomized_svd(self.A, 1)[1][0] * np.geomspace(0.01, 10, 50)

    def ours(self):
        st.Problem(self.A).path(self.b, self.lams)

    def peer(self):
        st.lsqr(self.A, self.b, self.lams[0], preconditioner=None)


class MethodChoice(Comparison):
    """The peer is the quickest of our methods and preconditioners, named by hand."""

    peer_is_ours = True
    cases = {
        f"{label}, {name}": (make, name == "gradient")
        for label, make in _EXAMPLES.items()
        for name in ("Γ = I", "gradient")
    }

    def prepare(self, make, with_gradient):
        example = make()
        A, b, gamma = example.A, example.data(0.01), st.Gradient(example.x.shape) if with_gradient else None
        with warnings.catch_warnings(action="ignore"):
            self.solve = partial(st.solve, A, b, st.solve(A, b, gamma=gamma).lam, gamma=gamma)
        self.small = example.x.size <= 3000

    def prepare_peer(self):
        def give_up(step):
            return time.perf_counter() > start + best

        best = 10.0
        named = [("cgls", name) for name in ("transform", "amg", "nystrom", "diagonal")]
        plain = [(method, None) for method in ("hybrid", "lsqr", "cgls", "lsmr", *["direct"] * self.small)]
        for method, preconditioner in 2 * [*named, *plain]:
            candidate = partial(self.solve, method=method, preconditioner=preconditioner)
            start = time.perf_counter()
            with contextlib.suppress(ValueError):  # The operators do not allow this one.
                if candidate(callback=give_up).converged and not give_up(None):
                    best, self.quickest = time.perf_counter() - start, candidate

    def ours(self):
        self.solve()

    def peer(self):
        self.quickest()
