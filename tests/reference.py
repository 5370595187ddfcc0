"""Dense answers, computed without the package."""

import numpy as np
import scipy.sparse

from benchmarks.problems import bare

ITERATIVE = ("lsqr", "lsmr", "cgls", "hybrid")
METHODS = ("auto", "direct", *ITERATIVE)


def dense(operator):
    return operator @ np.eye(operator.shape[1])


FORMS = {"array": np.asarray, "csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_matrix, "operator": bare}


def draw(rng, shape, dtype=np.float64):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def hermitian(eigenvalues, dtype=np.float64, seed=0):
    """A random matrix with these eigenvalues, and a right-hand side."""
    rng, size = np.random.default_rng(seed), len(eigenvalues)
    basis = np.linalg.qr(draw(rng, (size, size), np.result_type(dtype, float)))[0]
    return (basis * eigenvalues @ basis.conj().T).astype(dtype), (basis @ rng.standard_normal(size)).astype(dtype)


def error(x, exact):
    return np.linalg.norm(np.ravel(x) - np.ravel(exact)) / np.linalg.norm(exact)


def tikhonov(A, b, lam, gamma=None, weights=1.0, prior=0.0):
    """The minimiser nearest the prior, by least squares on the stacked matrix."""
    A, size = A.astype(np.result_type(A, b, float)), A.shape[1]
    gamma = np.eye(size) if gamma is None else gamma
    roots, prior = np.sqrt(np.broadcast_to(weights, len(A))), np.broadcast_to(prior, size)
    data = np.concatenate([roots * (b - A @ prior), np.zeros(len(gamma))])
    return prior + np.linalg.lstsq(np.vstack([roots[:, None] * A, lam * gamma]), data)[0]


def influence(A, lam, gamma=None):
    """H, which maps data to fitted data."""
    penalty = np.eye(A.shape[1]) if gamma is None else gamma.conj().T @ gamma
    return A @ np.linalg.solve(A.conj().T @ A + lam**2 * penalty, A.conj().T)


def noisy(clean, level, rng):
    return clean + level * np.sqrt(np.mean(np.abs(clean) ** 2)) * rng.standard_normal(clean.shape)
