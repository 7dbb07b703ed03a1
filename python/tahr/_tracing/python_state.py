"""Notices when a Python value that a recording may depend on has changed.

A walk from the model finds every place that its code can read: attributes, globals, closures and
the items of containers. Keras's own objects are watched whole. Of users' objects, only attributes
that some reachable code names are followed, so an agent's memory may grow beside its loss.
"""

import dis
import functools
import random
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, repeat
from operator import is_
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._arrays import to_array
from .built_in import (
    LIBRARIES,
    METRIC_VARIABLES,
    OUTSIDE_STEPS,
    has_own_method,
    is_keras_class,
    is_variable,
    package_of,
    wrapped_by,
)

Place = tuple[int, Any]  # The id of an owner, and a name in it or None for its contents.

_ABSENT = object()
_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CONTAINERS = (list, set, deque, bytearray)
_LARGEST_KEPT_ARRAY = 1 << 16  # In bytes. A larger array is kept as a checksum.

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER", "IMPORT_NAME", "IMPORT_FROM")

# What Keras changes as it runs, or reads only outside a step.
_BOOKKEEPING = (
    *("history", "stop_", "train_function", "test_function", "predict_function", "train_tf_"),
    *("_called", "_losses_override", "_loss_ids", "_inbound_nodes", "_outbound_nodes", "_nodes"),
    *("_self_unconditional", "_self_setattr", "_self_update", "_self_name", "_self_saveable"),
    *("_tracker", "_tracked", "_lock", "_path", "_parent_path", "_build_", "_saved_model_"),
    *("_auto_", "_call_", "call_signature", "_instrumented", "_compiled_trainable", "_torch_"),
    *("_jax_state", "_eval_", "_initial_", "_checkpoint", "_training_state", "_operations_by"),
    *("_inputs", "_outputs", "_input_coord", "_output_coord", "_network_", "_tensor_usage"),
    *("_feed_", "_layer_call_", "_created_", "_thread_local", "_obj_reference", "_tahr_"),
    *("_forward_", "_backward_", "_state_dict", "_load_state", "_modules", "_parameters"),
    *("input_vocabulary", "input_idf", "steps_per_exec", "_steps_per_exec", "_jit_compile"),
)
_ALSO_BOOKKEEPING = (
    *("optimizer", "build", "name", "_losses", "supports_jit", "_input_spec", "_remat_mode"),
    *("_seed_generators", "_allow_non_tensor_positional_args", "_is_quantized", "total", "count"),
    *("_variables", "quantization_config", *METRIC_VARIABLES),
)
_NOT_RECORDED = OUTSIDE_STEPS | {
    *("build", "compile", "get_config", "fit", "evaluate", "predict", "summary", "save"),
    *("train_on_batch", "test_on_batch", "predict_on_batch", "compute_output_shape"),
}
_HOOKS = ("call", "__call__", "update_state")  # What is most often patched in Keras's classes.
_MODEL_HOOKS = ("compute_loss", "compute_metrics", "train_step", "test_step", "predict_step")
_VARIABLE_SETTINGS = ("_trainable", "_regularizer", "_constraint")


@functools.cache
def _is_bookkeeping(name: str) -> bool:
    is_listed = name.startswith(_BOOKKEEPING) or name in _ALSO_BOOKKEEPING
    return is_listed or name.endswith(("_initializer", "_cache"))


@functools.lru_cache(4096)
def loads(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that the code reads, and every name that may be an attribute that it reads."""
    globals_, names = set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            globals_.add(instruction.argval)
        elif instruction.opname.startswith(_ATTRIBUTE_LOADS):
            names.add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            globals_ |= loads(constant)[0]
            names |= loads(constant)[1]
        elif isinstance(constant, str | tuple):  # For getattr.
            names.update(x for x in (constant, *constant[:32]) if isinstance(x, str))
    return frozenset(globals_), frozenset(names)


@functools.cache
def _names_in(kind: type) -> frozenset[str]:
    """The names that one of Keras's classes defines, or that its methods mention."""
    names, pending, seen = set(vars(kind)), list(vars(kind).values()), set()
    while pending:
        if id(code := pending.pop()) not in seen and (callable(code) or isinstance(code, property)):
            seen.add(id(code))
            names.update(code.__code__.co_names if isinstance(code, FunctionType) else ())
            pending += wrapped_by(code)
    return frozenset(names)


def _fingerprint(array: Any) -> Any:
    values = to_array(array) if hasattr(array, "detach") else np.asarray(array)
    if values.nbytes <= _LARGEST_KEPT_ARRAY or values.dtype.hasobject:
        return values.shape, values.tobytes()
    return values.shape, zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data)


def _is_mutable_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        hasattr(type(value), "__array__")
        and package_of(type(value).__module__) in ("torch", "pandas")
    )


def _is_generator(value: Any) -> bool:
    kinds = random.Random | np.random.RandomState | np.random.Generator
    is_torch = type(value).__name__ == "Generator" and hasattr(value, "get_state")
    return (isinstance(value, kinds) or is_torch) and not isinstance(value, random.SystemRandom)


class Snapshot:
    """The places that code can reach from `root`, with what they hold now."""

    def __init__(self, root: Any, ignored: Mapping[Place, Any]) -> None:
        self.values: dict[Place, Any] = {}
        self.labels: dict[Place, str] = {}  # For the places that users' code names.
        self.owners: dict[int, Any] = {}  # Kept alive, so that their ids are not reused.
        self.generators: list[tuple[str, Any]] = []  # Random generators, each with its label.
        self._root = root
        self._ignored = ignored
        self._items: list[tuple[dict[str, Any], str, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._containers: list[Any] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._sized: dict[int, Any] = {}  # The objects whose length is watched, by id.
        self._names: set[str] = set()
        self._by_name: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._pending: list[tuple[Any, str]] = [(root, "")]
        self._walk()

        self._dicts, self._keys, self._held = _columns(self._items)
        self._objects, self._fields, found = _columns(self._attributes)
        self._held += found + tuple(chain.from_iterable(self._containers))
        self._sized |= {id(container): container for container in self._containers}
        self._sizes = list(map(len, self._sized.values()))

    def is_current(self) -> bool:
        """Whether every place holds the very same object. The loops all run in C."""
        now = chain(
            map(dict.get, self._dicts, self._keys, repeat(_ABSENT)),
            map(getattr, self._objects, self._fields, repeat(_ABSENT)),
            chain.from_iterable(self._containers),
        )
        try:
            return (
                list(map(len, self._sized.values())) == self._sizes
                and all(map(is_, now, self._held))
                and all(_fingerprint(array) == known for array, known in self._arrays)
            )
        except (ValueError, RuntimeError):  # A cell is empty, or another thread is changing a set.
            return False

    def functions(self) -> Iterator[tuple[Any, Callable[[Any], None]]]:
        """The functions in those places and in libraries' closures, each with its setter."""
        for (owner_id, name), value in self.values.items():
            owner = self.owners[owner_id]
            if name is None and isinstance(owner, dict | list):
                items = dict.items(owner) if isinstance(owner, dict) else enumerate(owner)
                put: Any = dict.__setitem__ if isinstance(owner, dict) else list.__setitem__
                yield from ((x, functools.partial(put, owner, k)) for k, x in items if callable(x))
            elif isinstance(owner, dict) and callable(value):
                yield value, functools.partial(owner.__setitem__, name)
        for function in self._seen.values():
            if isinstance(function, FunctionType):
                for cell, value in zip(
                    function.__closure__ or (), wrapped_by(function), strict=True
                ):
                    if callable(value):
                        yield value, functools.partial(setattr, cell, "cell_contents")

    def changes_since(self, older: "Snapshot") -> list[Place]:
        return [
            place
            for place in self.values.keys() | older.values.keys()
            if not _is_same(self.values.get(place, _ABSENT), older.values.get(place, _ABSENT))
        ]

    def _walk(self) -> None:
        while self._pending:
            while self._pending:
                value, label = self._pending.pop()
                if not isinstance(value, _SCALARS) and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value, label)
            for owner in self._by_name:  # The code that was found may have named more.
                self._follow_names(owner)

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, tuple | frozenset):
            self._pending += zip(value, repeat(label))
        elif isinstance(value, dict):
            value = getattr(value, "__wrapped__", value)  # Unwraps what TensorFlow tracks.
            self._watch_contents(value, (value.keys(), value.values()), label)
        elif isinstance(value, _CONTAINERS):
            self._watch_contents(value, (value,), label)
        elif _is_mutable_array(value):
            if not self._is_weight(value) and self._is_new(value, None, label):
                known = self.values[id(value), None] = _fingerprint(value)
                self._arrays.append((value, known))
        elif _is_generator(value):
            self.generators.append((label, value))
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType | BuiltinFunctionType) or hasattr(
            type(value), "__func__"
        ):
            parts = (getattr(value, name, None) for name in ("__self__", "__func__"))
            self._pending += zip(parts, repeat(label))
        elif isinstance(value, functools.partial):
            self._pending += zip((value.func, value.args, value.keywords), repeat(label))
        elif isinstance(value, ModuleType):
            if package_of(value.__name__) not in LIBRARIES - {"os"}:  # For os.environ.
                self._by_name.append(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif is_variable(value) and not callable(value):
            for name in _VARIABLE_SETTINGS:
                self._watch_item(vars(value), name, "")
        else:
            self._visit_object(value, label)

    def _is_weight(self, array: Any) -> bool:
        """On PyTorch, code may hold one of the model's weights as a bare Parameter."""
        is_parameter = type(array).__name__ == "Parameter"
        return is_parameter and any(array is weight._value for weight in self._root.weights)

    def _visit_function(self, function: FunctionType) -> None:
        if package_of(function.__globals__.get("__name__")) in LIBRARIES:
            self._pending += [(part, "") for part in wrapped_by(function) if callable(part)]
            return
        globals_, names = loads(function.__code__)
        self._names |= names | globals_ & {"getattr", "vars"}
        for name in globals_:
            self._watch_item(function.__globals__, name, name)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._watch_attribute(cell, "cell_contents", name)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._watch_attribute(function, name, function.__name__)
        self._by_name.append(function)

    def _visit_class(self, kind: type) -> None:
        if package_of(kind.__module__) not in LIBRARIES:
            self._by_name.append(kind)
            self._pending += zip(kind.__bases__, repeat(""))

    def _visit_object(self, value: Any, label: str) -> None:
        kind = type(value)
        if package_of(kind.__module__) == "tahr":
            return
        self._pending += zip([kind, *wrapped_by(value)], repeat(label))
        if is_keras_class(kind) and (callable(value) or kind.__name__.endswith("Container")):
            self._sized[id(vars(value))] = vars(value)
            for name in vars(value):
                if not _is_bookkeeping(name) and not _wraps_method(value, name):
                    self._watch_item(vars(value), name, "")
            for name in _HOOKS + _MODEL_HOOKS:
                if any(name in vars(base) for base in kind.__mro__):
                    self._watch_attribute(kind, name, "")
        elif isinstance(value, Mapping):  # Its own code reads its attributes.
            self._pending.append((getattr(value, "__dict__", None), label))
        if not _is_left_to_keras(value):
            self._by_name.append(value)

    def _follow_names(self, owner: Any) -> None:
        kind = owner if isinstance(owner, type) else type(owner)
        own = getattr(owner, "__dict__", {})
        in_keras = [_names_in(base) for base in kind.__mro__ if is_keras_class(base)]
        is_called_by_keras = bool(in_keras) and _is_callable(kind)
        takes_all = not self._names.isdisjoint(("__dict__", "vars")) and not in_keras
        for name in [*own, *getattr(kind, "__slots__", ())]:
            is_named = takes_all or name in self._names
            if not is_named and owner is kind:
                is_named = name.startswith("__") and callable(own.get(name))
            if not is_named and is_called_by_keras and not _is_bookkeeping(name):
                is_named = any(name in names for names in in_keras) and not (
                    owner is not kind and _wraps_method(owner, name)
                )
            if not is_named or (name in _NOT_RECORDED and name not in self._names):
                continue
            label = name if name in self._names else ""
            if isinstance(own, dict) and name in own:
                self._watch_item(own, name, label)
            elif self._is_new(owner, name, label):
                self._watch_attribute(owner, name, label)
                self._pending.append((own.get(name), label))  # A descriptor, not what it gives.
        if isinstance(own, dict):
            self._sized[id(own)] = own

    def _is_new(self, owner: Any, name: str | None, label: str) -> bool:
        place = id(owner), name
        if label and place not in self._ignored:
            self.labels.setdefault(place, label)
        if place in self.values or place in self._ignored:
            return False
        self.owners[id(owner)] = owner
        return True

    def _watch_item(self, owner: dict[str, Any], name: str, label: str) -> None:
        if self._is_new(owner, name, label):
            value = self.values[id(owner), name] = owner.get(name, _ABSENT)
            self._items.append((owner, name, value))
            self._pending.append((value, label))

    def _watch_attribute(self, owner: Any, name: str, label: str) -> None:
        if self._is_new(owner, name, label):
            try:
                value = getattr(owner, name, _ABSENT)
            except ValueError:  # An empty cell.
                self.values[id(owner), name] = _ABSENT
                return
            is_lasting = getattr(owner, name, _ABSENT) is value  # A bound method is made anew.
            self.values[id(owner), name] = value if is_lasting else _ABSENT
            if is_lasting:
                self._attributes.append((owner, name, value))
            self._pending.append((value, label))

    def _watch_contents(self, owner: Any, views: tuple[Any, ...], label: str) -> None:
        if self._is_new(owner, None, label):
            items = self.values[id(owner), None] = tuple(chain.from_iterable(views))
            self._containers += views
            self._pending += zip(items, repeat(label))


def _is_callable(kind: type) -> bool:
    return any("__call__" in vars(base) for base in kind.__mro__)


def _wraps_method(thing: Any, name: str) -> bool:
    """Whether the attribute is one of the wrappers that Keras and Tahr put around a method."""
    is_method = isinstance(getattr(type(thing), name, None), FunctionType)
    return is_method and not has_own_method(thing, name)


def _is_left_to_keras(thing: Any) -> bool:
    """A metric that a user has written is updated by Keras, and may keep what it likes."""
    update = getattr(type(thing), "update_state", None)
    return update is not None and package_of(update.__module__) not in LIBRARIES


def _columns(rows: list[tuple[Any, str, Any]]) -> Iterator[tuple[Any, ...]]:
    return zip(*rows, strict=True) if rows else iter([(), (), ()])


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, _SCALARS) and bool(a == b)


class PythonState:
    """A model's Python state.

    `version` grows with each change that recording the model did not make.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._restless: dict[Place, Any] = {}  # Places that change in each run, with their owners.
        self._version = 0
        self.snapshot = Snapshot(model, self._restless)
        self.checked: set[Any] = set()  # The outlines of recordings that agreed with Keras.

    @classmethod
    def of(cls, model: Any) -> "PythonState":
        """The model's state, kept on the model because it refers to the model.

        Keras does not track it.
        """
        state = vars(model).get("_tahr_python_state")
        if state is None or state._model is not model:
            state = vars(model)["_tahr_python_state"] = cls(model)
        return state

    def version(self) -> int:
        self._version += bool(self.take_changes())
        return self._version

    def take_changes(self) -> list[Place]:
        """The places that changed since the last call. They do not count towards the version."""
        if self.snapshot.is_current():
            return []
        older, self.snapshot = self.snapshot, Snapshot(self._model, self._restless)
        return self.snapshot.changes_since(older)

    def take_restless(self) -> dict[Place, str]:
        """The labels of the numbers and lists that a second run of the model's code changed again.

        A count of calls is an example.
        """
        older, restless = self.snapshot, {}
        for place in self.take_changes():
            is_tally = place[1] is None or isinstance(older.values.get(place), _SCALARS)
            is_tensor = hasattr(self.snapshot.values.get(place), "shape") and not is_tally
            if place in older.labels and place in self.snapshot.values and not is_tensor:
                restless[place] = older.labels[place]
        return restless

    def ignore(self, places: Mapping[Place, str]) -> None:
        if places:
            self._restless |= {place: self.snapshot.owners[place[0]] for place in places}
            self.snapshot = Snapshot(self._model, self._restless)
