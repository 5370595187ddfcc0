"""Rough running times, in nanoseconds, from which `method="auto"` picks. They never depend on a clock."""

import math

from .system import System

_CALL = 5e3  # The interpreter's share of one product.
_BLAS = 0.05  # One multiplication inside a blocked factorisation.
_LONGEST_FACTORISATION = 3e10  # That is picked unasked.
#: The most matrix entries that a direct method may hold.
MOST_ENTRIES = 10**8


def entries(system: System) -> int:
    """The entries of the dense matrices that a direct method would form."""
    rows, columns = system.whole_shape
    if system.in_data_space:
        return rows**2
    return columns * (rows + (0 if system.plain else system.gamma.shape[0])) + (rows**2 if system.metric else 0)


def _step(system: System) -> float:
    return 2 * (system.A.cost() + _CALL) + (
        0 if system.plain else 2 * ((system.covariance or system.gamma).cost() + _CALL)
    )


def _forming(system: System) -> float:
    if system.in_data_space:
        return system.whole_shape[0] * _step(system)
    operators = [system.A] if system.plain else [system.A, system.gamma]
    by_products = (operator for operator in operators if not hasattr(operator, "matrix"))
    return entries(system) + sum(min(operator.whole_shape) * (operator.cost() + _CALL) for operator in by_products)


def _decomposing(system: System) -> float:
    if system.in_data_space:
        return _BLAS * 8 * system.whole_shape[0] ** 3
    columns = system.whole_shape[1]
    short, long = sorted((entries(system) // columns, columns))
    roots = _BLAS * 8 * system.whole_shape[0] ** 3 if system.metric else 0
    return roots + (1 if system.plain else 3) * (_BLAS * short**2 * (4 * long + 6 * short) + 100 * short**2)


def takes_long(system: System) -> bool:
    """Whether a dense decomposition would take more than about half a second."""
    return system.diagonal_form is None and _decomposing(system) > 5e8


def suits_cholesky(system: System) -> bool:
    """Whether the normal equations are not much larger than the problem."""
    return not (system.metric or system.covariance or system.ranks.splits_unknowns) and system.whole_shape[
        1
    ] ** 2 <= 4 * entries(system)


def direct_steps(system: System, for_rule: bool) -> float:
    """How many steps cost as much as a direct solve; infinite if that would be too large to pick unasked."""
    if system.ranks.splits_unknowns:
        return math.inf
    if system.is_decomposed:
        return 0
    decomposing = _decomposing(system)
    if decomposing > _LONGEST_FACTORISATION or entries(system) > MOST_ENTRIES / 4:
        return math.inf
    columns = system.whole_shape[1]
    cholesky = _BLAS * columns * (entries(system) + columns**2 / 3) / 2 + 5 * columns**2
    factoring = cholesky if suits_cholesky(system) and not for_rule else decomposing
    return (_forming(system) + factoring) / _step(system)
