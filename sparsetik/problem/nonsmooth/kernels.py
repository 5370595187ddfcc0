"""Fused passes over long vectors. Every sum that does not go through the backend goes through `sweep`."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from ...backend.compilation import kernel
from ...backend.sums import global_sums
from ...backend.threads import run_ranges
from ...backend.vectors import Array

#: One number for every entry, or an array with one for each.
Values = Any

_BLOCK = 1024


def sweep(function: Callable[..., tuple[float, ...]], *arguments: Any) -> list[float]:
    """Run a kernel over the last axis of its arrays, on threads, and add up what it returns."""
    length = arguments[0].shape[-1]

    def run(start: int, stop: int) -> tuple[float, ...]:
        return function(*(item[start:stop] if np.ndim(item) else item for item in arguments))

    return _totals(run_ranges(run, length, 2 * length)) if length > 2**16 else global_sums(function(*arguments))


def _totals(parts: list[tuple[float, ...]]) -> list[float]:
    return global_sums([sum(column) for column in zip(*parts, strict=True)])


def _at(values: Values, index: Any) -> Any:
    return values[index] if np.ndim(values) else values


@overload(_at, inline="always")
def _compiled_at(values, index):  # type: ignore[no-untyped-def]  # numba compares the two signatures.
    return (
        (lambda values, index: values[index]) if isinstance(values, numba.types.Array) else lambda values, index: values
    )


@kernel
def _shrink_groups(
    start: int, stop: int, image: Array, state: Array, split: Array, thresholds: Values, step: Any, relaxation: Any
) -> tuple[float, float]:
    value = gap = 0.0
    scratch = np.zeros((3, _BLOCK), type(step))
    zero, one, tiny = type(step)(0), type(step)(1), type(step)(1e-30)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        factors, lengths, gaps = scratch[0], scratch[1], scratch[2]
        scratch[:] = 0
        for row in range(len(image)):
            g, s, z = image[row, first:], state[row, first:], split[row, first:]
            for i in range(count):
                s[i] += relaxation * (g[i] - z[i])
                factors[i] += s[i].real * s[i].real + s[i].imag * s[i].imag
                lengths[i] += g[i].real * g[i].real + g[i].imag * g[i].imag
        for i in range(count):
            threshold = _at(thresholds, np.uint64(first + i))
            factors[i] = max(one - step * threshold / (np.sqrt(factors[i]) + tiny), zero)
            value += threshold * np.sqrt(lengths[i])
        for row in range(len(image)):
            g, s, z = image[row, first:], state[row, first:], split[row, first:]
            for i in range(count):
                new = factors[i] * s[i]
                apart = g[i] - new
                gaps[i] += apart.real * apart.real + apart.imag * apart.imag
                z[i], g[i] = new, apart + (s[i] - new)
        for i in range(count):
            gap += gaps[i]
    return value, gap


def shrink_groups(image: Array, state: Array, split: Array, *settings: Values) -> list[float]:
    """One step of splitting for a sum of lengths, whose groups are the columns. See `Piece.advance`."""
    return _totals(
        run_ranges(
            lambda start, stop: _shrink_groups(start, stop, image, state, split, *settings),
            image.shape[1],
            2 * image.size,
        )
    )


@kernel
def shrink_and_clip(
    image: Array,
    state: Array,
    split: Array,
    thresholds: Values,
    lower: Values,
    upper: Values,
    step: Any,
    relaxation: Any,
) -> tuple[float, float]:
    """One step of splitting for magnitudes and bounds. See `Piece.advance`."""
    value = gap = 0.0
    for i in range(image.size):
        s = state[i] + relaxation * (image[i] - split[i])
        reach = step * _at(thresholds, i)
        new = min(max(s - min(max(s, -reach), reach), _at(lower, i)), _at(upper, i))
        value += _at(thresholds, i) * abs(new)
        gap += (image[i] - new) ** 2
        state[i], split[i], image[i] = s, new, image[i] - new + (s - new)
    return value, gap


@kernel
def fit_data(image: Array, state: Array, roots: Array, data: Array, rho: Any, relaxation: Any) -> tuple[float]:
    """One step of splitting for ‖roots × image − data‖², which it returns. `image` becomes the pull on it."""
    misfit = 0.0
    for i in range(image.size):
        root, s = roots[i], state[i]
        gain = root / (root * root + rho)
        s += relaxation * (image[i] - s + gain * (root * s - data[i]))
        misfit += (root * image[i] - data[i]) ** 2
        multiplier = gain * (root * s - data[i])
        state[i], image[i] = s, image[i] - s + multiplier + multiplier
    return (misfit,)


@kernel
def least_subgradient(
    out: Array, x: Array, gradient: Array, scales: Values, thresholds: Values, lower: Values, upper: Values
) -> tuple[float, float, float]:
    """Overwrite `out` with the shortest subgradient v at x.

    Returns vᵀSv and vᵀS(the old `out`) for the diagonal S of `scales`, and the sum of thresholded magnitudes.
    """
    square = overlap = value = 0.0
    for i in range(x.size):
        threshold = _at(thresholds, i)
        upwards = gradient[i] + (threshold if x[i] >= 0 else -threshold)
        downwards = gradient[i] + (threshold if x[i] > 0 else -threshold)
        v = upwards if (upwards < 0) & (x[i] < _at(upper, i)) else 0.0
        v = downwards if (downwards > 0) & (x[i] > _at(lower, i)) else v
        square += v * v * _at(scales, i)
        overlap += v * out[i] * _at(scales, i)
        value += threshold * abs(x[i])
        out[i] = v
    return square, overlap, value


@kernel
def turn(
    direction: Array,
    x: Array,
    slope: Array,
    scales: Values,
    thresholds: Values,
    lower: Values,
    upper: Values,
    keep: float,
) -> tuple[float, float]:
    """Set ``direction = keep * direction − scales * slope``, but leave a corner only downhill.

    Returns the slope along it, and its square in the inner product of 1 / scales.
    """
    along = square = 0.0
    for i in range(x.size):
        p = keep * direction[i] - _at(scales, i) * slope[i]
        corner = (x[i] <= _at(lower, i)) | (x[i] >= _at(upper, i)) | ((x[i] == 0) & (_at(thresholds, i) > 0))
        p = 0.0 if corner & (p * slope[i] >= 0) else p
        direction[i] = p
        along += p * slope[i]
        square += p * p / _at(scales, i)
    return along, square


@kernel
def move(
    out: Array,
    x: Array,
    direction: Array,
    slope: Array,
    thresholds: Values,
    lower: Values,
    upper: Values,
    length: float,
) -> tuple[float, float]:
    """Set `out` to x + length × direction, with each entry stopped at its first corner.

    Returns how many were stopped, and the slope along the whole move.
    """
    stopped = along = 0.0
    for i in range(x.size):
        free = x[i] + length * direction[i]
        new = 0.0 if (free * x[i] < 0) & (_at(thresholds, i) > 0) else free
        new = min(max(new, _at(lower, i)), _at(upper, i))
        stopped += new != free
        along += (new - x[i]) * slope[i]
        out[i] = new
    return stopped, along
