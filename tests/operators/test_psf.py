import numpy as np
import pytest
from scipy.stats import norm

from sparsetik.operators.psf import disk_psf, gaussian_psf, motion_psf

MAKERS = [gaussian_psf, disk_psf, motion_psf, lambda length: motion_psf(length, 37)]


def offsets(psf):
    return np.indices(psf.shape) - np.reshape(psf.shape, (-1, 1, 1)) // 2


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("size", [0.01, 0.5, 1, 2.5, 4, 7.3])
def test_is_odd_centred_and_sums_to_one(make, size):
    psf = make(size)
    assert all(side % 2 for side in psf.shape)
    assert psf.min() >= 0
    assert psf.sum() == pytest.approx(1)
    np.testing.assert_allclose(psf, np.flip(psf), atol=1e-14)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("size", [0, -1, np.nan, np.inf])
def test_bad_size_is_refused(make, size):
    with pytest.raises(ValueError, match="positive number of pixels"):
        make(size)


def test_gaussian_is_each_pixels_probability():
    psf = gaussian_psf(1.3, ndim=1)
    centres = np.arange(len(psf)) - len(psf) // 2
    np.testing.assert_allclose(psf, norm.cdf(centres + 0.5, scale=1.3) - norm.cdf(centres - 0.5, scale=1.3), 1e-4)


def test_gaussian_takes_a_width_for_each_axis():
    psf = gaussian_psf((3, 1))
    variances = (psf * offsets(psf) ** 2).sum(axis=(1, 2))
    np.testing.assert_allclose(variances, np.array([9, 1]) + 1 / 12, rtol=2e-3)
    assert gaussian_psf(1, ndim=3).shape == (9, 9, 9)


@pytest.mark.parametrize("radius", [0.6, 2, 3.7])
def test_disk_matches_counted_points(radius):
    psf = disk_psf(radius)
    side, fine = len(psf), 200
    points = (np.arange(side * fine) + 0.5) / fine - side / 2
    inside = np.hypot(points, points[:, None]) < radius
    areas = inside.reshape(side, fine, side, fine).mean(axis=(1, 3))
    np.testing.assert_allclose(psf * np.pi * radius**2, areas, atol=1e-3)


def test_motion_along_an_axis_is_a_box():
    np.testing.assert_allclose(motion_psf(9), np.full((1, 9), 1 / 9))
    np.testing.assert_allclose(motion_psf(9, 90), np.full((9, 1), 1 / 9))


@pytest.mark.parametrize("degrees", [20, 45, 120, -70])
def test_motion_has_its_length_and_direction(degrees):
    psf = motion_psf(25, degrees)
    rows, columns = offsets(psf)
    variances, directions = np.linalg.eigh(np.cov(columns.ravel(), -rows.ravel(), aweights=psf.ravel(), ddof=0))
    assert np.sqrt(12 * variances[1]) == pytest.approx(25, rel=0.01)
    assert directions[1, 1] / directions[0, 1] == pytest.approx(np.tan(np.radians(degrees)), rel=0.01)
