"""The estimators beside scikit-learn's. The error is the mean squared error on fresh samples.

``python -m benchmarks.regression [PATTERN]`` fits each once, in a process of its own, and adds peak memory.
"""

import multiprocessing
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import product

import numpy as np
import scipy.sparse
import sklearn.kernel_ridge
import sklearn.linear_model
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from sparsetik.estimators import KernelRidge, Ridge

WHO = ("sparsetik", "peer")


class _Fit:
    """Subclasses give `samples` and `estimator` for their parameters, of which `who` is the last."""

    timeout, test_rows = 600, 5000

    def setup(self, *parameters):
        X, y = self.samples(np.random.default_rng(0), *parameters[:-1])
        self.train, self.test = ((X[rows], y[rows]) for rows in (slice(self.test_rows, None), slice(self.test_rows)))
        self.model = self.estimator(*parameters)

    def error(self):
        return float(np.mean((self.model.predict(self.test[0]) - self.test[1]) ** 2))


def _sizes(label):
    return map(int, label.split("x"))


class SparseRidge(_Fit):
    """Twenty entries a row, in columns drawn evenly or, as words are, by Zipf's law."""

    params = (("200000x50000", "20000x5000", "50000x200000"), ("even", "zipf"), WHO)
    param_names = ("shape", "columns", "who")
    test_rows = 200_000  # Fits this alike differ by less than a small test set's own scatter.

    def samples(self, rng, shape, columns):
        rows, size = _sizes(shape)
        rows, odds = rows + self.test_rows, 1 / (10 + np.arange(size)) ** (columns == "zipf")
        indices = rng.choice(size, 20 * rows, p=odds / odds.sum()).astype(np.int32)
        starts = np.arange(0, indices.size + 1, 20, dtype=np.int32)
        X = scipy.sparse.csr_array((rng.random(indices.size), indices, starts), (rows, size))
        X.sum_duplicates()
        return X, 3 + X @ rng.standard_normal(size) + rng.standard_normal(rows)

    def estimator(self, shape, columns, who):
        search = GridSearchCV(sklearn.linear_model.Ridge(), {"alpha": np.logspace(-2, 2, 10)}, cv=5, n_jobs=-1)
        return search if who == "peer" else Ridge()

    def time_fit(self, *parameters):
        self.model.fit(*self.train)


class DenseRidge(_Fit):
    """Correlated features. The peer tries its default three values of alpha, or thirteen over six decades."""

    params = (("300x10x1", "100000x20x1", "20000x500x1", "3000x2000x1", "1000x10000x1", "5000x200x50"), (3, 13), WHO)
    param_names = ("rows_features_targets", "peer_alphas", "who")

    def samples(self, rng, shape, alphas):
        rows, features, targets = _sizes(shape)
        X = rng.standard_normal((rows + self.test_rows, features))
        X[:, 1:] += 0.9 * X[:, :-1]
        noise = rng.standard_normal((len(X), targets))
        return X, np.squeeze(X @ rng.standard_normal((features, targets)) / np.sqrt(features) + noise)

    def estimator(self, shape, alphas, who):
        values = np.logspace(-2, 4, 13) if alphas == 13 else (0.1, 1.0, 10.0)
        return sklearn.linear_model.RidgeCV(values, alpha_per_target=True) if who == "peer" else Ridge()

    def time_fit(self, *parameters):
        self.model.fit(*self.train)


class GaussianKernelRidge(_Fit):
    """Standardised features and gamma = 1 / features. The peer is given alpha = 0.1 when ours is "auto"."""

    params = (("20000x10", "20000x3", "20000x50", "14000x10", "5000x10", "1000x10"), (0.1, 0.001, "auto"), WHO)
    param_names = ("shape", "alpha", "who")

    def samples(self, rng, shape, alpha):
        rows, features = _sizes(shape)
        X = rng.standard_normal((rows + self.test_rows, features))
        signal = np.sin(X @ rng.standard_normal((features, 4)) / np.sqrt(features)).sum(axis=1)
        return X, signal + 0.3 * rng.standard_normal(len(X))

    def estimator(self, shape, alpha, who):
        gamma = 1 / self.train[0].shape[1]
        if who == "peer":
            return sklearn.kernel_ridge.KernelRidge(0.1 if alpha == "auto" else alpha, kernel="rbf", gamma=gamma)
        return KernelRidge(alpha, gamma=gamma)

    def time_fit(self, shape, alpha, who):
        # With threaded OpenBLAS the peer's process dies at 20,000 samples.
        with threadpool_limits(1, "blas") if who == "peer" and len(self.train[1]) > 15000 else nullcontext():
            self.model.fit(*self.train)


def _measure(suite, parameters):
    """Seconds (the least of a few fits, if they are quick), the process's peak megabytes, and the test error."""
    runner, times = suite(), []
    runner.setup(*parameters)
    while sum(times) < 1 or (len(times) < 3 and sum(times) < 3):
        start = time.perf_counter()
        runner.time_fit(*parameters)
        times.append(time.perf_counter() - start)
    get_reusable_executor().shutdown()  # Idle workers of the grid search would keep this process alive.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return min(times), peak, runner.error()


def main(pattern=""):
    print("| Work | Seconds | Peer's | Ratio | MB | Peer's | Test error | Peer's |\n" + "|---" * 8 + "|")
    for suite in (SparseRidge, DenseRidge, GaussianKernelRidge):
        for values in product(*suite.params[:-1]):
            if re.search(pattern, label := " ".join(map(str, [suite.__name__, *values]))):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
                    ours, peers = (pool.submit(_measure, suite, (*values, who)).result() for who in WHO)
                cells = f"{ours[0]:.3g} | {peers[0]:.3g} | {peers[0] / ours[0]:.1f}× | {ours[1]:.0f} | {peers[1]:.0f}"
                print(f"| {label} | {cells} | {ours[2]:.6g} | {peers[2]:.6g} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
