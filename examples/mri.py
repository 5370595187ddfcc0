"""Reconstruct a complex image from radial Fourier samples, through a finufft operator. Saves mri.png."""

import finufft
import numpy as np
from scipy.sparse.linalg import LinearOperator

import sparsetik as st
from sparsetik.plots.figures import new_figure

size, spokes = 128, 64
shape, ramp = (size, size), np.linspace(-1, 1, size)
image = st.gallery.phantom(size) * np.exp(1j * np.add.outer(ramp, ramp**2))

radii, angles = np.linspace(-np.pi, np.pi, 2 * size, endpoint=False), np.arange(spokes) * np.pi / spokes
ky, kx = np.outer(np.sin(angles), radii).ravel(), np.outer(np.cos(angles), radii).ravel()
# A type 1 transform of the opposite sign is the adjoint of a type 2.
forward, adjoint = (finufft.Plan(kind, shape, eps=1e-9, isign=sign, nthreads=1) for kind, sign in ((2, -1), (1, 1)))
forward.setpts(ky, kx)
adjoint.setpts(ky, kx)
A = LinearOperator(
    (kx.size, image.size),
    matvec=lambda x: forward.execute(x.reshape(shape)),
    rmatvec=lambda y: adjoint.execute(y).ravel(),
    dtype=complex,
)
samples = A @ image.ravel() + 10 * np.random.default_rng(0).standard_normal((kx.size, 2)) @ [1, 1j]

result = st.solve(A, samples, gamma=st.Gradient(shape), rtol=1e-3)
print(result)

# The usual quick answer: the adjoint, with each sample weighted by the area that it stands for.
areas = np.maximum(np.hypot(ky, kx), np.pi / size / 4) * (np.pi / size) * (np.pi / spokes)
gridded = A.H @ (areas * samples) / (2 * np.pi) ** 2

figure = new_figure(figsize=(9, 6))
pictures = {"True": image, "Gridding": gridded.reshape(shape), "Tikhonov": result.x.reshape(shape)}
for (upper, lower), (title, picture) in zip(figure.subplots(2, 3).T, pictures.items(), strict=True):
    print(f"{title}: error {np.linalg.norm(picture - image) / np.linalg.norm(image):.1%}")
    upper.imshow(np.abs(picture), cmap="gray", vmin=0, vmax=1)
    lower.imshow(np.where(image == 0, np.nan, np.angle(picture)), cmap="twilight", vmin=-np.pi, vmax=np.pi)
    upper.set(title=f"{title}, magnitude", xticks=[], yticks=[])
    lower.set(title=f"{title}, phase", xticks=[], yticks=[])
figure.savefig("mri.png")
