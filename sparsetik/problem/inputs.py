"""Checks of users' arrays and options, done once at the door."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from ..backend.vectors import Array, safe_norm, working_dtype
from ..operators.base import Operator, Shape, check_choice, check_finite
from ..operators.convert import as_operator
from ..preconditioners.selection import NEEDS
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
    if array.ndim == 2 and len(array) == size and array.shape[1] and array.shape != shape:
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


def checked_square(name: str, matrix: Any, size: int, check: bool) -> Operator:
    """A Hermitian operator of the given size, which needs no `rmatvec`."""
    if hasattr(matrix, "matvec") and not isinstance(matrix, Operator):
        matrix = LinearOperator(matrix.shape, matrix.matvec, matrix.matvec, dtype=getattr(matrix, "dtype", None))
    operator = as_operator(matrix, name)
    if operator.shape != (size, size):
        raise ValueError(f"{name} has shape {operator.shape}, but must be {(size, size)}")
    if check:
        u, v = np.random.default_rng(0).standard_normal((2, size)).astype(operator.least_dtype)
        images = operator @ u, operator @ v
        if abs(np.vdot(v, images[0]) - np.vdot(images[1], u)) > 1e-3 * max(map(safe_norm, images)):
            raise ValueError(f"{name} must be symmetric (Hermitian, if complex)")
    return operator


def is_matrix(value: Any) -> bool:
    """Whether this is an operator or a sparse matrix, and so cannot be meant entry by entry."""
    return hasattr(value, "matvec") or scipy.sparse.issparse(value)


def checked_weights(weights: Any, shape: Shape, name: str = "weights") -> Array | None:
    """Inverse variances, as columns."""
    columns = finite_columns(name, weights, shape)
    if columns is not None and columns.dtype.kind == "c":
        raise TypeError(f"{name} must be real, as inverse variances are")
    if columns is not None and columns.min(initial=0) < 0:
        row = np.argmin(columns.min(axis=1))
        raise ValueError(f"{name} must not be negative, but entry {row} is {columns.min()}")
    return columns


def floating_types(*inputs: Any) -> list[np.dtype[Any]]:
    """The types of the inputs that have a say in the result's: not integers, Python scalars or our operators."""
    # A matrix that is split among ranks is the user's, in an operator of ours.
    inputs = tuple(np.empty(0, item.entry_type) if hasattr(item, "entry_type") else item for item in inputs)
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


class Checkpoint(NamedTuple):
    """Where a solve saves its progress, and every how many seconds. The same call resumes from there."""

    path: str | os.PathLike[str]
    seconds: float = 60.0


def checked_checkpoint(checkpoint: Any) -> Checkpoint | None:
    if checkpoint is None or isinstance(checkpoint, str | os.PathLike):
        return None if checkpoint is None else Checkpoint(checkpoint)
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(f"checkpoint must be a path or a sparsetik.Checkpoint(path, seconds), not {checkpoint!r}")
    return checkpoint._replace(seconds=checked_number("a checkpoint's seconds", checkpoint.seconds))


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
    checkpoint: Checkpoint | None = None
    #: The `Checkpointer` of that checkpoint, once the solve is under way.
    checkpointer: Any = None
    #: How many columns, this one included, would share a factorisation of its system.
    columns_left: int = 1
    #: The noise level that inverse variances as weights stand for, in a system's units.
    implied_noise: float | None = None
    #: Where a search by repeated solves begins, in powers of 3 of the balanced λ, and its tolerances for the
    #: data and the probes under the default rule. An application that knows its problems may set them.
    first_trials: tuple[int, ...] = (1, 0, -1)
    trial_rtols: tuple[float, float] = (1e-3, 2e-2)
    #: Whether a solve at a given λ, under a squared penalty and with no checkpoint, may overwrite b and x0.
    overwrite: bool = False
    #: Turns a flat x into what the user sees, in a callback and in the end.
    present: Callable[[Array], Array] = np.asarray


def default_rtol(dtype: np.dtype[Any]) -> float:
    return 1e-4 if np.finfo(dtype).bits == 32 else 1e-6


def checked_preconditioner(preconditioner: Any, unknowns: int, method: str) -> Operator | str | None:
    if preconditioner is None:
        return None
    if isinstance(preconditioner, str):
        check_choice("preconditioner", preconditioner, ("auto", *NEEDS, "none"))
        checked: Operator | str = preconditioner
    else:
        checked = checked_square("preconditioner", preconditioner, unknowns, False)
    if method == "direct" and checked not in ("auto", "none"):
        raise ValueError('method="direct" takes no preconditioner')
    return None if checked == "none" else checked


def checked_lam(lam: Any, noise: Any, prior_std: Any = None) -> tuple[float | Rule, float | None]:
    """λ or its rule, and a noise level if the rule can use one."""
    noise = None if noise is None else checked_number("noise", noise, positive=True)
    if prior_std is not None:
        if noise is None or not isinstance(lam, str) or lam != "auto":
            raise ValueError("prior_std= sets λ = noise / prior_std, so it needs noise= and no lam")
        return noise / checked_number("prior_std", prior_std, positive=True), noise
    if isinstance(lam, str):
        check_choice("lam, if not a number,", lam, RULES)
    checked = RULES[lam] if isinstance(lam, str) else lam if isinstance(lam, Rule) else checked_number("lam", lam)
    use = checked.noise if isinstance(checked, Rule) else "unused"
    if noise is None and use == "required":
        raise ValueError(f"lam={lam!r} needs noise=, the standard deviation of one weighted datum")
    if noise is not None and use == "unused":
        takers = ", ".join(repr(name) for name, rule in RULES.items() if rule.noise != "unused")
        raise ValueError(f"this lam has no use for noise=; the rules that do are {takers}")
    return checked, noise


def checked_request(
    lam: Any,
    dtype: np.dtype[Any],
    unknowns: int,
    *,
    penalty: Any = "l2",
    bounds: Any = None,
    noise: Any = None,
    prior_std: Any = None,
    method: Any = "auto",
    preconditioner: Any = "auto",
    rtol: Any = None,
    maxiter: Any = None,
    callback: Any = None,
    progress: Any = None,
    checkpoint: Any = None,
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
    if prior_std is not None and not (isinstance(penalty, str) and penalty == "l2"):
        raise ValueError('prior_std= describes a Gaussian prior, which is penalty="l2"')
    penalty, lam = checked_penalty(penalty, lam, noise)
    return Request(
        *checked_lam(lam, noise, prior_std),
        method,
        checked_preconditioner(preconditioner, unknowns, method),
        default_rtol(dtype) if rtol is None else checked_number("rtol", rtol),
        None if maxiter is None else int(maxiter),
        callback,
        progress,
        penalty,
        checked_bounds(bounds),
        checked_checkpoint(checkpoint),
    )
