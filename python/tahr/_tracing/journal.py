"""Notes what users' code is given and gives while it is recorded, so that replay.py can check it.

Each piece of code is noted by itself: the layers, losses and draws that it calls count as its
outputs, and their results as further inputs.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._nests import leaves, map_leaves
from .._patching import Patches
from .recorder import Refusal, active, next_serial
from .tensor import Displaced, RowCount, Traced

Call = tuple[tuple[Any, ...], dict[str, Any]]

_LARGE_ARRAY = 2**19


class Value:
    """A traced tensor as it was at one moment: Keras changes masks in place."""

    def __init__(self, x: Traced) -> None:
        self.batch_axis = x.place if isinstance(x, Displaced) else 0
        base = x.base if isinstance(x, Displaced) else x
        self.times_rows = x.times if isinstance(x, RowCount) else 0
        # An input that the tape does not need must not be added to it.
        self.source = base.host_transform if base.is_pending and base.host_transform else base.id
        self.shape = (-1, *base.lengths[1:]) if base.batched else base.dims
        self.dtype = x.dtype
        mask = getattr(x, "_keras_mask", None)
        self.mask = Value(mask) if isinstance(mask, Traced) else mask


@dataclass
class Entry:
    """One run of a user's code."""

    subject: str
    function: Callable[..., Any]
    given: Any
    serial: int = field(default_factory=next_serial)
    results: Any = None
    inner: list[tuple[Any, Any, Any]] = field(default_factory=list)  # Callee, given, results.
    variables: dict[int, tuple[Any, int]] = field(default_factory=dict)  # Each with its value.
    # The ids of older tensors that the code may use.
    tensors: set[int] = field(default_factory=set)
    is_comparable: bool = True
    loops: int = 0  # The branches and loops that the code is in now.

    def largest_array(self) -> int:
        """The elements of a variable, or of a row."""
        values = leaves([self.given, self.results, self.inner])
        shapes = [value.shape for value in values if isinstance(value, Value)]
        shapes += [variable.shape for variable, _ in self.variables.values()]
        return max((abs(math.prod(shape)) for shape in shapes), default=0)


class Listener(Protocol):
    def call(self, callee: Any, function: Callable[..., Any], given: Call) -> Any: ...


class _Listening(threading.local):
    listener: Listener | None = None


_listening = _Listening()


def listen_to_calls(keras: Any, listener: Listener, patches: Patches) -> None:
    """On this thread, calls of layers, losses and keras.random then go through the listener."""

    def heard(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if _listening.listener is None:
                return function(*arguments, **options)
            callee = name or id(arguments[0])
            return _listening.listener.call(callee, function, (arguments, options))

        return call

    layers = keras.layers
    for kind in (layers.Layer, layers.RNN, layers.Bidirectional, keras.Model, keras.losses.Loss):
        if "__call__" in vars(kind):
            patches.set(kind, "__call__", heard(kind.__call__))
    patches.set(layers.Layer, "add_loss", heard(layers.Layer.add_loss, "add_loss"))
    patches.set(layers.Layer, "losses", property(heard(layers.Layer.losses.fget, "losses")))
    if hasattr(keras, "ops"):
        draws = keras.src.backend.random
        for name in filter(vars(draws).__contains__, dir(keras.random)):
            if not name.startswith("_") and name != "SeedGenerator":
                patches.set(draws, name, heard(getattr(draws, name), "random"))
    patches.set(_listening, "listener", listener)


class Journal:
    def __init__(self) -> None:
        self.entries: list[Entry] = []  # In the order in which they ended.
        self._owners: dict[int | str, Any] = {}
        self._open: Entry | None = None  # The entry whose own code is running.

    @contextmanager
    def opened(self, entry: Entry | None) -> Iterator[None]:
        outer, self._open = self._open, entry
        try:
            yield
        finally:
            self._open = outer

    def run(self, subject: str, owner: Any, function: Callable[..., Any], given: Call) -> Any:
        """Calls a user's code. Only each owner's first call is noted.

        KerasHub's models are large and repeat a few layers, so each of its functions is noted once,
        and only if its arrays are small.
        """
        is_hubs = str(getattr(function, "__module__", "")).startswith("keras_hub.")
        key = f"{function.__module__}.{function.__qualname__}" if is_hubs else id(owner)
        if key in self._owners:
            return function(*given[0], **given[1])
        self._owners[key] = owner
        entry = Entry(subject, function, None)
        entry.given = self._kept(entry, given)
        with self.opened(entry):
            results = function(*given[0], **given[1])
        for x in leaves(results):
            if isinstance(x, Traced) and x.serial < entry.serial and id(x) not in entry.tensors:
                entry.is_comparable = False
        entry.results = self._kept(entry, results)
        if not is_hubs or entry.largest_array() < _LARGE_ARRAY:
            self.entries.append(entry)
        return results

    def call(self, callee: Any, function: Callable[..., Any], given: Call) -> Any:
        entry = self._open
        if entry is None or active() is None:
            return function(*given[0], **given[1])
        entry.is_comparable &= not entry.loops  # Keras takes one branch, or traces one turn.
        kept = None if callee == "random" else self._kept(entry, given)
        with self.opened(None):
            results = function(*given[0], **given[1])
        entry.inner.append((callee, kept, self._kept(entry, results)))
        return results

    def _kept(self, entry: Entry, nest: Any) -> Any:
        def keep(x: Any) -> Any:
            if not isinstance(x, Traced):
                return x
            entry.tensors |= {id(getattr(x, name, x)) for name in ("base", "_keras_mask", "")}
            try:
                return Value(x)
            except Refusal:
                entry.is_comparable = False
                return None

        with self.opened(None):
            return map_leaves(keep, nest)

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        entry = self._open or Entry("", print, None)
        entry.loops += 1
        try:
            yield
        finally:
            entry.loops -= 1

    def note_use(self, x: Traced) -> None:
        """A tensor may reach the code as an attribute, which another call has set."""
        entry = self._open
        if entry is not None and x.serial < entry.serial and id(x) not in entry.tensors:
            entry.is_comparable = False

    def note_variable(self, variable: Any, read: Callable[[], int]) -> None:
        if self._open is not None and id(variable) not in self._open.variables:
            self._open.variables[id(variable)] = variable, read()

    def note_unrepeatable(self) -> None:
        """Notes a draw that Keras would make by itself, or a gradient through other code."""
        if self._open is not None:
            self._open.is_comparable = False
