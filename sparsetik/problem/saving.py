"""A `Result` in a file."""

from typing import Any

from ..storage.archive import Path, read_archive, write_archive
from .diagnostics import Diagnostics
from .result import History, Result, Status

VERSION = 1


def _each(convert: Any, value: Any) -> Any:
    """Convert a record, or one for each column."""
    if isinstance(value, tuple | list):
        return tuple(_each(convert, item) for item in value)
    return None if value is None else convert(value)


def save_result(result: Result, path: Path) -> None:
    plain = {name: _each(vars, getattr(result, name)) for name in ("history", "diagnostics")}
    write_archive(path, "result", VERSION, vars(result) | plain | {"status": result.status.name})


def load_result(path: Path) -> Result:
    content = read_archive(path, "result", VERSION)
    content["status"] = Status[content["status"]]
    content["history"] = _each(lambda fields: History(**fields), content["history"])
    content["diagnostics"] = _each(lambda fields: Diagnostics(**fields), content["diagnostics"])
    if isinstance(content["lam"], list):
        content["lam"] = tuple(content["lam"])
    return Result(**content)
