"""The way in and out for methods that take one right-hand side and run a solver of their own choosing."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from ..backend.vectors import Array
from ..operators.base import Shape, check_finite
from ..problem import costs, inputs
from ..problem.column import Solution
from ..problem.group import Group, Part
from ..problem.monitor import ProgressBar
from ..problem.problem import Problem, summarise
from ..problem.result import Result
from ..rules.choice import Verdict


def one_vector(name: str, values: Any, shape: Shape, *, scalar: bool = True) -> Array:
    """`values` as a flat array, which may yet hold NaN."""
    columns = inputs.as_columns(name, inputs.numeric(name, values), shape, scalar=scalar)
    if columns.shape[1] > 1:
        raise ValueError(f"{name} has {columns.shape[1]} columns, but this method takes one at a time")
    return columns[:, 0]


def finite_vector(name: str, values: Any, shape: Shape, dtype: np.dtype[Any]) -> Array | None:
    if values is None:
        return None
    vector = one_vector(name, values, shape).astype(dtype)
    check_finite(name, vector)
    return vector


def missing_data(b: Any) -> Array | None:
    return np.ma.getmaskarray(b).ravel() if np.ma.is_masked(b) else None


def check_data(b: Array, roots: Array | None) -> None:
    """Refuse a datum that counts and is not finite."""
    check_finite("b", b if roots is None else np.where(roots > 0, b, 0), "; to leave a datum out, give it weight 0")


def refuse_full_precision(weights: Any) -> None:
    if inputs.is_matrix(weights):
        raise ValueError("this method takes one weight for each datum, not a full precision; whiten A and b first")


def check_direct(entries: int, advice: str = 'use method="auto"') -> None:
    """Refuse a dense factorisation that would be too large."""
    if entries > costs.MOST_ENTRIES:
        raise ValueError(
            f"a direct method would form {entries:.1e} entries, above its limit of {costs.MOST_ENTRIES:.0e}; {advice}"
        )


@contextmanager
def one_column(problem: Problem, b: Any, request: inputs.Request, prior: Any = None, x0: Any = None) -> Iterator[Group]:
    """The checked problem in the engine's units, with its monitor and progress bar."""
    dtype, data = problem.dtype(b, prior, x0), one_vector("b", b, problem.A.range_shape, scalar=False)
    system = problem.system(None, missing_data(b))
    check_data(data, system.roots)
    centre, start = (finite_vector(*named, problem.A.domain_shape, dtype) for named in (("prior", prior), ("x0", x0)))
    with closing(ProgressBar(request.progress, request.rtol)) as bar:
        yield Group([system], [Part(data, prior=centre, x0=start)], dtype, request, bar, centre=False)


def result_of(group: Group, lam: float, solution: Solution, verdict: Verdict = Verdict.FOUND) -> Result:
    """The result for the user's `lam`, with any warning that it calls for."""
    x = np.ascontiguousarray(solution.x, group.columns[0].data.dtype)
    (only,) = group.outcomes(lam, verdict, [solution._replace(x=x)])
    return summarise([only], only.x, only.lam, only.residual_norm, only.history)
