"""The checkpoint of a volume that is made in slabs: its plan, and each slab that is finished."""

import math
import secrets
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...backend.vectors import Array
from ...problem.inputs import Checkpoint
from ...problem.ranks import Ranks
from ...problem.result import History, Result, Status, worst
from ...storage.archive import read_archive, write_archive
from ...storage.atomic import check_writable

VERSION = 1
_PLAN, _SLAB = "volume checkpoint", "slab"


class Tally(NamedTuple):
    """How a slab went, in values that a file or a message can hold. One without a solve has no `method`."""

    dead: int = 0
    status: str = Status.CONVERGED.name
    iterations: int = 0
    misfit: float = 0.0
    method: str = ""
    optimality: float | None = None

    @classmethod
    def of(cls, result: Result, share: float, dead: int = 0) -> "Tally":
        """`share` of the result's squared residual belongs to this slab."""
        misfit = share * float(result.residual_norm) ** 2
        return cls(dead, result.status.name, result.iterations, misfit, result.method, result.optimality)

    @staticmethod
    def combined(tallies: list["Tally"], lam: Any) -> Result | None:
        if not (solved := [tally for tally in tallies if tally.method]):
            return None
        _, statuses, iterations, misfits, methods, optimalities = zip(*solved, strict=True)
        status, residual = worst([Status[name] for name in statuses]), math.sqrt(sum(misfits))
        nothing = np.empty(0)
        history = History(nothing, nothing, nothing)
        return Result(nothing, lam, status, max(iterations), residual, history, methods[-1], optimalities[-1])


class Ledger:
    """The plan is at the checkpoint's path, and the slabs in a folder beside it. `identity` says what is solved."""

    def __init__(self, checkpoint: Checkpoint, identity: dict[str, Any], ranks: Ranks) -> None:
        self._path, self._seconds = Path(checkpoint.path), checkpoint.seconds
        self._folder = self._path.with_name(f"{self._path.name}.slabs")
        self._identity, self._ranks = identity, ranks
        saved = ranks.broadcast(self._read() if ranks.is_root else None)
        #: The earlier run's, if there was one.
        self.plan: dict[str, Any] | None = saved and saved["plan"]
        self._token = saved["token"] if saved else ranks.broadcast(secrets.token_hex(4))

    def _read(self) -> dict[str, Any] | None:
        check_writable(self._path)
        if not self._path.exists():
            return None
        saved = read_archive(self._path, _PLAN, VERSION)
        if differing := [name for name, value in self._identity.items() if saved["identity"].get(name) != value]:
            raise ValueError(
                f"{self._path} is a checkpoint of another job, which differs in {', '.join(differing)}; "
                "name another file, or delete this one to start afresh"
            )
        return saved

    def begin(self, plan: dict[str, Any]) -> None:
        """Record the plan of a new job, and clear away the slabs of one whose plan was deleted."""
        if self._ranks.is_root:
            self._folder.mkdir(exist_ok=True)
            if self.plan is None:
                for kind in ("slab", "solve"):
                    for stale in self._folder.glob(f"{'[0-9a-f]' * 8}-[0-9]*.{kind}*"):
                        stale.unlink()
                content = {"identity": self._identity, "token": self._token, "plan": plan}
                write_archive(self._path, _PLAN, VERSION, content)
        self._ranks.allgather(None)

    def _file(self, number: int, kind: str) -> Path:
        return self._folder / f"{self._token}-{number}.{kind}"

    def solving(self, number: int) -> Checkpoint:
        """Where the solve of a slab saves its own progress."""
        return Checkpoint(self._file(number, "solve"), self._seconds)

    def unfinished(self, count: int) -> list[int]:
        """The slabs that are missing or were cut short, as the first rank sees them."""

        def is_finished(number: int) -> bool:
            return self._file(number, "slab").exists() and not self._file(number, "solve").exists()

        return self._ranks.broadcast(self._ranks.is_root and [n for n in range(count) if not is_finished(n)])

    def save(self, number: int, volume: Array, tally: Tally) -> None:
        write_archive(self._file(number, "slab"), _SLAB, VERSION, {"x": volume, "tally": tally})
        finished = Status[tally.status].converged
        for progress in sorted(self._folder.glob(f"{self._file(number, 'solve').name}*")) if finished else ():
            progress.unlink()

    def load(self, number: int) -> tuple[Array, Tally]:
        saved = read_archive(self._file(number, "slab"), _SLAB, VERSION)
        return saved["x"], Tally(*saved["tally"])
