"""The one place where steps are counted, recorded, shown, and passed to the user's callback."""

import math
import sys
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..backend.replay import recording_in, step_log
from ..backend.vectors import Array
from .result import History, Status

_QUIET_SECONDS = 1.0


class Iterate:
    """What a callback receives after each step. It stops the solve by returning True or raising StopIteration.

    Attributes
    ----------
    iterations : int
    lam : float
        The λ in force, which changes during a search.
    objective : float
    error : float
        The estimated relative error of `x` for that λ; NaN while the hybrid method searches.
    """

    def __init__(self, iterations: int, lam: float, objective: float, error: float, x: Callable[[], Array]) -> None:
        self.iterations, self.lam, self.objective, self.error, self._x = iterations, lam, objective, error, x

    @cached_property
    def x(self) -> Array:
        """A copy of the iterate, formed when first read, which must be inside the callback."""
        return self._x()

    def expire(self) -> None:
        def too_late() -> Array:
            raise RuntimeError("an iterate's x can only be read inside the callback")

        self._x = too_late

    def __repr__(self) -> str:
        return f"step {self.iterations}: λ = {self.lam:.4g}, objective = {self.objective:.6g}, error = {self.error:.2g}"


def asks_to_stop(callback: Callable[[Iterate], Any], iterate: Iterate) -> bool:
    try:
        answer = callback(iterate)
    except StopIteration:
        return True
    return isinstance(answer, bool | np.bool_) and bool(answer)


class ProgressBar:
    """Shows the digits gained towards `rtol`. Unasked, it appears only on long work in a terminal or notebook."""

    def __init__(self, wanted: bool | None, rtol: float) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        delay = 0 if wanted else _QUIET_SECONDS if wanted is None and watched else math.inf
        self._due, self.may_show = time.monotonic() + delay, delay < math.inf
        self._digits = max(-math.log10(max(rtol, 1e-16)), 1.0)
        self._bar: Any = None
        self._steps = 0

    def show(self, lam: float, error: float) -> None:
        self._steps += 1
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{percentage:3.0f}%|{bar}| {elapsed}, {desc}"
            self._bar = tqdm(total=1.0, bar_format=layout, leave=False)
        self._bar.n = min(max(-math.log10(error) / self._digits, 0), 1) if error > 0 else 0
        state = "choosing λ" if math.isnan(error) else f"error {error:.0e}"
        self._bar.set_description_str(f"step {self._steps}, λ = {lam:.3g}, {state}")
        self._due = time.monotonic() + 0.1

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class Checkpointing(NamedTuple):
    """The writer of checkpoints, the column that a monitor follows, and how to get the user's flat x."""

    checkpointer: Any
    column: int
    flat: Callable[[Array], Array]


class Monitor:
    """Follows the steps on one right-hand side, and converts from the system's units to the user's."""

    def __init__(
        self,
        callback: Callable[[Iterate], Any] | None,
        bar: ProgressBar,
        restore: Callable[[Array], Array],
        lam_unit: float,
        residual_unit: float,
        checkpointing: Checkpointing | None = None,
    ) -> None:
        self._checkpointing = checkpointing
        self._callback, self._bar, self._restore = callback, bar, restore
        self._lam_unit, self._objective_unit = lam_unit, residual_unit * residual_unit
        self._rows: list[tuple[float, float, float]] = []
        self.limit: float = math.inf
        #: A step, and the error that must have been reached by then if the steps are to go on.
        self.milestone = math.inf, 0.0
        #: Why the steps must end, once they must.
        self.halt: Status | None = None

    def record(self, lam: float, objective: float, error: float, x: Callable[[], Array]) -> bool:
        """Note a step, and return whether it must be the last."""
        row = lam * self._lam_unit, objective * self._objective_unit, error
        self._rows.append(row)
        if self._bar.may_show:
            self._bar.show(row[0], error)
        if self.steps >= self.limit or (self.steps >= self.milestone[0] and error > self.milestone[1]):
            self.halt = Status.MAXITER
        if self._callback is not None and not (self._checkpointing and self._checkpointing.checkpointer.replaying):
            iterate = Iterate(len(self._rows), *row, lambda: self._restore(x()))
            with recording_in(None):
                if asks_to_stop(self._callback, iterate):
                    self.halt = Status.STOPPED
            iterate.expire()
        if self._checkpointing:
            checkpointer, column, flat = self._checkpointing
            checkpointer.follow(column, None if math.isnan(error) else lambda: flat(x()))
            checkpointer.tick(self.halt is not None)
            checkpointer.follow(column, None)
        return self.halt is not None

    @property
    def steps(self) -> int:
        return len(self._rows)

    def beat(self, lam: float) -> None:
        """Show a sign of life from work that is not a step on the data."""
        self._bar.show(lam * self._lam_unit, math.nan)
        if self._checkpointing and self.halt is None:
            self._checkpointing.checkpointer.tick(False)

    def finished(self, x: Array) -> Array:
        """The column's solution, which every later checkpoint will hold."""
        if self._checkpointing and self.halt is None:
            (checkpointer, column, flat), log = self._checkpointing, step_log("solution")
            checkpointer.follow(column, lambda: flat(x), log)
            log.track("x", x)
        return x

    def history(self) -> History:
        return History(*np.array(self._rows).reshape(-1, 3).T)
