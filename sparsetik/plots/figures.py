"""The one place that imports matplotlib."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(**kwargs: Any) -> "Figure":
    """An empty matplotlib `Figure`, made without pyplot, so that it needs no display.

    Raises
    ------
    ModuleNotFoundError
        With the command that installs matplotlib, if it is missing.
    """
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "pictures need matplotlib; install it with: pip install matplotlib", name="matplotlib"
        ) from error
    return Figure(**{"layout": "constrained", **kwargs})
