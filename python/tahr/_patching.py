"""Attributes that are replaced for a while."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

_MISSING = object()


class Patches:
    """A context that puts back what it has replaced, last first."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], Any]] = []
        self.stand_ins: dict[int, Any] = {}  # By the id of what each has replaced.

    def set(self, owner: Any, name: str, value: Any) -> None:
        """An instance's own __setattr__ is not called, so Keras tracks nothing."""
        replaced = vars(owner).get(name, _MISSING)
        self.defer(partial(_put, owner, name, replaced))
        _put(owner, name, value)
        if isinstance(owner, ModuleType) and callable(replaced):
            self.stand_ins[id(replaced)] = value

    def enter(self, context: AbstractContextManager[Any]) -> None:
        context.__enter__()
        self.defer(partial(context.__exit__, None, None, None))

    def defer(self, undo: Callable[[], Any]) -> None:
        self._undo.append(undo)

    def __enter__(self) -> "Patches":
        return self

    def __exit__(self, *exception: object) -> None:
        while self._undo:
            self._undo.pop()()


def patched(owner: Any, name: str, value: Any) -> Patches:
    patches = Patches()
    patches.set(owner, name, value)
    return patches


def _put(owner: Any, name: str, value: Any) -> None:
    if not isinstance(owner, type):
        if value is _MISSING:
            vars(owner).pop(name, None)
        else:
            vars(owner)[name] = value
    elif value is _MISSING:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
