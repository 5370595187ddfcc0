"""Choosing λ without a factorisation: project the data and some probes, and refine until the choice is safe."""

import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np

from ..backend.vectors import Array
from ..rules.catalogue import Rule
from ..rules.choice import Choice, Verdict
from ..spectral.spectrum import Measure, Spectrum, total
from .column import Column, Solution
from .inputs import Request
from .monitor import Monitor
from .system import System

Projection = TypeVar("Projection")

_PROBE_ENTRIES = 2**25  # What the probes' projections may hold together, once there is more than one.
_MOST_DEFLATED = 100


class TraceSample(Generic[Projection]):
    """The projected probes of one system, which every column that uses the system shares."""

    def __init__(self, system: System, dtype: np.dtype) -> None:
        self.system, self.probes = system, system.probes(dtype)
        self.projections: list[Projection] = []
        self.wanted = 1
        #: The dimension of Γ's null space, if the probes are kept clear of it.
        self.free = 0
        self._leading: tuple[Array, Array] | None = None

    def draw(self) -> Array:
        """The next probe."""
        probe = self.probes[len(self.projections)]
        if self.system.free_space is not None and self.system.remove_free_part(probe) is not None:
            self.free = len(self.system.free_space)
        return probe

    def counts(self, measures: list[Measure]) -> Measure:
        """The mean of the probes' measures, corrected for what they hold of the leading singular vectors."""
        mean = total(measures).times(1 / len(measures))
        if self.free:
            return mean.times((self.system.count - self.free) / (mean.weights.sum() or 1)).with_node(np.inf, self.free)
        if self._leading is None:
            return mean
        vectors, values = self._leading
        shortfall = np.mean([self.probes.shortfall(vectors, index) for index in range(len(measures))], axis=0)
        return total([mean, Measure(values.astype(float), shortfall)]).with_node(0, -shortfall.sum())

    def enlarge(self, spectrum: Spectrum, lam: float, rule: Rule) -> bool:
        """Ask for more probes or a low-rank part if the traces at λ need them, and say whether they did."""
        trace = float(spectrum.trace(lam))
        pairs = (
            (spectrum.trace(lam, 2), trace),
            (spectrum.residual_trace(lam, 2), spectrum.residual_trace(lam)),
        )
        variance = max(2 * float(square) / max(float(mean), 1e-100) ** 2 for square, mean in pairs)
        size = sum(self.system.whole_shape)
        affordable = max(1, _PROBE_ENTRIES // (size * (40 if size < 2**18 else 4)))  # Small problems store a basis.
        wanted = int(min(math.ceil(variance / rule.trace_error**2), rule.most_probes, affordable))
        if wanted > self.wanted:
            self.wanted = wanted
            return True
        rank = min(int(2 * trace) + 10, *self.system.whole_shape)
        if (
            self._leading is None
            and self.system.plain
            and self.system.sketchable
            and rank <= min(_MOST_DEFLATED, _PROBE_ENTRIES // (4 * size))
        ):
            self._leading = self.probes.leading_part(self.system.A, rank, 1)
            return True
        return False


class Search(ABC, Generic[Projection]):
    """The search for the one λ of some columns. A subclass says how to project and when that is enough."""

    coarse = False

    def __init__(self, columns: list[Column], request: Request, samples: dict[System, TraceSample]) -> None:
        self.columns, self.request = columns, request
        self.system, self.dtype = columns[0].system, columns[0].data.dtype
        self._samples = [
            samples.setdefault(column.system, TraceSample(column.system, self.dtype)) for column in columns
        ]
        self.projections = [self.project(column.system, column.data) for column in columns]
        self.lam, self.condition = self.system.balance, math.inf

    @abstractmethod
    def project(self, system: System, vector: Array) -> Projection:
        """An empty projection for a right-hand side."""

    @abstractmethod
    def refine(self, projection: Projection, monitor: Monitor, column: Column | None) -> Measure:
        """Bring a projection up to the present plan. `column` is None for a probe, whose steps do not count."""

    @abstractmethod
    def residuals(self, lam: float) -> list[Array]:
        """`Spectrum.residuals`, from the projections."""

    @abstractmethod
    def floor(self, energies: Measure) -> float:
        """`Spectrum.floor` for this kind of projection."""

    @abstractmethod
    def settle(self, choice: Choice, spectrum: Spectrum) -> Choice | None:
        """The final choice if the projections vouch for it. Otherwise extend the plan and return None."""

    @abstractmethod
    def finish(self, index: int, lam: float) -> Solution:
        """Solve for one column at the chosen λ."""

    def _counts(self, sample: TraceSample, monitor: Monitor) -> Measure:
        while len(sample.projections) < sample.wanted:
            sample.projections.append(self.project(sample.system, sample.draw()))
        return sample.counts([self.refine(projection, monitor, None) for projection in sample.projections])

    def _spectrum(self, with_trace: bool) -> Spectrum:
        pairs = zip(self.projections, self.columns, strict=True)
        energies = total(self.refine(projection, column.monitor, column) for projection, column in pairs)
        if with_trace:
            counts = {sample: self._counts(sample, self.columns[0].monitor) for sample in dict.fromkeys(self._samples)}
        else:
            counts = {sample: Measure(np.zeros(1), np.array([sample.system.count])) for sample in self._samples}
        summed = total(measure.times(self._samples.count(sample)) for sample, measure in counts.items())
        return Spectrum(
            summed,
            energies,
            self.floor(energies),
            float(np.finfo(self.dtype).eps),
            self.coarse,
            self.condition,
            self.residuals,
        )

    def choose(self, rule: Rule, noise: float | None) -> Choice:
        self.rule = rule
        while True:
            spectrum = self._spectrum(rule.needs_trace)
            choice = rule.choose(spectrum, noise)
            self.lam = choice.lam
            if any(column.monitor.halt for column in self.columns):
                return choice
            settled = self.settle(choice, spectrum)
            if settled is None:
                continue
            if settled.verdict is Verdict.UNRESOLVED:
                return settled
            # Far below every singular value, a better λ would not change x.
            matters = rule.needs_trace and not spectrum.is_trivial and settled.lam > spectrum.counts.bottom() / 10
            samples = dict.fromkeys(self._samples) if matters else {}
            if not sum(sample.enlarge(spectrum, settled.lam, rule) for sample in samples):
                return settled
