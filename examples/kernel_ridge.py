"""Kernel ridge regression of a surface from scattered samples, without storing the kernel matrix."""

import numpy as np

from sparsetik.estimators import KernelRidge

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (5000, 2))
surface = 20 + np.sin(2 * X[:, 0]) * np.cos(X[:, 1])
y = surface + 0.3 * rng.standard_normal(5000)

model = KernelRidge(gamma=0.5).fit(X[:4000], y[:4000])
error = np.sqrt(np.mean((model.predict(X[4000:]) - surface[4000:]) ** 2))
print(f"alpha = {model.alpha_:.3f}, intercept = {model.intercept_:.2f}, error {error:.3f} under noise of 0.3")
