"""Smooth an unfolded spectrum of which only the estimate and its covariance were kept."""

import numpy as np

import sparsetik as st

bins = np.arange(30)
response = np.exp(-(((bins[:, None] - bins) / 1.8) ** 2))
spectrum = 100 * np.exp(-(((bins - 14) / 6) ** 2))
counts = response @ spectrum + np.random.default_rng(0).standard_normal(30)
estimate, covariance = np.linalg.solve(response, counts), np.linalg.inv(response.T @ response)

fit = st.regularise_fit(estimate, covariance, gamma=st.Difference(30, order=2))
print(fit)
for name, x, V in (("as fitted", estimate, covariance), ("regularised", fit.x, fit.covariance)):
    print(f"{name}: bin 14 is {x[14]:.1f} ± {np.sqrt(V[14, 14]):.1f}; truly {spectrum[14]:.0f}")
