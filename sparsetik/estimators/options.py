"""Checks of the parameters that both estimators have."""

from typing import Any

import numpy as np

from ..backend.vectors import Array
from ..checks import check_choice, checked_number, checked_seed

#: The direct methods hold a few square matrices of this side.
LONGEST_DIRECT_SIDE = 10_000


def check_solver_options(estimator: Any) -> None:
    check_choice("method", estimator.method, ("auto", "direct", "iterative"))
    checked_number("rtol", estimator.rtol)
    checked_seed(estimator.seed)


def check_flag(estimator: Any, name: str) -> None:
    if not isinstance(value := getattr(estimator, name), bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def checked_alpha(alpha: Any, rules: tuple[str, ...], targets: int) -> str | Array:
    """A rule's name, or one number for each target."""
    if isinstance(alpha, str):
        check_choice("alpha, if not a number,", alpha, rules)
        return alpha
    if np.shape(alpha) not in ((), (1,), (targets,)):
        raise ValueError(
            f"alpha has shape {np.shape(alpha)}, but must be one number or one for each of {targets} targets"
        )
    return np.broadcast_to([checked_number("alpha", value) for value in np.ravel(alpha).tolist()], targets).copy()


def insists_on_direct(method: str, rule: str | None, side: int) -> bool:
    """Whether the options call for the direct method. They are refused if it cannot be had."""
    exact = rule in ("loo", "plugin")
    if exact and method == "iterative":
        raise ValueError(f'alpha={rule!r} needs the direct method; with method="iterative" use "gcv" or "reml"')
    if (exact or method == "direct") and side > LONGEST_DIRECT_SIDE:
        asked = f"alpha={rule!r}" if exact else "method='direct'"
        raise ValueError(
            f"{asked} needs a square matrix of side {side}, above the limit of {LONGEST_DIRECT_SIDE}; use 'auto'"
        )
    return exact or method == "direct"
