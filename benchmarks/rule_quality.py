"""Each rule's error over the best λ's error, through a bare LinearOperator: python -m benchmarks.rule_quality"""

import argparse
import warnings

import numpy as np
import scipy.signal
from scipy.sparse.linalg import LinearOperator

import sparsetik as st
from sparsetik.rules.catalogue import RULES

from .problems import rule_problems

NOISE_LEVELS = (0.001, 0.01, 0.05)


def bare(matrix):
    return LinearOperator(matrix.shape, matrix.__matmul__, matrix.T.__matmul__, dtype=matrix.dtype)


def error_ratios(rule, method, draws, seed, correlation=0.0, **sizes):
    """Yield (ratio, family, description) for every problem, noise level and draw."""
    rng = np.random.default_rng(seed)
    for family, name, A, x in rule_problems(rng, **sizes):
        u, s, vh = np.linalg.svd(A, full_matrices=False)
        gains = s / (s**2 + (s[0] * np.logspace(-8, 1, 181)[:, None]) ** 2)
        problem = st.Problem(bare(A))
        for level in np.repeat(NOISE_LEVELS, draws):
            noise = level * np.sqrt(np.mean((A @ x) ** 2))
            white = rng.standard_normal(len(A))
            b = A @ x + noise * scipy.signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white)
            best = np.linalg.norm(gains * (b @ u) @ vh - x, axis=1).min()
            with warnings.catch_warnings(action="ignore"):
                result = problem.solve(b, rule, method=method, noise=noise if RULES[rule].noise == "required" else None)
            yield np.linalg.norm(result.x - x) / best, family, f"{name}, {level:.1%} noise, {result.status.name}"


def _row(label, ratios):
    median, most, worst = np.quantile(ratios, (0.5, 0.9, 1))
    return f"| {label} | {len(ratios)} | {median:.2f} | {most:.2f} | {worst:.3g} | {np.sum(np.greater(ratios, 2.5))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=list(RULES))
    parser.add_argument("--method", default="auto")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--correlation", type=float, default=0.0, help="of the noise in neighbouring data")
    parser.add_argument("--details", action="store_true", help="show each family, and the worst runs")
    arguments = parser.parse_args()
    print("| Rule | Runs | Median | 90% | Worst | Runs above 2.5 |\n|---|---|---|---|---|---|")
    for rule in arguments.rules:
        runs = list(error_ratios(rule, arguments.method, arguments.draws, arguments.seed, arguments.correlation))
        print(_row(rule, [ratio for ratio, *_ in runs]))
        if arguments.details:
            for family in dict.fromkeys(run[1] for run in runs):
                print(_row(f"{rule}: {family}", [run[0] for run in runs if run[1] == family]))
            print(*(f"{ratio:.2f} {text}" for ratio, _, text in sorted(runs)[:-9:-1]), sep="\n")


if __name__ == "__main__":
    main()
