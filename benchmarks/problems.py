"""Problems that the benchmarks and the tests share."""

import numpy as np
import scipy.fft
import scipy.sparse
from scipy.linalg import toeplitz
from scipy.sparse.linalg import LinearOperator

from sparsetik import Gradient, gallery
from sparsetik.gallery.example import midpoints


def bare(matrix):
    """An operator that offers nothing but its two products."""
    adjoint = matrix.H if isinstance(matrix, LinearOperator) else matrix.conj().T
    return LinearOperator(matrix.shape, matrix.__matmul__, adjoint.__matmul__, dtype=matrix.dtype)


def with_spectrum(values):
    """A symmetric operator whose eigenvectors are spread out, so that probes have their full variance."""

    def product(x):
        return scipy.fft.idct(values * scipy.fft.dct(x.ravel(), norm="ortho"), norm="ortho")

    return LinearOperator((values.size, values.size), product, product, dtype=float)


def field_from_points(size, share=0.001):
    """A, b and a sparse gradient, for a smooth field that is known at a few of its points."""
    points = np.random.default_rng(0).choice(size * size, round(share * size * size), replace=False)
    y, x = np.divmod(points, size)
    A = scipy.sparse.eye_array(size * size, format="csr")[points]
    return A, np.sin(5 * x / size) * np.cos(3 * y / size), Gradient((size, size)).to_sparse()


def signal(n):
    """A 1-D signal with a step, a ramp and a smooth bump."""
    t = midpoints(n, 0, 1)
    return (abs(t - 0.2) < 0.08) + np.maximum(0, 1 - abs(t - 0.5) / 0.1) + np.exp(-(((t - 0.8) / 0.06) ** 2))


def gaussian_blur(n, sigma):
    column = np.exp(-0.5 * (np.arange(n) / sigma) ** 2)
    return toeplitz(column / (2 * column.sum() - 1))


def as_dense(example):
    return example.A @ np.eye(example.x.size), example.x.ravel()


def rule_problems(rng, n=200, size=24):
    """Yield (family, name, A, x) over the kinds of problem on which rules are judged."""
    for name, build in gallery.CLASSIC.items():
        for rows in (n // 2, n, 2 * n):
            yield "classic", f"{name} {rows}×{n}", *build(n, rows)
    for sigma in (0.5, 1, 2, 5):
        blur = gaussian_blur(n, sigma)
        yield "blur", f"1-D blur {sigma}", blur, signal(n)
        yield "blur", f"1-D blur {sigma}, smooth", blur, np.sin(midpoints(n, 0, np.pi)) ** 2
        yield "blur", f"1-D blur {sigma}, halved", blur[::2], signal(n)
    for sigma in (0.5, 1, 2):
        yield "blur", f"2-D blur {sigma}", *as_dense(gallery.blur(size, sigma))
    yield "blur", "box blur", toeplitz(1.0 * (np.arange(n) < 5)) / 9, signal(n)
    for views in (size // 3, 2 * size // 3, size, 2 * size):
        yield "CT", f"CT, {views} views", *as_dense(gallery.tomography(size, views))
    yield "CT", "travel times", *as_dense(gallery.travel_times(size))
    ramp = np.linspace(1, 2, n)
    for kind, x in {"ones": np.ones(n), "random": rng.standard_normal(n), "signal": signal(n)}.items():
        near_identity = np.eye(n) + 0.1 * rng.standard_normal((n, n)) / np.sqrt(n)
        yield "well-conditioned", f"diag(1…2), {kind}", np.diag(ramp), x
        yield "well-conditioned", f"diag(1…10), {kind}", np.diag(9 * ramp - 8), x
        yield "well-conditioned", f"near identity, {kind}", near_identity, x
    for rows in (n // 2, n, n + 5, 3 * n):
        gaussian = rng.standard_normal((rows, n))
        yield "well-conditioned", f"Gaussian {rows}×{n}", gaussian, rng.standard_normal(n)
