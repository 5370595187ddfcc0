"""CGLS: conjugate gradients on the normal equations, with the data residual kept apart for accuracy."""

import math
from collections.abc import Iterator

import numpy as np

from ..backend.vectors import Array, combine, dot
from ..operators.base import Operator
from .convergence import Gauge, Preconditioner, Step, preconditioned_square


def cgls(
    operator: Operator,
    data: Array,
    penalty: Operator,
    lam: float,
    gauge: Gauge,
    start: Array | None = None,
    preconditioner: Preconditioner | None = None,
) -> Iterator[Step]:
    """Minimise ‖A x − data‖² + λ² xᴴ Q x, where `penalty` is Q = ΓᴴΓ.

    No vector has the length of Γ's range, and Q is applied as one stencil where Γ offers that.
    """
    x = np.zeros(operator.shape[1], data.dtype) if start is None else start.copy()
    residual, image, gradient = data.copy(), np.empty_like(data), np.empty_like(x)
    misfit = operator.range_dot(data, data) if start is None else operator.apply(x, residual, -1.0, 1.0)

    def weigh(vector: Array) -> float:
        """λ² vᴴ Q v, with −λ² Q v left in `gradient`."""
        penalty.apply(vector, gradient, -(lam**2), 0.0)
        return -dot(vector, gradient)

    def descend() -> tuple[float, Array, float]:
        """The objective, the preconditioned gradient, and the gradient's square in M's inner product."""
        objective = misfit + weigh(x)
        square = operator.apply_adjoint(residual, gradient, 1.0, 1.0)
        if preconditioner is None or square == 0:
            return objective, gradient, square
        descent = preconditioner(gradient)
        return objective, descent, preconditioned_square(dot(gradient, descent))

    objective, descent, square = descend()
    if square == 0:
        yield Step(x, objective, 0.0, True)
        return
    direction, slope = descent.copy(), square
    while True:
        del descent
        curvature = operator.apply(direction, image) + weigh(direction)
        # The true slope, not `square`, keeps each step a descent once rounding has set in.
        length = slope / curvature
        size = math.sqrt(combine(x, direction, length, 1.0))
        combine(residual, image, -length, 1.0)
        misfit = operator.range_dot(residual, residual)
        previous = square
        objective, descent, square = descend()
        direction_square = combine(direction, descent, 1.0, square / previous)
        slope = dot(direction, gradient)
        pivot = math.sqrt(curvature / previous)
        step = gauge.judge(
            x,
            objective,
            pivot=pivot,
            coupling=pivot * math.sqrt(square / previous),
            gradient=math.sqrt(square),
            direction=math.sqrt(direction_square),
            size=size,
        )
        # In exact arithmetic the two are equal; when they part, the gradient is rounding noise.
        if abs(slope - square) > square / 2:
            step = step._replace(final=True)
        yield step
        if step.final:
            return
