"""Memory, trace accuracy and start-up, which have no peer to run beside."""

import tempfile
import tracemalloc
import warnings

import numpy as np
import scipy.fft
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

import sparsetik as st


def with_spectrum(values):
    """A symmetric operator whose eigenvectors are spread out, so that probes have their full variance."""

    def product(x):
        return scipy.fft.idct(values * scipy.fft.dct(x.ravel(), norm="ortho"), norm="ortho")

    return LinearOperator((values.size, values.size), product, product, dtype=float)


class HybridMemory:
    """200 steps on 4e6 unknowns."""

    params = (("identity", "gradient"), (2, 64))
    param_names = ("gamma", "threads")
    unit = "vectors"

    def track_peak(self, gamma, threads):
        rng, values = np.random.default_rng(0), np.logspace(0, -4, 4_000_000)
        A = scipy.sparse.diags_array(values).tocsr()
        b = values * rng.standard_normal(values.size) + 2e-4 * rng.standard_normal(values.size)
        st.set_threads(threads)
        st.hybrid(A[:99, :99], b[:99], 1.0, gamma=st.Gradient(99))  # The compiler's memory is not the solver's.
        tracemalloc.start()
        with warnings.catch_warnings(action="ignore"):
            st.hybrid(A, b, gamma=st.Gradient((2000, 2000)) if gamma == "gradient" else None, maxiter=200)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / b.nbytes


class Trace:
    """`degrees_of_freedom` on 1e6 unknowns."""

    params = (("fast", "slow"),)
    param_names = ("decay",)

    def setup(self, decay):
        index = np.arange(1.0, 1_000_001)
        values, lam = (0.8**index, 0.01) if decay == "fast" else (index**-0.25, 0.1)
        self.exact = np.sum(values**2 / (values**2 + lam**2))
        self.estimate = st.degrees_of_freedom(with_spectrum(values), lam)

    def track_relative_error(self, decay):
        return abs(self.estimate.value / self.exact - 1)

    def track_error_in_standard_errors(self, decay):
        return abs(self.estimate.value - self.exact) / self.estimate.stderr


_FIRST_CALL = "import numpy as np, sparsetik as st; st.deblur(np.random.rand(256, 256).cumsum(0), np.eye(5))"


class StartUp:
    """Each in a new interpreter."""

    def setup(self):
        self.cache = tempfile.TemporaryDirectory()

    def timeraw_import_beyond_scipy(self):
        return "from sparsetik import deblur, solve", "import scipy.fft, scipy.sparse.linalg"

    def timeraw_first_call_ever(self):
        return (
            _FIRST_CALL,
            f"import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir={self.cache.name!r})",
        )

    def timeraw_first_call_from_the_cache(self):
        return _FIRST_CALL
