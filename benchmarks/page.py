"""Measure, and redraw the manual's tables: python -m benchmarks.page [PATTERN]

A table in docs/ stands between `<!-- table: module.name -->` and `<!-- end -->`. The name is that of a `Comparison`
in this folder, or of a function that yields rows. PATTERN is a regular expression for the names to redraw.
"""

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .measuring import measure, megabytes, milliseconds

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"<!-- table: (\S+) -->\n(.*?)<!-- end -->", re.DOTALL)
GOAL = 2
_LIBRARIES = "numpy", "scipy", "numba", "pylops", "pyproximal", "astra-toolbox", "svmbir", "scikit-learn"


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    yield "Processor", "Cores", *_LIBRARIES
    yield processor, str(len(os.sched_getaffinity(0))), *map(importlib.metadata.version, _LIBRARIES)


def comparison_rows(suite, cases, seconds):
    yield "Case", "Ours, ms", "Peer, ms", "Ratio", "Our error", "Peer's error", "Our MB", "Peer's MB"
    for case in cases:
        sides = suite(), suite()
        calls = [side.call_for(case, who) for side, who in zip(sides, suite.params[1], strict=True)]
        ours, peers = readings = measure(calls, seconds)
        errors = [side.error(reading.answer) for side, reading in zip(sides, readings, strict=True)]
        sides[1].teardown(case, "peer")
        ratio = peers.seconds / ours.seconds
        shown = f"{ratio:.1f}×" if ratio < 10 else f"{ratio:.0f}×"
        yield (
            case,
            *(milliseconds(reading.seconds / suite.steps) for reading in readings),
            shown if round(ratio, 1) >= GOAL or suite.peer_is_ours else f"**{shown}**",
            *("" if error is None else format(error, suite.error_format) for error in errors),
            *(megabytes(reading.peak) for reading in readings),
        )


def markdown(rows):
    """A table without the columns that are empty."""
    header, *body = zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def source_of(name):
    module, attribute = name.split(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), attribute)


def _measure(name, only, seconds):
    source, rows = source_of(name), []
    if isinstance(source, type):
        made = comparison_rows(source, [case for case in source.cases if re.search(only, case)], seconds)
    else:
        made = source()
    for row in made:
        print(*row, sep=" | ", flush=True)
        rows.append(row)
    return rows


def redraw(page, name, table):
    def replaced(match):
        return f"<!-- table: {name} -->\n\n{table}\n<!-- end -->" if match[1] == name else match[0]

    page.write_text(TABLE.sub(replaced, page.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--only", default="", metavar="CASES", help="print just these rows, and leave the manual alone")
    parser.add_argument("--seconds", type=float, default=1.0, help="about how long to time each call")
    arguments = parser.parse_args()
    for page in sorted(DOCS.glob("*.md")):
        for name, _ in TABLE.findall(page.read_text("utf-8")):
            if not re.search(arguments.pattern, name):
                continue
            print(f"\n{name}", flush=True)
            # A process for each table, so that none inherits another's threads or memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                try:
                    rows = pool.submit(_measure, name, arguments.only, arguments.seconds).result()
                except NotImplementedError as reason:
                    print(f"left as it was: {reason}")
                    continue
            if not arguments.only:
                redraw(page, name, markdown(rows))


if __name__ == "__main__":
    main()
