"""What a checkpoint keeps of Keras's callbacks and metrics: their attributes that are plain data.

Only those that the run has changed are kept, so a setting stays as the resuming script has it.
Nothing is pickled, since a checkpoint must not run code.
"""

import io
import os
import random
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import numpy as np

from .._arrays import Array, to_array
from .._live import LiveModel
from .._nests import leaves
from .._tracing.built_in import is_variable

# Takes an array and what it is the value of, and returns what stands for it.
Keep = Callable[[Array, Any], Any]

_NOT_STATE = {"params", "model", "_model", "_tracker"}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_DEEPEST = 32
# How to get and to set the state of each.
_GENERATORS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], None]]] = {
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda generator: generator.bit_generator.state,
        lambda generator, state: setattr(generator.bit_generator, "state", state),
    ),
}
_PACKAGES_OF_ARRAYS = ("numpy", "jax", "jaxlib", "tensorflow", "torch")


class _NotData(Exception):
    pass


def _is_in_memory(value: Any) -> bool:
    """False for a symbolic tensor, a DataFrame, or an array in a file."""
    is_known = type(value).__module__.split(".")[0] in _PACKAGES_OF_ARRAYS
    return is_known and hasattr(type(value), "__array__") and not isinstance(value, np.memmap)


def _encoded(value: Any, keep: Keep, depth: int = 0) -> Any:
    """The value in a form that JSON can hold. Raises _NotData for anything else."""
    if depth > _DEEPEST:
        raise _NotData
    if value is None or type(value) in (bool, str) or (type(value) is int and abs(value) < 2**53):
        return value
    if type(value) in (int, float):
        return {type(value).__name__: repr(value)}
    if isinstance(value, dict):
        return {"dict": [_encoded(item, keep, depth + 1) for item in value.items()]}
    for name, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {name: [_encoded(item, keep, depth + 1) for item in value]}
    if type(value) in _GENERATORS:
        return {"generator": _encoded(_GENERATORS[type(value)][0](value), keep)}
    if is_variable(value) or _is_in_memory(value):
        array = to_array(value.numpy() if is_variable(value) else value)
        if array.dtype.hasobject:
            raise _NotData
        if is_variable(value):
            return {"variable": keep(array, value)}
        return {"scalar" if isinstance(value, np.generic) else "array": keep(array, array)}
    raise _NotData


class _Decoder:
    """Restores variables and containers in place, since the script may refer to them too."""

    def __init__(self, arrays: list[bytes], new_variable: Callable[[Array], Any]) -> None:
        self._arrays = arrays
        self._new_variable = new_variable
        self._variables: dict[int, Any] = {}

    def decoded(self, saved: Any, present: Any) -> Any:
        if not isinstance(saved, dict):
            return saved
        ((name, content),) = saved.items()
        if name in ("int", "float"):
            return int(content) if name == "int" else float(content)
        if name == "generator":
            if type(present) in _GENERATORS:
                _GENERATORS[type(present)][1](present, self.decoded(content, None))
            return present
        if name == "dict" or name in _SEQUENCES:
            return self._container(name, content, present)
        array = np.load(io.BytesIO(self._arrays[content]))
        if name != "variable":
            return array if name == "array" else array[()]
        if content not in self._variables:  # Some metrics make theirs at the first batch.
            self._variables[content] = (
                present if is_variable(present) else self._new_variable(array)
            )
        self._variables[content].assign(array)
        return self._variables[content]

    def _container(self, name: str, content: list[Any], present: Any) -> Any:
        kind = _SEQUENCES.get(name, dict)
        is_alike = isinstance(present, kind)
        own = list(present.items() if kind is dict else present) if is_alike else []
        items = list(map(self.decoded, content, chain(own, repeat(None))))
        if not is_alike or kind is tuple:
            return kind(items)
        if list(map(id, items)) != list(map(id, own)):
            present.clear()
            (present.update if kind in (dict, set) else present.extend)(kind(items))
        return present


def _attributes(thing: Any, names: Set[str], keep: Keep) -> dict[str, Any]:
    """The named attributes that are plain data."""
    found = {}
    for name in sorted(names & vars(thing).keys() - _NOT_STATE):
        with suppress(_NotData):
            found[name] = _encoded(vars(thing)[name], keep)
    return found


def _summary(array: Array, _: Any) -> Any:
    return array.shape, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view("u1").data)


def _with_metrics(things: Iterable[Any]) -> list[Any]:
    """The things and the metrics that they hold, as a custom F1 score holds a Precision."""
    found, pending = {}, deque(things)
    while pending:
        if id(thing := pending.popleft()) not in found:
            found[id(thing)] = thing
            held = leaves([v for name, v in vars(thing).items() if name not in _NOT_STATE])
            pending.extend(value for value in held if hasattr(type(value), "update_state"))
    return list(found.values())


class States:
    def __init__(self, things: Iterable[Any], live: LiveModel) -> None:
        """Call this before the callbacks and metrics have run."""
        self._live = live
        seen: Counter[str] = Counter()
        self._things: dict[str, Any] = {}
        for thing in _with_metrics(things):
            seen[name := type(thing).__name__] += 1
            self._things[f"{name} {seen[name]}"] = thing
        self._changed: dict[str, set[str]] = {key: set() for key in self._things}
        self._at_start = {key: self._unchanged(key) for key in self._things}

    def _unchanged(self, key: str) -> dict[str, Any]:
        """Summaries of the attributes that are not yet known to change, as a history is."""
        thing = self._things[key]
        return _attributes(thing, vars(thing).keys() - self._changed[key], _summary)

    def note_changes(self) -> None:
        """Notes which attributes have changed.

        One that later changes back still counts as state.
        """
        for key, start in self._at_start.items():
            now = self._unchanged(key)
            self._changed[key] |= {n for n in now if n not in start or now[n] != start[n]}

    def save(self, arrays: list[Array]) -> dict[str, Any]:
        """Appends each array as the bytes of a .npy file."""
        places: dict[int, tuple[int, Any]] = {}  # By the id of an owner, which they keep alive.
        weights = set(map(id, self._live.model.weights))

        def keep(array: Array, owner: Any) -> int:
            if id(owner) in weights:  # The checkpoint has them already.
                raise _NotData
            if id(owner) not in places:
                places[id(owner)] = len(arrays), owner
                np.save(file := io.BytesIO(), array)
                arrays.append(np.frombuffer(file.getbuffer(), np.uint8))
            return places[id(owner)][0]

        self.note_changes()
        saved = {}
        for key, thing in self._things.items():
            saved[key] = {
                "attributes": _attributes(thing, self._changed[key], keep),
                "has_direction": getattr(thing, "monitor_op", None) is not None,
                "file_size": _log_size(thing),
            }
        return saved

    def reopen_logs(self, saved: dict[str, Any]) -> None:
        """Before the callbacks begin, has a CSVLogger go on from its rows as of the checkpoint."""
        for key, thing in self._things.items():
            size = saved.get(key, {}).get("file_size")
            if size is not None and os.path.isfile(thing.filename):
                os.truncate(thing.filename, min(size, os.path.getsize(thing.filename)))
                thing.append = True

    def restore(self, saved: dict[str, Any], arrays: list[bytes]) -> None:
        decoder = _Decoder(arrays, self._live.new_variable)
        for key, thing in self._things.items():
            if key not in saved:
                continue
            # The callback would later flip the sign of the restored `min_delta` again.
            if saved[key]["has_direction"] and thing.monitor_op is None:
                thing._set_monitor_op()
            for name, content in saved[key]["attributes"].items():
                self._changed[key].add(name)
                vars(thing)[name] = decoder.decoded(content, vars(thing).get(name))


def _log_size(callback: Any) -> int | None:
    is_log = hasattr(callback, "csv_file") and os.path.isfile(callback.filename)
    return os.path.getsize(callback.filename) if is_log else None
