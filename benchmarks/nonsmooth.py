"""Bounds and total variation beside their peers, at an equal objective value unless a class says otherwise.

A peer that can be is told the step at which it first reaches our objective, so it pays for no stopping rule.
"""

import os
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
import pylops
import scipy.io
import scipy.optimize
import scipy.sparse

import sparsetik as st

from .accuracy import relative_error
from .deblurring import _scene


class _Reached(Exception):
    pass


def _steps_to(target, objective, run):
    """The first step at which `run(callback)` brings the objective down to the target."""
    values = []

    def watch(x):
        values.append(objective(x))
        if values[-1] <= target:
            raise _Reached

    try:
        run(watch)
    except _Reached:
        return len(values)
    raise RuntimeError(f"the peer's objective is still {min(values) / target - 1:.1e} above ours")


@lru_cache(maxsize=1)
def _bounded(size, kind):
    """Twice as many rows as columns. Banded rows of positive entries are nearly alike, which is ill-conditioned."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(2 * size), 10)
    if kind == "random":
        columns, values = rng.integers(size, size=rows.size), rng.standard_normal(rows.size)
    else:
        columns, values = (rows // 2 + np.arange(rows.size) % 10) % size, 1 + 0.1 * rng.standard_normal(rows.size)
    A = scipy.sparse.csr_array((values, (rows, columns)), shape=(2 * size, size))
    return A, A @ np.maximum(rng.standard_normal(size), 0) + 0.1 * rng.standard_normal(2 * size)


class Bounded:
    """Nonnegative sparse least squares. The error is the objective's, relative to its minimum."""

    params = ((10**4, 10**5), ("random", "banded"), ("L-BFGS-B", "lsq_linear"), ("sparsetik", "peer"))
    param_names = ("size", "kind", "peer", "who")
    lam, rtol = 0.1, 1e-4

    def setup(self, size, kind, peer, who):
        self.A, self.b = _bounded(size, kind)
        self.least = self._objective(st.solve(self.A, self.b, self.lam, bounds=(0, None), rtol=1e-8).x)
        if who == "peer" and peer == "L-BFGS-B":
            self.time_solve(size, kind, peer, "sparsetik")
            target = max(self._objective(self.x), self.least * (1 + 1e-12))
            self.limit = _steps_to(target, self._objective, lambda watch: self._quasi_newton(10**4, watch))

    def _objective(self, x):
        return np.sum((self.A @ x - self.b) ** 2) + self.lam**2 * x @ x

    def _quasi_newton(self, steps, callback=None):
        def value_and_gradient(x):
            residual = self.A @ x - self.b
            return residual @ residual + self.lam**2 * x @ x, 2 * (self.A.T @ residual + self.lam**2 * x)

        start, options = np.zeros(self.A.shape[1]), {"maxiter": steps, "ftol": 0, "gtol": 0, "maxcor": 5}
        bounds = scipy.optimize.Bounds(0, np.inf)
        return scipy.optimize.minimize(
            value_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options, callback=callback
        ).x

    def time_solve(self, size, kind, peer, who):
        if who == "sparsetik":
            self.x = st.solve(self.A, self.b, self.lam, bounds=(0, None), rtol=self.rtol).x
        elif peer == "L-BFGS-B":
            self.x = self._quasi_newton(self.limit)
        else:  # It has no callback. At this tolerance it stops short of our objective.
            stack = scipy.sparse.vstack([self.A, self.lam * scipy.sparse.eye_array(size)], format="csr")
            data = np.r_[self.b, np.zeros(size)]
            self.x = scipy.optimize.lsq_linear(stack, data, (0, np.inf), tol=1e-4, lsmr_tol="auto").x

    def error(self):
        return self._objective(self.x) / self.least - 1


class TotalVariation:
    """Deblurring with an unknown boundary, in single precision, beside PyProximal's primal-dual method.

    The peer starts from the blurred image and has the best step sizes of a search. PyLops' split Bregman
    minimises the anisotropic variation, so it never reaches this objective.
    """

    params = ((128, 512), ("gaussian", "shake"), ("sparsetik", "peer"))
    param_names = ("size", "psf", "who")
    lam, primal_step, share = 0.025, 30.0, 0.5

    def setup(self, size, psf, who):
        self.psf, image, _ = _scene(size, psf)
        self.image, self.blur = image.astype(np.float32), st.Blur(self.psf, image.shape)
        self.gradient = st.Gradient(self.blur.domain_shape)
        if who == "peer":
            self.time_deblur(size, psf, "sparsetik")
            self.limit = _steps_to(
                self.result.history.objective[-1], self._objective, lambda watch: self._primal_dual(10**4, watch)
            )

    def _objective(self, x):
        lengths = np.linalg.norm((self.gradient @ x).reshape(2, -1), axis=0)
        return np.sum((self.blur @ x - self.image.ravel()) ** 2, dtype=float) + self.lam**2 * lengths.sum(dtype=float)

    def _primal_dual(self, steps, callback=None):
        import pyproximal

        domain, single = self.blur.domain_shape, np.float32
        blur = pylops.FunctionOperator(self.blur.matvec, self.blur.rmatvec, *self.blur.shape, dtype=single)
        # This weight shares the step between the two dual variables.
        gradient = single(self.share) * pylops.Gradient(domain, kind="forward", dtype=single)
        duals = [pyproximal.L2(b=self.image.ravel()), pyproximal.L21(2, sigma=self.lam**2 / 2 / self.share)]
        return pyproximal.optimization.primaldual.PrimalDual(
            pyproximal.Box(),
            pyproximal.VStack(duals, nn=[self.image.size, gradient.shape[0]]),
            pylops.VStack([blur, gradient], dtype=single),
            np.pad(self.image, self.psf.shape[0] // 2, "edge").ravel(),
            tau=single(self.primal_step),
            mu=single(0.99 / self.primal_step / max(1, 8 * self.share**2)),
            niter=steps,
            callback=callback,
        )

    def time_deblur(self, size, psf, who):
        if who == "peer":
            self.x = self._primal_dual(self.limit)
        else:
            self.result = st.deblur(self.image, self.psf, self.lam, penalty="tv")


class Photographs:
    """Total variation on the eight photographs of real camera shake. The "peer" is our own default penalty."""

    params = (("sparsetik", "peer"),)
    param_names = ("who",)

    def setup(self, who):
        if "SPARSETIK_DATA" not in os.environ:
            raise NotImplementedError
        paths = sorted(Path(os.environ["SPARSETIK_DATA"], "deblur").glob("im*.mat"))
        self.photographs = [scipy.io.loadmat(path) for path in paths]

    def time_deblur(self, who):
        for photograph in self.photographs:
            st.deblur(photograph["y"], photograph["f"][::-1, ::-1], penalty="l2" if who == "peer" else "tv")


class Stack:
    """Eight slices from 360 parallel views with 2% noise, all automatic, beside svmbir with its matrix cached.

    The error is against the phantom. The first set-up computes svmbir's matrix, which takes minutes.
    """

    params = ((128, 512), ("sparsetik", "peer"))
    param_names = ("size", "who")
    timeout = 600

    def setup(self, size, who):
        self.radians = np.radians(np.linspace(0, 180, 360 * size // 512, endpoint=False))
        self.beam = st.ParallelBeam((8, size, size), radians=self.radians, detectors=size)
        # The ellipses shrink from slice to slice.
        slices = [np.pad(st.gallery.phantom(size - 2 * margin), margin) for margin in range(8)]
        self.truth = np.array(slices, np.float32)
        clean = (self.beam @ self.truth.ravel()).reshape(self.beam.range_shape)
        noise = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
        self.sinogram = clean + 0.02 * np.sqrt(np.mean(clean**2)) * noise
        self.cache = os.environ.get("SVMBIR_CACHE", str(Path(tempfile.gettempdir(), "svmbir")))
        if who == "peer":
            import svmbir

            Path(self.cache).mkdir(exist_ok=True)
            svmbir.project(self.truth[:1], self.radians, size, verbose=0, svmbir_lib_path=self.cache)

    def time_reconstruct(self, size, who):
        if who == "sparsetik":
            self.x = st.reconstruct(self.sinogram, self.beam, penalty="tv", bounds=(0, None)).x
        else:
            import svmbir

            x = svmbir.recon(self.sinogram, self.radians, verbose=0, svmbir_lib_path=self.cache)
            self.x = np.rot90(x, 1, (1, 2))[:, ::-1]

    def error(self):
        return relative_error(self.x, self.truth)
