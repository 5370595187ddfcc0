"""An image before and after its restoration."""

from typing import TYPE_CHECKING

import numpy as np

from ..backend.vectors import Array
from .figures import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_INCHES = 6.4


def before_and_after(before: Array, after: Array, titles: tuple[str, str] = ("Blurred", "Restored")) -> "Figure":
    """Two images side by side.

    Parameters
    ----------
    before, after : ndarray
        Grey (h, w) or colour (h, w, 3), with 0 as black and 1 as white.
    titles : tuple of str
        Plain text to go above each.
    """
    aspect = np.clip(before.shape[0] / before.shape[1], 0.2, 1.5)
    figure = new_figure(figsize=(2 * _PANEL_INCHES + 0.2, aspect * _PANEL_INCHES + 0.5), dpi=100)
    figure.get_layout_engine().set(h_pad=0.1)  # type: ignore[union-attr, call-arg]
    for axes, image, title in zip(figure.subplots(1, 2), (before, after), titles, strict=True):
        axes.imshow(np.clip(image, 0, 1), cmap="gray", vmin=0, vmax=1)
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
    return figure
