"""Plots of how λ was chosen and how the iteration went."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..spectral.spectrum import filter_factors
from .figures import new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _at(lam: float, lams: Any, values: Any) -> float:
    return float(np.interp(np.log(lam), np.log(lams), values))


def _rule(axes: "Axes", lam: float, history: Any, curves: Any) -> None:
    axes.plot(curves.lams, curves.criterion)
    axes.axvline(lam, color="C3", label=f"λ = {lam:.3g}")
    wide = curves.criterion.min() > 0 and curves.criterion.max() > 10 * curves.criterion.min()
    axes.set(xscale="log", yscale="log" if wide else "linear", xlabel="λ", ylabel="criterion", title="The rule")


def _l_curve(axes: "Axes", lam: float, history: Any, curves: Any) -> None:
    axes.loglog(curves.residual_norms, curves.penalty_norms)
    point = (
        np.exp(_at(lam, curves.lams, np.log(norms + 1e-300))) for norms in (curves.residual_norms, curves.penalty_norms)
    )
    axes.plot(*point, "o", color="C3", label=f"λ = {lam:.3g}")
    axes.set(xlabel="‖A x − b‖", ylabel="‖Γ (x − prior)‖", title="L-curve")


def _picard(axes: "Axes", lam: float, history: Any, curves: Any) -> None:
    axes.loglog(curves.singular_values, curves.coefficients, ".", label="data coefficient")
    if curves.noise:
        axes.axhline(curves.noise, color="grey", linestyle=":", label="noise")
    axes.axvline(lam, color="C3", label=f"λ = {lam:.3g}")
    axes.set(xlabel="singular value", ylabel="coefficient", title="Picard plot")
    values, right = np.geomspace(*axes.get_xlim(), 200), axes.twinx()
    right.plot(values, filter_factors(values, lam), color="C2")
    right.set_ylabel("filter factor", color="C2")
    right.set(xlim=(values[-1], values[0]), ylim=(-0.03, 1.03))


def _convergence(axes: "Axes", lam: float, history: Any, curves: Any) -> None:
    steps, measured = np.arange(1, len(history) + 1), history.error > 0
    if measured.any():
        axes.plot(steps, np.where(measured, history.error, np.nan), ".-", label="estimated error of x")
    # The objective itself is mostly noise that no step can fit.
    excess = np.abs(history.objective - history.objective[-1]) / (abs(history.objective[-1]) or 1)
    axes.plot(steps, np.where(excess > 0, excess, np.nan), ".-", color="C1", label="objective's distance from its last")
    axes.set_yscale("log" if measured.any() or excess.any() else "linear")
    if np.isnan(history.error).any():
        axes.axvspan(1, steps[np.isnan(history.error)][-1], color="0.92", label="search for λ")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    axes.set(xlabel="step", title="Convergence")


_PLOTS = {"rule": _rule, "lcurve": _l_curve, "picard": _picard, "convergence": _convergence}


def diagnostic_figure(kind: str | None, lam: float, history: Any, curves: Any) -> "Figure":
    """One kind of plot, or every kind that has something to show. `curves` holds a rule's curves, or is None."""
    shown = {"rule": curves and curves.criterion is not None, "lcurve": curves, "picard": curves, "convergence": True}
    available = [name for name in _PLOTS if shown[name]]
    if kind is not None and kind not in available:
        cause = " here, where no rule's search gave λ" if kind in _PLOTS else ""
        raise ValueError(f"kind must be one of {', '.join(map(repr, available))}{cause}, not {kind!r}")
    if curves and len(history) == 1:  # A direct solve's one step is drawn only if it is asked for.
        available.remove("convergence")
    kinds = [kind] if kind else available
    columns = 2 if len(kinds) == 4 else len(kinds)
    figure = new_figure(figsize=(4.6 * columns, 3.4 * len(kinds) / columns))
    for name, axes in zip(kinds, figure.subplots(len(kinds) // columns, columns, squeeze=False).flat, strict=True):
        _PLOTS[name](axes, lam, history, curves)
        # Left to itself, the legend does not avoid the filter factors, which are on axes of their own.
        axes.legend(fontsize="small", loc="lower left" if name == "picard" else "best")
    return figure
