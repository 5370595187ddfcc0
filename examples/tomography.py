"""From simulated counts, with stripes, dead pixels and an unknown axis, to a slice. Saves tomography.png."""

import numpy as np

import sparsetik as st
from sparsetik.plots.figures import new_figure

rng = np.random.default_rng(0)
beam = st.ParallelBeam((192, 192), degrees=np.arange(120) * 1.5, detectors=200, pixel_size=0.05)  # Lengths in mm.

# The scanner: a finer grid than ours, an axis off the middle, and pixels whose gain has drifted since the flat.
sample = 0.6 * st.gallery.phantom(384)
scanner = beam.replace(shape=sample.shape, pixel_size=0.025, center=103.2)
transmission = np.exp(-(scanner @ sample.ravel())).reshape(beam.range_shape)
flat = np.full(200, 2000.0)
flat[[70, 131]] = 0
counts = rng.poisson(flat * rng.normal(1, 0.01, 200) * transmission)

scan = st.correct(counts, flat)
beam = beam.replace(center=st.find_center(scan.sinogram, beam))
sinogram = st.suppress_stripes(scan.sinogram, beam.center)
result = st.reconstruct(sinogram, beam, weights=scan.weights, outside="air")
print(f"{scan.dead} dead rays; the axis is at column {beam.center:.2f}")
print(result)

figure = new_figure(figsize=(9.6, 3.5))
first, *others = figure.subplots(1, 3)
first.imshow(counts, cmap="gray", aspect=200 / 120)
first.set(title="Counts", xticks=[], yticks=[])
slices = {"Filtered backprojection": st.fbp(sinogram, beam), "reconstruct": result.x}
for axes, (title, image) in zip(others, slices.items(), strict=True):
    axes.imshow(image, cmap="gray", vmin=0, vmax=0.65)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("tomography.png")
