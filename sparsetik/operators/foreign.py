"""Users' operators: wrapped so that what they return is checked, and tested for a true adjoint."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from ..backend.vectors import Array, working_dtype
from .base import Operator, check_finite
from .warn import warn

_REFUSED_MISMATCH = 0.05


class AdjointWarning(UserWarning):
    """An operator's `rmatvec` is close to the adjoint of its `matvec`, but not equal to it."""


class ForeignOperator(Operator):
    """Anything that `scipy.sparse.linalg.aslinearoperator` takes."""

    def __init__(self, operator: Any, name: str) -> None:
        self._operator = aslinearoperator(operator)
        self._name = name
        self._products = 0
        rows, columns = map(int, self._operator.shape)
        dtype = np.dtype(self._operator.dtype)
        super().__init__((columns,), (rows,), working_dtype(dtype) if dtype.kind in "fc" else np.float32)

    def _call(self, product: Callable[[Array], Any], label: str, x: Array) -> Array:
        if x.dtype.kind == "c" and self.least_dtype.kind != "c":
            # An operator that calls itself real may drop imaginary parts.
            return self._call(product, label, x.real.copy()) + 1j * self._call(product, label, x.imag.copy())
        out = np.asarray(product(x))
        self._products += 1
        if out.dtype.kind == "c" and x.dtype.kind != "c":
            raise TypeError(f"{self._name}.{label} returned complex values, but its dtype is real")
        check_finite(f"{self._name}.{label}(…)", out, f", in product {self._products} with this operator")
        return np.ascontiguousarray(out, dtype=x.dtype).reshape(-1)

    def forward(self, x: Array) -> Array:
        return self._call(self._operator.matvec, "matvec", x)

    def backward(self, y: Array) -> Array:
        try:
            return self._call(self._operator.rmatvec, "rmatvec", y)
        except NotImplementedError as error:
            raise ValueError(f"{self._name} has no adjoint: give the operator an rmatvec") from error

    def check_adjoint(self) -> None:
        """Refuse an adjoint that is plainly wrong, and warn of one that is slightly off."""
        rounding = 3e-4 if np.finfo(self.least_dtype).bits == 32 else 1e-6
        if self._mismatch(1) <= rounding / 10:
            return
        mismatch = self._mismatch(8)
        finding = f"{self._name}.rmatvec differs from the adjoint of {self._name}.matvec by {mismatch:.2%}"
        if mismatch > _REFUSED_MISMATCH:
            raise ValueError(f"{finding}; mend it, or pass check_adjoint=False to solve with it as it is")
        if mismatch > rounding:
            warn(f"{finding}, which limits the accuracy of x", AdjointWarning)

    def _mismatch(self, count: int) -> float:
        """The relative difference between Yᴴ(A X) and (Aᴴ Y)ᴴ X, for `count` random columns each."""

        def draw(side: int, index: int) -> Array:
            parts = 2 if self.least_dtype.kind == "c" else 1
            rng = np.random.default_rng((side, index))
            values = rng.random(parts * self.shape[side], np.finfo(self.least_dtype).dtype) - 0.5
            return values.view(self.least_dtype)

        def table(product: Callable[[Array], Array], side: int) -> Array:
            images = (product(draw(side, i)).astype(self.dtype, copy=False) for i in range(count))
            return np.array([[np.vdot(draw(1 - side, j), image) for j in range(count)] for image in images])

        forward, backward = table(self.forward, 1), table(self.backward, 0).conj().T
        size = math.hypot(*np.abs(forward).flat) or math.hypot(*np.abs(backward).flat)
        return math.hypot(*np.abs(forward - backward).flat) / size if size else 0.0
