"""The options and the report that every solving command shares."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import sparsetik as st

NOT_CONVERGED = 3
PENALTIES = ("identity", "gradient", "laplacian")


def add_output(parser: ArgumentParser, formats: str) -> None:
    """Add the required ``-o``."""
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=formats)


def add_solver_options(parser: ArgumentParser) -> None:
    """Add the options that `solver_keywords` reads."""
    group = parser.add_argument_group("solver")
    add = group.add_argument
    add("--lam", type=_number_or_name, default="auto", help="λ, or a rule: auto, gcv, rgcv, wgcv, discrepancy")
    add("--noise", type=float, metavar="SD", help="the standard deviation of one weighted datum, if known")
    add("--rtol", type=float, help="the relative error of the result to aim at")
    add("--maxiter", type=int, metavar="N", help="the most iterations to take")
    add("--method", default="auto", help="the solver (default: auto)")
    add("--seed", type=int, default=0, metavar="N", help="seeds the random probes of the rules (default: 0)")
    add("--threads", type=int, metavar="N", help="default: every CPU allowed, at most OMP_NUM_THREADS")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")


def solver_keywords(arguments: Namespace) -> dict[str, Any]:
    """Set the threads, and return the keywords that the options stand for."""
    st.set_threads(arguments.threads)
    given = {name: getattr(arguments, name) for name in ("lam", "noise", "rtol", "maxiter", "method", "seed")}
    given["progress"] = False if arguments.quiet else None
    return {name: value for name, value in given.items() if value is not None}


def named_penalty(name: str, shape: tuple[int, ...]) -> Any:
    """The Γ that one of `PENALTIES` stands for, on a grid."""
    if name == "identity":
        from ..operators.composed import Identity

        return Identity(shape)
    return st.Gradient(shape) if name == "gradient" else st.Laplacian(shape)


def report(arguments: Namespace, result: Any, seconds: float, remark: str = "") -> int:
    """Say what was found and written, and return the exit status."""
    import numpy as np

    def listed(values: Any) -> str:
        return ", ".join(f"{value:.6g}" for value in np.ravel(values))

    if not arguments.quiet:
        print(f"λ         {listed(result.lam)}")
        print(f"residual  {listed(result.residual_norm)}")
        print(f"solver    {result.method}, {listed(result.iterations)} iterations, {seconds:.2f} s")
        print(f"status    {result.status}")
        print(f"wrote     {arguments.output}" + (f" ({remark})" if remark else ""))
    return 0 if np.all(result.converged) else NOT_CONVERGED


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
