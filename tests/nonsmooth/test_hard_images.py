"""Images on which a stopping rule or the automatic λ is easily misled."""

import numpy as np
import pytest
import scipy.optimize
import scipy.signal

import sparsetik as st
from tests.nonsmooth.reference import blurred
from tests.reference import dense, error

SCENE, PSF = st.gallery.phantom(64), st.gaussian_psf(1.5)


def test_denoising_by_total_variation_removes_noise(rng):
    image = SCENE + 0.05 * rng.standard_normal(SCENE.shape)
    assert error(st.deblur(image, [[1]], penalty="tv").x, SCENE) < 0.6 * error(image, SCENE)


def test_a_pedestal_does_not_hide_the_edges(rng):
    image = scipy.signal.fftconvolve(SCENE, PSF, "same") + 0.01 * rng.standard_normal(SCENE.shape)
    plain, raised = (st.deblur(image + level, PSF, 0.05, penalty="tv").x - level for level in (0, 1000))
    assert error(raised, plain) < 0.02


@pytest.mark.parametrize("options", [{"penalty": "tv"}, {"penalty": "tv", "bounds": (0, 255)}, {"bounds": (0, 255)}])
def test_a_flat_image_stays_flat_and_is_seen_to_be_optimal(options):
    result = st.deblur(np.full((30, 30, 3), 200, np.uint8), np.ones((5, 5)), **options)
    np.testing.assert_allclose(result.x, 200, rtol=1e-4)
    assert result.optimality < 1e-4


def test_an_answer_that_a_large_lambda_flattens_is_seen_to_be_optimal(rng):
    image = rng.random((40, 40))
    result = st.deblur(image, [[1]], 30.0, penalty="tv")
    np.testing.assert_allclose(result.x, image.mean(), rtol=1e-3)
    assert result.optimality < 5e-3


@pytest.mark.parametrize(("lam", "noise", "hidden"), [(1e-3, 0, 0), (3e-3, 0.003, 0), (0.1, 0.01, 16)])
@pytest.mark.parametrize("pedestal", [0, 0.5])
def test_parts_that_the_data_hardly_see_are_not_left_behind(rng, iterations_only, lam, noise, hidden, pedestal):
    psf = np.eye(7) / 7
    image, _ = blurred(rng, st.gallery.phantom(44)[3:-3, 6:] + pedestal, psf, noise)
    mask = np.indices(image.shape)[1] < hidden
    blur = st.Blur(psf, image.shape)
    stack = np.vstack([dense(blur)[~mask.ravel()], lam * dense(st.Gradient(blur.domain_shape))])
    factor = np.linalg.cholesky(stack.T @ stack)
    right = np.linalg.solve(factor, stack[: (~mask).sum()].T @ image[~mask])
    exact = scipy.optimize.nnls(factor.T, right, maxiter=10**5)[0].reshape(blur.domain_shape)[blur.frame]
    assert error(st.deblur(image, psf, lam, bounds=(0, None), mask=mask if hidden else None).x, exact) < 4e-3


def test_photon_weights_that_span_decades_reach_the_minimum(rng):
    stars = np.zeros((48, 48))
    stars[[10, 30, 35], [12, 20, 40]] = 1e6, 2e3, 5e2
    counts = rng.poisson(np.maximum(scipy.signal.fftconvolve(stars, PSF, "same"), 0) + 5)
    options = {"weights": "poisson", "background": 5, "bounds": (0, None)}
    assert error(st.deblur(counts, PSF, 1e-4, **options).x, st.deblur(counts, PSF, 1e-4, rtol=1e-7, **options).x) < 0.01


@pytest.mark.parametrize("options", [{"penalty": "l1", "lam": 5.0}, {"penalty": "tv", "lam": 0.1, "bounds": (0, None)}])
def test_an_answer_of_zero_is_reached(rng, options):
    result = st.deblur(-1 - rng.random((60, 60)), PSF, maxiter=1000, **options)
    assert result.converged
    assert not result.x.any()
