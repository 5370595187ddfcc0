"""The proximal terms' share of an ADMM step, in one pass over memory."""

from typing import Any

import numpy as np

from ...backend.compilation import kernel
from ...backend.threads import run_ranges
from ...backend.vectors import Array
from .sweeps import Values, entry, totals

_BLOCK = 1024  # Groups at a time, so that the inner loops vectorise and stay in the first-level cache.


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
            threshold = entry(thresholds, np.uint64(first + i))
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
    """One step of ADMM for a sum of lengths, whose groups are the columns. See `ProximalTerm.admm_step`."""
    return totals(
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
    """One step of ADMM for magnitudes and bounds. See `ProximalTerm.admm_step`."""
    value = gap = 0.0
    for i in range(image.size):
        s = state[i] + relaxation * (image[i] - split[i])
        reach = step * entry(thresholds, i)
        new = min(max(s - min(max(s, -reach), reach), entry(lower, i)), entry(upper, i))
        value += entry(thresholds, i) * abs(new)
        gap += (image[i] - new) ** 2
        state[i], split[i], image[i] = s, new, image[i] - new + (s - new)
    return value, gap
