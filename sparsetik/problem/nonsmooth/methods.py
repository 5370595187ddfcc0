"""Picks the method for a model, and hands over to Newton's where that has become the cheaper way."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from ...backend.vectors import Array
from ...krylov.convergence import Step
from ...operators.transforms import Transform
from .. import costs
from ..inputs import Request
from .model import Method, Model, Point
from .newton import Newton
from .projected import ProjectedGradients
from .splitting import Splitting
from .updates import GradientUpdate, TorusUpdate, torus_for

_MOST_UNASKED, _MOST_ASKED = 2500, 8000  # Unknowns for Newton's method.
_FACTORISATIONS = 40  # What it usually takes.
_UNEVEN = 300  # The ratio of weights beyond which no one ρ suits all pixels.
_STEP_OVERHEAD = 3e4  # The interpreter's share of a step, in nanoseconds.
_SINGLE_SERVES = 5e-4  # The least rtol at which double-precision data are iterated on in single precision.


def _newton_cost(model: Model) -> float:
    """Newton's method, in steps of an iteration; infinite if it is out of reach."""
    rows, columns = model.A.whole_shape
    if model.system.ranks.splits_unknowns:
        return math.inf
    if columns > _MOST_UNASKED or rows * columns > costs.MOST_ENTRIES / 4 or model.data.dtype.kind == "c":
        return math.inf
    factorisation = 0.01 * columns**3 + 5 * columns**2 + 2 * rows * columns + 10 * _STEP_OVERHEAD
    return (_FACTORISATIONS * factorisation + 0.03 * rows * columns**2) / (2 * model.A.cost() + _STEP_OVERHEAD)


def _check_direct(model: Model) -> None:
    rows, columns = model.A.whole_shape
    model.system.ranks.check_direct()
    if model.data.dtype.kind == "c":
        raise ValueError('method="direct" takes no nonsmooth penalty on complex numbers; use method="auto"')
    if columns > _MOST_ASKED or rows * columns > costs.MOST_ENTRIES:
        raise ValueError(
            f'with bounds or a nonsmooth penalty, method="direct" takes at most {_MOST_ASKED} unknowns and '
            f'{costs.MOST_ENTRIES:.0e} matrix entries, but A has shape {rows, columns}; use method="auto"'
        )


def _iteration(model: Model, x: Array, request: Request, visible: Callable[[Array], Array]) -> Method:
    preconditioned = request.preconditioner is not None
    embedding = torus_for(model) if preconditioned else None
    if embedding is not None:
        roots, squares_only = model.system.roots, model.ridge and not model.lengths
        uneven = roots is not None and roots.max() ** 2 > _UNEVEN * roots[roots > 0].min() ** 2
        if uneven and squares_only and request.preconditioner == "auto":
            return ProjectedGradients(model, x, scaled=True)
        narrow = request.rtol >= _SINGLE_SERVES
        return Splitting(TorusUpdate(model, x.astype(np.float32 if narrow else np.float64), embedding), visible)
    grid = Transform("cosine", model.A.domain_shape)
    has_symbol = preconditioned and len(grid.shape) > 1 and model.A.gram_symbol(grid) is not None
    if request.preconditioner == "transform" and not has_symbol:
        raise ValueError('preconditioner="transform" needs one of sparsetik\'s own operators as A')
    if model.lengths or request.preconditioner == "transform":
        narrow = request.rtol >= _SINGLE_SERVES and has_symbol and x.dtype.kind == "f"
        update = GradientUpdate(
            model, x.astype(np.float32 if narrow else x.dtype), preconditioned=preconditioned, has_symbol=has_symbol
        )
        return Splitting(update, visible)
    return ProjectedGradients(model, x, scaled=preconditioned)


class Solver:
    """The steps of whichever method is in charge. Once Newton's has taken over, it stays."""

    def __init__(self, model: Model, x: Array, request: Request, visible: Callable[[Array], Array]) -> None:
        self._model = model
        self._patience = _newton_cost(model) if request.preconditioner != "transform" else math.inf
        if request.method == "direct":
            _check_direct(model)
            self.method: Method = Newton(model, Point(x, []))
        else:
            self.method = _iteration(model, x, request, visible)

    def steps(self, rtol: float) -> Iterator[Step]:
        if math.isfinite(self._patience) and not isinstance(self.method, Newton):
            for step in islice(self.method.steps(rtol), math.ceil(self._patience)):
                if step.final and step.error > rtol:
                    break
                yield step
                if step.final:
                    return
            self.method = Newton(self._model, self.method.point())
        yield from self.method.steps(rtol)
