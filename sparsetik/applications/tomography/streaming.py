"""The reconstruction of a raw scan, in overlapping slabs that fit in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...backend.vectors import Array
from ...operators.beams import Beam, ConeBeam
from ...operators.beams.stacked import GROUP
from ...problem.result import Result, worst
from . import memory
from .fbp import fbp
from .outside import completed, widened
from .overhang import reaches_rim
from .raw import RawScan
from .reconstruction import TRIAL_RTOL, reconstruct
from .strength import as_stack, column_norm, trial_rows

# Room for the compiler, before the first solve and after it, and for what the allocator holds back.
_RESERVES, _SLACK = (130_000_000, 60_000_000), 1.12
# Unless there is a cap, slabs of up to this size are not worth cutting smaller.
_COMFORTABLE = 300_000_000
_NARROWEST_HALO, _NONSMOOTH_HALO, _WIDEST_HALO = 2, 8, 24
# A cut's effect must fall by this many factors of e across the halo.
_DECAY = 4.0


class Stream:
    """Plans the job, chooses its λ, and then gives the volume slice by slice.

    Parameters
    ----------
    raw, beam
        The scan and its geometry, with a 3-D grid.
    survey : array
        From ``raw.survey``.
    keywords : dict or None
        For `reconstruct`. With None, the slices are filtered backprojections.
    cap : int or None
        The most bytes that the whole process may hold.
    tell : callable
        Is given a line of text as each stage starts.
    """

    def __init__(
        self,
        raw: RawScan,
        beam: Beam,
        survey: Array,
        keywords: dict[str, Any] | None,
        cap: int | None,
        tell: Callable[[str], None],
    ) -> None:
        self._raw, self._beam, self._cap, self._tell = raw, beam, cap, tell
        self._keywords = dict(keywords or {})
        self._solves, self._whole = keywords is not None, isinstance(beam, ConeBeam)
        self.outside = "sample" if reaches_rim(survey, beam) else "air"
        #: How many of the rays read so far were dead.
        self.dead = 0
        self.lam: float | None = None
        self._results: list[Result] = []
        self._halo = 0
        if self._solves:
            self._halo = _NARROWEST_HALO
            self._deepest_slab()
            self._choose_lam(survey)
        self._edges = self._cuts(self._deepest_slab())

    @property
    def slabs(self) -> int:
        """How many parts the volume is made in."""
        return len(self._edges) - 1

    @property
    def objective(self) -> dict[str, Any]:
        """What is minimised, beside λ."""
        if not self._solves:
            return {"method": "filtered backprojection"}
        bounds = self._keywords.get("bounds")
        return {
            "method": "regularised least squares",
            "penalty": self._keywords.get("penalty", "l2"),
            "bounds": bounds and repr(bounds),
            "weights": "none" if self._raw.flat is None else "counts",
            "outside": self.outside,
        }

    def _needed(self, beam: Beam, searching: bool = False) -> int:
        """The most that reading, preparing and reconstructing this much of the scan holds."""
        scan, weighted = 4 * beam.shape[0], self._raw.flat is not None
        if not self._solves:
            return int(_SLACK * max(4 * scan, 2 * scan + memory.backprojection_bytes(beam, np.float32)))
        wide = widened(beam, self.outside)[0]
        kind = memory.kind_of_solve(self._keywords.get("penalty", "l2"), self._keywords.get("bounds"), searching)
        inputs = (1 + weighted) * (4 * wide.shape[0] + searching * scan)
        return int(_SLACK * (inputs + memory.solve_bytes(wide, np.float32, kind, weighted=weighted)))

    def _room(self, least: int, job: str) -> int:
        """The bytes that may be taken, which must be at least `least`."""
        advice = "; take fewer --rows, or a smaller --size" if self._whole else "; take a smaller --size"
        memory.check_fits(job, least, advice)
        room = int(0.8 * memory.free_bytes())
        if self._cap is not None:
            taken = memory.used_bytes() + _RESERVES[bool(self._results)]
            if taken + least > self._cap:
                needed, allowed = memory.in_words(taken + least), memory.in_words(self._cap)
                raise MemoryError(f"{job} needs {needed}, but --memory allows only {allowed}{advice}")
            room = min(room, self._cap - taken)
        return max(room, least)

    def _deepest_slab(self) -> int:
        """The most slices, halos included, that can be solved at once."""
        slices = self._beam.domain_shape[0]
        if self._whole:
            self._room(self._needed(self._beam), "cone beam cannot be cut into slabs, and this scan")
            return slices

        def needed(depth: int) -> int:
            return self._needed(as_stack(self._beam, depth))

        least = min(2 * self._halo + 1, slices)
        room = self._room(needed(least), f"a slab of {least} slice{'s' * (least > 1)}")
        if self._cap is None:
            scan, volume = (4 * size for size in self._beam.shape)
            room = min(room, max(_COMFORTABLE, needed(8 * least), 6 * volume + 3 * scan))
        depth = max(least, min(slices, slices * room // needed(slices)))
        while depth > least and needed(depth) > room:
            depth -= 1
        return depth

    def _cuts(self, depth: int) -> list[int]:
        slices = self._beam.domain_shape[0]
        if depth >= slices:
            return [0, slices]
        # Whole groups of slices are projected twice as fast as the odd ones.
        if depth - depth % GROUP >= 4 * self._halo + 1:
            depth -= depth % GROUP
        return [0, *range(depth - self._halo, slices - self._halo, depth - 2 * self._halo), slices]

    def _choose_lam(self, survey: Array) -> None:
        """One λ for all slabs, and the halo that it calls for."""
        beam, rows, factor = trial_rows(survey, self._beam)
        keywords, searching = self._keywords, isinstance(self._keywords["lam"], str)
        self._room(self._needed(beam, searching), "choosing λ" if searching else "this scan")
        scan = self._raw.prepared(beam, rows)
        if searching:
            self._tell(f"choosing λ on rows {rows.start} to {rows.stop - 1}")
            brief: dict[str, Any] = keywords | {"rtol": TRIAL_RTOL}
            trial = reconstruct(scan.sinogram, beam, outside=self.outside, weights=scan.weights, **brief)
            self._results.append(replace(trial, x=np.empty(0), residual_norm=0.0))
            keywords.update(lam=trial.lam * factor, noise=None)
        self.lam = keywords["lam"]
        quadratic = keywords.get("penalty", "l2") == "l2"
        self._halo = _halo(beam, keywords["lam"] / (column_norm(scan) or 1)) if quadratic else _NONSMOOTH_HALO

    def __iter__(self) -> Iterator[Array]:
        slices = self._beam.domain_shape[0]
        for number, (start, stop) in enumerate(pairwise(self._edges), 1):
            self._tell(f"slab {number} of {self.slabs}: slices {start} to {stop - 1}")
            first, last = max(start - self._halo, 0), min(stop + self._halo, slices)
            kept = slice(start - first, stop - first)
            # Copies, so that the writer's last slice does not keep its slab alive.
            yield from map(np.copy, self._slab(first, last, kept)[kept])

    def _slab(self, first: int, last: int, kept: slice) -> Array:
        beam, rows = (self._beam, slice(0, self._raw.shape[1])) if self._whole else self._beam.slab(first, last)
        scan = self._raw.prepared(beam, rows)
        if scan.weights is not None:
            own = scan.weights if self._whole else scan.weights[:, kept]
            self.dead += own.size - int(np.count_nonzero(own))
            del own
            if not scan.weights.any():
                return np.zeros(beam.domain_shape, np.float32)
        if not self._solves:
            return fbp(scan.sinogram, beam, window="shepp-logan")
        scan = completed(scan, self.outside)
        result = reconstruct(scan.sinogram, scan.beam, outside="ignore", weights=scan.weights, **self._keywords)
        # The halos' share of the residual is counted in the neighbouring slabs.
        share = math.sqrt((kept.stop - kept.start) / (last - first))
        self._results.append(replace(result, x=np.empty(0), residual_norm=share * result.residual_norm))
        return result.x

    def summary(self) -> Result | None:
        """The slabs' results as one, without x. Filtered backprojection has none."""
        if not self._results:
            return None
        return replace(
            self._results[-1],
            status=worst([result.status for result in self._results]),
            iterations=max(result.iterations for result in self._results),
            residual_norm=math.hypot(*(result.residual_norm for result in self._results)),
        )


def _halo(beam: Beam, lam: float) -> int:
    """How many slices from a cut its effect has died away. `lam` is relative to a column's norm.

    At in-plane frequency ω it decays by about √(c / ω + ω²) a slice, where the first term is the data's. Few
    views leave some frequencies unmeasured, and those decay by ω alone.
    """
    if not lam:
        return 0
    measured = math.acosh(1 + 1.5 * (4 / 3 / lam**2) ** (2 / 3))
    unmeasured = 3 * len(beam.radians) / max(beam.domain_shape[1:])
    return int(np.clip(math.ceil(_DECAY / max(min(measured, unmeasured), 1e-3)), _NARROWEST_HALO, _WIDEST_HALO))
