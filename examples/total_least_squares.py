"""Errors in A shrink a least-squares fit towards zero, however many data there are. Total least squares does not."""

import numpy as np

import sparsetik as st

rng = np.random.default_rng(0)
true_A, x = rng.standard_normal((3000, 20)), np.sin(np.linspace(0, 3, 20))
A = true_A + 0.6 * rng.standard_normal(true_A.shape)
b = true_A @ x + 0.6 * rng.standard_normal(3000)
gamma = st.Difference(20, order=2)

for name, result in {
    "Tikhonov": st.solve(A, b, gamma=gamma),
    "penalised total least squares": st.total_least_squares(A, b, 30, gamma=gamma),
    "bounded total least squares": st.total_least_squares(A, b, bound=0.1, gamma=gamma),
    "truncated total least squares": st.truncated_total_least_squares(A, b, 20),
}.items():
    print(f"{name}: error {np.linalg.norm(result.x - x) / np.linalg.norm(x):.1%}")
