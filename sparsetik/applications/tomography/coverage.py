"""How a scan's views cover the circle, and how much each ray counts in a backprojection."""

import numpy as np

from ...backend.vectors import Array
from ...operators.beams import Beam

# Narrower gaps are uneven sampling, which the neighbouring views fill.
_LEAST_HOLE = np.radians(15)
# A short scan's weights fade over this angle at each end.
_FADE = np.radians(30)


class Coverage:
    """Angles on a circle of length `period`, and the holes that they leave."""

    def __init__(self, radians: Array, period: float) -> None:
        self.period = period
        wrapped = np.round(radians % period, 7) % np.round(period, 7)
        #: The distinct angles in order, each view's place among them, and how many views share each.
        self.angles, self.places, self.repeats = np.unique(wrapped, return_inverse=True, return_counts=True)
        #: From each angle to the next.
        self.gaps = np.diff(self.angles, append=self.angles[0] + period)
        self.usual_gap = (period - self.gaps.max()) / (len(self.gaps) - 1) if len(self.gaps) > 1 else period
        self.holes = self.gaps > max(_LEAST_HOLE, 5 * self.usual_gap)

    def arcs(self) -> Array:
        """The angle that each view stands for: half way to its neighbours, but not across a hole."""
        gaps = np.where(self.holes, self.usual_gap, self.gaps)
        return ((gaps + np.roll(gaps, 1)) / 2 / self.repeats)[self.places]

    def window(self, radians: Array) -> Array:
        """1 well inside the scanned arcs, falling smoothly to 0 in the holes."""
        window = np.ones_like(radians)
        for start, gap in zip(self.angles[self.holes], self.gaps[self.holes], strict=True):
            from_middle = np.abs((radians - start - gap / 2 + self.period / 2) % self.period - self.period / 2)
            window *= _ramp((from_middle - (gap - self.usual_gap) / 2) / _FADE)
        return window


def _ramp(x: Array) -> Array:
    return np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2


def ray_weights(beam: Beam, offsets: Array) -> Array:
    """The angle that each ray stands for, by view and by its column's offset from the axis.

    A line that is measured from both sides is shared smoothly between its two rays. This one rule covers
    whole turns, short scans and a detector that is shifted to widen the field of view.
    """
    turn = Coverage(beam.radians, 2 * np.pi)
    arcs = turn.arcs()[:, None]
    if beam.fan.divergence:
        tilts = np.arctan(offsets * beam.fan.pitch * beam.fan.divergence)
        own = turn.window(beam.radians)[:, None]
        opposite = turn.window(beam.radians[:, None] + np.pi - 2 * tilts)
        central = np.sum(arcs * own / (own + turn.window(beam.radians + np.pi)[:, None]))
        arcs = arcs * own
    else:
        shared = Coverage(beam.radians, np.pi).arcs()[:, None]
        own = np.minimum(shared / arcs * (1 + 1e-3), 1)
        arcs, opposite, central = shared, 1 - own, shared.sum()
    near, far = _detector_window(beam, offsets), _detector_window(beam, -offsets)
    # With a wedge missing, the other views make up the total, which keeps the image's mean.
    return arcs * near / (own * near + opposite * far) * (np.pi / central)


def _detector_window(beam: Beam, offsets: Array) -> Array:
    """1, fading out towards the detector's nearer end if the axis is off its middle."""
    left, right = beam.fan.center + 0.5, beam.range_shape[-1] - 0.5 - beam.fan.center
    if abs(left - right) < 2:
        return np.ones_like(offsets)
    short = min(left, right)
    fade = max(min(2 * short, max(abs(left - right), 32)), 1)
    # Never quite 0: a ray with no opposite must count in full.
    return _ramp((short + offsets * np.sign(right - left)) / fade) + 1e-9
