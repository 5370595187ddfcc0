"""Runs this folder's kernels on threads, and adds up their sums over threads and MPI ranks."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from ...backend.sums import global_sums
from ...backend.threads import run_ranges

#: One number for every entry, or an array with one for each.
Values = Any

_THREADED_FROM = 2**16


def sweep(function: Callable[..., tuple[float, ...]], *arguments: Any) -> list[float]:
    """Run a kernel over its vectors, on threads, and add up what it returns."""
    length = arguments[0].size

    def run(start: int, stop: int) -> tuple[float, ...]:
        return function(*(item[start:stop] if np.ndim(item) else item for item in arguments))

    return totals(run_ranges(run, length, 2 * length)) if length > _THREADED_FROM else global_sums(function(*arguments))


def totals(parts: list[tuple[float, ...]]) -> list[float]:
    return global_sums([sum(column) for column in zip(*parts, strict=True)])


def entry(values: Values, index: Any) -> Any:
    """One of the `Values`. In a kernel, the choice is made when it is compiled."""
    return values[index] if np.ndim(values) else values


@overload(entry, inline="always")
def _compiled_entry(values, index):  # type: ignore[no-untyped-def]  # numba compares the two signatures.
    return (
        (lambda values, index: values[index]) if isinstance(values, numba.types.Array) else lambda values, index: values
    )
