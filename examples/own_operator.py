"""Differentiate noisy data by inverting a running sum that is never stored as a matrix. Saves diagnostics.png."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

import sparsetik as st

size = 5000
t = (np.arange(size) + 0.5) / size
integrate = LinearOperator(
    (size, size), matvec=lambda x: np.cumsum(x) / size, rmatvec=lambda y: np.cumsum(y[::-1])[::-1] / size, dtype=float
)
slope = np.sin(9 * t) + np.exp(-(((t - 0.6) / 0.05) ** 2))
data = integrate @ slope + 0.003 * np.random.default_rng(0).standard_normal(size)

for gamma in (st.Difference(size, order=2), None):
    result = st.solve(integrate, data, gamma=gamma)
    print(result)
    print(f"  error {np.linalg.norm(result.x - slope) / np.linalg.norm(slope):.1%}, noise {result.noise:.4f}")
result.plot().savefig("diagnostics.png", dpi=90)
