"""The plug-in estimate of the λ² that minimises the expected in-sample risk of ridge regression."""

import math

import numpy as np

from ..spectral.spectrum import Spectrum
from .choice import Choice, Verdict


def plug_in(spectrum: Spectrum, noise: float | None) -> Choice:
    """λ² = s² tr Ω / (βᵀΩβ + 3 s² tr Ω² / n), with Ω = (AᵀA / n)⁺ and β the least-squares fit.

    It needs an exact spectrum. s is `noise`, or else comes from the least-squares residual, for which there
    must be more data than unknowns.
    """
    counts, energies, least = spectrum.counts, spectrum.energies, spectrum.extent[0]

    def moment(nodes: np.ndarray, weights: np.ndarray, power: int) -> float:
        return float((least / nodes[nodes > 0]) ** power @ weights[nodes > 0])

    if noise is None:
        noise = math.sqrt(energies.weights[energies.nodes == 0].sum() / counts.weights[counts.nodes == 0].sum())
    ratio = noise**2 * moment(*counts, 2) / (moment(*energies, 4) + 3 * noise**2 * moment(*counts, 4))
    return Choice(least * math.sqrt(ratio), Verdict.FOUND if ratio else Verdict.NO_NOISE)
