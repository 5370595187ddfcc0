"""Takes x and its bounds between the user's units and the objective's."""

from typing import Any

import numpy as np

from ...backend.vectors import Array, combine
from ..parts import Part
from .sweeps import Values


def _rounded_inwards(bound: Array | None, absent: float, dtype: np.dtype[Any]) -> Values:
    """A bound in x's type; one number if it is the same for every unknown."""
    if bound is None:
        return dtype.type(absent)
    exact = bound[:1] if bound.strides == (0,) or (bound == bound[:1]).all() else bound
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    outside = rounded < exact if absent < 0 else rounded > exact
    rounded[outside] = np.nextafter(rounded[outside], dtype.type(-absent))
    return rounded[0] if rounded.size == 1 else rounded


class Units:
    """The user's x is ``prior + unit * (the objective's x)``, except that a bound is met exactly."""

    def __init__(self, part: Part, unit: float, dtype: np.dtype[Any]) -> None:
        self._prior, self._unit, self._dtype = part.prior, unit, dtype
        real = np.finfo(dtype).dtype
        self._given = _rounded_inwards(part.lower, -np.inf, real), _rounded_inwards(part.upper, np.inf, real)
        self.bounded = part.lower is not None
        shift = part.prior if self.bounded and part.prior is not None else 0.0
        #: The lower and the upper bound on the objective's x.
        self.bounds = [np.subtract(bound, shift, dtype=float) / unit for bound in self._given]

    def outward(self, x: Array) -> Array:
        """The user's flat x."""
        out = np.zeros(x.size, self._dtype) if self._prior is None else self._prior.copy()
        combine(out, x.astype(self._dtype, copy=False), self._unit, 1.0)
        if self.bounded:
            for given, bound, reached in zip(self._given, self.bounds, (np.less_equal, np.greater_equal), strict=True):
                np.copyto(out, given, where=reached(x, np.asarray(bound, x.dtype)) | reached(out, given))
        return out
