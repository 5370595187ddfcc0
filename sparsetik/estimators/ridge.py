"""`Ridge`: linear regression with a squared penalty, whose weight is chosen for you."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..backend.vectors import Array
from ..problem.result import Status, worst
from ..spectral.dense import NormalEquations
from . import ridge_iterative
from .alphas import alphas_and_statuses, exact_choices, warn_if_unresolved
from .design import Design, design_of
from .options import check_flags, check_iteration, checked_alpha, insists_on_direct
from .ridge_direct import RidgePath
from .samples import Samples

_RULES = ("auto", "loo", "gcv", "reml", "plugin")
# `method="auto"` decomposes dense X up to this short side, and sparse X up to this many multiplications.
_DENSE_SIDE, _SPARSE_WORK = 5000, 10**10


class Ridge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Minimise Σ weightᵢ (yᵢ − intercept − xᵢ·coef)² + alpha ‖coef‖², for dense or sparse X.

    Parameters
    ----------
    alpha : float, array of one for each target, or {"auto", "loo", "gcv", "reml", "plugin"}
        λ², or the rule that chooses it for each target: exact leave-one-out, generalised cross-validation,
        restricted maximum likelihood, or the plug-in estimator, which needs more samples than features.
        "auto" is "loo" under the direct method and "gcv" under the iterative one. If the model could fit every
        row exactly, "auto" leaves a row's copies out with it.
    fit_intercept : bool
        The intercept is not penalised, and sparse X stays sparse.
    positive : bool
        Whether to keep the coefficients nonnegative. `alpha` is then a number, or "auto" for the choice of the
        unconstrained fit.
    method : {"auto", "direct", "iterative"}
        "direct" holds a square matrix on X's shorter side, which may be up to 10,000.
    rtol : float
        The relative error in the coefficients that an iteration aims at.
    seed : int
        For the iterative rules' random probes.

    Attributes
    ----------
    coef_ : array, (features,) or (targets, features)
    intercept_, alpha_ : float, or array of one for each target
    status_ : sparsetik.Status
        The worst target's. NO_NOISE and NO_SIGNAL say that the rule's best `alpha` was an end of its range.

    Examples
    --------
    >>> Ridge(alpha=2.0).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).predict([[3.0]]).round(9)
    array([5.])
    """

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        method: str = "auto",
        rtol: float = 1e-6,
        seed: int = 0,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.method = method
        self.rtol = rtol
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A `sample_weight` of 3 is the same as three copies of the row."""
        check_flags(self, "positive")
        check_iteration(self)
        samples = Samples(self, X, y, sample_weight)
        alpha = checked_alpha(self.alpha, _RULES, samples.targets.shape[1])
        if isinstance(alpha, str) and alpha == "auto":
            samples.merge_copies(samples.X.shape[1])
        design, means = design_of(samples)
        coefficients, alphas, statuses = self._solve(design, means, samples, alpha)
        self.coef_ = samples.shaped(coefficients.T.astype(samples.X.dtype))
        self.intercept_ = samples.shaped((samples.means - means @ coefficients).astype(samples.X.dtype))
        self.alpha_, self.status_ = samples.shaped(alphas), worst(statuses)
        return self

    def _solve(
        self, design: Design, means: Array, samples: Samples, alpha: str | Array
    ) -> tuple[Array, Array, list[Status]]:
        """The coefficients, with a column for each target, and their alphas."""
        direct = self._is_direct(design, alpha if isinstance(alpha, str) else None, samples)
        path, statuses = None, [Status.CONVERGED]
        if not isinstance(alpha, str):
            alphas = alpha
        elif direct:
            path = RidgePath(design, means, samples)
            alphas, statuses = alphas_and_statuses(exact_choices(alpha, path.smoother))
        else:
            outcomes = ridge_iterative.search(design, samples, alpha, self.seed)
            alphas, statuses = np.square([item.lam for item in outcomes]), [item.status for item in outcomes]
            warn_if_unresolved(statuses)

        if direct and not self.positive:
            coefficients = None if path else _by_cholesky(design, samples.targets, alphas)
            if coefficients is None:
                coefficients = (path or RidgePath(design, means, samples)).solve(alphas)
        else:
            results = ridge_iterative.solve(design, samples.targets, alphas, self.positive, self.rtol, self.seed)
            coefficients = np.column_stack([result.x for result in results])
            statuses += [result.status for result in results]
        return coefficients, alphas, statuses

    def _is_direct(self, design: Design, rule: str | None, samples: Samples) -> bool:
        """Whether to decompose the design. Options that do not go together are refused."""
        short, long = sorted(design.shape)
        if self.positive and rule not in (None, "auto"):
            raise ValueError(
                f'alpha={rule!r} holds only for a fit without bounds; with positive=True give a number or "auto"'
            )
        if self.positive and self.method == "direct":
            raise ValueError('positive=True has no direct solution; use method="auto"')
        if rule == "plugin" and samples.count <= design.shape[1]:
            sizes = f"{samples.count + self.fit_intercept:g} for {design.shape[1] + self.fit_intercept}"
            raise ValueError(f'alpha="plugin" needs more samples than parameters, not {sizes}; use alpha="auto"')
        if insists_on_direct(self.method, rule, short):
            return True
        if self.method == "iterative":
            return not samples.count  # A lone sample leaves nothing to iterate on.
        return short**2 * long <= _SPARSE_WORK if design.is_sparse else short <= _DENSE_SIDE

    def predict(self, X: Any) -> Array:
        """X · coef + intercept."""
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse=["csr", "csc", "coo"], reset=False) @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _by_cholesky(design: Design, targets: Array, alphas: Array) -> Array | None:
    """The quickest solution for one positive α and a tall dense design, if it is accurate."""
    if design.is_sparse or design.shape[0] < design.shape[1] or np.ptp(alphas) or not alphas[0]:
        return None
    return NormalEquations(design.stored, None).solve(targets, alphas[0] ** 0.5)
