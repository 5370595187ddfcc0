import numpy as np
import pytest
import scipy.signal

import sparsetik as st
from tests.reference import dense, draw

BOUNDARIES = ["unknown", "reflect", "periodic", "zero"]
SIZES = [((9,), (4,)), ((4,), (11,)), ((7, 6), (3, 4)), ((5, 4), (5, 4)), ((6, 5), (1, 3)), ((4, 3, 5), (2, 3, 2))]


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(("shape", "widths"), SIZES)
def test_matches_direct_convolution_with_an_exact_adjoint(shape, widths, boundary, rng):
    psf = rng.random(widths)
    blur = st.Blur(psf, shape, boundary)
    scene = x = draw(rng, blur.domain_shape, complex)
    if boundary != "unknown":
        mode = {"reflect": "symmetric", "periodic": "wrap", "zero": "constant"}[boundary]
        scene = np.pad(x, [((width - 1) // 2, width // 2) for width in widths], mode)
    expected = scipy.signal.convolve(scene, psf, "valid", "direct")
    np.testing.assert_allclose(blur @ x.ravel(), expected.ravel(), atol=1e-12)
    np.testing.assert_allclose(dense(blur.H), dense(blur).T, atol=1e-12)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_delta_at_the_centre_of_an_even_psf_does_not_shift(boundary, rng):
    psf = np.zeros((4, 4))
    psf[2, 2] = 1
    blur = st.Blur(psf, (6, 7), boundary)
    x = rng.random(blur.domain_shape, np.float32)
    blurred = blur @ x.ravel()
    assert blurred.dtype == np.float32
    np.testing.assert_allclose(blurred, x[blur.frame].ravel(), atol=1e-6)
