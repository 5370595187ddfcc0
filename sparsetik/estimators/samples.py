"""The training data that both estimators take: checked, weighted, and with the response's mean taken out."""

from typing import Any

import numpy as np
from sklearn.utils.validation import _check_sample_weight, validate_data

from ..backend.vectors import Array
from .options import check_flags


class Samples:
    """The rows of positive weight. A weight is a frequency; one below 1 is a single, less precise observation.

    Attributes
    ----------
    X : array or CSR matrix
    targets : array, (rows, targets)
        The response less `means`, times `roots`.
    roots : array
        The square roots of the weights.
    level : array
        The unit vector along `roots`, which an intercept fits; zero without one.
    count : float
        The number of observations, less one for an intercept.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
        check_flags(estimator, "fit_intercept")
        options = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "multi_output": True, "y_numeric": True}
        X, y = validate_data(estimator, X, y, **options)
        if not isinstance(y, np.ndarray):
            raise TypeError("y must be dense; pass y.toarray()")
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not weights.all():
            if not weights.any():
                raise ValueError("every sample_weight is zero, so there is nothing to fit")
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        self.X, self.weights, self.roots = X, weights, np.sqrt(weights)
        self.is_flat, self.has_intercept = y.ndim == 1, bool(estimator.fit_intercept)
        self.level = self.roots * (self.has_intercept / np.sqrt(weights.sum()))
        self.shares = 1 / np.maximum(weights, 1)
        self.count = float(np.maximum(weights, 1).sum()) - self.has_intercept
        self.targets, self.means = self.standardised(y.reshape(len(y), -1))

    def standardised(self, columns: Array) -> tuple[Array, Array]:
        """Dense columns, weighted and, given an intercept, centred; and their means."""
        # Measured from the first row, a constant column comes out as exactly zero.
        means = columns[0].astype(float) * self.has_intercept
        columns = columns - means
        if self.has_intercept:
            shift = self.weights @ columns / self.weights.sum()
            columns -= shift
            means += shift
        if (self.roots != 1).any():
            columns *= self.roots[:, None]
        return columns, means

    def shaped(self, values: Any) -> Any:
        """One value for each target, or the only one if y was flat."""
        return values[0] if self.is_flat else values
