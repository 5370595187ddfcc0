"""Restore a blurred, noisy picture with dead pixels. Saves deblurred.png."""

import numpy as np

import sparsetik as st
from sparsetik.plots.figures import new_figure

rng = np.random.default_rng(0)
psf = st.motion_psf(15, degrees=30)
blur = st.Blur(psf, (240, 240))
scene = st.gallery.phantom(max(blur.domain_shape))[: blur.domain_shape[0], : blur.domain_shape[1]]
image = (blur @ scene.ravel()).reshape(240, 240) + 0.005 * rng.standard_normal((240, 240))
dead = rng.random(image.shape) < 0.01
image[dead] = np.nan

result = st.deblur(image, psf, mask=dead)
print(result)

figure = new_figure(figsize=(8, 4))
for axes, picture, title in zip(figure.subplots(1, 2), (image, result.x), ("Measured", "Restored"), strict=True):
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("deblurred.png")
