"""What the benchmarks at equal accuracy share."""

import numpy as np

import sparsetik as st


def relative_error(x, exact):
    return float(np.linalg.norm(x - exact) / np.linalg.norm(exact))


def lsqr_steps_to(error, tolerance, A, b, lam, **options):
    """The first step at which plain LSQR's `error(x)` is within `tolerance`.

    The peer is told this count, so it stops at the best moment and pays for no stopping rule.
    """
    options |= {"rtol": 0, "preconditioner": None, "callback": lambda step: error(step.x) <= tolerance}
    return st.lsqr(A, b, lam, **options).iterations


class Accurate:
    """A benchmark whose timed methods leave their answer in `self.x`, to be compared with `self.exact`."""

    def error(self):
        return relative_error(self.x, self.exact)
