"""Time the asv benchmarks turn about with their peers, and print the ratios: python -m benchmarks.compare [PATTERN]

A benchmark takes part if it has a parameter `who`, of "sparsetik" and "peer". PATTERN is a regular expression
for the row's label.
"""

import argparse
import importlib
import itertools
import pkgutil
import re
import time
from pathlib import Path


def _cases(pattern):
    for module_info in pkgutil.iter_modules([str(Path(__file__).parent)]):
        module = importlib.import_module(f"benchmarks.{module_info.name}")
        for suite in list(vars(module).values()):
            if "who" not in getattr(suite, "param_names", ()) or suite.__module__ != module.__name__:
                continue
            who = suite.param_names.index("who")
            others = [values for index, values in enumerate(suite.params) if index != who]
            for values, name in itertools.product(itertools.product(*others), dir(suite)):
                label = " ".join([f"{suite.__name__}.{name.removeprefix('time_')}", *map(str, values)])
                if name.startswith("time_") and re.search(pattern, label):
                    yield label, suite, name, [(*values[:who], side, *values[who:]) for side in ("sparsetik", "peer")]


def _compare(suite, name, sides, seconds):
    """Each side's least time and, if the suite tracks it, its error."""
    runners = [suite() for _ in sides]
    for runner, arguments in zip(runners, sides, strict=True):
        runner.setup(*arguments)
    times = [[], []]
    for _ in range(3):
        for runner, arguments, found in zip(runners, sides, times, strict=True):
            until = time.perf_counter() + seconds / 6
            while sum(found) < 5 * seconds:
                start = time.perf_counter()
                getattr(runner, name)(*arguments)
                found.append(time.perf_counter() - start)
                if time.perf_counter() > until:
                    break
    errors = [f"{runner.error():.0e}" if hasattr(runner, "error") else "" for runner in runners]
    return [min(found) / getattr(suite, "steps", 1) for found in times], errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--seconds", type=float, default=2.0, help="about how long to time each row")
    arguments = parser.parse_args()
    print("| Work | sparsetik, ms | Peer, ms | Ratio | Our error | Peer's error |\n|---|---|---|---|---|---|")
    for label, suite, name, sides in _cases(arguments.pattern):
        try:
            (ours, peers), errors = _compare(suite, name, sides, arguments.seconds)
        except NotImplementedError:  # asv's way to skip a combination.
            continue
        cells = label, f"{1e3 * ours:.4g}", f"{1e3 * peers:.4g}", f"{peers / ours:.1f}×", *errors
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
