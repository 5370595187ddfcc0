"""Lavrentyev's regularisation of a Hermitian positive semidefinite system."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backend.vectors import Array, dot
from ..krylov.cg import IndefiniteError, cg
from ..krylov.convergence import Gauge, Preconditioner, Step
from ..operators.base import Operator, check_choice
from ..operators.dense import DenseMatrix
from ..preconditioners.nystrom import Nystrom
from ..problem import costs
from ..problem.column import Column
from ..problem.inputs import Request, checked_request, checked_square, floating_types
from ..problem.iteration import default_maxiter
from ..problem.monitor import Iterate
from ..problem.problem import Problem
from ..problem.result import Result
from ..rules.catalogue import Rule
from ..spectral.dense import Cholesky
from .single import check_direct, one_column, result_of

_SINGULAR = "A + λ²ΓᴴΓ is not positive definite: A has a negative eigenvalue, or λ and Γ leave its null space free"
_PATIENCE, _SKETCH_RANK = 200, 100  # A sketch is tried once plain steps have cost twice as much.


def _directly(column: Column, shift: float) -> Iterator[Step]:
    system = column.system
    check_direct(costs.entries(system))
    A, gamma = system.dense
    factor = Cholesky(A + shift * (np.eye(len(A)) if gamma is None else gamma.conj().T @ gamma), equilibrate=shift > 0)
    eps = float(np.finfo(float).eps)
    if factor.rcond < eps:
        raise IndefiniteError
    x = factor.solve(column.data).astype(column.data.dtype)
    yield Step(x, -dot(x, column.data), 0.1 * eps / factor.rcond, True)


def _iteratively(column: Column, shift: float, request: Request) -> Iterator[Step]:
    system, data, given = column.system, column.data, request.preconditioner

    def run(start: Array | None, preconditioner: Preconditioner | None, hidden: float) -> Iterator[Step]:
        floor = shift if system.plain and preconditioner is None else 0.0
        gauge = Gauge(request.rtol, data.dtype, floor, True, suspected=hidden)
        return cg(system.A, data, gauge, start, preconditioner, shift=shift, penalty=system.penalty)

    if isinstance(given, Operator):
        steps = run(column.start, lambda x: given.forward(x).copy(), math.inf)
    else:  # A's null space, which the first steps do not meet, has eigenvalues as small as the penalty's.
        steps = run(column.start, None, math.sqrt(shift) * system.gamma_magnitude or math.inf)
    for count, step in enumerate(steps, 1):
        yield step
        if count == _PATIENCE and given == "auto" and system.plain and shift and not step.final:
            sketch = Nystrom(system.A, _SKETCH_RANK, np.random.default_rng(system.seed), data.dtype)
            least, greatest = sketch.eigenvalues[[-1, 0]] + shift
            if least < greatest / 100:
                yield from run(step.x, sketch.preconditioner(shift), math.sqrt(shift / least))
                return


def lavrentyev(
    A: Any,
    b: Any,
    lam: float,
    *,
    gamma: Any = None,
    prior: Any = None,
    x0: Any = None,
    method: str = "auto",
    preconditioner: Any = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    check_adjoint: bool = True,
    seed: int = 0,
    callback: Callable[[Iterate], Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Solve (A + Q) x = b + Q prior, with Q = λ² ΓᴴΓ, for a Hermitian positive semidefinite A.

    A is not squared, so neither is its condition number, and an operator needs no `rmatvec`.

    Parameters
    ----------
    A, b, gamma, prior, x0, rtol, maxiter, seed, callback, progress
        As in `solve`, but b is one vector.
    lam : float
        λ² has A's units. The rules of `solve` are for the least-squares objective, and do not apply.
    method : {"auto", "direct", "cg"}
    preconditioner : "auto", None, or a matrix or operator M ≈ (A + Q)⁻¹
        "auto" turns to a Nyström sketch if Γ = I and the iteration is slow.
    check_adjoint : bool
        Whether to test that A is Hermitian, and Γ's adjoint.

    Returns
    -------
    Result
        The objective in its history is zᴴ (A + Q) z − 2 Re zᴴ (b − A prior), with z = x − prior.

    Examples
    --------
    >>> lavrentyev(np.diag([1.0, 0.0]), [2.0, 3.0], 1.0).x.round(9)
    array([1., 3.])
    """
    check_choice("method", method, ("auto", "direct", "cg"))
    if isinstance(lam, str | Rule):
        raise ValueError(f"lam must be a number, not {lam!r}: the rules are for least squares, as in sparsetik.solve")
    if isinstance(preconditioner, str):
        check_choice("preconditioner", preconditioner, ("auto", "none"))
    if np.ma.is_masked(b):
        raise ValueError("b has masked entries, but a square system cannot leave an equation out")
    operator = checked_square("A", A, (np.shape(A) or (0,))[0], check_adjoint)
    problem = Problem(operator, gamma=gamma, check_adjoint=check_adjoint, seed=seed)
    # The problem sees only the operator, so A's own type is passed on through b.
    b = np.asarray(b, problem.dtype(b, *(np.empty(0, dtype) for dtype in floating_types(A))))
    options: dict[str, Any] = {"rtol": rtol, "maxiter": maxiter, "callback": callback, "progress": progress}
    options |= {"preconditioner": preconditioner, "method": "direct" if method == "direct" else "auto"}
    request = checked_request(lam, problem.dtype(b, prior, x0), operator.shape[1], **options)
    with one_column(problem, b, request, prior, x0) as group:
        (column,) = group.columns
        system, size = column.system, operator.shape[1]
        inner = system.inner_lam(lam, column.data.dtype)
        shift = (inner * math.sqrt(system.unit)) ** 2
        unwatched = maxiter is None and callback is None and not isinstance(request.preconditioner, Operator)
        affordable = size <= (3000 if isinstance(operator, DenseMatrix) else 300)
        direct = method == "direct" or (method == "auto" and unwatched and affordable)
        column.monitor.limit = maxiter or default_maxiter(system)
        try:
            steps = _directly(column, shift) if direct else _iteratively(column, shift, request)
            # The monitor counts in the units of least squares, where the objective is one of A's units larger.
            step = column.follow((it._replace(objective=it.objective / system.unit) for it in steps), inner)
        except IndefiniteError:
            raise ValueError(_SINGULAR) from None
        solution = column.conclude(step, request.rtol, "direct" if direct else "cg")
        return result_of(group, float(lam), solution)
