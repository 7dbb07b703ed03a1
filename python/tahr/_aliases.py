"""Has Horovod's and KungFu's own imports find Tahr's modules."""

import importlib
import importlib.abc
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOROVODS = ("horovod", "horovod.keras", "horovod.tensorflow", "horovod.tensorflow.keras")
_KUNGFUS = (
    *("", ".python", ".tensorflow"),
    *(f".tensorflow.{name}" for name in ("optimizers", "initializer", "ops")),
)
_TARGETS = (
    dict.fromkeys(_HOROVODS, "tahr.horovod")
    | {f"{name}.callbacks": "tahr.horovod.callbacks" for name in _HOROVODS[1::2]}
    | {f"kungfu{name}": "tahr.kungfu" for name in _KUNGFUS}
)


class Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.startswith("horovod.") and name.endswith(".elastic"):
            # Reading this attribute raises the refusal.
            return importlib.import_module("tahr.horovod").elastic
        return ModuleSpec(name, self, is_package=True) if name in _TARGETS else None

    def exec_module(self, module: ModuleType) -> None:
        target = _TARGETS[module.__name__]

        def find(name: str) -> Any:
            if name == "__all__":
                return [each for each in dir(importlib.import_module(target)) if each[0] != "_"]
            if name.startswith("__") and name != "__version__":
                raise AttributeError(name)
            return getattr(importlib.import_module(target), name)

        vars(module)["__getattr__"] = find
