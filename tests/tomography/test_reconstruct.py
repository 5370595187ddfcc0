import tracemalloc

import numpy as np
import pytest
import scipy.io

import sparsetik as st
from sparsetik.applications.tomography import memory
from sparsetik.applications.tomography.scan import Scan
from sparsetik.applications.tomography.truncation.detection import detect_outside
from tests.tomography.phantoms import BALLS, balls, error, evenly, fan, gaussian, grid, parallel, stack_of_balls

ORBIT = {"source_distance": 60, "detector_distance": 30, "detector_spacing": 1.5}
SMALL = [
    st.ParallelBeam((20, 24), degrees=evenly(30, 180), detectors=24, center=12.2, pixel_size=0.3),
    st.ParallelBeam((9, 10, 10), degrees=evenly(14, 180), detectors=15),
    st.FanBeam((20, 20), degrees=evenly(40, 360), detectors=22, **ORBIT),
    st.ConeBeam((8, 10, 10), degrees=evenly(20, 360), detectors=(9, 14), **ORBIT),
]


def cone(shape=(32, 40, 40), detectors=(36, 44), views=60):
    distances = {"source_distance": 3 * shape[-1], "detector_distance": 3 * shape[-1], "detector_spacing": 2}
    return st.ConeBeam(shape, degrees=evenly(views, 360), detectors=detectors, **distances)


def noisy(scan, share, rng):
    return (scan + share * np.sqrt(np.mean(scan**2)) * rng.normal(size=scan.shape)).astype(np.float32)


def dense_answer(beam, scan, lam, weights=1.0, prior=0.0):
    A, gamma = beam.to_dense(), st.Gradient(beam.domain_shape).to_dense()
    weighted, penalty = A.T * np.ravel(weights), lam**2 * gamma.T @ gamma
    pull = penalty @ np.broadcast_to(prior, beam.domain_shape).ravel()
    return np.linalg.solve(weighted @ A + penalty, weighted @ scan.ravel() + pull).reshape(beam.domain_shape)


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


def test_a_large_weighted_beam_takes_its_views_in_parts(rng):
    beam = st.ParallelBeam((128, 8, 8), degrees=evenly(130, 180), detectors=130)
    factors, x, y = (rng.random(size, np.float32) for size in (beam.shape[0], beam.shape[1], beam.shape[0]))
    weighted, out = beam.with_scaled_rows(factors), y.copy()
    weighted.apply(x, out, 2.0, -1.0)
    assert error(out, 2 * factors * (beam @ x) - y) < 1e-5
    assert error(weighted.H @ y, beam.H @ (factors * y)) < 1e-5


@pytest.mark.parametrize(
    "beam", [parallel(evenly(90, 180), 280, detector_spacing=0.05), fan(evenly(90, 360), 170), cone()]
)
def test_the_magnitude_is_that_of_a_column(beam, rng):
    inner = np.pad(rng.choice([-1.0, 1.0], np.array(beam.domain_shape) - 16), 8).ravel()
    assert beam.magnitude() == pytest.approx(np.linalg.norm(beam @ inner) / np.linalg.norm(inner), rel=0.15)


def excess_error(beam, scan, truth, **options):
    """The automatic λ's error over the least among its neighbours."""
    result = st.reconstruct(scan, beam, **options)
    assert result.status is st.Status.CONVERGED
    others = (st.reconstruct(scan, beam, result.lam * ratio, **options).x for ratio in (0.35, 0.5, 0.7, 1.4, 2, 3))
    return error(result.x, truth) / min(error(x, truth) for x in others)


def finely_sampled(beam, size):
    """Exact line integrals, and the mean of the object over each pixel."""
    fine = balls(beam.replace(shape=tuple(3 * n for n in beam.domain_shape), pixel_size=beam.pixel_size / 3), size)
    blocks = fine[0].reshape([count for n in beam.domain_shape for count in (n, 3)])
    return blocks.mean(axis=tuple(range(1, blocks.ndim, 2))), fine[1]


@pytest.mark.parametrize("beam", [parallel(evenly(120, 180), 136), parallel(evenly(24, 180)), fan(evenly(150, 360))])
@pytest.mark.parametrize("noise", [0, 0.01, 0.05])
def test_the_automatic_lambda_is_nearly_the_best(beam, noise, rng):
    truth, scan = finely_sampled(beam, 4.5)
    assert excess_error(beam, noisy(scan, noise, rng), truth) < 1.1


@pytest.mark.parametrize("noise", [0.002, 0.03])
def test_bounds_and_total_variation_gain_on_a_sample_of_even_parts(noise, rng):
    beam = parallel(evenly(60, 180), 136)
    truth, scan = finely_sampled(beam, 4.5)
    scan = noisy(scan, noise, rng)
    plain, bounded, sharp = (
        st.reconstruct(scan, beam, **extra).x for extra in ({}, {"bounds": (0, None)}, {"penalty": "tv"})
    )
    assert bounded.min() >= 0
    assert max(error(bounded, truth), error(sharp, truth)) < error(plain, truth)


def test_a_few_rows_give_a_cone_its_lambda(rng):
    truth, scan = finely_sampled(cone(), 15)
    assert excess_error(cone(), noisy(scan, 0.05, rng), truth) < 1.1


def test_lambda_is_chosen_where_the_sample_is(rng):
    beam = st.ParallelBeam((12, 48, 48), degrees=evenly(60, 180), detectors=68)
    scan = np.pad(stack_of_balls(beam, 22)[1], ((0, 0), (30, 0), (0, 0))) + rng.normal(0, 1, (60, 42, 68))
    with_air = st.reconstruct(scan, beam.replace(shape=(42, 48, 48))).lam
    assert with_air == pytest.approx(st.reconstruct(scan[:, 30:], beam).lam, rel=0.3)


def test_lambda_follows_the_units(rng):
    beam = parallel(evenly(60, 180), 136)
    scan = noisy(balls(beam, 4.5)[1], 0.02, rng)
    plain = st.reconstruct(scan, beam)
    in_metres = st.reconstruct(
        scan, beam.replace(pixel_size=1e-7, detector_spacing=1e-7), weights=np.full(scan.shape, 1e4)
    )
    assert in_metres.lam == pytest.approx(plain.lam * 1e-6 * 100, rel=0.02)
    assert error(in_metres.x * 1e-6, plain.x) < 5e-3


@pytest.mark.parametrize("detectors", [11, 14, 18, 21])
@pytest.mark.parametrize("side", [9, 16, 25])
def test_an_axis_off_the_middle_gives_the_right_place_and_scale(detectors, side):
    beam = st.ParallelBeam((side, side), degrees=evenly(60, 180), detectors=detectors, center=(detectors - 1) / 2 + 2.3)
    x = st.reconstruct(gaussian(beam, (-0.5, -0.4, 0), 0.8)[1], beam).x
    assert x.sum() == pytest.approx(2 * np.pi * 0.8**2, rel=0.04)
    assert np.sum(grid(beam)[:2, 0] * x, axis=(1, 2)) / x.sum() == pytest.approx([-0.5, -0.4], abs=0.15)


@pytest.mark.parametrize(
    "beam",
    [
        parallel(evenly(120, 180)),
        parallel(evenly(120, 180), center=49.8),
        parallel(evenly(200, 360), 60, center=10.3),
        parallel(evenly(120, 180), 300),
        fan(evenly(180, 360), 100),
    ],
)
@pytest.mark.parametrize("radius", [5.2, 6, 9, 11])
def test_a_sample_wider_than_the_detector_gets_no_bright_rim(beam, radius, rng):
    scan = noisy(balls(beam, 1, np.array([[0, 0, 0, radius, 1]]))[1], 0.002, rng)
    x, distance = st.reconstruct(scan, beam).x, np.hypot(*grid(beam)[:2, 0])
    middle = x[distance < 2].mean()
    assert middle == pytest.approx(1, abs=0.12)
    assert x[(distance > 4.2) & (distance < 4.6)].mean() == pytest.approx(middle, rel=0.05)
    assert np.quantile(x, 0.99) < 1.2 * middle


@pytest.mark.parametrize("size", [22, 34])
def test_a_sample_taller_or_wider_than_a_cone_gets_no_bright_caps(size):
    beam = cone((24, 40, 40), (24, 44))
    x = st.reconstruct(balls(beam, size, BALLS[:1])[1].astype(np.float32), beam).x
    assert x[:, 15:25, 15:25].mean(axis=(1, 2)) == pytest.approx(np.ones(24), abs=0.12)


@pytest.mark.parametrize("side", [8, 33, 128, 300])
def test_a_sample_that_only_fills_the_grid_is_left_to_the_objective(side, rng):
    for beam in (
        st.ParallelBeam((side, side), degrees=evenly(side, 180), detectors=side),
        st.ParallelBeam((side, side + 5), degrees=evenly(20, 180), detectors=2 * side),
        st.FanBeam((side, side), degrees=evenly(90, 360), detectors=side, **ORBIT | {"source_distance": 2 * side}),
    ):
        ramp = np.linspace(1, 2, beam.shape[1])
        for x in np.ones_like(ramp), ramp, rng.random(ramp.size), rng.normal(size=ramp.size):
            assert detect_outside(Scan(beam, (beam @ x).reshape(beam.range_shape))) != "sample"


def test_air_beyond_the_detector_clears_the_corners(rng):
    beam = parallel(evenly(120, 180))
    truth, scan = balls(beam, 4)
    scan, corners = noisy(scan + 0.05, 0.005, rng), np.hypot(*grid(beam)[:2, 0]) > 5.2
    plain, in_air = (st.reconstruct(scan, beam, 0.5, outside=outside) for outside in ("ignore", "air"))
    assert abs(in_air.x[corners].mean()) < abs(plain.x[corners].mean()) / 2
    assert in_air.iterations < plain.iterations / 2
    assert error(in_air.x, truth) < 0.12


def test_a_callback_sees_the_grid_and_can_stop():
    beam, shapes = parallel(evenly(60, 180)), []
    result = st.reconstruct(balls(beam, 4)[1], beam, 0.3, callback=lambda step: not shapes.append(step.x.shape))
    assert (shapes, result.status) == ([(96, 96)], st.Status.STOPPED)


@pytest.mark.parametrize("beam", [*SMALL, parallel([0.0]), parallel([0.0, 90.0], 1)])
def test_a_blank_scan_gives_a_blank_image(beam):
    assert not st.reconstruct(np.zeros(beam.range_shape), beam).x.any()


@pytest.mark.parametrize(
    "beam", [st.ParallelBeam((48, 96, 96), degrees=evenly(90, 180), detectors=136), cone((64, 80, 80), (80, 112), 80)]
)
@pytest.mark.parametrize(("weighted", "count"), [(False, 2), (True, 64)])
def test_a_volume_takes_at_most_eight_volumes_and_four_scans(beam, weighted, count, threads, rng):
    scan = noisy((stack_of_balls if type(beam) is st.ParallelBeam else balls)(beam, 30)[1], 0.02, rng)
    weights = np.exp(-scan / 60) * (rng.random(scan.shape) > 0.001) if weighted else None
    threads(count)
    st.reconstruct(scan, beam, weights=weights, rtol=0.1)
    tracemalloc.start()
    st.reconstruct(scan, beam, weights=weights, rtol=0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 4 * (8 * beam.shape[1] + 4 * beam.shape[0])
    assert peak == pytest.approx(memory.solve_bytes(beam, np.float32, "solve", weighted=weighted), rel=0.15)


@pytest.mark.parametrize("method", [st.reconstruct, st.fbp])
def test_a_job_that_cannot_fit_is_refused_with_its_size(method):
    beam = st.ParallelBeam((20_000,) * 3, degrees=evenly(2000, 180), detectors=20_000)
    with pytest.raises(MemoryError, match=r"needs [\d.]+ TB, but only"):
        method(np.broadcast_to(np.float32(1), beam.range_shape), beam)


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
