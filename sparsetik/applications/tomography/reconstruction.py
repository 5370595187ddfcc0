"""Regularised reconstruction from line integrals."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...backend.vectors import Array, working_dtype
from ...operators.base import check_choice, check_finite
from ...operators.beams import Beam
from ...operators.split.shares import even_edges
from ...problem import inputs
from ...problem.inputs import Request
from ...problem.problem import Problem, summarise
from ...problem.ranks import Ranks
from ...problem.result import Outcome, Result, Status, worst
from ...problem.resuming import checksum
from ...rules.catalogue import RULES, Rule
from .dead_rays import bridged
from .fbp import fbp
from .memory import check_fits, kind_of_solve, solve_bytes
from .outside import OUTSIDES, completed, misses_corners, widened
from .overhang import judged
from .scans import Scan, noise_level, shaped_scan, some_views
from .strength import TRIAL_ROWS, allowing_for_aliasing, error_level, trial_rows

#: The tolerance of a solve that is wanted only for its λ.
TRIAL_RTOL = 3e-2
_PRIORS = ("gamma", "prior_covariance", "prior_precision")


def reconstruct(
    sinogram: Any,
    beam: Beam,
    lam: float | str = "auto",
    *,
    outside: str = "auto",
    gamma: Any = None,
    weights: Any = None,
    prior: Any = None,
    x0: Any = None,
    rtol: float | None = None,
    check_adjoint: bool = True,
    seed: int = 0,
    comm: Any = None,
    **options: Any,
) -> Result:
    """Reconstruct a slice or a volume: minimise ‖beam x − sinogram‖²_weights + λ² ‖∇x‖².

    Parameters
    ----------
    sinogram : array
        Line integrals, of shape ``beam.range_shape`` or flat. Masked rays are left out. `x` has the shape
        ``beam.domain_shape``; it is float32 if the sinogram is, else float64.
    beam : ParallelBeam, FanBeam or ConeBeam
        The geometry. `solve` takes any other projector.
    lam : float or str
        λ or its rule, as in `solve`. In a scan of eight rows or more, the rule is tried on four typical ones;
        `iterations`, `history` and a callback then see only the final solve.
    outside : {"auto", "sample", "air", "ignore"}
        What lies outside the grid and the detector's view. "sample" estimates it and takes it out of the
        data, so that it leaves no bright rim. "air" adds rays of value 0 beyond the detector, which clears the
        grid's corners and saves steps. "ignore" takes the data as they are. "auto" is "sample" if the sample
        is seen not to fit the grid, "air" if it lies within a detector that is far narrower than the grid, and
        otherwise "ignore".
    gamma : operator, optional
        Γ; by default the `Gradient`, which couples the slices.
    weights : array, optional
        Inverse variances, shaped like the sinogram. A ray of weight 0 is left out, and may be NaN.
    prior, x0 : float or array, optional
        As in `solve`. The default start is the filtered backprojection.
    rtol : float, optional
        By default 1e-3.
    comm : mpi4py communicator, optional
        The ranks share the views in each product. Every rank passes the whole scan, and gets the whole x.
    check_adjoint, seed, **options
        As in `solve`.

    Raises
    ------
    MemoryError
        At once, with the size needed, if the job cannot fit.

    Examples
    --------
    >>> from sparsetik.operators.beams import ParallelBeam
    >>> beam = ParallelBeam((64, 64), degrees=np.arange(0, 180, 2), detectors=92, pixel_size=0.1)
    >>> square = np.pad(np.full((32, 32), 0.5), 16)
    >>> print(reconstruct(beam @ square.ravel(), beam).x[24:40, 24:40].mean().round(2))
    0.5
    """
    settings = {"gamma": gamma, "check_adjoint": check_adjoint, "seed": seed, "comm": comm}
    with Ranks(comm).collective():
        outcome = _reconstruct(sinogram, beam, lam, outside, weights, prior, x0, rtol, settings, options)
    return summarise([outcome], outcome.x, outcome.lam, outcome.residual_norm, outcome.history)


def _reconstruct(
    sinogram: Any,
    beam: Beam,
    lam: float | str,
    outside: str,
    weights: Any,
    prior: Any,
    x0: Any,
    rtol: float | None,
    settings: dict[str, Any],
    options: dict[str, Any],
) -> Outcome:
    values = shaped_scan("the sinogram", sinogram, beam)
    check_choice("outside", outside, OUTSIDES)
    dtype = working_dtype(values.dtype)
    settings |= {name: options.pop(name, None) for name in _PRIORS[1:]}
    request = inputs.checked_request(lam, dtype, beam.shape[1], rtol=1e-3 if rtol is None else rtol, **options)
    in_part = _has_gradient(settings) and _is_chosen_in_part(request, beam, prior)
    _check_memory(beam, dtype, request, in_part, weighted=weights is not None)
    scan = _checked(Scan(beam, np.ascontiguousarray(values, dtype)), np.ma.getmask(sinogram), weights)
    prior, x0 = (_on_grid(name, given, beam, dtype) for name, given in (("prior", prior), ("x0", x0)))
    if outside == "auto":
        outside = judged(bridged(scan), beam)
    if outside != "ignore":
        _check_memory(widened(beam, outside)[0], dtype, request, in_part, weighted=weights is not None, copied=True)

    trial = _try_rows(scan, outside, request, prior, settings) if in_part else None
    if trial is not None:
        request = replace(request, lam=trial.lam, noise=None)
    if outside == "ignore" and request.penalty == "l2" and request.bounds is None and misses_corners(beam):
        # The iteration meets the error in the corners late, and until then its estimate is too low.
        request.rtol = max(request.rtol / 5, min(request.rtol, 1e-4))
    outcome = _solve(scan, outside, request, prior, x0, settings)
    if trial is not None:
        status = worst([outcome.status, trial.status if trial.status.converged else Status.UNRESOLVED])
        outcome = outcome._replace(status=status, noise=trial.noise, diagnostics=trial.diagnostics)
    return outcome


def _has_gradient(settings: dict[str, Any]) -> bool:
    return all(settings[name] is None for name in _PRIORS)


def _is_chosen_in_part(request: Request, beam: Beam, prior: Any) -> bool:
    """Whether λ is open, and the problem is the same in every slice, so that a few can stand for all."""
    uniform = all(np.ndim(value) == 0 for value in (prior, *(request.bounds or ())))
    thick = len(beam.range_shape) == 3 and beam.range_shape[1] >= 2 * TRIAL_ROWS
    return isinstance(request.lam, Rule) and isinstance(request.penalty, str) and uniform and thick


def _check_memory(
    beam: Beam, dtype: np.dtype, request: Request, in_part: bool, *, weighted: bool, copied: bool = False
) -> None:
    searching = isinstance(request.lam, Rule) and not in_part
    kind = kind_of_solve(request.penalty, request.bounds, searching)
    copies = copied * (1 + weighted) * dtype.itemsize * beam.shape[0]
    advice = "; use a coarser grid or fewer slices (the ct command takes a parallel-beam scan in slabs)"
    check_fits("this reconstruction", solve_bytes(beam, dtype, kind, weighted=weighted) + copies, advice)


def _checked(scan: Scan, mask: Any, weights: Any) -> Scan:
    """The scan with its weights, which are 0 where it is masked."""
    beam, sinogram, _ = scan
    columns = inputs.checked_weights(weights, beam.range_shape)
    if columns is not None:
        weights = shaped_scan("the weights", np.ascontiguousarray(columns.squeeze(), sinogram.dtype), beam)
    if mask.any():
        weights = np.where(mask.reshape(sinogram.shape), sinogram.dtype.type(0), 1 if weights is None else weights)
    if not np.isfinite(sinogram).all():
        counted = sinogram if weights is None else np.where(weights == 0, 0, sinogram)
        check_finite("sinogram", counted, "; to leave a ray out, give it weight 0 or mask it")
    return Scan(beam, sinogram, weights)


def _on_grid(name: str, values: Any, beam: Beam, dtype: np.dtype) -> Array | None:
    if values is None:
        return None
    array = inputs.numeric(name, values)
    if array.shape not in ((), beam.domain_shape, beam.shape[1:]):
        raise ValueError(f"{name} has shape {array.shape}, but the beam's grid is {beam.domain_shape}")
    return array.astype(dtype, casting="same_kind", copy=False)


def _try_rows(scan: Scan, outside: str, request: Request, prior: Array | None, settings: dict[str, Any]) -> Outcome:
    """The rule's outcome on a few rows, with the λ for the whole scan and no x."""
    beam, rows, factor = trial_rows(bridged(scan, some_views(scan.beam, 16)), scan.beam)
    weights = None if scan.weights is None else np.ascontiguousarray(scan.weights[:, rows])
    few = Scan(beam, np.ascontiguousarray(scan.sinogram[:, rows]), weights)
    outcome = _solve(
        few, outside, replace(request, rtol=TRIAL_RTOL, callback=None, checkpoint=None), prior, None, settings
    )
    return outcome._replace(x=np.empty(0), lam=outcome.lam * factor)


def _own_views(scan: Scan, ranks: Ranks) -> Scan:
    """This rank's share of a scan that every rank holds."""
    if (team := ranks.team) is None:
        return scan
    beam, sinogram, weights = scan
    team.require_same(**{"the scan's checksum": checksum(sinogram, weights, beam.radians)})
    if len(sinogram) < team.size:
        raise ValueError(f"{team.size} ranks cannot share {len(sinogram)} views; use fewer ranks")
    views = slice(*even_edges(len(sinogram), team.size)[team.rank : team.rank + 2])
    return Scan(beam.replace(views=views), sinogram[views], None if weights is None else weights[views])


def _solve(
    scan: Scan, outside: str, request: Request, prior: Array | None, x0: Array | None, settings: dict[str, Any]
) -> Outcome:
    whole = completed(scan, outside)
    beam, sinogram, weights = _own_views(whole, Ranks(settings["comm"]))
    problem = Problem.on_grid(beam, weights=weights, **settings)
    # In CT the best λ is never far below the balanced one, where each trial would take many steps.
    request = replace(request, present=lambda x: x.reshape(beam.domain_shape), first_trials=(2, 1))
    request.trial_rtols = 1e-2, 5e-2
    if request.lam is RULES["auto"] and request.penalty in ("l2", "tv") and _has_gradient(settings):
        request.lam = allowing_for_aliasing(scan, problem.system().lam_unit, has_sample=outside == "sample")
        if request.penalty == "tv":
            request.noise = request.noise or error_level(scan) or None
        elif outside == "sample":
            # Fine detail outside the grid is left in the data, and would be taken for noise.
            request.noise = request.noise or noise_level(bridged(scan), scan.weights) or None
    start = fbp(bridged(whole), whole.beam, window="hann") if x0 is None else x0
    return problem.solve_each(sinogram, request, prior, start)[0]
