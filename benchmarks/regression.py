"""The estimators beside scikit-learn's. The error is the mean squared error on fresh samples."""

from abc import abstractmethod
from contextlib import nullcontext

import numpy as np
import scipy.sparse
import sklearn.kernel_ridge
import sklearn.linear_model
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from sparsetik.estimators import KernelRidge, Ridge

from .comparison import Comparison


class _Fit(Comparison):
    test_rows, error_format = 5000, ".5g"

    @abstractmethod
    def samples(self, rng, rows, *case):
        """X and y."""

    def prepare(self, rows, *case):
        X, y = self.samples(np.random.default_rng(0), rows + self.test_rows, *case)
        self.train, self.test = (X[self.test_rows :], y[self.test_rows :]), (X[: self.test_rows], y[: self.test_rows])

    def error(self, model):
        return float(np.mean((model.predict(self.test[0]) - self.test[1]) ** 2))


class SparseRidge(_Fit):
    """Twenty entries a row, in columns drawn evenly or, as words are, by Zipf's law."""

    cases = {
        "20,000 × 5,000": (20_000, 5000, 0),
        "20,000 × 5,000, columns by Zipf's law": (20_000, 5000, 1),
        "200,000 × 50,000": (200_000, 50_000, 0),
        "50,000 × 200,000": (50_000, 200_000, 0),
    }
    test_rows = 200_000  # Fits this alike differ by less than a small test set's own scatter.

    def samples(self, rng, rows, size, exponent):
        odds = 1 / (10 + np.arange(size)) ** exponent
        indices = rng.choice(size, 20 * rows, p=odds / odds.sum()).astype(np.int32)
        starts = np.arange(0, indices.size + 1, 20, dtype=np.int32)
        X = scipy.sparse.csr_array((rng.random(indices.size), indices, starts), (rows, size))
        X.sum_duplicates()
        return X, 3 + X @ rng.standard_normal(size) + rng.standard_normal(rows)

    def ours(self):
        return Ridge().fit(*self.train)

    def peer(self):
        search = GridSearchCV(sklearn.linear_model.Ridge(), {"alpha": np.logspace(-2, 2, 10)}, cv=5, n_jobs=-1)
        return search.fit(*self.train)

    def teardown(self, *parameters):
        get_reusable_executor().shutdown()  # Idle workers of the grid search would keep this process alive.


class DenseRidge(_Fit):
    """Correlated features."""

    cases = {
        "300 × 10": (300, 10, 1),
        "100,000 × 20": (100_000, 20, 1),
        "20,000 × 500": (20_000, 500, 1),
        "3,000 × 2,000": (3000, 2000, 1),
        "1,000 × 10,000": (1000, 10_000, 1),
        "5,000 × 200, 50 targets": (5000, 200, 50),
    }

    def samples(self, rng, rows, features, targets):
        X = rng.standard_normal((rows, features))
        X[:, 1:] += 0.9 * X[:, :-1]
        signal = X @ rng.standard_normal((features, targets)) / np.sqrt(features)
        return X, np.squeeze(signal + rng.standard_normal(signal.shape))

    def ours(self):
        return Ridge().fit(*self.train)

    def peer(self):
        return sklearn.linear_model.RidgeCV(alpha_per_target=True).fit(*self.train)


class GaussianKernelRidge(_Fit):
    """Ten standardised features, and gamma = 0.1. The peer is given alpha = 0.1 when ours is "auto"."""

    cases = {
        "1,000, alpha = 0.1": (1000, 0.1),
        "5,000, alpha = 0.1": (5000, 0.1),
        "5,000, alpha automatic": (5000, "auto"),
        "14,000, alpha = 0.1": (14_000, 0.1),
        "14,000, alpha = 0.001": (14_000, 0.001),
        "20,000, alpha = 0.1": (20_000, 0.1),
    }

    def samples(self, rng, rows, alpha):
        self.alpha, X = alpha, rng.standard_normal((rows, 10))
        return X, np.sin(X @ rng.standard_normal((10, 4)) / np.sqrt(10)).sum(axis=1) + 0.3 * rng.standard_normal(rows)

    def ours(self):
        return KernelRidge(self.alpha, gamma=0.1).fit(*self.train)

    def peer(self):
        model = sklearn.kernel_ridge.KernelRidge(0.1 if self.alpha == "auto" else self.alpha, kernel="rbf", gamma=0.1)
        # With threaded OpenBLAS the peer's process dies at 20,000 samples.
        with threadpool_limits(1, "blas") if len(self.train[1]) > 15000 else nullcontext():
            return model.fit(*self.train)
