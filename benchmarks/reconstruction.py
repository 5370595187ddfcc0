"""`reconstruct` beside SciPy's LSQR on ASTRA's projector, stacked with PyLops' gradient.

`python -m benchmarks.reconstruction` prints how near the automatic λ is to the best, and the peak memory.
"""

import tracemalloc
from functools import lru_cache

import numpy as np
import pylops
import skimage.data
import skimage.transform
from scipy.sparse.linalg import lsqr

import sparsetik as st

from .accuracy import Accurate, lsqr_steps_to, relative_error
from .projectors import astra_projector, make_beam

NOISE, ERROR = 0.01, 1e-3


def simulate(beam, picture, noise):
    """An image, and its noisy scan from a grid twice as fine."""
    side = beam.domain_shape[-1]
    fine = skimage.transform.resize(picture, (2 * side, 2 * side)).astype(np.float32)
    scan = beam.replace(shape=fine.shape, pixel_size=0.5) @ fine.ravel()
    scan += noise * np.sqrt(np.mean(scan**2)) * np.random.default_rng(0).standard_normal(scan.size, np.float32)
    return fine.reshape(side, 2, side, 2).mean(axis=(1, 3)), scan


@lru_cache(maxsize=1)
def _case(kind, side):
    """The beam, the scan, the automatic λ, and the exact solution there."""
    beam = make_beam(kind, (side, side))
    scan = simulate(beam, skimage.data.shepp_logan_phantom(), NOISE)[1]
    chosen = st.reconstruct(scan, beam)
    return beam, scan, chosen.lam, st.reconstruct(scan, beam, chosen.lam, x0=chosen.x, rtol=1e-4).x.ravel()


@lru_cache
def _peer_steps(kind, side):
    beam, scan, lam, exact = _case(kind, side)
    # As a bare operator, the gradient gives no head start that SciPy would lack.
    gradient = pylops.Gradient(beam.domain_shape, kind="forward", dtype=np.float32)
    return lsqr_steps_to(lambda x: relative_error(x, exact), ERROR, beam, scan, lam, gamma=gradient)


def peer_reconstruct(beam, scan, lam, steps):
    import astra

    projector = astra.OpTomo(astra_projector(beam)[0])
    gradient = pylops.Gradient(beam.domain_shape, kind="forward", dtype=np.float32)
    rays = pylops.FunctionOperator(projector.matvec, projector.rmatvec, *beam.shape, dtype=np.float32)
    stack = pylops.VStack([rays, np.float32(lam) * gradient], dtype=np.float32)
    data = np.concatenate([scan, np.zeros(gradient.shape[0], np.float32)])
    return lsqr(stack, data, atol=0, btol=0, conlim=0, iter_lim=steps)[0]


class Reconstruct(Accurate):
    """To an error of 1e-3. The peer is always given λ, and told when to stop.

    In fan beam its error also holds the difference between the two projectors.
    """

    params = ((64, 512, 2048), ("parallel", "fan"), ("given", "auto"), ("sparsetik", "peer"))
    param_names = ("side", "beam", "lam", "who")
    number, repeat, rounds, warmup_time, timeout = 1, (1, 5, 5.0), 1, 0, 1200

    def setup(self, side, kind, lam, who):
        self.beam, self.scan, self.lam, self.exact = _case(kind, side)
        self.limit = _peer_steps(kind, side) if who == "peer" else None

    def time_reconstruct(self, side, kind, lam, who):
        if who == "peer":
            self.x = peer_reconstruct(self.beam, self.scan, self.lam, self.limit)
        else:
            self.x = st.reconstruct(self.scan, self.beam, self.lam if lam == "given" else "auto").x.ravel()


def excess_error(beam, picture, noise):
    """The automatic λ's image error over the best λ's."""
    truth, scan = simulate(beam, picture, noise)
    chosen = st.reconstruct(scan, beam)
    lams = chosen.lam * np.geomspace(0.5, 2, 7)
    errors = [relative_error(st.reconstruct(scan, beam, lam, x0=chosen.x, rtol=3e-3).x, truth) for lam in lams]
    return errors[3] / min(errors)


def peak_share(beam, weighted):
    """The most that `reconstruct` holds beside its inputs, over eight volumes and four scans."""
    z, y, x = np.ix_(*(np.linspace(-1, 1, size) for size in beam.domain_shape))
    scan = beam @ (x**2 + y**2 + z**2 < 0.7).astype(np.float32).ravel()
    scan += np.random.default_rng(0).standard_normal(scan.size, np.float32)
    weights = np.exp(-scan / scan.max()) if weighted else None
    tracemalloc.start()
    st.reconstruct(scan, beam, weights=weights, rtol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (4 * (8 * beam.shape[1] + 4 * beam.shape[0]))


def main():
    inside = np.hypot(*np.ogrid[-1:1:512j, -1:1:512j]) < 0.95
    for name, picture in (
        ("phantom", skimage.data.shepp_logan_phantom()),
        ("photograph", skimage.data.camera() * inside / 255),
    ):
        for kind in "parallel", "fan":
            beam = make_beam(kind, (512, 512))
            ratios = (f"{excess_error(beam, picture, noise):.3f} at {noise:.1%}" for noise in (0.001, 0.01, 0.05))
            print(f"error over the best λ's, {name}, {kind}:", ", ".join(ratios), flush=True)
    for kind in "parallel", "cone":
        for threads, weighted in (2, False), (64, True):
            st.set_threads(threads)
            share = peak_share(make_beam(kind, (64, 64, 64)), weighted)
            print(f"memory over 8 volumes + 4 scans, {kind}, {threads} threads, weighted {weighted}: {share:.2f}")


if __name__ == "__main__":
    main()
