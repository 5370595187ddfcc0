"""Images on which a stopping rule or the automatic λ is easily misled."""

import numpy as np
import scipy.signal

import sparsetik as st
from tests.reference import error

SCENE, PSF = st.gallery.phantom(64), st.gaussian_psf(1.5)


def test_denoising_by_total_variation_removes_noise(rng):
    image = SCENE + 0.05 * rng.standard_normal(SCENE.shape)
    assert error(st.deblur(image, [[1]], penalty="tv").x, SCENE) < 0.6 * error(image, SCENE)


def test_a_pedestal_does_not_hide_the_edges(rng):
    image = scipy.signal.fftconvolve(SCENE, PSF, "same") + 0.01 * rng.standard_normal(SCENE.shape)
    plain, raised = (st.deblur(image + level, PSF, 0.05, penalty="tv").x - level for level in (0, 1000))
    assert error(raised, plain) < 0.02


def test_a_flat_image_stays_flat():
    np.testing.assert_allclose(st.deblur(np.full((40, 40), 7.0), PSF, penalty="tv").x, 7, rtol=1e-3)


def test_photon_weights_that_span_decades_reach_the_minimum(rng):
    stars = np.zeros((48, 48))
    stars[[10, 30, 35], [12, 20, 40]] = 1e6, 2e3, 5e2
    counts = rng.poisson(np.maximum(scipy.signal.fftconvolve(stars, PSF, "same"), 0) + 5)
    options = {"weights": "poisson", "background": 5, "bounds": (0, None)}
    assert error(st.deblur(counts, PSF, 1e-4, **options).x, st.deblur(counts, PSF, 1e-4, rtol=1e-7, **options).x) < 0.01
