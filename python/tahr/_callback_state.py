"""What a checkpoint keeps of Keras's callbacks and metrics: their attributes that are plain data.

Only those that the run has changed are kept, so a setting stays as the resuming script has it.
Nothing is pickled, since a checkpoint must not run code.
"""

import io
import os
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from typing import Any

import numpy as np

from ._arrays import Array, to_array

_NOT_STATE = {"params", "model", "_model", "_tracker"}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, deque)}
_DEEPEST = 32
_PACKAGES_OF_ARRAYS = ("numpy", "jax", "jaxlib", "tensorflow", "torch")


class _NotData(Exception):
    pass


def _is_in_memory(value: Any) -> bool:
    """Not a symbolic tensor, a DataFrame, or an array in a file."""
    is_known = type(value).__module__.split(".")[0] in _PACKAGES_OF_ARRAYS
    is_array = hasattr(type(value), "__array__") and (is_known or hasattr(value, "assign"))
    return is_array and not isinstance(value, np.memmap) and not hasattr(value, "iloc")


def _encoded(value: Any, keep: Callable[[Array], Any], depth: int = 0) -> Any:
    """As JSON. `keep` takes each array, and returns what stands for it."""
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
    if _is_in_memory(value):
        array = to_array(value.numpy() if hasattr(value, "assign") else value)
        if not array.dtype.hasobject:
            return {"scalar" if isinstance(value, np.generic) else "array": keep(array)}
    raise _NotData


def _decoded(saved: Any, arrays: list[bytes]) -> Any:
    if not isinstance(saved, dict):
        return saved
    ((name, content),) = saved.items()
    if name in ("int", "float"):
        return int(content) if name == "int" else float(content)
    if name in ("array", "scalar"):
        array = np.load(io.BytesIO(arrays[content]))
        return array if name == "array" else array[()]
    return (_SEQUENCES | {"dict": dict})[name](_decoded(item, arrays) for item in content)


def _attributes(thing: Any, names: Set[str], keep: Callable[[Array], Any]) -> dict[str, Any]:
    """Those of them that are data."""
    found = {}
    for name in sorted(names & vars(thing).keys() - _NOT_STATE):
        with suppress(_NotData):
            found[name] = _encoded(vars(thing)[name], keep)
    return found


def _summary(array: Array) -> Any:
    return array.shape, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view("u1").data)


def _put(owner: Any, value: Any) -> bool:
    """Changes a variable or a container in place, since the script may refer to it too."""
    if hasattr(owner, "assign") and hasattr(owner, "dtype"):
        owner.assign(value)
    elif isinstance(owner, list | deque) and isinstance(value, list | deque):
        if len(owner) == len(value) and owner and all(hasattr(v, "assign") for v in owner):
            return all(map(_put, owner, value))
        owner.clear()
        owner.extend(value)
    elif isinstance(owner, dict) and isinstance(value, dict):
        owner.clear()
        owner.update(value)
    else:
        return False
    return True


class States:
    def __init__(self, things: Iterable[Any]) -> None:
        """Call it before they have run."""
        seen: Counter[str] = Counter()
        self._things: dict[str, Any] = {}
        for thing in things:
            seen[name := type(thing).__name__] += 1
            self._things[f"{name} {seen[name]}"] = thing
        self._changed: dict[str, set[str]] = {key: set() for key in self._things}
        self._at_start = {key: self._unchanged(key) for key in self._things}

    def _unchanged(self, key: str) -> dict[str, Any]:
        """Summaries of the attributes that are not yet known to change, as a history is."""
        thing = self._things[key]
        return _attributes(thing, vars(thing).keys() - self._changed[key], _summary)

    def note_changes(self) -> None:
        """An attribute that goes back to its first value is state all the same."""
        for key, start in self._at_start.items():
            now = self._unchanged(key)
            self._changed[key] |= {n for n in now if n not in start or now[n] != start[n]}

    def save(self, arrays: list[Array]) -> dict[str, Any]:
        """Appends each array as the bytes of a .npy file."""

        def keep(array: Array) -> int:
            np.save(file := io.BytesIO(), array)
            arrays.append(np.frombuffer(file.getbuffer(), np.uint8))
            return len(arrays) - 1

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
        """Before they begin: a CSVLogger goes on from its rows as of the checkpoint."""
        for key, thing in self._things.items():
            size = saved.get(key, {}).get("file_size")
            if size is not None and os.path.isfile(thing.filename):
                os.truncate(thing.filename, min(size, os.path.getsize(thing.filename)))
                thing.append = True

    def restore(self, saved: dict[str, Any], arrays: list[bytes]) -> None:
        for key, thing in self._things.items():
            if key not in saved:
                continue
            # It would later turn the sign of the restored `min_delta` again.
            if saved[key]["has_direction"] and thing.monitor_op is None:
                thing._set_monitor_op()
            for name, content in saved[key]["attributes"].items():
                self._changed[key].add(name)
                value = _decoded(content, arrays)
                if not _put(vars(thing).get(name), value):
                    vars(thing)[name] = value


def _log_size(callback: Any) -> int | None:
    is_log = hasattr(callback, "csv_file") and os.path.isfile(callback.filename)
    return os.path.getsize(callback.filename) if is_log else None
