"""Recover a density that varies tenfold by fitting its logarithm, with λ chosen at each step."""

import numpy as np

import sparsetik as st

size = 100
A, density = st.gallery.gravity(size).A, np.exp(1.2 * np.sin(np.linspace(0, 7, size)))
b = A @ density + 0.01 * np.random.default_rng(0).standard_normal(size)

result = st.gauss_newton(
    lambda x: A @ np.exp(x),
    b,
    jacobian=lambda x: A * np.exp(x),
    x0=np.zeros(size),
    gamma=st.Difference(size, order=2),
    callback=print,
)
print(result)
print(f"error {np.linalg.norm(np.exp(result.x) - density) / np.linalg.norm(density):.1%}")
