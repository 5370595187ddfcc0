import numpy as np
import pytest
import scipy.sparse

import sparsetik as st
from tests.reference import error
from tests.tomography.phantoms import (
    balls,
    cone,
    evenly,
    fan,
    noisy,
    parallel,
    stack_of_balls,
)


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


def test_a_preconditioner_for_the_whole_volume_leaves_the_few_rows_alone(rng):
    beam = st.ParallelBeam((9, 24, 24), degrees=evenly(30, 180), detectors=34)
    scan = noisy(stack_of_balls(beam, 11)[1], 0.02, rng)
    own = st.reconstruct(scan, beam, preconditioner=scipy.sparse.identity(beam.shape[1]))
    assert error(own.x, st.reconstruct(scan, beam).x) < 2e-3
