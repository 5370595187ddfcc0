"""`KernelRidge`: ridge regression in a kernel's feature space."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..backend.vectors import Array
from ..krylov.cg import IndefiniteError
from ..operators.warn import warn
from ..problem.result import ConvergenceWarning, Status, worst
from .alphas import alphas_and_statuses, exact_choices, warn_if_unresolved
from .design import design_of
from .kernel_direct import KernelPath, by_cholesky
from .kernel_iterative import KernelIteration
from .kernel_matrix import KernelMatrix, cross_product
from .kernels import Kernel, kernel_of
from .options import LONGEST_DIRECT_SIDE, check_iteration, checked_alpha, insists_on_direct
from .ridge import Ridge
from .ridge_direct import RidgePath
from .samples import Samples

_RULES = ("auto", "loo", "gcv", "reml")
_MOST_STORED = 2500  # Samples up to which `method="auto"` holds the kernel matrix.


def _check_interpolation(direct: bool) -> None:
    if not direct:
        raise ValueError('alpha=0 needs method="direct", which can tell the kernel\'s rank; or give alpha > 0')


class KernelRidge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Minimise Σ weightᵢ (yᵢ − intercept − f(xᵢ))² + alpha ‖f‖², over the functions f of a kernel's space.

    Parameters
    ----------
    alpha : float, array of one for each target, or {"auto", "loo", "gcv", "reml"}
        λ², or the rule that chooses it for each target. "auto" is exact leave-one-out under the direct
        method and generalised cross-validation under the iterative one. It leaves a row's copies out with it.
    kernel : {"gaussian", "matern", "polynomial", "linear"} or callable
        "rbf" and "poly" are other names. A callable takes two arrays of samples and returns the matrix of
        their pairs' values, as scikit-learn's pairwise and Gaussian-process kernels do.
    gamma : float, optional
        In exp(−gamma ‖x − y‖²) and (gamma x·y + coef0) ** degree. The Matérn length scale is 1 / √(2 gamma).
        By default it suits the features' units, and is 1 / features if they are standardised.
    degree : int, optional
        The polynomial's; by default 3.
    coef0 : float, optional
        The polynomial's; by default 1.
    nu : float, optional
        The Matérn smoothness; by default 1.5.
    fit_intercept : bool
        The intercept is not penalised.
    method : {"auto", "direct", "iterative"}
        "direct" holds the kernel matrix, for up to 10,000 samples, and "auto" takes it up to 2,500.
        "iterative" is Nyström-preconditioned conjugate gradients, which never hold it.
    rtol : float
        The relative error in `dual_coef_` that the iteration aims at.
    seed : int
        For the preconditioner and the random probes.

    Attributes
    ----------
    dual_coef_ : array, (samples,) or (samples, targets)
        For the rows of `X_fit_`, which are the samples of positive weight, less any copies that "auto" merged.
    intercept_, alpha_, status_
        As in `Ridge`.

    Examples
    --------
    >>> KernelRidge().fit([[0.0], [1.0], [2.0]], [100, 100, 100]).predict([[50.0]])
    array([100.])
    """

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        kernel: Any = "gaussian",
        gamma: float | None = None,
        degree: int | None = None,
        coef0: float | None = None,
        nu: float | None = None,
        fit_intercept: bool = True,
        method: str = "auto",
        rtol: float = 1e-4,
        seed: int = 0,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.fit_intercept = fit_intercept
        self.method = method
        self.rtol = rtol
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A `sample_weight` of 3 is the same as three copies of the row."""
        check_iteration(self)
        samples = Samples(self, X, y, sample_weight)
        alpha, kernel = checked_alpha(self.alpha, _RULES, samples.targets.shape[1]), kernel_of(self, samples)
        if isinstance(alpha, str) and alpha == "auto":
            samples.merge_copies(kernel.features)
        fit = self._by_features if self.kernel == "linear" else partial(self._by_samples, kernel)
        duals, offsets, alphas, statuses = fit(samples, alpha)
        self._kernel, self.X_fit_ = kernel, samples.X
        self.dual_coef_ = samples.shaped((samples.roots[:, None] * duals).T).T
        self.intercept_ = samples.shaped(samples.means - offsets)
        self.alpha_, self.status_ = samples.shaped(alphas), worst(statuses)
        return self

    def _by_features(self, samples: Samples, alpha: str | Array) -> tuple[Array, Array, Array, list[Status]]:
        """The linear kernel's fit is `Ridge`'s, which is quicker, and keeps features that X Xᵀ would round away."""
        design, means = design_of(samples)
        ridge = Ridge(method=self.method, rtol=self.rtol / 100, seed=self.seed)
        coefficients, alphas, statuses = ridge._solve(design, means, samples, alpha)
        duals = (samples.targets - design.times(coefficients)) / np.where(alphas, alphas, 1)
        if not alphas.all():
            _check_interpolation(self.method != "iterative" and min(design.shape) <= LONGEST_DIRECT_SIDE)
            duals = np.where(alphas, duals, RidgePath(design, means, samples).least_norm_duals())
        # The prediction is x·coefficients: the kernel at one made-up sample for each target.
        self._right, self._loads = coefficients.T, samples.shaped(np.eye(alphas.size))
        return duals, means @ coefficients, alphas, statuses

    def _by_samples(
        self, kernel: Kernel, samples: Samples, alpha: str | Array
    ) -> tuple[Array, Array, Array, list[Status]]:
        """The dual coefficients, the mean of the function that they give, the alphas and the statuses."""
        rule, size = alpha if isinstance(alpha, str) else None, samples.roots.size
        direct = insists_on_direct(self.method, rule, size) or (self.method == "auto" and size <= _MOST_STORED)
        if not isinstance(alpha, str) and not alpha.all():
            _check_interpolation(direct)
        matrix = KernelMatrix(kernel, samples)
        try:
            duals, alphas, statuses = (self._directly if direct else self._iteratively)(matrix, samples, alpha)
        except IndefiniteError:
            raise ValueError("the kernel is not positive semidefinite, or alpha is below its rounding error") from None
        duals = matrix.projected(duals)
        self._right, self._loads = matrix.right.copy(), samples.shaped((samples.roots[:, None] * duals).T).T
        return duals, matrix.level_image @ duals / np.sqrt(samples.weights.sum()), alphas, statuses

    def _directly(
        self, matrix: KernelMatrix, samples: Samples, alpha: str | Array
    ) -> tuple[Array, Array, list[Status]]:
        if isinstance(alpha, str):
            path = KernelPath(matrix, samples)
            alphas, statuses = alphas_and_statuses(exact_choices(alpha, path.smoother))
            return path.solve(alphas), alphas, statuses
        if (duals := by_cholesky(matrix, samples, alpha)) is not None:
            return duals, alpha, [Status.CONVERGED]
        path = KernelPath(matrix, samples)
        if path.resolves(alpha):
            return path.solve(alpha), alpha, [Status.CONVERGED]
        warn("alpha is lost in the kernel's rounding error; raise it, or scale the features alike", ConvergenceWarning)
        return path.solve(alpha), alpha, [Status.ILL_CONDITIONED]

    def _iteratively(
        self, matrix: KernelMatrix, samples: Samples, alpha: str | Array
    ) -> tuple[Array, Array, list[Status]]:
        iteration = KernelIteration(matrix, samples, 0.0 if isinstance(alpha, str) else alpha.min(), self.seed)
        alphas, statuses = alphas_and_statuses(iteration.search(alpha)) if isinstance(alpha, str) else (alpha, [])
        warn_if_unresolved(statuses)
        duals, endings = iteration.solve(alphas, self.rtol)
        if not worst(endings).converged:
            warn('the iteration stopped short of rtol; raise alpha or rtol, or use method="direct"', ConvergenceWarning)
        return duals, alphas, statuses + endings

    def predict(self, X: Any) -> Array:
        """The fitted function at each row of X."""
        check_is_fitted(self)
        left = self._kernel.sides(validate_data(self, X, accept_sparse="csr", dtype=float, reset=False))[0]
        return cross_product(self._kernel, left, self._right, self._loads) + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
