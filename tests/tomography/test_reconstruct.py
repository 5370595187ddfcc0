import numpy as np
import pytest
import scipy.io
import scipy.sparse.linalg

import sparsetik as st
from tests.reference import error, tikhonov
from tests.tomography.phantoms import balls, cone, evenly, gaussian, grid, noisy, parallel

ORBIT = {"source_distance": 60, "detector_distance": 30, "detector_spacing": 1.5}
SMALL = [
    st.ParallelBeam((20, 24), degrees=evenly(30, 180), detectors=24, center=12.2, pixel_size=0.3),
    st.ParallelBeam((9, 10, 10), degrees=evenly(14, 180), detectors=15),
    st.FanBeam((20, 20), degrees=evenly(40, 360), detectors=22, **ORBIT),
    st.ConeBeam((8, 10, 10), degrees=evenly(20, 360), detectors=(9, 14), **ORBIT),
]


def dense_answer(beam, scan, lam, weights=1.0, prior=0.0):
    gamma, prior = st.Gradient(beam.domain_shape).to_dense(), np.broadcast_to(prior, beam.domain_shape).ravel()
    return tikhonov(beam.to_dense(), scan.ravel(), lam, gamma, np.ravel(weights), prior)


@pytest.mark.parametrize("beam", SMALL)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_given_lambda_gives_the_dense_answer(beam, dtype, rng):
    scan = noisy(beam @ rng.random(beam.shape[1]), 0.01, rng).astype(dtype)
    result = st.reconstruct(scan, beam, 1.5)
    assert (result.x.shape, result.x.dtype, result.converged) == (beam.domain_shape, dtype, True)
    assert error(result.x, dense_answer(beam, scan, 1.5)) < 1e-3


@pytest.mark.parametrize("beam", SMALL)
def test_weights_a_mask_and_a_prior_count_as_in_the_objective(beam, rng):
    scan = noisy(beam @ rng.random(beam.shape[1]), 0.01, rng).reshape(beam.range_shape)
    weights, prior = rng.uniform(50, 200, scan.shape), rng.random(beam.domain_shape)
    dead, masked = rng.random((2, *scan.shape)) < 0.05
    given = np.ma.array(np.where(dead | masked, np.nan, scan), mask=masked)
    result = st.reconstruct(given, beam, 12, weights=weights * ~dead, prior=prior, x0=5)
    assert result.x.dtype == np.float32
    assert error(result.x, dense_answer(beam, scan, 12, weights * ~(dead | masked), prior)) < 1e-3
    assert np.isnan(given.data[dead]).all()


@pytest.mark.parametrize(
    "beam",
    [
        st.ParallelBeam((128, 128), degrees=evenly(128, 180), detectors=108),
        st.ParallelBeam((128, 128), degrees=evenly(128, 180), detectors=128),
        st.ParallelBeam((128, 128), degrees=evenly(16, 180), detectors=182),
        cone((24, 24, 24), (18, 36), 30),
    ],
)
def test_a_good_start_does_not_hide_the_error_that_the_rays_miss(beam, rng):
    size = 0.52 * min(beam.domain_shape[-1], *beam.range_shape[1:])
    scan, lam = noisy(balls(beam, size)[1], 0.01, rng).astype(float).ravel(), 0.6 * beam.magnitude()
    gradient, start = st.Gradient(beam.domain_shape), st.fbp(scan, beam, window="hann").ravel()
    normal = beam.H @ beam + lam**2 * gradient.H @ gradient
    exact = scipy.sparse.linalg.cg(normal, beam.H @ scan, start, rtol=1e-8)[0]
    for rtol in 1e-2, 3e-3, 1e-3:
        assert error(st.solve(beam, scan, lam, gamma=gradient, x0=start, rtol=rtol).x, exact) < rtol
        assert error(st.reconstruct(scan, beam, lam, outside="ignore", rtol=rtol).x, exact) < rtol


@pytest.mark.parametrize("detectors", [11, 14, 18, 21])
@pytest.mark.parametrize("side", [9, 16, 25])
def test_an_axis_off_the_middle_gives_the_right_place_and_scale(detectors, side):
    beam = st.ParallelBeam((side, side), degrees=evenly(60, 180), detectors=detectors, center=(detectors - 1) / 2 + 2.3)
    x = st.reconstruct(gaussian(beam, (-0.5, -0.4, 0), 0.8)[1], beam).x
    assert x.sum() == pytest.approx(2 * np.pi * 0.8**2, rel=0.04)
    assert np.sum(grid(beam)[:2, 0] * x, axis=(1, 2)) / x.sum() == pytest.approx([-0.5, -0.4], abs=0.15)


def test_a_callback_sees_the_grid_and_can_stop():
    beam, shapes = parallel(evenly(60, 180)), []
    result = st.reconstruct(balls(beam, 4)[1], beam, 0.3, callback=lambda step: not shapes.append(step.x.shape))
    assert (shapes, result.status) == ([(96, 96)], st.Status.STOPPED)


@pytest.mark.parametrize("beam", [*SMALL, parallel([0.0]), parallel([0.0, 90.0], 1)])
def test_a_blank_scan_gives_a_blank_image(beam):
    assert not st.reconstruct(np.zeros(beam.range_shape), beam).x.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sinogram": np.ones((24, 30))}, r"\(24, 30\), but the beam's \(angle, column\) is \(30, 24\)"),
        ({"sinogram": np.full((30, 24), np.inf)}, r"sinogram\[0, 0\] is inf.*weight 0"),
        ({"sinogram": np.ones((30, 24), complex)}, "real numbers"),
        ({"beam": np.eye(3)}, "sparsetik.solve takes any other projector"),
        ({"weights": np.ones(5)}, "weights"),
        ({"weights": -np.ones((30, 24))}, "negative"),
        ({"weights": np.zeros((30, 24))}, "no data are left"),
        ({"prior": np.ones((24, 20))}, r"grid is \(20, 24\)"),
        ({"x0": 1j}, "x0 must be real"),
        ({"outside": "vacuum"}, "'air'"),
        ({"lamda": 1}, "lamda"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        st.reconstruct(**{"sinogram": np.ones((30, 24)), "beam": SMALL[0]} | changes)


def test_sixty_views_of_the_helsinki_disc(data):
    scan = scipy.io.loadmat(data / "ct/htc2022_ta_full.mat", simplify_cells=True)["CtDataFull"]
    reference = scipy.io.loadmat(data / "ct/htc2022_ta_full_recon_fbp.mat")["reconFullFbp"]
    beam = st.FanBeam(
        (512, 512),
        degrees=scan["parameters"]["angles"][0:720:12],
        detectors=560,
        source_distance=410.66,
        detector_distance=553.74 - 410.66,
        detector_spacing=0.2,
        pixel_size=0.1483223,
    )
    assert error(st.reconstruct(scan["sinogram"][0:720:12], beam).x * beam.pixel_size, reference) <= 0.122


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_scale_of_the_data_does_not_matter(scale, rng):
    beam = parallel(evenly(40, 180))
    scan = noisy(balls(beam, 8)[1], 0.01, rng)
    assert (
        error(st.reconstruct(scan * np.float32(scale), beam).x / np.float32(scale), st.reconstruct(scan, beam).x) < 0.01
    )
