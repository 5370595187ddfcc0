"""Reconstruct a slice from few views, with total variation and nonnegativity. Saves few-view-ct.png.

With htc2022_ta_full.mat of the Helsinki Tomography Challenge 2022 as its argument, it takes 60 of that scan's views.
"""

import sys

import numpy as np
import scipy.io

import sparsetik as st
from sparsetik.plots.figures import new_figure

if len(sys.argv) > 1:
    scan = scipy.io.loadmat(sys.argv[1], simplify_cells=True)["CtDataFull"]
    sinogram = scan["sinogram"][0:720:12].astype(np.float32)
    beam = st.FanBeam(
        (512, 512),
        degrees=scan["parameters"]["angles"][0:720:12],
        detectors=560,
        source_distance=410.66,
        detector_distance=143.08,
        detector_spacing=0.2,
        pixel_size=0.1483223,
    )
else:
    beam = st.ParallelBeam((128, 128), degrees=np.arange(0, 180, 9), detectors=182)
    sinogram = (beam @ st.gallery.phantom(128).ravel()).reshape(beam.range_shape)
    sinogram += np.random.default_rng(0).normal(0, 0.01 * sinogram.mean(), sinogram.shape)

sharp = st.reconstruct(sinogram, beam, penalty="tv", bounds=(0, None))
print(sharp)

pictures = {
    f"Filtered backprojection, {len(sinogram)} views": st.fbp(sinogram, beam),
    "Default penalty": st.reconstruct(sinogram, beam).x,
    "Total variation, x ≥ 0": sharp.x,
}
figure = new_figure(figsize=(10, 3.7))
for axes, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1.15 * np.percentile(sharp.x, 99))
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("few-view-ct.png", dpi=90)
