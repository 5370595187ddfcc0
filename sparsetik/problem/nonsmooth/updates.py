"""ADMM's step in x: towards the minimum of ½‖A x − data‖² + ½ Σ weight ‖Γx − target‖²."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...backend.threads import side_by_side
from ...backend.vectors import Array, combine, dot
from ...operators.base import Embedding, Operator
from ...operators.composed import Identity
from ...operators.transforms import Transform, corner
from . import kernels
from .model import Model

#: Each Γ with its weight.
Springs = Sequence[tuple[Operator, float]]
#: Moves the splits to suit x, and gives the penalty there and the springs' gradient, which may be overwritten.
Pull = Callable[[], tuple[float, Array]]

_DATA_STIFFNESS = 0.4
_REDUCTION, _MOST_INNER = 0.3, 50
_SINGLE_STEPS = 150  # With a symbol for A, one inner step serves best, unless the solve drags on.


def _symbol(springs: Springs, transform: Transform) -> Array | None:
    """The eigenvalues of Σ weight ΓᴴΓ, if the transform (nearly) diagonalises every Γ."""
    total: Array = np.zeros((), np.float32)
    for gamma, weight in springs:
        symbol = gamma.gram_symbol(transform) if len(gamma.domain_shape) == len(transform.shape) else None
        symbol = np.ones(()) if isinstance(gamma, Identity) else symbol
        if symbol is None:
            return None
        total = total + weight * symbol
    return total


class Update(ABC):
    """Holds x, which it moves in place."""

    label = ""
    #: The factor on the balanced ρ of a sum of lengths that measures best with this update.
    stiffness = 1.2

    def __init__(self, model: Model, x: Array) -> None:
        self.model, self.x = model, x

    @abstractmethod
    def tune(self, springs: Springs) -> None:
        """Take new weights."""

    @abstractmethod
    def advance(self, pull: Pull, relaxation: float) -> float:
        """Move x, and return the objective before the move."""


def _unblurred_start(model: Model, gain: float) -> Array:
    """The data, continued beyond the frame, over the PSF's sum. From zero, the margins would take long to fill."""
    system, (frame, domain) = model.system, (model.A.range_shape, model.A.domain_shape)
    if abs(gain) < model.magnitude:  # The data look nothing like x.
        return np.zeros(())
    image = model.data
    if system.roots is not None:
        roots = system.roots.astype(image.dtype, copy=False)
        image = np.divide(image, roots, out=np.full_like(image, dot(image, roots) / dot(roots, roots)), where=roots > 0)
    margins = [((size - seen) // 2, (size - seen + 1) // 2) for size, seen in zip(domain, frame, strict=True)]
    return np.pad(image.reshape(frame) / gain, margins, "edge").ravel()


class TorusUpdate(Update):
    """For a convolution that is seen through a frame or weights.

    The blurred image is split off too. What is left is diagonal on the torus, so a step is exact, in four FFTs.
    """

    label, stiffness = " with Fourier solves", 0.55

    def __init__(self, model: Model, x: Array, embedding: Embedding) -> None:
        super().__init__(model, x)
        system, self._torus = model.system, embedding.torus
        self._response = (embedding.response / system.unit).astype(np.result_type(x.dtype, np.complex64))
        roots = np.ones(1) if system.roots is None else system.roots
        self._roots, self._data = (
            self._torus.padded(
                np.broadcast_to(values, model.data.shape).astype(x.dtype).reshape(model.A.range_shape)
            ).ravel()
            for values in (roots, model.data)
        )
        self._mean_weight = dot(self._roots, self._roots) / model.data.size
        padding = [(0, period - size) for period, size in zip(self._torus.shape, model.A.domain_shape, strict=True)]
        if not x.any():
            x[:] = _unblurred_start(model, float(embedding.response.flat[0].real) / system.unit)
        self._coefficients = self._torus.forward(np.pad(x.reshape(model.A.domain_shape), padding, "edge"))
        self._state = self._torus.inverse(self._coefficients * self._response)
        self._padded = np.zeros(self._torus.shape, x.dtype)
        self._rho, self._peak = 0.0, float(np.abs(self._response).max()) ** 2

    def tune(self, springs: Springs) -> None:
        symbol = _symbol(springs, self._torus)
        assert symbol is not None
        # Between the data's own stiffness and the penalty's, so that neither seen nor unseen pixels lag.
        stiffness = float(np.mean(symbol)) / (self._peak or 1.0)
        rho = min(_DATA_STIFFNESS * math.sqrt(self._mean_weight * stiffness), self._mean_weight)
        if self._rho:
            multiplier = self._roots * (self._roots * self._state - self._data) / (self._roots**2 + self._rho)
            combine(self._state, multiplier, self._rho / rho - 1, 1.0)
        self._rho = rho
        normal = rho * np.abs(self._response) ** 2 + symbol
        self._inverse = (1 / np.maximum(normal, 1e-12 * normal.max())).astype(self.x.dtype)
        self._pull_back = rho * self._response.conj() * self._inverse

    def _data_change(self, relaxation: float) -> tuple[float, Array]:
        number = self.x.dtype.type
        blurred = self._torus.inverse(self._coefficients * self._response)
        (misfit,) = kernels.sweep(
            kernels.fit_data, blurred, self._state, self._roots, self._data, number(self._rho), number(relaxation)
        )
        change = self._torus.forward(blurred)
        change *= self._pull_back
        return misfit, change

    def _penalty_change(self, pull: Pull) -> tuple[float, Array]:
        torus, domain = self._torus, self.model.A.domain_shape
        self.x.reshape(domain)[...] = torus.inverse(self._coefficients.copy()).reshape(torus.shape)[corner(domain)]
        penalty, gradient = pull()
        self._padded[corner(domain)] = gradient.reshape(domain)
        change = torus.forward(self._padded)
        change *= self._inverse
        return penalty, change

    def advance(self, pull: Pull, relaxation: float) -> float:
        # The two halves are independent, and run side by side. So x is a step behind its coefficients.
        halves = [partial(self._penalty_change, pull), partial(self._data_change, relaxation)]
        values, changes = zip(*side_by_side(halves, 12 * self._state.size), strict=True)
        for change in changes:
            self._coefficients -= change
        return sum(values)


class GradientUpdate(Update):
    """For any operator: a few conjugate-gradient steps from the last x.

    The data's gradient is carried along, so a step costs one product each way and a restart costs nothing.
    """

    def __init__(self, model: Model, x: Array, *, preconditioned: bool, has_symbol: bool) -> None:
        super().__init__(model, x)
        self._preconditioned, self._single_steps = preconditioned, _SINGLE_STEPS if has_symbol else 0
        self._grams: dict[int, Operator] = {}
        self._refresh()

    def _refresh(self) -> None:
        self._residual = self.model.residual(self.x)
        self._gradient, self._age = self.model.A.backward(self._residual).copy(), 0

    def tune(self, springs: Springs) -> None:
        model = self.model
        self._springs = [(self._grams.setdefault(id(gamma), gamma.gram()), weight) for gamma, weight in springs]
        self._transform, self._gains = None, np.ones((), self.x.real.dtype)
        if not self._preconditioned:
            return
        grid = max((operator.domain_shape for operator in (model.A, *(gamma for gamma, _ in springs))), key=len)
        transform = Transform("cosine", grid)
        symbol = _symbol(springs, transform)
        power = model.A.gram_symbol(transform) if model.A.domain_shape == grid else None
        if symbol is not None and (symbol.ndim or power is not None):
            normal = symbol + (model.magnitude**2 if power is None else power)
            self._transform, self.label = transform, " with the transform preconditioner"
            self._gains = (1 / np.maximum(normal, 1e-12 * normal.max(initial=0))).astype(self._gains.dtype)
        elif (diagonal := model.A.gram_diagonal()) is not None:
            diagonal = diagonal + sum(weight * gamma.magnitude() ** 2 for gamma, weight in springs)
            self._gains = (1 / diagonal).astype(self._gains.dtype)

    def _precondition(self, gradient: Array) -> Array:
        if not gradient.size:  # This rank holds none of the unknowns.
            return gradient.copy()
        return gradient * self._gains if self._transform is None else self._transform.filter(gradient, self._gains)

    def advance(self, pull: Pull, relaxation: float) -> float:
        A, (penalty, gradient) = self.model.A, pull()
        if self._age >= 100:  # The recurrences drift.
            self._refresh()
        misfit = self.model.square(self._residual)
        combine(gradient, self._gradient, 1.0, 1.0)
        direction = self._precondition(gradient)
        first = square = dot(gradient, direction)
        for _ in range(_MOST_INNER):
            if not square > 0:
                break
            image = A.forward(direction)
            product = A.backward(image).copy()
            curvature, springs = self.model.square(image), np.zeros_like(gradient)
            for gram, weight in self._springs:
                gram.apply(direction, springs, weight, 1.0)
            length = -square / (curvature + dot(direction, springs))
            for vector, change in ((self.x, direction), (self._residual, image), (self._gradient, product)):
                combine(vector, change, length, 1.0)
            combine(product, springs, 1.0, 1.0)
            combine(gradient, product, length, 1.0)
            del image, product, springs
            self._age += 1
            if self._single_steps:
                self._single_steps -= 1
                break
            descent, previous = self._precondition(gradient), square
            square = dot(gradient, descent)
            if square <= _REDUCTION * first:
                break
            combine(direction, descent, 1.0, square / previous)
        return misfit + penalty


def torus_for(model: Model) -> Embedding | None:
    """The periodic convolution that holds A, if every penalty is at most its periodic form there."""
    embedding = model.system.unweighted.embedding()
    if embedding is None or not embedding.exact or model.data.dtype.kind == "c":
        return None
    for gamma in [piece.gamma for piece in model.pieces] + [model.smooth]:
        if isinstance(gamma, Identity):
            continue
        fits = gamma.transform is not None and gamma.transform.shape == model.A.domain_shape
        if not fits or gamma.transform not in (embedding.torus, Transform("cosine", model.A.domain_shape)):
            return None
        if gamma.transform != embedding.torus and gamma.range_shape == gamma.domain_shape:
            return None
    return embedding
