"""The arrays of one solve, checked and cut into columns."""

from typing import Any, NamedTuple

import numpy as np

from ..backend.vectors import Array
from ..checks import check_finite, numeric
from ..operators.base import Operator
from . import inputs
from .penalties import bound_columns
from .ranks import Ranks
from .request import Request


class Part(NamedTuple):
    """One column of the user's arrays."""

    b: Array
    prior: Array | None = None
    x0: Array | None = None
    #: Both None, or both in the type that the user gave, with infinities where x is free.
    lower: Array | None = None
    upper: Array | None = None
    #: True where b is masked.
    missing: Array | None = None
    column: int = 0


def _check_data(weights: Array | None, values: Array, data: Array, missing: Array | None) -> None:
    if np.isfinite(data).all():
        return
    left_out = np.zeros(data.shape, bool) if missing is None else missing
    if weights is not None:
        left_out = left_out | (weights == 0)
    kept = np.where(left_out.reshape(values.shape), 0, values)
    check_finite("b", kept, "; to leave a datum out, give it weight 0 or mask it")


def checked_parts(
    A: Operator,
    weights: Array | None,
    ranks: Ranks,
    b: Any,
    request: Request,
    prior: Any,
    x0: Any,
    dtype: np.dtype[Any],
) -> list[Part]:
    """The user's arrays, checked, one column at a time."""
    values = numeric("b", b)
    data = inputs.as_columns("b", values, A.range_shape, scalar=False)
    count = data.shape[1]
    missing = np.ma.getmaskarray(b).reshape(data.shape) if np.ma.is_masked(b) else None
    priors, starts = (inputs.finite_columns(*given, A.domain_shape) for given in (("prior", prior), ("x0", x0)))
    box = bound_columns(request.bounds, A.domain_shape)
    named = ("weights", weights), ("prior", priors), ("x0", starts), ("bounds", box[0]), ("bounds", box[1])
    for name, columns in named:
        if columns is not None and columns.shape[1] not in (1, count):
            hint = "; pass a full precision as aslinearoperator(P)" if columns.shape == (len(data),) * 2 else ""
            raise ValueError(f"{name} has {columns.shape[1]} columns, but b has {count}{hint}")
    _check_data(weights, values, data, missing)
    ranks.agree_on(request, count, prior=priors, x0=starts, lower=box[0], upper=box[1])
    ranks.warn_of_copies(A, data)

    def pick(columns: Array | None, index: int) -> Array | None:
        return None if columns is None else np.ascontiguousarray(columns[:, index % columns.shape[1]], dtype)

    def part(index: int) -> Part:
        lower, upper = (None if side is None else side[:, index % side.shape[1]] for side in box)
        return Part(
            data[:, index],
            pick(priors, index),
            pick(starts, index),
            lower,
            upper,
            None if missing is None else missing[:, index],
            index,
        )

    return [part(index) for index in range(count)]
