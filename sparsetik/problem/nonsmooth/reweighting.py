"""Powers below 1, by reweighted ℓ1: each solve replaces a power by its tangent at the last x."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from ...backend.vectors import combine, norm
from ..result import Status, worst
from .methods.selection import Minimiser
from .proximal import ProximalTerm

# The cusp at zero is blunted by these shares of its width in turn, so that no entry is trapped there early.
_BLUNTINGS, _BLUNTINGS_FROM_X0 = (1.0, 0.3, 0.1, 0.03, 0.01), (0.1, 0.03, 0.01)
_BLUNT_RTOL = 1e-2


class Power(NamedTuple):
    """The penalty weight × Σ magnitude ** exponent, for which `term` stands in."""

    term: ProximalTerm
    weight: float
    exponent: float


def minimise_powers(powers: list[Power], minimiser: Minimiser, run: Callable[[float], Status], rtol: float) -> Status:
    """Reweight until x stands still. `run` brings the minimiser to a tolerance."""
    objective, before = minimiser.objective, None
    for blunting in chain(_BLUNTINGS if minimiser.start is None else _BLUNTINGS_FROM_X0, repeat(0.0)):
        for term, weight, exponent in powers:
            # Below about this size, the penalty sets a lone entry to zero.
            width = (weight / objective.magnitude**2) ** (1 / (2 - exponent))
            sizes = np.maximum(minimiser.magnitudes(term) + blunting * width, 1e-8 * width)
            term.thresholds = weight * exponent * sizes ** (exponent - 1)
        status = run(max(rtol, _BLUNT_RTOL) if blunting else rtol)
        if not status.converged:
            break
        x = minimiser.method.x.astype(objective.data.dtype)
        allowed = max(rtol, 1e-12) * max(norm(x), objective.least_size)
        if before is not None and combine(before, x, 1.0, -1.0) <= allowed**2:
            break
        before = None if blunting else x
    return worst([status, Status.LOCAL_MINIMUM])
