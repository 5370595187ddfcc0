"""What lets an interrupted solve go on exactly where it was.

A solve is deterministic, so it is resumed by running it again. Each iteration has a `Slot`, handed out in order,
with a tape of the few numbers that each of its steps produced, and its vectors as they were last. On the second
run it reads the tape in place of doing the work, so every choice is made again as before, at no cost, until the
tapes run out and the saved vectors take over.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

Vectors = dict[str, np.ndarray]


class StaleError(Exception):
    """The second run has left the path of the first."""


class Slot:
    """One iteration's memory. Its vectors are saved only for as long as something else holds the slot."""

    def __init__(self, tape: list[Any] | None = None, saved: Vectors | None = None) -> None:
        self._tape, self._saved = tape, saved or {}
        #: The entries that an earlier run made.
        self.past: list[Any] = list(tape or ())
        self._unread = iter(self.past)
        self._whole = not self.past or bool(saved)
        self.vectors: Vectors = {}

    def restore(self, name: str) -> np.ndarray | None:
        return self._saved.pop(name, None)

    def keep(self, name: str, vector: np.ndarray) -> np.ndarray:
        """Have `vector` saved from now on, and fill it with what was saved."""
        if (saved := self.restore(name)) is not None:
            if (saved.shape, saved.dtype) != (vector.shape, vector.dtype):
                raise StaleError
            vector[...] = saved
        self.vectors[name] = vector
        return vector

    def note(self, *numbers: Any) -> None:
        """Add an entry to the tape."""
        if self._tape is not None:
            if not self._whole:  # The first run had finished with this slot, and dropped its vectors.
                raise StaleError
            self._tape.append(numbers)

    def recall(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """The tuple that `work` returns, from the tape if the earlier run got this far."""
        if (numbers := next(self._unread, None)) is None:
            self.note(*(numbers := work(*arguments)))
        return numbers


class Notebook:
    """All the slots of one solve, starting from an earlier run's `pages`."""

    def __init__(self, pages: list[Any]) -> None:
        self._earlier = pages
        self._slots: list[tuple[str, list[Any], weakref.ref[Slot]]] = []

    def open(self, kind: str) -> Slot:
        tape, saved = [], {}
        if len(self._slots) < len(self._earlier):
            earlier_kind, tape, saved = self._earlier[len(self._slots)]
            if earlier_kind != kind:
                raise StaleError
        opened = Slot(tape, saved)
        self._slots.append((kind, tape, weakref.ref(opened)))
        return opened

    def pages(self) -> list[Any]:
        return [(kind, tape, held.vectors if (held := slot()) else {}) for kind, tape, slot in self._slots]


class _State(threading.local):
    notebook: Notebook | None = None


_state = _State()


def slot(kind: str) -> Slot:
    """The next slot, or one that remembers nothing if no notebook is open."""
    return Slot() if _state.notebook is None else _state.notebook.open(kind)


@contextmanager
def writing_in(notebook: Notebook | None) -> Iterator[None]:
    """Within this, slots come from `notebook`. With None, the work is simply redone on resuming."""
    outer, _state.notebook = _state.notebook, notebook
    try:
        yield
    finally:
        _state.notebook = outer
