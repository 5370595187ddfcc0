"""Picks the method for an objective, and hands over to Newton's or to double precision where it falls short."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from ....backend.vectors import Array
from ....krylov.convergence import Step
from ....operators.transforms import Transform
from ... import costs
from ...request import Request
from ..objective import Objective
from ..proximal import ProximalTerm
from .admm_cg import ConjugateGradientADMM
from .admm_fourier import FourierADMM, periodic_embedding
from .base import Method
from .newton import Newton
from .projected_cg import ProjectedCG

_MOST_UNASKED, _MOST_ASKED = 2500, 8000  # Unknowns for Newton's method.
_FACTORISATIONS = 40  # What it usually takes.
_UNEVEN = 300  # The ratio of weights beyond which no one ρ suits all pixels.
_STEP_OVERHEAD = 3e4  # The interpreter's share of a step, in nanoseconds.
_SINGLE_SERVES = 5e-4  # The least rtol at which double-precision data are iterated on in single precision.


def _newton_cost(objective: Objective) -> float:
    """Newton's method, in steps of an iteration; infinite if it is out of reach."""
    rows, columns = objective.A.whole_shape
    too_large = columns > _MOST_UNASKED or rows * columns > costs.MOST_ENTRIES / 4
    if too_large or objective.system.ranks.splits_unknowns or objective.data.dtype.kind == "c":
        return math.inf
    factorisation = 0.01 * columns**3 + 5 * columns**2 + 2 * rows * columns + 10 * _STEP_OVERHEAD
    return (_FACTORISATIONS * factorisation + 0.03 * rows * columns**2) / (2 * objective.A.cost() + _STEP_OVERHEAD)


def _check_direct(objective: Objective) -> None:
    rows, columns = objective.A.whole_shape
    objective.system.ranks.check_direct()
    if objective.data.dtype.kind == "c":
        raise ValueError('method="direct" takes no nonsmooth penalty on complex numbers; use method="auto"')
    if columns > _MOST_ASKED or rows * columns > costs.MOST_ENTRIES:
        raise ValueError(
            f'with bounds or a nonsmooth penalty, method="direct" takes at most {_MOST_ASKED} unknowns and '
            f'{costs.MOST_ENTRIES:.0e} matrix entries, but A has shape {rows, columns}; use method="auto"'
        )


def _iteration(objective: Objective, x: Array, request: Request, *, single_serves: bool) -> Method:
    preconditioned = request.preconditioner is not None
    if preconditioned and (embedding := periodic_embedding(objective)) is not None:
        roots = objective.system.roots
        uneven = roots is not None and roots.max() ** 2 > _UNEVEN * roots[roots > 0].min() ** 2
        if uneven and objective.ridge and not objective.norms and request.preconditioner == "auto":
            return ProjectedCG(objective, x, scaled=True)
        return FourierADMM(objective, x.astype(np.float32 if single_serves else float), request.present, embedding)
    grid = Transform("cosine", objective.A.domain_shape)
    has_symbol = preconditioned and len(grid.shape) > 1 and objective.A.gram_symbol(grid) is not None
    if request.preconditioner == "transform" and not has_symbol:
        raise ValueError('preconditioner="transform" needs one of sparsetik\'s own operators as A')
    if not objective.norms and request.preconditioner != "transform":
        return ProjectedCG(objective, x, scaled=preconditioned)
    single = single_serves and has_symbol and x.dtype.kind == "f"
    x = x.astype(np.float32 if single else x.dtype, copy=False)
    return ConjugateGradientADMM(objective, x, request.present, preconditioned, has_symbol)


class Minimiser:
    """The steps of whichever method is in charge. Once Newton's is in charge, it stays.

    The method takes `start` over, which is None from then on.
    """

    def __init__(self, objective: Objective, start: Array | None, request: Request) -> None:
        self.objective, self.start, self._request = objective, start, request
        self._handover = _newton_cost(objective) if request.preconditioner != "transform" else math.inf

    @property
    def is_cold(self) -> bool:
        """Whether there is no start, and no step has been taken."""
        return self.start is None and "method" not in vars(self)

    @cached_property
    def method(self) -> Method:
        """It is picked when first needed, because the choice depends on the objective's weights."""
        objective, start, self.start = self.objective, self.start, None
        x = np.zeros(objective.A.shape[1], objective.data.dtype) if start is None else start
        if self._request.method != "direct":
            return _iteration(objective, x, self._request, single_serves=self._request.rtol >= _SINGLE_SERVES)
        _check_direct(objective)
        return Newton(objective, x)

    def magnitudes(self, term: ProximalTerm) -> Array:
        """What a term weighs at the present x."""
        if "method" in vars(self):
            return term.magnitudes(self.method.image(term))
        return np.zeros(()) if self.start is None else term.magnitudes(term.gamma.forward(self.start))

    def steps(self, rtol: float) -> Iterator[Step]:
        while not isinstance(self.method, Newton):
            method, to_newton = self.method, math.isfinite(self._handover)
            for step in islice(method.steps(rtol), math.ceil(self._handover) if to_newton else None):
                if step.final and step.error > rtol and (to_newton or step.x.real.itemsize == 4):
                    break  # Rounding has stopped the iteration, and there is a more precise one.
                yield step
                if step.final:
                    return
            if to_newton:
                self.method = Newton(self.objective, method.x, method.multipliers())
            else:
                x = method.x.astype(np.promote_types(method.x.dtype, float))
                self.method = _iteration(self.objective, x, self._request, single_serves=False)
        yield from self.method.steps(rtol)
