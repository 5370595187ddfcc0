"""Matrix Market files, plain or compressed."""

import bz2
import codecs
import gzip
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .paths import check_size, suffix

OPENERS: dict[str, Callable[..., Any]] = {".mtx": open, ".mtx.gz": gzip.open, ".mtx.bz2": bz2.open}

_IN_INTEGERS = b"0123456789+- \t\r\n"
_IN_REALS = _IN_INTEGERS + b".eEnNaAiIfF"
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"eE")


def read_market(path: Path) -> Any:
    """The dense or sparse matrix in the file."""
    from scipy.io import mminfo, mmread

    with OPENERS[suffix(path)](path, "rb") as file:
        header = [file.readline().removeprefix(codecs.BOM_UTF8)]
        while header[-1].startswith(b"%") or header[-1].isspace():
            header.append(file.readline())
        rows, columns, entries, _, field, _ = mminfo(io.BytesIO(b"".join(header)))
        check_size([max(rows, columns, entries)])
        body = file.read().translate(_FORTRAN_EXPONENTS)
    # A value takes two bytes or more, and a dense symmetric matrix stores about half of them.
    if entries > len(body) + rows:
        raise ValueError(f"it is cut short: it claims {entries:,} entries, but has only {len(body):,} bytes of them")
    # SciPy reads a number up to the first character that it does not expect, and drops the rest.
    if stray := body.translate(None, _IN_INTEGERS if "integer" in field else _IN_REALS)[:1]:
        line = len(header) + 1 + body.count(b"\n", 0, body.index(stray))
        raise ValueError(f"line {line} has {stray.decode('latin-1')!r}, which is no part of a {field} value")
    # SciPy 1.17 crashes if the last line ends in a space and not in a line break.
    return mmread(io.BytesIO(b"".join([*header, body, b"\n"])), spmatrix=False)
