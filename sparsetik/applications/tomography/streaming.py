"""The reconstruction of a raw scan, in overlapping slabs that fit in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...backend.vectors import Array
from ...operators.beams import Beam, ConeBeam
from ...operators.beams.stacked import GROUP
from ...operators.split.shares import even_edges
from ...problem.inputs import checked_checkpoint
from ...problem.ranks import Ranks
from ...problem.result import Result
from ...problem.resuming import checksum
from . import memory
from .fbp import fbp
from .ledger import Ledger, Tally
from .outside import completed, widened
from .overhang import reaches_rim
from .raw import RawScan
from .reconstruction import TRIAL_RTOL, reconstruct
from .scans import some_views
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
    ranks : Ranks
        They take the slabs in turn. A cone or a single slice has one slab, whose views they share.
    """

    def __init__(
        self,
        raw: RawScan,
        beam: Beam,
        survey: Array,
        keywords: dict[str, Any] | None,
        cap: int | None,
        tell: Callable[[str], None],
        ranks: Ranks,
    ) -> None:
        self._raw, self._beam, self._cap, self._tell, self._ranks = raw, beam, cap, tell, ranks
        self._keywords = dict(keywords or {})
        self._solves, self._whole = keywords is not None, isinstance(beam, ConeBeam)
        self._team, self._compiled = ranks.team, False
        self._by_view = self._whole or beam.domain_shape[0] == 1
        self.outside = ranks.broadcast("sample" if reaches_rim(survey, beam) else "air")
        checkpoint = checked_checkpoint(self._keywords.pop("checkpoint", None))
        self._ledger = checkpoint and Ledger(checkpoint, self._identity(), ranks)
        earlier = self._ledger and self._ledger.plan
        plan = earlier or self._plan(survey)
        self.lam, self._halo, self._edges = plan["lam"], plan["halo"], plan["edges"]
        self._tallies: list[Tally] = []
        self._trial = Tally(*plan["trial"])
        if isinstance(self._keywords.get("lam"), str):
            self._keywords.update(lam=self.lam, noise=None)
        if earlier:
            depth = min(max(np.diff(self._edges)) + 2 * self._halo, beam.domain_shape[0])
            self._room(self._needed(beam if self._whole else as_stack(beam, depth)), "a slab of this checkpoint")
        if self._ledger:
            self._ledger.begin(plan)

    def _identity(self) -> dict[str, Any]:
        """What a checkpoint must share with this job. Some whole frames stand for the scan."""
        raw, beam = self._raw, self._beam
        frames = [checksum(raw.read(view, slice(0, raw.shape[1]))) for view in some_views(beam, 16)[:, None]]
        return {
            "the scan": [*frames, checksum(raw.flat, raw.dark), raw.destriped],
            "the angles": checksum(beam.radians.round(9)),
            "the geometry": [f"{value:.7g}" for setting in beam.settings.values() for value in np.ravel(setting)],
            **{name: str(self._keywords.get(name)) for name in ("lam", "noise", "penalty", "bounds", "rtol")},
        }

    def _plan(self, survey: Array) -> dict[str, Any]:
        """λ, the halo and the cuts, the same on every rank."""
        lam, self._halo, trial = None, 0, Tally()
        if self._solves:
            self._halo = _NARROWEST_HALO
            self._deepest_slab()
            lam, self._halo, trial = self._ranks.broadcast(self._choose_lam(survey))
        edges = self._cuts(min(self._ranks.allgather(self._deepest_slab())))
        return {"lam": lam, "halo": self._halo, "edges": edges, "trial": trial}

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
        sharers = self._team.on_node if self._team else 1
        memory.check_fits(
            job if sharers == 1 else f"{job}, on each of a node's {sharers} ranks,", sharers * least, advice
        )
        room = int(0.8 * memory.free_bytes() / sharers)
        if self._cap is not None:
            taken = memory.used_bytes() + _RESERVES[self._compiled]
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
        if self._team and not self._by_view:  # Equal slabs, and as many for each rank.
            count = 1 if depth >= slices else math.ceil(slices / (depth - 2 * self._halo))
            return even_edges(slices, min(self._team.size * math.ceil(count / self._team.size), slices))
        if depth >= slices:
            return [0, slices]
        # Whole groups of slices are projected twice as fast as the odd ones.
        if depth - depth % GROUP >= 4 * self._halo + 1:
            depth -= depth % GROUP
        return [0, *range(depth - self._halo, slices - self._halo, depth - 2 * self._halo), slices]

    def _choose_lam(self, survey: Array) -> tuple[float, int, Tally]:
        """One λ for all slabs, the halo that it calls for, and how the search went."""
        beam, rows, factor = trial_rows(survey, self._beam)
        keywords, searching = self._keywords, isinstance(self._keywords["lam"], str)
        self._room(self._needed(beam, searching), "choosing λ" if searching else "this scan")
        scan, lam, tally = self._raw.prepared(beam, rows), keywords["lam"], Tally()
        if searching:
            self._tell(f"choosing λ on rows {rows.start} to {rows.stop - 1}")
            brief: dict[str, Any] = keywords | {"rtol": TRIAL_RTOL}
            trial = reconstruct(scan.sinogram, beam, outside=self.outside, weights=scan.weights, **brief)
            lam, tally, self._compiled = trial.lam * factor, Tally.of(trial, 0.0), True
        quadratic = keywords.get("penalty", "l2") == "l2"
        return lam, _halo(beam, lam / (column_norm(scan) or 1)) if quadratic else _NONSMOOTH_HALO, tally

    def _mine(self, numbers: Sequence[int]) -> Sequence[int]:
        return numbers if self._team is None else numbers[self._team.rank :: self._team.size]

    def slices(self) -> Iterator[tuple[int, Array]]:
        """This rank's slices, each with its place. With a checkpoint, all are solved before this returns."""
        ledger, shared = self._ledger, self._by_view and self._solves
        if ledger is None:
            numbers = range(self.slabs)
            return self._cut_up(numbers if shared else self._mine(numbers), self._slab)
        unfinished = ledger.unfinished(self.slabs)
        if len(unfinished) < self.slabs:
            self._tell(f"{self.slabs - len(unfinished)} of {self.slabs} slabs are in the checkpoint")
        for number in unfinished if shared else self._mine(unfinished):
            volume, tally = self._slab(number)
            if self._ranks.is_root or not shared:
                ledger.save(number, volume, tally)
            del volume
        self._ranks.allgather(None)
        return self._cut_up(self._mine(range(self.slabs)), ledger.load)

    def _cut_up(
        self, numbers: Sequence[int], make: Callable[[int], tuple[Array, Tally]]
    ) -> Iterator[tuple[int, Array]]:
        for number in numbers:
            volume, tally = make(number)
            if self._ranks.is_root or not self._by_view:
                self._tallies.append(tally)
                # Copies, so that the writer's last slice does not keep its slab alive.
                yield from enumerate(map(np.copy, volume), self._edges[number])
            del volume

    def _slab(self, number: int) -> tuple[Array, Tally]:
        start, stop = self._edges[number : number + 2]
        self._tell(f"slab {number + 1} of {self.slabs}: slices {start} to {stop - 1}")
        first, last = max(start - self._halo, 0), min(stop + self._halo, self._beam.domain_shape[0])
        kept, dead = slice(start - first, stop - first), 0
        keywords: dict[str, Any] = self._keywords | {"checkpoint": self._ledger and self._ledger.solving(number)}
        if team := self._team:
            team.check_peers()
            keywords |= {"comm": team} if self._by_view else {"callback": lambda _: team.check_peers()}
        beam, rows = (self._beam, slice(0, self._raw.shape[1])) if self._whole else self._beam.slab(first, last)
        scan = self._raw.prepared(beam, rows)
        if scan.weights is not None:
            own = scan.weights if self._whole else scan.weights[:, kept]
            dead = own.size - int(np.count_nonzero(own))
            del own
            if not scan.weights.any():
                return np.zeros(beam.domain_shape, np.float32)[kept], Tally(dead)
        if not self._solves:
            return fbp(scan.sinogram, beam, window="shepp-logan")[kept], Tally(dead)
        scan = completed(scan, self.outside)
        result = reconstruct(scan.sinogram, scan.beam, outside="ignore", weights=scan.weights, **keywords)
        # The halos' share of the residual is counted in the neighbouring slabs.
        return result.x[kept], Tally.of(result, (stop - start) / (last - first), dead)

    def summary(self) -> tuple[Result | None, int]:
        """All ranks' results as one, without x, and the number of dead rays. Filtered backprojection has no result."""
        tallies = [self._trial, *chain.from_iterable(self._ranks.allgather(self._tallies))]
        return Tally.combined(tallies, self.lam), sum(tally.dead for tally in tallies)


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
