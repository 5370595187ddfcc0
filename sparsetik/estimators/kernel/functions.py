"""Kernel functions, arranged so that a block of values costs one matrix product and one pass."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.utils.sparsefuncs import mean_variance_axis

from ...backend.vectors import Array
from ...checks import check_choice, check_finite, checked_number
from ...operators.stationary import matern_correlation
from ..samples import Samples

_PARAMETERS = {
    "gaussian": ("gamma",),
    "matern": ("gamma", "nu"),
    "polynomial": ("gamma", "degree", "coef0"),
    "linear": (),
}
_ALIASES = {"rbf": "gaussian", "poly": "polynomial"}
# Beyond this squared distance from the centre, in length scales, expanding ‖x − y‖² cancels too many digits.
_FARTHEST_EXPANDED = 1e4
_GREATEST_NU = 50
_MOST_LOCAL_FEATURES, _GREATEST_LOCAL_NU = 6, 3
_MOST_DENSIFIED = 100  # Sparse samples with this few features are quicker when dense, and no larger than the rest.


def _inner_products(left: Any, right: Any) -> Array:
    products = left @ right.T
    return products.toarray() if scipy.sparse.issparse(products) else products


class Kernel:
    """k(x, y). `sides` prepares samples, once, to be `block`'s left and right arguments."""

    #: Whether it is known to be symmetric, and safe to compute in several threads at once.
    is_built_in = True
    #: Whether a sample's nearest neighbours tell nearly all that the other samples could.
    is_local = False
    #: Whether `block` works in single precision, given sides of that type.
    has_single_precision = False
    #: The dimension of the feature space.
    features = math.inf

    def sides(self, X: Any) -> tuple[Any, Any]:
        X = X.astype(float, copy=False)
        return X, X

    def block(self, left: Any, right: Any) -> Array:
        """A new array of values."""
        raise NotImplementedError


class Polynomial(Kernel):
    """(gamma x·y + coef0) ** degree."""

    def __init__(self, gamma: float, degree: int, coef0: float, variables: int) -> None:
        self._gamma, self._degree, self._coef0 = gamma, degree, coef0
        self.features = math.comb(variables + degree - (coef0 == 0), degree)

    def block(self, left: Any, right: Any) -> Array:
        base = _inner_products(self._gamma * left, right)
        base += self._coef0
        values = base
        for _ in range(self._degree - 1):  # Many times quicker than `power`.
            values = values * base
        return values


class Matern(Kernel):
    """The Matérn kernel of smoothness ν and length scale 1 / √(2 gamma). At ν = ∞ it is exp(−gamma ‖x − y‖²)."""

    def __init__(self, gamma: float, nu: float) -> None:
        self._root, self._nu = math.sqrt(gamma), nu

    def of_exponents(self, exponents: Array) -> Array:
        """The values for an array of −gamma ‖x − y‖², which is overwritten."""
        if (nu := self._nu) == math.inf:
            return np.exp(exponents, out=exponents)
        exponents *= -4 * nu
        z = np.sqrt(np.abs(exponents, out=exponents), out=exponents)
        if nu not in (1.5, 2.5):
            return matern_correlation(z / math.sqrt(2 * nu), nu)
        # The usual two, in place: temporaries would cost more than the arithmetic.
        values = z + 1 if nu == 1.5 else (z / 3 + 1) * z + 1
        values *= np.exp(np.negative(z, out=z), out=z)
        return values


class DenseMatern(Matern):
    """For samples like the dense X, whose mean is `centre`."""

    def __init__(self, gamma: float, nu: float, X: Array, centre: Array) -> None:
        super().__init__(gamma, nu)
        self._centre = centre
        # A rough kernel depends on the distance itself, to which the expansion's rounding adds its square root.
        self._expands = nu >= 1.5 and _squared_norms(self.scaled(X)).max() < _FARTHEST_EXPANDED
        self.has_single_precision = self._expands and nu in (1.5, 2.5, math.inf)
        self.is_local = centre.size <= _MOST_LOCAL_FEATURES and nu <= _GREATEST_LOCAL_NU

    def scaled(self, X: Any) -> Array:
        """The samples in units of 1 / √gamma."""
        return self._root * (_dense(X) - self._centre)

    def sides(self, X: Any) -> tuple[Array, Array]:
        X = self.scaled(X)
        return _expanded(X, np.hstack) if self._expands else (X, X)

    def block(self, left: Array, right: Array) -> Array:
        return self.of_exponents(left @ right.T if self._expands else -cdist(left, right, "sqeuclidean"))


class SparseMatern(Matern):
    """For samples like the sparse X, which centring would fill.

    Features that reach too far for the expansion, as a time stamp does, come last, and are subtracted outright.
    """

    def __init__(self, gamma: float, nu: float, X: Any) -> None:
        super().__init__(gamma, nu)
        reaches = gamma * abs(X).max(axis=0).toarray().ravel() ** 2
        far = min(np.count_nonzero(reaches > _FARTHEST_EXPANDED), _MOST_DENSIFIED)
        self._near, self._far = np.split(np.argsort(reaches), [reaches.size - far])

    def sides(self, X: Any) -> tuple[Any, Any]:
        X = self._root * scipy.sparse.csr_array(X, dtype=float)
        far = X[:, self._far]
        return _expanded(X[:, self._near], lambda blocks: scipy.sparse.hstack([*blocks, far], "csr"))

    def block(self, left: Any, right: Any) -> Array:
        cut, differences = self._near.size + 2, 0.0
        if self._far.size:
            differences = cdist(left[:, cut:].toarray(), right[:, cut:].toarray(), "sqeuclidean")
            left, right = left[:, :cut], right[:, :cut]
        exponents = _inner_products(left, right)
        if self._nu < math.inf:  # Equal samples are made to coincide.
            exponents[exponents > 1e-14 * (left[:, [-2]].toarray() + right[:, [-1]].toarray().T)] = 0
        exponents -= differences
        return self.of_exponents(exponents)


class UserKernel(Kernel):
    """A user's function of two arrays of samples."""

    is_built_in = False

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def block(self, left: Any, right: Any) -> Array:
        values, shape = np.array(_dense(self._function(left, right)), float), (left.shape[0], right.shape[0])
        if values.shape != shape:
            raise ValueError(f"kernel(X, Y) must give a value for each pair of rows, shape {shape}, not {values.shape}")
        check_finite("kernel(X, Y)", values)
        return values


def _dense(X: Any) -> Array:
    return X.toarray() if scipy.sparse.issparse(X) else X


def _squared_norms(X: Any) -> Array:
    return (X * X).sum(axis=1)


def _expanded(X: Any, join: Callable[[list[Any]], Any]) -> tuple[Any, Any]:
    """Two sets of rows whose inner products are −‖x − y‖²."""
    squares, ones = _squared_norms(X)[:, None], np.ones((X.shape[0], 1))
    return join([2 * X, -squares, ones]), join([X, ones, -squares])


def _mean_and_spread(X: Any, weights: Array) -> tuple[Array, float]:
    """The samples' mean, and their mean squared distance from it."""
    fractions = weights / weights.sum()
    if scipy.sparse.issparse(X):
        mean, variances = mean_variance_axis(X, 0, fractions)
        return mean, variances.sum()
    mean = fractions @ X
    return mean, fractions @ _squared_norms(X - mean)


def kernel_of(estimator: Any, samples: Samples) -> Kernel:
    """The kernel that the estimator's parameters describe. One that it has no use for is refused."""
    name = estimator.kernel
    if not callable(name):
        check_choice("kernel, if not a callable,", name, [*_PARAMETERS, *_ALIASES])
        name = _ALIASES.get(name, name)
    given = {key: getattr(estimator, key) for key in ("gamma", "nu", "degree", "coef0")}
    given = {key: value for key, value in given.items() if value is not None}
    for key in sorted(given.keys() - (() if callable(name) else _PARAMETERS[name])):
        raise ValueError(f"kernel={estimator.kernel!r} has no use for {key}={given[key]!r}")
    if callable(name):
        return UserKernel(name)
    if name == "linear":
        return Polynomial(1.0, 1, 0.0, samples.X.shape[1])

    X = _dense(samples.X) if samples.X.shape[1] <= _MOST_DENSIFIED else samples.X
    if is_sparse := scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X, dtype=float, copy=True)
        X.sum_duplicates()
    mean, spread = _mean_and_spread(X, samples.weights)
    size = spread + mean @ mean if name == "polynomial" else spread
    default = 1 / size if size > 1e-28 * (mean @ mean) else 1.0
    gamma = checked_number("gamma", given.get("gamma", default), positive=True)
    if name == "polynomial":
        degree = given.get("degree", 3)
        if not isinstance(degree, Integral) or degree < 1:
            raise ValueError(f"degree must be a positive integer, not {degree!r}")
        return Polynomial(gamma, int(degree), checked_number("coef0", given.get("coef0", 1.0)), X.shape[1])
    nu = math.inf if name == "gaussian" else checked_number("nu", given.get("nu", 1.5), positive=True)
    if _GREATEST_NU < nu < math.inf:
        raise ValueError(f'nu must be at most {_GREATEST_NU}, not {nu}; the limit of large nu is kernel="gaussian"')
    return SparseMatern(gamma, nu, X) if is_sparse else DenseMatern(gamma, nu, X, mean)
