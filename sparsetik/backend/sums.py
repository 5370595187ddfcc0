"""Sums over vectors that may be split among MPI ranks. In a serial solve they pass straight through.

Inside `with deferring:` a sum comes back as a `DeferredSum`, and all of those travel in one message when the first is
read. A solver that orders its reads well thus needs few reductions, with no code of its own for MPI.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol


class Adder(Protocol):
    """Adds up numbers over the ranks."""

    def deferred_sum(self, value: float) -> "DeferredSum": ...


class DeferredSum:
    """A sum that is not known yet. It can be added to, negated, and read with `float`."""

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read

    def __float__(self) -> float:
        return self._read()

    def __add__(self, other: Any) -> "DeferredSum":
        return DeferredSum(lambda: float(self) + float(other))

    __radd__ = __add__

    def __neg__(self) -> "DeferredSum":
        return DeferredSum(lambda: -float(self))


class _State(threading.local):
    #: The ranks among which every long vector is split, if they are.
    splitting: Adder | None = None
    #: How many `with deferring:` blocks are open.
    deferring = 0


state = _State()


class _Deferring:
    """Not a generator's context manager, which would cost a microsecond in every step of a serial solve."""

    def __enter__(self) -> None:
        state.deferring += 1

    def __exit__(self, *_: object) -> None:
        state.deferring -= 1


deferring = _Deferring()


def global_sum(ranks: Adder, value: float) -> Any:
    """The sum of `value` over the ranks."""
    total = ranks.deferred_sum(value)
    return total if state.deferring else float(total)


def global_sums(sums: Iterable[float]) -> list[float]:
    """Some sums over this rank's part of a long vector, made to cover every part in one reduction."""
    if (ranks := state.splitting) is None:
        return list(sums)
    return list(map(float, [ranks.deferred_sum(value) for value in sums]))


@contextmanager
def split_among(ranks: Adder | None) -> Iterator[None]:
    """Within this, the vector operations add up over `ranks`; with None they see only this rank's part."""
    outer, state.splitting = state.splitting, ranks
    try:
        yield
    finally:
        state.splitting = outer


class LaggedSum:
    """Gives a slowly changing sum from the step before, where waiting for this step's would cost a reduction."""

    def __init__(self) -> None:
        self._previous: tuple[DeferredSum, float] | None = None

    def __call__(self, value: Any, scale: float = 1.0) -> float:
        """`value`, or an estimate of it. Only its ratio to `scale` need change slowly."""
        if type(value) is float:
            return value
        previous, self._previous = self._previous, (value, scale)
        return float(previous[0]) * scale / previous[1] if previous and previous[1] else float(value)
