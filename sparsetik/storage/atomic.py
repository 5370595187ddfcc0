"""Files that appear whole or not at all."""

import errno
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


class _CheckedFile(io.BufferedRandom):
    """Hides its descriptor: given one, Pillow writes to it directly and misses a write that falls short."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` only if the block ends without an error.

    A file that is replaced keeps its permissions, and a symbolic link keeps pointing at it.
    """
    with _draft_for(path) as (draft, target):
        with _CheckedFile(io.FileIO(draft, "x+")) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.raw.fileno())
        draft.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the `OSError` with which `atomic_write` would refuse `path`."""
    with _draft_for(path) as (draft, _):
        draft.touch(exist_ok=False)


def discard_drafts(path: str | os.PathLike[str]) -> None:
    """Remove the unfinished drafts of `path` that a killed process left behind."""
    target = Path(os.path.realpath(path))
    for draft in target.parent.glob(_draft_name(target, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(target: Path, token: str) -> str:
    return f".sparsetik-{zlib.crc32(os.fsencode(target.name)):08x}-{token}.part"


@contextmanager
def _draft_for(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """A spare name beside the target, since a rename is atomic only within one file system."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(_draft_name(target, secrets.token_hex(8)))
    try:
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "Its folder does not exist")
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "Not an ordinary file")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only")
        yield draft, target
    except OSError as error:
        # The draft's name would mean nothing to the user.
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()
