"""The choice of λ: what the general rule must know about CT, and the few slices that it is tried on."""

import math
from typing import NamedTuple

import numpy as np

from ...backend.vectors import Array
from ...operators.beams import Beam, ConeBeam, FanBeam
from ...operators.beams.geometry import Trusted
from ...rules.catalogue import RULES, Rule
from ...rules.choice import Choice, Verdict
from ...rules.expected_error import expected_error
from ...spectral.spectrum import Spectrum
from .scans import Scan, some_views

#: The rows on which λ is chosen, in a scan of at least twice as many.
TRIAL_ROWS = 4

# A real sample has detail finer than a pixel, which the projector aliases. That error grows with the signal, so
# the data cannot show it. Without noise, the best λ is this share of a column's norm, whatever the scan.
_ALIASING = 0.36
# Edges make a CT image less Gaussian than the general rule assumes, and it smooths a little too much.
_EDGES = 0.85


def column_norm(scan: Scan) -> float:
    """The norm of the weighted beam's column for a pixel of the sample."""
    weight = 1.0
    if scan.weights is not None:
        # The rays through air weigh the most, but say nothing of the sample.
        views = some_views(scan.beam, 16)
        emphasis = np.abs(np.where(scan.weights[views] > 0, scan.sinogram[views], 0), dtype=float)
        weight = np.average(scan.weights[views], weights=emphasis) if emphasis.any() else scan.weights.mean()
    return scan.beam.magnitude() * math.sqrt(weight)


def allowing_for_aliasing(scan: Scan, lam_unit: float) -> Rule:
    """The default rule, adapted to this scan and to a system whose λ is in `lam_unit`."""
    least = _ALIASING * column_norm(scan) / lam_unit

    def criterion(spectrum: Spectrum, noise: float | None) -> Choice:
        choice = expected_error(spectrum, noise)
        verdict = Verdict.FOUND if choice.verdict in (Verdict.NO_NOISE, Verdict.AMBIGUOUS) else choice.verdict
        return choice._replace(lam=math.hypot(_EDGES * choice.lam, least), verdict=verdict)

    return RULES["auto"]._replace(criterion=criterion)


class Trial(NamedTuple):
    """A few rows of a scan as a stack of slices. Their λ, times `factor`, serves the whole scan."""

    beam: Beam
    rows: slice
    factor: float


def as_stack(beam: Beam, count: int) -> Beam:
    """The beam for `count` rows. Those of a cone are taken for fans, which is exact in the orbit's plane."""
    shape = (count, *beam.domain_shape[-2:])
    if not isinstance(beam, ConeBeam):
        return beam.replace(shape=shape)
    settings = {name: value for name, value in beam.settings.items() if name != "orbit_slice"}
    across = {name: settings[name][1] for name in ("detectors", "center", "detector_spacing")}
    return FanBeam(radians=Trusted(beam.radians), **(settings | across | {"shape": shape}))


def trial_rows(lines: Array, beam: Beam) -> Trial:
    """Rows that show a typical part of the sample. `lines` are evenly spaced rows of some views."""
    count = beam.range_shape[1]
    contrast = lines.var(axis=2, dtype=float).mean(axis=0)
    places = np.linspace(0, count - 1, len(contrast))
    # The row of median contrast, among those that show much of the sample.
    shown = np.flatnonzero(contrast >= contrast.max() / 4)
    middle, factor = places[shown[np.argsort(contrast[shown])[len(shown) // 2]]], 1.0
    if isinstance(beam, ConeBeam):
        middle = places[shown[np.argmin(np.abs(places[shown] - beam.elevation.center))]]
        factor = beam.elevation.pitch**-0.5
    depth = count if count < 2 * TRIAL_ROWS else TRIAL_ROWS
    start = int(np.clip(round(middle - (depth - 1) / 2), 0, count - depth))
    return Trial(as_stack(beam, depth), slice(start, start + depth), factor)
