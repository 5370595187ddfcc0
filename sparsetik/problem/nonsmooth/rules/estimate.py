"""What the default rule finds for one term."""

from typing import NamedTuple

from ...result import Status


class Estimate(NamedTuple):
    #: The term's λ, were its power 1 or 2.
    lam: float
    #: The size of an entry of Γx that the noise hides.
    hidden: float
    status: Status
    noise: float | None
