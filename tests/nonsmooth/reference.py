"""Objectives and their minima by a general convex solver, and blurred scenes, all computed without the package."""

import numpy as np
import pytest
import scipy.signal

from tests.reference import dense, draw


def blurred(rng, scene, psf, noise):
    """The noisy image of a scene under an odd-sized PSF, and the part of the scene that it frames."""
    image = scipy.signal.fftconvolve(scene, psf, "valid")
    frame = tuple(slice(width // 2, width // 2 + size) for width, size in zip(psf.shape, image.shape, strict=True))
    return image + noise * draw(rng, image.shape), scene[frame]


def _matrix(gamma, size):
    return np.eye(size) if gamma is None else dense(gamma)


def objective(x, A, b, terms, weights=1.0, prior=0.0):
    x = np.ravel(x).astype(np.promote_types(x.dtype, float))
    total = np.sum(weights * np.abs(A @ x - np.ravel(b)) ** 2)
    for gamma, lam, kind in terms:
        image = x - prior if gamma is None else gamma @ (x - prior)
        sizes = np.linalg.norm(image.reshape(len(gamma.domain_shape), -1), axis=0) if kind == "tv" else np.abs(image)
        total += lam**2 * np.sum(sizes ** (1 if kind == "tv" else float(kind[1:])))
    return total


def minimiser(A, b, terms, weights=1.0, prior=0.0, bounds=(None, None), unit=1.0):
    """The objective is measured in `unit`, so that a faint penalty can stand above the solver's tolerance."""
    cp = pytest.importorskip("cvxpy")
    size = A.shape[1]
    x = cp.Variable(size, complex=np.iscomplexobj(b))
    total = cp.sum_squares(cp.multiply(np.sqrt(weights), dense(A) @ x - np.ravel(b)))
    for gamma, lam, kind in terms:
        image = _matrix(gamma, size) @ (x - prior)
        if kind == "tv":
            total += lam**2 * cp.sum(cp.norm(cp.reshape(image, (-1, size), "C"), axis=0))
        else:
            total += lam**2 * (cp.sum_squares(image) if kind == "l2" else cp.norm1(image))
    lower, upper = bounds
    limits = ([] if lower is None else [x >= lower]) + ([] if upper is None else [x <= upper])
    cp.Problem(cp.Minimize(total / unit), limits).solve(solver="CLARABEL")
    return x.value
