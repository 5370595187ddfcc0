"""Seeded inputs of shapes that nothing is tuned to. `scale` multiplies the amount of data."""

import math

import numpy as np
import scipy.sparse

import sparsetik as st

from .problems import bare


def prime(near):
    """The least prime that is at least `near`, and at least 7."""
    number = max(round(near), 7)
    while any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def grid(scale, *sides):
    return tuple(prime(side * scale ** (1 / len(sides))) for side in sides)


def _normal(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def noisy(clean, level=0.01):
    spread = level * float(np.sqrt(np.mean(np.abs(clean) ** 2)))
    return clean + spread * _normal(np.random.default_rng(1), clean.shape, clean.dtype)


def _with_data(A, dtype):
    t = np.linspace(0, 1, A.shape[1])
    return A, noisy(A @ (np.sin(9 * t) + (t > 0.7)).astype(dtype))


def random_dense(scale, rows, columns, dtype=float, order="C"):
    """Gaussian entries, whose singular values hardly decay."""
    A = _normal(np.random.default_rng(0), grid(scale, rows, columns), dtype)
    return _with_data(np.asarray(A, order=order), dtype)


def smoothing_dense(scale, rows, columns, dtype=float, order="C"):
    """A kernel with a cusp, whose singular values fall as the square of their index."""
    s, t = (np.linspace(0, 1, size) for size in grid(scale, rows, columns))
    return _with_data(np.asarray(np.exp(-10 * np.abs(s[:, None] - t)), dtype, order), dtype)


def random_sparse(scale, rows, columns, dtype=float, layout="csr"):
    """Eleven entries a row, anywhere."""
    rng, (rows, columns) = np.random.default_rng(0), (prime(side * scale) for side in (rows, columns))
    places = np.repeat(np.arange(rows, dtype=np.int32), 11), rng.integers(columns, size=11 * rows, dtype=np.int32)
    A = scipy.sparse.coo_array((_normal(rng, 11 * rows, dtype), places), (rows, columns))
    return _with_data(A.asformat(layout), dtype)


def banded_operator(scale, size):
    """A bare operator that smooths a signal over seven samples."""
    size = prime(size * scale)
    taps = np.hanning(9)[1:-1] / 4
    return _with_data(bare(scipy.sparse.diags_array(taps, offsets=range(-3, 4), shape=(size, size)).tocsr()), float)


def scene(shape):
    """Values from 0 to 1, with edges and smooth parts, on a grid of any dimension."""
    axes = np.ix_(*(np.linspace(-1, 1, size) for size in shape))
    body = sum(axis**2 for axis in axes) < 0.7
    inclusion = sum((axis - 0.25) ** 2 for axis in axes) < 0.08
    return body * (0.5 + 0.2 * np.sin(6 * sum(axes))) + 0.3 * inclusion


def blurred(shape, psf, dtype=float):
    blur = st.Blur(psf, shape)
    return noisy(blur @ scene(blur.domain_shape).ravel()).reshape(shape).astype(dtype)


def scan(kind, shape, views):
    """A beam over `shape`, and its noisy float32 scan."""
    columns = prime(1.1 * math.hypot(*shape[-2:]))
    if kind == "parallel":
        beam = st.ParallelBeam(shape, degrees=np.arange(views) * 180 / views, detectors=columns)
    else:
        orbit = {"source_distance": 3 * columns, "detector_distance": columns, "detector_spacing": 4 / 3}
        make, detectors = (st.FanBeam, columns) if kind == "fan" else (st.ConeBeam, (shape[0] + 6, columns))
        beam = make(shape, degrees=np.arange(views) * 360 / views, detectors=detectors, **orbit)
    return noisy(beam @ scene(shape).astype(np.float32).ravel()).reshape(beam.range_shape), beam
