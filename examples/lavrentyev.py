"""Undo diffusion, a positive semidefinite operator, from forward products alone."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

import sparsetik as st

size = 2000
decay = np.exp(-((np.arange(size // 2 + 1) / 12) ** 2))
diffuse = LinearOperator((size, size), lambda x: np.fft.irfft(decay * np.fft.rfft(x), size), dtype=float)
t = np.arange(size) / size
heat = np.exp(-(((t - 0.45) / 0.03) ** 2)) + np.exp(-(((t - 0.55) / 0.03) ** 2))
b = diffuse @ heat + 1e-4 * np.random.default_rng(0).standard_normal(size)

result = st.lavrentyev(diffuse, b, 0.1)
print(result)
for name, estimate in (("before", b), ("after", result.x)):
    print(f"error {name}: {np.linalg.norm(estimate - heat) / np.linalg.norm(heat):.1%}")
