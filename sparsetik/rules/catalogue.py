"""The rules by name."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ..spectral.spectrum import Spectrum
from .choice import Choice, Verdict
from .cross_validation import gcv, robust_gcv, weighted_gcv
from .discrepancy import discrepancy
from .expected_error import expected_error


class Rule(NamedTuple):
    """A way to choose λ from a spectrum and, perhaps, the noise level."""

    criterion: Callable[[Spectrum, float | None], Choice]
    noise: Literal["unused", "optional", "required"] = "unused"
    needs_trace: bool = True
    #: True if the rule models the data anyway, so that a statistical estimate of the spectrum serves it.
    takes_estimates: bool = False

    def choose(self, spectrum: Spectrum, noise: float | None) -> Choice:
        if spectrum.is_trivial:
            return Choice(spectrum.extent[1])
        return self.criterion(spectrum, noise)


RULES = {
    "auto": Rule(expected_error, "optional", takes_estimates=True),
    "gcv": Rule(gcv),
    "rgcv": Rule(robust_gcv),
    "wgcv": Rule(weighted_gcv),
    "discrepancy": Rule(discrepancy, "required", needs_trace=False),
}


def choose_or_fall_back(search: Callable[[Rule, float | None], Choice], rule: Rule, noise: float | None) -> Choice:
    """Search with `rule`. Where it has no optimum, take the default rule's λ and say so."""
    choice = search(rule, noise)
    if choice.verdict is Verdict.NO_OPTIMUM:
        return Choice(search(RULES["auto"], None).lam, Verdict.NO_OPTIMUM)
    return choice
