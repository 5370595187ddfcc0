"""Joint inversion of several data sets whose noise levels are unknown."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from ..operators.base import Operator
from ..operators.composed import Stack
from ..operators.convert import as_operator
from ..problem import inputs
from ..problem.influence import Influence
from ..problem.problem import Problem, summarise
from ..problem.result import Result, Status, worst
from ..rules.catalogue import RULES, Rule

_MOST_ROUNDS, _SETTLED = 50, 0.005
_WIDEST = 1e8  # How far a noise level may fall below its set's signal.
_OF_THE_PROBLEM = ("gamma", "prior_covariance", "prior_precision", "check_adjoint", "seed")


def _stack(matrices: list[Any], operators: list[Operator]) -> Any:
    if all(scipy.sparse.issparse(matrix) for matrix in matrices):
        return scipy.sparse.vstack(matrices, format="csr")
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.vstack(matrices)
    return reduce(lambda top, bottom: Stack(top, bottom, 1.0), operators)


def _one_column(name: str, values: Any, operator: Operator) -> Any:
    columns = inputs.as_columns(name, inputs.numeric(name, values), operator.range_shape, scalar="weights" in name)
    if columns.shape[1] > 1:
        raise ValueError(f"{name} has {columns.shape[1]} columns, but must have one")
    return columns[:, 0]


def solve_joint(
    datasets: Sequence[tuple[Any, ...]], lam: float | str | Rule = "auto", *, prior: Any = None, **options: Any
) -> Result:
    """Fit one x to several data sets, each weighted by a noise level that is estimated with it.

    The levels are the least-squares variance components: each set's squared residual over its redundancy,
    mₖ − tr Hₖₖ, repeated until they agree with the weights.

    Parameters
    ----------
    datasets : list of (A, b) or (A, b, weights)
        A set's weights are its inverse variances up to the unknown factor.
    lam : float or str
        As in `solve`, for data that have been divided by their noise levels. So a number is 1 / prior_std.
    prior, **options
        As in `solve`, without `weights`, `noise`, `bounds`, `penalty`, `checkpoint` and `comm`.

    Returns
    -------
    Result
        Its `noise` has one level for each set.
    """
    if refused := [
        name for name in ("weights", "noise", "prior_std", "bounds", "penalty", "checkpoint", "comm") if name in options
    ]:
        raise TypeError(f"solve_joint takes no {refused[0]}=")
    if not datasets or not all(isinstance(dataset, tuple | list) and len(dataset) in (2, 3) for dataset in datasets):
        raise ValueError("datasets must be a list of (A, b) or (A, b, weights)")
    if isinstance(lam, str) and lam in RULES and RULES[lam].noise == "required":
        options["noise"] = 1.0  # The data are divided by their noise levels.
    settings = {name: options.pop(name) for name in _OF_THE_PROBLEM if name in options}
    x0 = options.pop("x0", None)
    operators, data, weights = [], [], []
    for index, (A, b, *given) in enumerate(datasets):
        operators.append(as_operator(A, f"A of set {index}", check_adjoint=settings.get("check_adjoint", True)))
        if operators[-1].shape[1] != operators[0].shape[1]:
            raise ValueError(
                f"A of set {index} has {operators[-1].shape[1]} columns, but the first has {operators[0].shape[1]}"
            )
        data.append(_one_column(f"b of set {index}", b, operators[-1]))
        if given and inputs.is_matrix(given[0]):
            raise ValueError(f"the weights of set {index} must be one for each datum, not a full precision")
        present = ~np.ma.getmaskarray(b).ravel()
        weights.append(
            present
            * _one_column(
                f"the weights of set {index}", 1.0 if not given or given[0] is None else given[0], operators[-1]
            )
        )
        if not weights[-1].any():
            raise ValueError(f"set {index} has no data: every datum is masked or has weight 0")
    A, b, base = _stack([dataset[0] for dataset in datasets], operators), np.concatenate(data), np.concatenate(weights)
    owner = np.repeat(np.arange(len(data)), [part.size for part in data])
    counts = np.bincount(owner, base > 0)
    signal = np.sqrt(np.bincount(owner, base * np.abs(np.where(base > 0, b, 0)) ** 2) / counts)
    levels = signal = np.where(signal > 0, signal, 1.0)
    dtype = Problem(A, **settings).dtype(b, prior, x0, *(dataset[0] for dataset in datasets))
    influence, status = Influence(dtype), Status.UNSETTLED
    for _ in range(_MOST_ROUNDS):
        problem = Problem(A, weights=(base / levels[owner] ** 2).astype(np.finfo(dtype).dtype), **settings)
        request = inputs.checked_request(lam, dtype, A.shape[1], **options)
        (outcome,) = problem.solve_each(b, request, prior, x0)
        system = problem.system()
        influence.update(system, system.inner_lam(outcome.lam, dtype))
        leverages = np.sum(influence.probes * influence.fitted(system).real, axis=0).real
        redundancies = np.maximum(counts - np.bincount(owner, leverages), 1e-3)
        squares = base * np.abs(np.where(base > 0, problem.A @ outcome.x - b, 0)) ** 2
        previous, levels = levels, np.maximum(np.sqrt(np.bincount(owner, squares) / redundancies), signal / _WIDEST)
        if isinstance(lam, str) and lam == "auto":
            options["noise"] = 1.0  # From now on the data are divided by their noise levels.
        if not outcome.status.converged or np.allclose(levels, previous, rtol=_SETTLED, atol=0):
            status = Status.CONVERGED
            break
    outcome = outcome._replace(status=worst([outcome.status, status]))
    return replace(summarise([outcome], outcome.x, outcome.lam, outcome.residual_norm, outcome.history), noise=previous)
