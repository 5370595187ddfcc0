"""Travel-time tomography with a Matérn prior, error bars and a resolution test. Saves seismic.png."""

import numpy as np

import sparsetik as st
from sparsetik.plots.figures import new_figure

size = 48
survey = st.gallery.travel_times(size, sources=16, receivers=32)
problem = st.Problem(survey.A, prior_covariance=st.Matern((size, size), length=0.25, spacing=1 / size))
result = problem.solve(survey.data(noise=0.005), "reml", prior=0.8)
print(result)

posterior = problem.posterior(result)
checks = np.sign(np.outer(*[np.sin(np.pi * (np.arange(size) + 0.5) / 8)] * 2))
panels = {
    "True slowness": survey.x,
    "Estimate": result.x,
    "Standard deviation": posterior.std(rtol=0.15).value,
    "A chequerboard, as resolved": posterior.resolution @ checks.ravel(),
}
figure = new_figure(figsize=(13, 3))
for axes, (title, values) in zip(figure.subplots(1, 4), panels.items(), strict=True):
    figure.colorbar(axes.imshow(values.reshape(size, size)))
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("seismic.png", dpi=80)
