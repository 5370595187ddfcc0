"""The least time and the peak memory of some calls, taken turn about. Memory is read as Linux gives it."""

import ctypes
import re
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_ROUNDS = 3
_LONG = 5.0  # Seconds, beyond which a call is not repeated.


@dataclass
class Reading:
    seconds: float
    #: The most by which the process's resident memory grew, in bytes.
    peak: int
    answer: Any


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _timed(call):
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def _with_memory(call):
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that is still resident would hide the call's own.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the high-water mark.
    before = _status("VmRSS")
    seconds, answer = _timed(call)
    return Reading(seconds, _status("VmHWM") - before, answer)


def measure(calls, seconds):
    """A `Reading` for each call, after spending about `seconds` on each."""
    with warnings.catch_warnings(action="ignore"):
        readings = [_with_memory(call) for call in calls]
        repeated = [(call, reading) for call, reading in zip(calls, readings, strict=True) if reading.seconds < _LONG]
        for call, reading in repeated:
            again = _with_memory(call)  # The first call's memory included the compiler's.
            reading.seconds, reading.peak = min(reading.seconds, again.seconds), again.peak
        for call, reading in repeated * _ROUNDS:
            if reading.seconds > seconds:
                continue
            if len(calls) > 1:
                time.sleep(0.15)  # The other call's BLAS threads spin for a while.
            until = time.perf_counter() + seconds / _ROUNDS
            while time.perf_counter() < until:
                reading.seconds = min(reading.seconds, _timed(call)[0])
    return readings


def milliseconds(seconds):
    return f"{float(f'{1e3 * seconds:.3g}'):,g}"


def megabytes(size):
    return f"{size / 1e6:,.0f}" if size > 1e6 else "< 1"
