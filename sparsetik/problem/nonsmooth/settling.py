"""How far an iterate is from the limit, judged from how it has been moving."""

import math
from collections.abc import Callable

import numpy as np

from ...backend.vectors import Array, combine, dot, norm

_SHORTEST, _GROWTH = 4, 0.15  # A window's steps, and their least share of all steps so far.
_SLOWEST = 0.85  # From one window to the next, a move is taken to shrink at least to this share.


class Settling:
    """Measures the move over windows of growing length, and sums the series that the moves suggest.

    A single step says little, because these methods can crawl or circle. `visible` picks what the user sees of x.
    """

    def __init__(self, visible: Callable[[Array], Array] = np.asarray) -> None:
        self._visible, self._window = visible, _SHORTEST

    def restart(self, x: Array) -> None:
        """Begin a solve at x. The windows keep their length: a warm start does not make the crawl any faster."""
        self._mark = self._visible(x).flatten()
        self._steps = self._marked_at = 0
        self._move = 0.0
        #: The estimated relative error, as of the end of the last window.
        self.error = 1.0

    def is_due(self) -> bool:
        """Count a step, and say whether it ends a window."""
        self._steps += 1
        self._window = max(self._window, math.ceil(_GROWTH * self._steps))
        return self._steps - self._marked_at >= self._window

    def contrast(self, x: Array) -> float:
        """The share of x's norm that is not its mean."""
        seen = self._visible(x).flatten()
        size, ones = norm(seen), np.ones_like(seen)
        return math.sqrt(combine(seen, ones, -dot(ones, seen) / dot(ones, ones), 1.0)) / size if size else 1.0

    def measure(self, x: Array, least_size: float = 0.0) -> float:
        """End the window at x, and return the error."""
        seen = self._visible(x).flatten()
        move = math.sqrt(combine(self._mark, seen, 1.0, -1.0))
        ratio = min(max(move / self._move, 0.5), _SLOWEST) if self._move else _SLOWEST
        size = max(norm(seen), least_size)
        self.error = min(move * ratio / (1 - ratio) / size, 1.0) if size else float(move > 0)
        self._mark, self._marked_at, self._move = seen, self._steps, move
        return self.error
