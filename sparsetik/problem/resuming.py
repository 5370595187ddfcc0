"""Checkpoints: when to write one, what goes in it, and whether it belongs to this solve."""

import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..backend.replay import Journal, ReplayError, recording_in
from ..backend.sums import LaggedSum
from ..backend.vectors import Array, random_signs
from ..operators.base import Operator
from ..operators.warn import warn
from ..rules.catalogue import Rule
from ..storage.checkpoint import CheckpointFiles
from .group import Part
from .inputs import Checkpoint, Request
from .penalties import Penalty
from .ranks import Ranks

Answer = TypeVar("Answer")
_TERMINATED = 2**20  # A rank's vote for a checkpoint is 1, or this if it has been told to end.


class CheckpointWarning(UserWarning):
    """A checkpoint could not be written; the last good one is still there."""


def checksum(*arrays: Array | None) -> list[int | None]:
    return [None if array is None else zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]


def signature(operator: Operator, dtype: np.dtype[Any]) -> list[float]:
    """Numbers that tell one operator from another, up to rounding: a random product's norm, and one projection."""
    rng, (rows, columns) = np.random.default_rng(0), operator.shape
    image = operator.forward(random_signs(rng, columns, dtype)).astype(np.promote_types(dtype, float))
    return [float(np.linalg.norm(image)), float((image.real + image.imag) @ random_signs(rng, rows, float))]


@cache
def _code() -> int:
    """Tapes are followed only by the very code that made them."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


class Checkpointer:
    """Writes the checkpoints of one solve, and resumes from them.

    `identity` and `operators` say what is being solved. `route` is whatever else decides the steps: if that or
    the code has changed, the solve starts again from the saved iterates, not from the exact step.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        ranks: Ranks,
        identity: dict[str, Any],
        operators: dict[str, list[float]],
        route: str | None,
        eps: float,
    ) -> None:
        self._files, self._seconds, self._ranks = (
            CheckpointFiles(checkpoint.path, ranks.team),
            checkpoint.seconds,
            ranks,
        )
        self._about: dict[str, Any] = {
            "identity": identity,
            "operators": operators,
            "route": route and f"{_code():08x} {route}",
        }
        self._iterates: dict[int, Callable[[], Array]] = {}
        self._held: list[Any] = []
        self._notebook: Journal | None = None
        self._ticks = self._replayed = 0
        self._terminated, self._votes = False, LaggedSum()
        self._earlier = self._files.read()
        #: Each column's latest x from the earlier run.
        self.starts: dict[int, Array] = {}
        if self._earlier is not None:
            self._check(self._earlier, 100 * eps)
            self.starts = dict(self._earlier["iterates"])

    def _check(self, earlier: dict[str, Any], tolerance: float) -> None:
        differing = [name for name, value in self._about["identity"].items() if earlier["identity"].get(name) != value]
        for name, numbers in self._about["operators"].items():
            theirs = earlier["operators"].get(name)
            if theirs is None or not np.allclose(numbers, theirs, rtol=0, atol=tolerance * numbers[0]):
                differing.append(name)
        if differing or len(earlier["operators"]) != len(self._about["operators"]):
            raise ValueError(
                f"{self._files.path} is a checkpoint of another problem, which differs in "
                f"{', '.join(differing) or 'its operators'}; name another file, or delete this one to start afresh"
            )

    def run(self, solve: Callable[[dict[int, Array]], Answer]) -> Answer:
        """Run `solve`, which takes the columns' starts, exactly from the checkpoint if that is possible."""
        earlier, self._earlier = self._earlier, None
        route = self._about["route"]
        with self._catching_termination():
            if earlier is not None and route is not None and earlier["route"] == route:
                try:
                    return self._attempt(solve, dict(earlier["starts"]), earlier["pages"], earlier["ticks"])
                except ReplayError:
                    pass
            return self._attempt(solve, self.starts, [], 0)

    def _attempt(
        self, solve: Callable[[dict[int, Array]], Answer], starts: dict[int, Array], pages: list[Any], ticks: int
    ) -> Answer:
        self._notebook = Journal(pages) if self._about["route"] else None
        self._used_starts, self._ticks, self._replayed, self._halted = starts, 0, ticks, False
        self._due = time.monotonic() + self._seconds
        with recording_in(self._notebook):
            answer = solve(starts)
        if not self._halted and self._ticks > self._replayed:
            self._save()
        return answer

    @contextmanager
    def _catching_termination(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
            if self._terminated and callable(previous):
                previous(signal.SIGTERM, None)
        if self._ranks.any(self._terminated):
            raise SystemExit(128 + signal.SIGTERM)

    @property
    def replaying(self) -> bool:
        """Whether the next step is one that the earlier run took."""
        return self._ticks < self._replayed

    def follow(self, column: int, x: Callable[[], Array] | None, holder: Any = None) -> None:
        """Say where a column's latest x can be read, and keep `holder` alive until the end."""
        self._held += [holder] if holder else []
        if x is None:
            self._iterates.pop(column, None)
        else:
            self._iterates[column] = x

    def tick(self, halted: bool) -> None:
        """Count a step, and write a checkpoint if one is due."""
        self._ticks += 1
        if self._ticks <= self._replayed:
            return
        votes: Any = float(_TERMINATED if self._terminated else time.monotonic() >= self._due)
        if self._ranks.team is not None:  # The votes ride on the next step's reduction.
            votes = self._votes(self._ranks.team.deferred_sum(votes))
        self._halted |= halted
        if votes or halted:
            self._save()
            self._votes = LaggedSum()
        if votes >= _TERMINATED:
            raise SystemExit(128 + signal.SIGTERM)

    def _save(self) -> None:
        iterates = self.starts | {column: x() for column, x in self._iterates.items()}
        pages = self._notebook.pages() if self._notebook else []
        progress = {
            "iterates": [*iterates.items()],
            "starts": [*self._used_starts.items()],
            "pages": pages,
            "ticks": self._ticks,
        }
        if failure := self._files.write(self._about | progress):
            warn(f"the checkpoint could not be written, so the last good one stays: {failure}", CheckpointWarning)
        self._due = time.monotonic() + self._seconds


def checkpointer_for(
    request: Request,
    parts: list[Part],
    terms: list[Penalty],
    given: dict[str, Any],
    weights: Array | None,
    seed: int,
    ranks: Ranks,
    dtype: np.dtype[Any],
) -> Checkpointer:
    """The checkpointer of a request's checkpoint. `given` names the problem's operators, apart from the terms'."""
    rule = request.lam if isinstance(request.lam, Rule) else None
    identity = {
        "the shape of A": list(given["A"].shape),
        "the type": dtype.name,
        "b": [checksum(part.b, part.missing) for part in parts],
        "weights": checksum(weights),
        "prior": [checksum(part.prior) for part in parts],
        "bounds": [checksum(part.lower, part.upper) for part in parts],
        "lam": [rule.name if rule else None, *(term.lam for term in terms)],
        "penalty": [term.kind for term in terms],
        "noise": request.noise,
    }
    given = given | {f"the Γ of term {index}": term.gamma for index, term in enumerate(terms)}
    operators = {name: signature(operator, dtype) for name, operator in given.items() if operator is not None}
    # A rule that reads residual vectors, and a nonsmooth solve, cannot be followed by their scalars alone.
    preconditioner = "given" if isinstance(request.preconditioner, Operator) else request.preconditioner
    route = request.method, preconditioner, request.rtol, seed, [checksum(part.x0) for part in parts]
    exact = request.bounds is None and all(term.kind == "l2" for term in terms) and not (rule and rule.needs_residuals)
    assert request.checkpoint is not None
    return Checkpointer(
        request.checkpoint,
        ranks,
        identity,
        operators,
        str(route) if exact else None,
        float(np.finfo(dtype).eps),
    )
