import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, cg

from sparsetik.operators.beams import ConeBeam
from sparsetik.operators.transforms import Transform
from tests.tomography.phantoms import balls, cone, evenly, fan, parallel


@pytest.mark.parametrize("kind", ["cosine", "fourier"])
@pytest.mark.parametrize(
    "beam",
    [
        parallel(evenly(200, 180), 280, detector_spacing=0.05),
        fan(evenly(300, 360), 170),
        ConeBeam(
            (16, 48, 48),
            degrees=evenly(150, 360),
            detectors=(40, 72),
            source_distance=600,
            detector_distance=600,
            detector_spacing=(2, 4),
            pixel_size=2,
        ),
    ],
)
def test_the_symbol_has_the_scale_of_the_normal_operator(beam, kind, rng):
    transform = Transform(kind, beam.domain_shape)
    frequency = np.sqrt(sum(axis**2 for axis in transform.frequencies()))
    for low, high in (0, 0.01), (0.1, 0.3), (0.4, 0.8):
        x = transform.filter(rng.normal(size=beam.shape[1]), (low <= frequency) & (frequency < high))
        predicted = x @ transform.filter(x, beam.gram_symbol(transform))
        assert predicted == pytest.approx(np.linalg.norm(beam @ x) ** 2, rel=0.3)


@pytest.mark.parametrize(
    ("degrees", "lam", "share"),
    [
        (evenly(150, 180), 0.4, 0.4),
        (evenly(24, 180), 0.1, 0.7),
        (evenly(8, 180), 0.1, 0.9),
        (evenly(60, 120) - 60, 0.4, 0.5),
    ],
)
def test_the_symbol_saves_steps_even_with_few_views_or_a_short_arc(degrees, lam, share):
    beam = parallel(degrees, 136)
    transform = Transform("cosine", beam.domain_shape)
    penalty = lam**2 * sum(4 * np.sin(axis / 2) ** 2 for axis in transform.frequencies())
    gains = 1 / (beam.gram_symbol(transform) + penalty)
    shape = beam.shape[1], beam.shape[1]
    normal = LinearOperator(shape, lambda x: beam.H @ (beam @ x) + transform.filter(x, penalty), dtype=float)
    right_side = beam.H @ balls(beam, 4.5)[1].ravel()

    def steps(preconditioner):
        iterates = []
        answer, _ = cg(normal, right_side, rtol=1e-7, M=preconditioner, callback=lambda x: iterates.append(x.copy()))
        return np.argmax(np.linalg.norm(iterates - answer, axis=1) < 1e-3 * np.linalg.norm(answer)) + 1

    assert steps(LinearOperator(shape, lambda x: transform.filter(x, gains), dtype=float)) <= share * steps(None)


@pytest.mark.parametrize(
    "beam", [parallel(evenly(90, 180), 280, detector_spacing=0.05), fan(evenly(90, 360), 170), cone()]
)
def test_the_magnitude_is_that_of_a_column(beam, rng):
    inner = np.pad(rng.choice([-1.0, 1.0], np.array(beam.domain_shape) - 16), 8).ravel()
    assert beam.magnitude() == pytest.approx(np.linalg.norm(beam @ inner) / np.linalg.norm(inner), rel=0.15)
