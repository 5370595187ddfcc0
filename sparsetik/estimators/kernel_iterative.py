"""Kernel ridge regression by conjugate gradients under a Nyström preconditioner."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from ..backend.vectors import Array, norm
from ..krylov.cg import cg
from ..krylov.convergence import Gauge, Step
from ..preconditioners.nystrom import Nystrom
from ..problem.result import Status
from ..rules.choice import Choice, Verdict
from ..spectral.probes import Probes
from ..spectral.spectrum import Measure, Spectrum, total
from .alphas import regression_rule
from .kernel_matrix import KernelMatrix, serial_blas
from .samples import Samples

_MOST_STEPS, _MOST_REFINEMENTS = 1000, 6
_LEAST_RANK, _MOST_RANK, _SAMPLES_PER_RANK = 200, 2400, (14, 6)
# The steps go as the root of the approximation's least eigenvalue over α. These are limits on that ratio.
_STIFF, _STIFFEST = 50, 200
_PROBES = 4
_RATIO = 3.0  # Between neighbouring trial values of α.
_TRIAL_RTOL = 1e-2
_LEAST_ALPHA = 1e-11  # Relative to the greatest eigenvalue.


class _Subspace:
    """The span of one right-hand side and of its solutions at the trial values of α."""

    def __init__(self, data: Array, image: Array) -> None:
        self._data, self._basis, self._images = data, np.zeros((data.size, 0)), np.zeros((data.size, 0))
        self._squares, self._loads = np.zeros(0), np.zeros(0)
        self.add(data, image)

    def add(self, vector: Array, image: Array) -> None:
        length = np.linalg.norm(vector)
        for _ in range(2):
            overlaps = vector @ self._basis
            vector, image = vector - self._basis @ overlaps, image - self._images @ overlaps
        if (left := np.linalg.norm(vector)) > 1e-6 * length:
            basis, images = np.column_stack([self._basis, vector / left]), np.column_stack([self._images, image / left])
            squares, rotation = np.linalg.eigh(basis.T @ images)
            self._basis, self._images, self._squares = basis @ rotation, images @ rotation, np.maximum(squares, 0)
            self._loads = self._data @ self._basis

    def measure(self) -> Measure:
        return Measure(np.sqrt(self._squares), self._loads**2)

    def solution(self, alpha: float) -> Array:
        return self._basis @ (self._loads / (self._squares + alpha))


def _no_less(choices: list[Choice], alpha: float, verdict: Verdict) -> list[Choice]:
    return [choice if choice.lam**2 >= alpha else Choice(math.sqrt(alpha), verdict) for choice in choices]


class KernelIteration:
    """The solver, with a Nyström approximation that serves every α and is enlarged once if α is small."""

    def __init__(self, matrix: KernelMatrix, samples: Samples, least_alpha: float, seed: int) -> None:
        self._matrix, self._samples, self._seed = matrix, samples, seed
        self._approximate = partial(
            Nystrom.from_columns,
            matrix.rows,
            matrix.diagonal(),
            rng=np.random.default_rng(seed),
            enough=30 * least_alpha,
        )
        self._ranks = [min(max(matrix.shape[0] // share, _LEAST_RANK), _MOST_RANK) for share in _SAMPLES_PER_RANK]
        self._nystrom = self._approximate(self._ranks[0])
        self._single, self._single_error = matrix.in_single_precision()
        # Projecting out the mean leaves rounding errors of the mean's size.
        self._size = max(self._nystrom.eigenvalues[0], samples.level @ matrix.level_image)
        self._subspaces: list[_Subspace] = []

    def _sharpen(self, alpha: float) -> None:
        if self._ranks[0] < self._ranks[-1] and self._nystrom.eigenvalues[-1] > _STIFF * alpha:
            del self._nystrom, self._ranks[0]
            self._nystrom = self._approximate(self._ranks[0])

    def _reach(self) -> float:
        """The least α that is worth a search's steps."""
        return max(_LEAST_ALPHA * self._size, self._nystrom.eigenvalues[-1] / _STIFFEST)

    def _steps(
        self, matrix: KernelMatrix, data: Array, alpha: float, rtol: float, start: Array | None = None
    ) -> Iterator[Step]:
        # Much of the spectrum lies near α, which the first steps do not show.
        gauge = Gauge(rtol, data.dtype, 0.0, True, suspected=math.sqrt(alpha / (self._nystrom.eigenvalues[-1] + alpha)))
        return islice(cg(matrix, data, gauge, start, self._nystrom.preconditioner(alpha), shift=alpha), _MOST_STEPS)

    def _refined(self, data: Array, alpha: float, rtol: float, x: Array) -> bool:
        """Improve x by solving for its true residual in single precision, and say whether that has met `rtol`."""
        inexactness = self._single_error / alpha
        for _ in range(_MOST_REFINEMENTS if inexactness < 0.1 else 0):
            residual = data - self._matrix.forward(x) - alpha * x if x.any() else data
            for step in self._steps(self._single, residual, alpha, max(rtol, inexactness)):
                if met := step.error * norm(step.x) <= rtol * norm(x + step.x):
                    break
            x += step.x
            if met and max(inexactness, 0.01) * norm(step.x) <= rtol * norm(x):
                return True
            if not (met or step.final):
                break
        return False

    def _run(self, block: Array, alpha: float, rtol: float, start: Array | None) -> tuple[Array, Status]:
        """Solve for all the columns as one vector. They are scaled alike, so that the tolerance serves each."""
        norms, status = np.linalg.norm(block, axis=0), Status.CONVERGED
        norms[norms == 0] = 1
        data, x = (block / norms).ravel(), np.zeros(block.size) if start is None else (start / norms).ravel()
        self._sharpen(alpha)
        with serial_blas():
            if not self._refined(data, alpha, rtol, x):
                *_, step = self._steps(self._matrix, data, alpha, rtol, x if x.any() else None)
                x = step.x
                if step.error > max(rtol, 1e-6):
                    status = Status.ILL_CONDITIONED if step.final else Status.MAXITER
        return x.reshape(block.shape) * norms, status

    def solve(self, alphas: Array, rtol: float) -> tuple[Array, list[Status]]:
        """The dual coefficients, with a column for each target."""
        duals, statuses = np.empty_like(self._samples.targets), []
        for alpha in np.unique(alphas):
            columns = np.flatnonzero(alphas == alpha)
            start = np.transpose([self._subspaces[i].solution(alpha) for i in columns]) if self._subspaces else None
            duals[:, columns], status = self._run(self._samples.targets[:, columns], alpha, rtol, start)
            statuses.append(status)
        return duals, statuses

    def _choices(self, rule: str, counts: Measure, energies: list[Measure]) -> list[Choice]:
        floor = math.sqrt(_LEAST_ALPHA * self._size)
        choose = regression_rule(rule, self._samples.count - counts.weights.sum()).choose
        # An empty node keeps the search open below the least eigenvalue that has been met.
        return [
            choose(Spectrum(counts.with_node(floor, 0), item, floor, 1e-16, coarse=True), None) for item in energies
        ]

    def _guess(self, rule: str) -> list[Choice]:
        """The choices if the approximation were the matrix."""
        values, targets = np.sqrt(self._nystrom.eigenvalues), self._samples.targets
        squares = (self._nystrom.vectors.T @ targets) ** 2
        rest = np.maximum(np.sum(targets**2, axis=0) - squares.sum(axis=0), 0)
        energies = [
            Measure(values, inside).with_node(0, outside) for inside, outside in zip(squares.T, rest, strict=True)
        ]
        return self._choices(rule, Measure(values, np.ones(values.size)), energies)

    def search(self, rule: str) -> list[Choice]:
        """Each target's λ, from solutions for the targets and for random probes at trial values on both sides."""
        matrix, targets, greatest = self._matrix, self._samples.targets, self._size
        count = targets.shape[1]
        if self._nystrom.eigenvalues[0] <= _LEAST_ALPHA * greatest or not targets.any():
            return [Choice(math.sqrt(greatest or 1))] * count  # Every α gives the same fit.
        choices = self._guess(rule)
        probes = Probes(len(targets), None, targets.dtype, self._seed, None)
        drawn = matrix.projected(np.transpose([probes[index] for index in range(_PROBES)]))
        drawn *= math.sqrt(len(targets) - self._samples.has_intercept) / np.linalg.norm(drawn, axis=0)
        block = np.hstack([targets, drawn])
        self._subspaces = list(map(_Subspace, block.T, matrix.forward(block).reshape(block.shape).T))
        done = set[int]()
        # Small trial values cost the most steps, so the search starts where the preconditioner is still good.
        first = round(math.log(max(self._nystrom.eigenvalues[-1] / greatest, _LEAST_ALPHA), _RATIO))
        while True:
            lowest = math.ceil(math.log(self._reach() / greatest, _RATIO) - 1e-9)
            places = (min(max(math.log(choice.lam**2 / greatest, _RATIO), lowest - 1), 3) for choice in choices)
            wanted = {max(round(place) + side, lowest) for place in places for side in (-1, 0, 1)} - done
            if not wanted:
                return _no_less(choices, greatest * _RATIO**lowest, Verdict.NO_NOISE)
            power = max(*wanted, min(done) - 2 if done else first)
            alpha = greatest * _RATIO**power
            start = np.transpose([subspace.solution(alpha) for subspace in self._subspaces]) if done else None
            solutions, status = self._run(block, alpha, _TRIAL_RTOL, start)
            if not status.converged:
                return _no_less(choices, greatest * _RATIO ** min(done, default=power), Verdict.UNRESOLVED)
            done.add(power)
            images = matrix.forward(solutions).reshape(block.shape)
            for subspace, solution, image in zip(self._subspaces, solutions.T, images.T, strict=True):
                subspace.add(solution, image)
            measures = [subspace.measure() for subspace in self._subspaces]
            choices = self._choices(rule, total(measures[count:]).times(1 / _PROBES), measures[:count])
