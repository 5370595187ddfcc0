"""CGLS: conjugate gradients on the normal equations, with the data residual kept apart for accuracy."""

import math
from collections.abc import Iterator

import numpy as np

from ..backend.replay import step_log
from ..backend.sums import LaggedSum, deferring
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
    """Minimise ‖A x − data‖² + λ² xᴴ Q x, where `penalty` is Q = ΓᴴΓ. `start` becomes the iterate.

    No vector has the length of Γ's range, and Q is applied as one stencil where Γ offers that.
    """
    x = np.zeros(operator.shape[1], data.dtype) if start is None else start
    residual, image, gradient = data.copy(), np.empty_like(data), np.empty_like(x)
    log, latest_direction = step_log("cgls"), LaggedSum()
    if start is not None and not log.past:
        operator.apply(x, residual, -1.0, 1.0)

    def weigh(vector: Array) -> float:
        """λ² vᴴ Q v, with −λ² Q v left in `gradient`."""
        penalty.apply(vector, gradient, -(lam**2), 0.0)
        return -dot(vector, gradient)

    def descend(direction: Array | None) -> tuple[float, Array, float, float]:
        """The objective, the preconditioned gradient, and the gradient's products with that and `direction`."""
        with deferring:
            objective = operator.range_dot(residual, residual) + weigh(x)
            square = operator.apply_adjoint(residual, gradient, 1.0, 1.0)
            lean = 0.0 if direction is None else dot(direction, gradient)
        descent = gradient if preconditioner is None else preconditioner(gradient)
        if preconditioner is not None:
            square = preconditioned_square(dot(gradient, descent), square)
        return float(objective), descent, float(square), float(lean)

    def begin() -> tuple[float, ...]:
        objective, descent, square, _ = descend(None)
        direction[:] = descent
        return objective, square, square

    def take_step(previous: float, slope: float) -> tuple[float, ...]:
        with deferring:
            curvature = operator.apply(direction, image) + weigh(direction)
        # The true slope, not the gradient's square, keeps each step a descent once rounding has set in.
        length = slope / float(curvature) if float(curvature) > 0 else 0.0
        with deferring:
            x_square = combine(x, direction, length, 1.0)
            combine(residual, image, -length, 1.0)
        objective, descent, square, lean = descend(direction)
        with deferring:
            direction_square = combine(direction, descent, 1.0, square / previous)
        sizes = float(curvature), float(x_square), latest_direction(direction_square, square)
        return objective, square, square + square / previous * lean, *sizes

    direction = log.track("direction", np.empty_like(x))
    log.track("x", x)
    log.track("residual", residual)
    objective, square, slope = log.replay_or_run(begin)
    step = Step(x, objective, 1.0 if square else 0.0, True)
    if square == 0:
        yield step
    while square:
        previous = square
        objective, square, slope, curvature, x_square, direction_square = log.replay_or_run(take_step, square, slope)
        if curvature <= 0:  # The direction is in Γ's null space, and the rounding of λ² Q swamps A there.
            yield step._replace(final=True)
            return
        pivot = math.sqrt(curvature / previous)
        step = gauge.judge(
            x,
            objective,
            pivot=pivot,
            coupling=pivot * math.sqrt(square / previous),
            gradient=math.sqrt(square),
            direction=math.sqrt(direction_square),
            size=math.sqrt(x_square),
        )
        # In exact arithmetic the two are equal; when they part, the gradient is rounding noise.
        if abs(slope - square) > square / 2:
            step = step._replace(final=True)
        yield step
        if step.final:
            return
