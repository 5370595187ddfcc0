"""Solves columns that share their λ, under bounds or a nonsmooth penalty."""

from typing import Any

import numpy as np

from ..group import Part
from ..inputs import Request
from ..monitor import ProgressBar
from ..penalties import Penalty
from ..result import Outcome
from ..search import TraceSample
from ..system import System


def solve_nonsmooth(
    systems: list[System],
    parts: list[Part],
    terms: list[Penalty],
    dtype: np.dtype[Any],
    request: Request,
    bar: ProgressBar,
    samples: dict[System, TraceSample],
) -> list[Outcome]:
    """The systems' Γ is that of the first term whose λ is open, or else of the first term."""
    raise NotImplementedError("bounds and nonsmooth penalties")
