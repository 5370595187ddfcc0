"""Checks of users' arrays and options, done once at the door."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..backend.vectors import Array, working_dtype
from ..operators.base import Operator, Shape, check_choice, check_finite
from ..operators.convert import as_operator
from ..rules.catalogue import RULES, Rule

METHODS = ("auto", "direct", "lsqr", "lsmr", "cgls", "hybrid")


def numeric(name: str, values: Any) -> Array:
    """`values` as an array of numbers, without any mask."""
    array = np.asarray(values)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be an array of numbers, not {type(values).__name__} of dtype {array.dtype}")
    return array


def as_columns(name: str, array: Array, shape: Shape, *, scalar: bool = True) -> Array:
    """`array` with one row for each entry of `shape`, and one column unless it has several."""
    size = math.prod(shape)
    if array.ndim == 2 and len(array) == size and array.size:
        return array
    if array.shape in ((size,), shape):
        return array.reshape(size, 1)
    if scalar and array.ndim == 0:
        return np.broadcast_to(array, (size, 1))
    shaped = f", {shape}" if len(shape) > 1 else ""
    raise ValueError(f"{name} has shape {array.shape}, but A calls for ({size},){shaped} or ({size}, columns)")


def finite_columns(name: str, values: Any, shape: Shape) -> Array | None:
    """`as_columns` for an optional input that must be finite."""
    if values is None:
        return None
    array = numeric(name, values)
    check_finite(name, np.atleast_1d(array))
    return as_columns(name, array, shape)


def checked_weights(weights: Any, shape: Shape) -> Array | None:
    """Inverse variances, as columns."""
    columns = finite_columns("weights", weights, shape)
    if columns is not None and columns.dtype.kind == "c":
        raise TypeError("weights must be real: they are inverse variances")
    if columns is not None and columns.min() < 0:
        row = np.argmin(columns.min(axis=1))
        raise ValueError(f"weights must not be negative, but that of datum {row} is {columns.min()}")
    return columns


def floating_types(*inputs: Any) -> list[np.dtype[Any]]:
    """The types of the inputs that have a say in the result's: not integers, Python scalars or our operators."""
    typed = (item for item in inputs if not isinstance(item, Operator | float | int | None))
    dtypes = (np.dtype(item.dtype) if hasattr(item, "dtype") else np.asarray(item).dtype for item in typed)
    return [working_dtype(dtype) for dtype in dtypes if dtype.kind in "fc"]


def checked_number(name: str, value: Any, *, positive: bool = False) -> float:
    """A finite real number that is not negative."""
    value = value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (positive and value == 0):
        raise ValueError(f"{name} must be a finite {'positive' if positive else 'nonnegative'} number, not {value!r}")
    return float(value)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a nonnegative integer, not {seed!r}")
    return int(seed)


@dataclass
class Request:
    """The options of one solve, checked."""

    lam: float | Rule
    noise: float | None
    method: str
    preconditioner: Operator | str | None
    rtol: float
    maxiter: int | None
    callback: Callable[[Any], Any] | None
    progress: bool | None
    #: A kind's name, or a tuple of `Term`s. `Problem.terms` gives either as checked terms.
    penalty: Any = "l2"
    bounds: tuple[Array, Array] | None = None
    #: Turns a flat x into what the user sees, in a callback and in the end.
    present: Callable[[Array], Array] = np.asarray


def default_rtol(dtype: np.dtype[Any]) -> float:
    return 1e-4 if np.finfo(dtype).bits == 32 else 1e-6


def checked_preconditioner(preconditioner: Any, unknowns: int, method: str) -> Operator | str | None:
    if preconditioner is None:
        return None
    if isinstance(preconditioner, str):
        check_choice("preconditioner", preconditioner, ("auto", "transform", "none"))
        checked: Operator | str = preconditioner
    else:
        checked = as_operator(preconditioner, "preconditioner")
        if checked.shape != (unknowns, unknowns):
            raise ValueError(f"preconditioner has shape {checked.shape}, but x has {unknowns} entries")
    if method == "direct" and checked not in ("auto", "none"):
        raise ValueError('method="direct" takes no preconditioner')
    return None if checked == "none" else checked


def checked_lam(lam: Any, noise: Any) -> tuple[float | Rule, float | None]:
    """λ or its rule, and a noise level if the rule can use one."""
    noise = None if noise is None else checked_number("noise", noise, positive=True)
    if isinstance(lam, str):
        check_choice("lam, if not a number,", lam, RULES)
    checked = RULES[lam] if isinstance(lam, str) else checked_number("lam", lam)
    use = checked.noise if isinstance(checked, Rule) else "unused"
    if noise is None and use == "required":
        raise ValueError(f"lam={lam!r} needs noise=, the standard deviation of one weighted datum")
    if noise is not None and use == "unused":
        takers = ", ".join(repr(name) for name, rule in RULES.items() if rule.noise != "unused")
        raise ValueError(f"lam={lam!r} has no use for noise=; the rules that do are {takers}")
    return checked, noise


def checked_request(
    lam: Any,
    dtype: np.dtype[Any],
    unknowns: int,
    *,
    penalty: Any = "l2",
    bounds: Any = None,
    noise: Any = None,
    method: Any = "auto",
    preconditioner: Any = "auto",
    rtol: Any = None,
    maxiter: Any = None,
    callback: Any = None,
    progress: Any = None,
    **unknown: Any,
) -> Request:
    from .penalties import checked_bounds, checked_penalty  # They build on the checks in this file.

    if unknown:
        raise TypeError(f"unexpected keyword {next(iter(unknown))!r}; help(sparsetik.solve) lists the known ones")
    check_choice("method", method, METHODS)
    if maxiter is not None and (not isinstance(maxiter, Integral) or maxiter < 1):
        raise ValueError(f"maxiter must be a positive integer, not {maxiter!r}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {callback!r}")
    if progress not in (None, True, False):
        raise ValueError(f"progress must be True, False or None, not {progress!r}")
    penalty, lam = checked_penalty(penalty, lam, noise)
    return Request(
        *checked_lam(lam, noise),
        method,
        checked_preconditioner(preconditioner, unknowns, method),
        default_rtol(dtype) if rtol is None else checked_number("rtol", rtol),
        None if maxiter is None else int(maxiter),
        callback,
        progress,
        penalty,
        checked_bounds(bounds),
    )
