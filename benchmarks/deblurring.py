"""`deblur` with an unknown boundary, beside SciPy's LSQR on FFT convolution stacked with PyLops' gradient."""

from functools import lru_cache

import numpy as np
import pylops
import scipy.fft
import skimage.data
import skimage.transform
from scipy.sparse.linalg import LinearOperator, lsqr

import sparsetik as st

from .accuracy import Accurate, lsqr_steps_to, relative_error

LAM, NOISE, ERROR = 0.03, 0.005, 1e-3


def _shake():
    """A curved camera track."""
    t = np.linspace(0, 1, 2000)
    return np.histogram2d(np.sin(4 * t) + t, np.cos(7 * t) * (1 - t / 2), 21)[0]


PSFS = {"gaussian": lambda: np.outer(*[np.exp(-((np.arange(21) - 10) ** 2) / 18)] * 2), "shake": _shake}


@lru_cache(maxsize=1)
def _scene(size, kind):
    """The PSF, the data, and the exact solution at LAM."""
    psf = PSFS[kind]()
    psf /= psf.sum()
    blur = st.Blur(psf, (size, size))
    scene = skimage.transform.resize(skimage.data.camera(), blur.domain_shape)
    image = (blur @ scene.ravel() + NOISE * np.random.default_rng(0).standard_normal(size * size)).reshape(size, size)
    return psf, image, st.deblur(image, psf, LAM, rtol=1e-5).x


@lru_cache
def _peer_steps(size, kind):
    psf, image, exact = _scene(size, kind)
    blur = st.Blur(psf, image.shape)

    def error(x):
        return relative_error(x.reshape(blur.domain_shape)[blur.frame], exact)

    # As a bare operator, the gradient gives no head start that SciPy would lack.
    gradient = st.Gradient(blur.domain_shape)
    gamma = LinearOperator(gradient.shape, gradient.matvec, gradient.rmatvec, dtype=np.float32)
    return lsqr_steps_to(error, ERROR, blur, image.astype(np.float32), LAM, gamma=gamma)


def peer_deblur(image, psf, lam, steps):
    """With the PSF's transform computed once, fast FFT sizes, all cores, and the image's own precision."""
    domain = tuple(size + width - 1 for size, width in zip(image.shape, psf.shape, strict=True))
    torus = [scipy.fft.next_fast_len(size, real=True) for size in domain]
    wrapped = np.zeros(torus, image.dtype)
    wrapped[: psf.shape[0], : psf.shape[1]] = psf
    response = scipy.fft.rfft2(np.roll(wrapped, [1 - width for width in psf.shape], (0, 1)))

    def filtering(gains, source, target):
        def product(x):
            spectrum = scipy.fft.rfft2(x.reshape(source), torus, workers=-1)
            spectrum *= gains
            return scipy.fft.irfft2(spectrum, torus, workers=-1, overwrite_x=True)[: target[0], : target[1]].ravel()

        return product

    products = filtering(response, domain, image.shape), filtering(response.conj(), image.shape, domain)
    blur = pylops.FunctionOperator(*products, image.size, int(np.prod(domain)), dtype=image.dtype)
    gradient = pylops.Gradient(domain, kind="forward", dtype=image.dtype)
    stack = pylops.VStack([blur, image.dtype.type(lam) * gradient], dtype=image.dtype)
    data = np.concatenate([image.ravel(), np.zeros(gradient.shape[0], image.dtype)])
    x = lsqr(stack, data, atol=0, btol=0, conlim=0, iter_lim=steps)[0].reshape(domain)
    margin = (psf.shape[0] - 1) // 2
    return x[margin : margin + image.shape[0], margin : margin + image.shape[1]]


class Deblur(Accurate):
    """To an error of 1e-3. The peer is always given λ."""

    params = ((127, 512, 2048), tuple(PSFS), ("float64", "float32"), (LAM, "auto"), ("sparsetik", "peer"))
    param_names = ("size", "psf", "dtype", "lam", "who")

    def setup(self, size, psf, dtype, lam, who):
        self.psf, image, self.exact = _scene(size, psf)
        self.image = image.astype(dtype)
        if who == "peer":
            self.limit = _peer_steps(size, psf)
        elif lam == "auto":
            self.exact = st.deblur(image, self.psf, st.deblur(self.image, self.psf).lam, rtol=1e-5).x

    def time_deblur(self, size, psf, dtype, lam, who):
        if who == "peer":
            self.x = peer_deblur(self.image, self.psf, LAM, self.limit)
        else:
            self.x = st.deblur(self.image, self.psf, lam).x
