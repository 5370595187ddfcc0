"""One right-hand side on its way to a solution."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..backend.vectors import Array
from ..krylov.convergence import Step
from .iteration import Iteration
from .monitor import Monitor
from .request import Request, default_rtol
from .result import Status
from .system import System


class Solution(NamedTuple):
    """x − prior, in the system's units."""

    x: Array
    status: Status
    method: str


@dataclass
class Column:
    """Data and a start, both relative to the prior and in the system's units."""

    system: System
    data: Array
    start: Array | None
    monitor: Monitor

    def follow(self, steps: Iterator[Step], lam: float, already_counted: int = 0) -> Step:
        """Run an iteration until it ends or the monitor halts it, and return the last step."""
        for count, step in enumerate(steps, 1):
            if count <= already_counted:
                self.monitor.beat(lam)
            else:
                self.monitor.record(lam, step.objective, step.error, step.x.view)
            if self.monitor.halt is not None and count >= already_counted:
                break
        return step

    def conclude(self, step: Step, rtol: float, method: str) -> Solution:
        """The solution that an iteration's last step amounts to."""
        if not step.final:
            assert self.monitor.halt is not None
            status = self.monitor.halt
        elif step.error <= rtol:
            status = Status.CONVERGED
        elif step.error <= 10 * max(rtol, default_rtol(self.data.dtype)):
            status = Status.ROUNDING_LEVEL
        else:
            status = Status.ILL_CONDITIONED
        return Solution(self.monitor.finished(step.x.astype(self.data.dtype, copy=False)), status, method)

    def iterate(self, lam: float, request: Request) -> Solution:
        """Solve at one λ from this column's start, by the request's method and preconditioner."""
        iteration = Iteration(self.system, lam, request.method, request.preconditioner)
        step = self.follow(iteration.steps(self.data, request.rtol, self.start), lam)
        return self.conclude(step, request.rtol, iteration.name)
