"""What every method offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from ....backend.vectors import Array
from ....krylov.convergence import Step
from ..objective import Objective
from ..proximal import ProximalTerm


class Method(ABC):
    """An iteration that keeps its state, so that it goes on from there when the objective's weights have changed."""

    name: str

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    @abstractmethod
    def steps(self, rtol: float) -> Iterator[Step]:
        """Iterate until x is within `rtol`."""

    @property
    @abstractmethod
    def x(self) -> Array:
        """The iterate, which is within the bounds."""

    def multipliers(self) -> Iterable[Array]:
        """A new subgradient of each of the objective's terms at its Γx, as far as they are known."""
        return ()

    def image(self, term: ProximalTerm) -> Array:
        """A term's Γx, with exact zeros where the method knows them."""
        return term.gamma.forward(self.x)


def checked_step(x: Array, value: float, error: float, final: bool) -> Step:
    if not math.isfinite(value):
        raise FloatingPointError("the iteration overflowed")
    return Step(x, value, error, final)
