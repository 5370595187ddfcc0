"""A `Result` in a file."""

from dataclasses import fields
from typing import Any

from ..storage.archive import FilePath, read_archive, write_archive
from .diagnostics import Diagnostics
from .result import History, Result, Status

VERSION = 1


def _each(convert: Any, value: Any) -> Any:
    """Convert a record, or one for each column."""
    if isinstance(value, tuple | list):
        return tuple(_each(convert, item) for item in value)
    return None if value is None else convert(value)


def save_result(result: Result, path: FilePath) -> None:
    plain = {name: _each(vars, getattr(result, name)) for name in ("history", "diagnostics")}
    write_archive(path, "result", VERSION, vars(result) | plain | {"status": result.status.name})


def load_result(path: FilePath) -> Result:
    content = read_archive(path, "result", VERSION)
    content["status"] = Status[content["status"]]
    content["history"] = _each(lambda values: History(**values), content["history"])
    content["diagnostics"] = _each(lambda values: Diagnostics(**values), content["diagnostics"])
    if isinstance(content["lam"], list):
        content["lam"] = tuple(content["lam"])
    result = Result(**{field.name: content.pop(field.name) for field in fields(Result) if field.name in content})
    vars(result).update(content)  # What a subclass adds, such as a truncation's rank.
    return result
