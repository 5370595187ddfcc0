import numpy as np
import pylops
import pytest
import scipy.ndimage

import sparsetik as st
from tests.reference import dense, draw

SHAPES = [(7,), (1, 5), (2, 3), (6, 5), (4, 3, 5), (3, 2, 2, 3)]
BOUNDARIES = ["free", "periodic", "zero"]


def operators(shape, boundary):
    spacing = np.linspace(0.5, 2, len(shape))
    yield st.Gradient(shape, spacing=spacing, boundary=boundary)
    yield st.Laplacian(shape, spacing=spacing, boundary=boundary)
    for axis, size in enumerate(shape):
        for order in range(1, size if boundary == "free" else 5):
            yield st.Difference(shape, order, axis, spacing=0.5, boundary=boundary)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_adjoint_gram_sparse_form_and_null_space_agree(shape, boundary):
    for operator in operators(shape, boundary):
        matrix = dense(operator)
        np.testing.assert_allclose(dense(operator.H), matrix.T, atol=1e-12)
        np.testing.assert_allclose(dense(operator.gram()), matrix.T @ matrix, atol=1e-8)
        np.testing.assert_allclose(operator.to_sparse().toarray(), matrix, atol=1e-12)
        if (null_space := operator.null_space()) is not None:
            assert len(null_space) == matrix.shape[1] - np.linalg.matrix_rank(matrix)
            np.testing.assert_allclose(matrix @ null_space.T, 0, atol=1e-9)
        if (transform := operator.transform) is not None:
            x = np.arange(matrix.shape[1]) ** 0.5
            filtered = transform.filter(x, operator.gram_symbol(transform))
            np.testing.assert_allclose(filtered, matrix.T @ matrix @ x, atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_values_match_numpy_and_scipy(shape, rng):
    x = rng.standard_normal(shape)
    for boundary, mode in zip(BOUNDARIES, ("reflect", "wrap", "constant"), strict=True):
        expected = scipy.ndimage.laplace(x, mode=mode)
        np.testing.assert_allclose(st.Laplacian(shape, boundary=boundary) @ x.ravel(), expected.ravel(), atol=1e-12)
        beyond = {"free": -1, "periodic": 0}.get(boundary)
        ends = [0 if beyond is None else np.take(x, [beyond], axis) for axis in range(x.ndim)]
        expected = np.array([np.diff(x, axis=axis, append=end) for axis, end in enumerate(ends)]) / 2
        np.testing.assert_allclose(st.Gradient(shape, spacing=2, boundary=boundary) @ x.ravel(), expected.ravel())
    np.testing.assert_allclose(st.Difference(shape, 2) @ x.ravel(), np.diff(x, 2).ravel())
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 2)])
    np.testing.assert_allclose(st.Difference(shape, 2, boundary="zero") @ x.ravel(), np.diff(padded, 2).ravel())


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(701, 503), (67, 71, 73), (150_001, 2)])
def test_large_arrays_match_pylops_on_many_threads_and_keep_their_type(shape, dtype, rng, threads):
    threads(5)
    ours, peer = st.Gradient(shape), pylops.Gradient(shape, kind="forward", dtype=dtype)
    x = draw(rng, ours.shape[1], dtype)
    result = ours.H @ (ours @ x)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, peer.H @ (peer @ x), atol=200 * np.finfo(dtype).eps)
    np.testing.assert_allclose(ours.gram() @ x, result, atol=200 * np.finfo(dtype).eps)


def test_unsigned_integers_do_not_wrap():
    assert (st.Difference(2) @ np.array([5, 3], np.uint8)).tolist() == [-2]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: st.Gradient((4, 0)), "positive integers"),
        (lambda: st.Gradient((4, 4), spacing=[1, 2, 3]), "each of 2 axes"),
        (lambda: st.Laplacian(4, boundary="mirror"), "'free', 'periodic', 'zero', not 'mirror'"),
        (lambda: st.Difference(3, order=3), "below the axis's length 3"),
        (lambda: st.Difference((3, 3), axis=2), "out of bounds"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
