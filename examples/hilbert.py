"""The Hilbert matrix with and without regularisation: errors of one part in a million ruin the plain solution."""

import numpy as np

import sparsetik as st

problem = st.gallery.hilbert(12)
b = problem.data(noise=1e-6)
print(f"condition number {np.linalg.cond(problem.A):.1e}")

for name, result in {
    "no regularisation": st.solve(problem.A, b, 0),
    "Tikhonov": st.solve(problem.A, b),
    "truncated SVD": st.truncated_svd(problem.A, b),
}.items():
    print(f"{name:18} λ = {result.lam:.1e}, error {problem.error(result.x):.1e}, residual {result.residual_norm:.1e}")
