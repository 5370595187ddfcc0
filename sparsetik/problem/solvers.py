"""The one-call solvers."""

from collections.abc import Callable
from typing import Any

from .monitor import Iterate
from .problem import Problem
from .result import Result


def solve(
    A: Any,
    b: Any,
    lam: float | str = "auto",
    *,
    gamma: Any = None,
    weights: Any = None,
    prior: Any = None,
    x0: Any = None,
    penalty: Any = "l2",
    bounds: Any = None,
    noise: float | None = None,
    method: str = "auto",
    preconditioner: Any = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    check_adjoint: bool = True,
    seed: int = 0,
    callback: Callable[[Iterate], Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Minimise ‖A x − b‖²_weights + λ² ‖Γ (x − prior)‖². Of several minimisers, give the nearest to `prior`.

    Parameters
    ----------
    A : array, sparse matrix or LinearOperator, (m, n)
    b : array, (m,) or (m, k)
        Each column is solved for, with a λ of its own. Masked entries are left out.
    lam : float or {"auto", "gcv", "rgcv", "wgcv", "discrepancy"}
        λ, never λ², or the rule that chooses it.
    gamma : array, sparse matrix or LinearOperator, (p, n), optional
        Γ; by default the identity.
    weights : array shaped like b, optional
        Inverse variances. A datum of weight 0 is left out, and may be NaN.
    prior : float or array, optional
        What x is drawn towards; by default zero.
    x0 : float or array, optional
        Where an iteration starts. It never changes the answer.
    penalty : {"l2", "l1", "tv", "l0.5", ...} or list of Term
        What takes the place of ‖·‖²: the sum of magnitudes, isotropic total variation (`gamma` must be a
        `Gradient`), the sum of magnitudes to a power below 1 (a local minimum), or a sum of terms.
    bounds : (lower, upper), optional
        Each is None, a number or an array shaped like x. ``(0, None)`` is nonnegativity.
    noise : float, optional
        The standard deviation of one weighted datum. "discrepancy" needs it, and "auto" can use it.
    method : {"auto", "direct", "lsqr", "lsmr", "cgls", "hybrid"}
    preconditioner : "auto", "transform", None, or a matrix or operator
        A Hermitian positive definite M ≈ (AᴴPA + λ²ΓᴴΓ)⁻¹, as in SciPy's `cg`. It never changes the answer.
    rtol : float, optional
        The relative error of x − prior to aim at; by default 1e-6, or 1e-4 in single precision.
    maxiter : int, optional
        The most steps on one column, the search for λ included.
    check_adjoint : bool
        Whether to test that a LinearOperator's `rmatvec` is the adjoint of its `matvec`.
    seed : int
        For the random probes. The same call at the same thread count gives the same bits.
    callback : callable, optional
        Called with an `Iterate` after each step. It stops the solve by returning True.
    progress : bool, optional
        Whether to show a progress bar; by default only on long work in a terminal or notebook.

    Returns
    -------
    Result

    Examples
    --------
    >>> solve([[1.0], [1.0]], [0.0, 1.0], 0, weights=[1, 3]).x.round(9)
    array([0.75])
    """
    return Problem(A, gamma=gamma, weights=weights, check_adjoint=check_adjoint, seed=seed).solve(
        b,
        lam,
        prior=prior,
        x0=x0,
        penalty=penalty,
        bounds=bounds,
        noise=noise,
        method=method,
        preconditioner=preconditioner,
        rtol=rtol,
        maxiter=maxiter,
        callback=callback,
        progress=progress,
    )


def lsqr(A: Any, b: Any, damp: float = 0.0, **options: Any) -> Result:
    """`solve` at λ = `damp` by LSQR, the steadiest of the iterations. It takes `solve`'s keywords."""
    return solve(A, b, damp, method="lsqr", **options)


def lsmr(A: Any, b: Any, damp: float = 0.0, **options: Any) -> Result:
    """`solve` at λ = `damp` by LSMR, whose gradient falls at every step. It takes `solve`'s keywords."""
    return solve(A, b, damp, method="lsmr", **options)


def cgls(A: Any, b: Any, damp: float = 0.0, **options: Any) -> Result:
    """`solve` at λ = `damp` by CGLS, which holds the fewest vectors if Γ is tall. It takes `solve`'s keywords."""
    return solve(A, b, damp, method="cgls", **options)


def hybrid(A: Any, b: Any, lam: float | str = "auto", **options: Any) -> Result:
    """`solve` by the hybrid method, which finds λ on a projected problem. It takes `solve`'s keywords."""
    return solve(A, b, lam, method="hybrid", **options)
