"""Stands between Keras and its back end while a model is traced."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state

from .._patching import Patches
from .all_ops import HIGHER_ORDER
from .built_in import is_library_code
from .emit import assign, is_traced, read, traced, where_taken
from .escapes import while_recording
from .host_transform import has_strings, host_transform_of, run_on_host
from .library.numbers import portable_form
from .raw.tables import has_only_lengths, with_fixed_rows
from .recorder import Refusal, active, current, recording
from .rows import whole
from .seeds import NextSeed, with_fixed_seed
from .tensor import OPS, Traced

_MODULES = ("ops", "core", "numpy", "nn", "math", "image", "linalg", "random", "rnn")
_NEVER_TRACED = ("compute_output_spec", "device_scope", "seed_dtype", "cudnn_ok")
_KEEP_STRINGS = ("is_tensor", "convert_to_tensor", "shape", "ndim")


class VariableScope(keras.StatelessScope):
    """A scope in which every variable is read from the tape, and none is changed."""

    def __init__(self) -> None:
        super().__init__(collect_losses=True)
        self.scratch: dict[int, Any] = {}  # By id: variables that stand for no weight.

    def get_current_value(self, variable: Any) -> Any:
        if id(variable) in self.scratch:
            return self.scratch[id(variable)]
        return read(variable)

    def add_update(self, update: tuple[Any, Any]) -> None:
        variable, value = update
        if id(variable) in self.scratch:
            self.scratch[id(variable)] = traced(value)
            return
        assign(variable, value)


def own_scope() -> Any:
    """The StatelessScope that the recorded code has opened, as JAX's steps do, or None."""
    scope = global_state.get_global_attribute("stateless_scope")
    return None if isinstance(scope, VariableScope) else scope


def _value_in_own_scope(scope: Any, variable: Any) -> Any:
    known = scope.state_mapping.get(id(variable))
    return read(variable) if known is None else known


def _update_own_scope(scope: Any, update: tuple[Any, Any]) -> None:
    variable, value = update
    scope.state_mapping[id(variable)] = where_taken(traced(value), variable)


@contextmanager
def eagerly() -> Iterator[None]:
    """A context in which Keras runs as if nothing were being traced."""
    scope = global_state.get_global_attribute("stateless_scope")
    global_state.set_global_attribute("stateless_scope", None)
    try:
        with recording(None):
            yield
    finally:
        global_state.set_global_attribute("stateless_scope", scope)


def run_eagerly(method: Callable[..., Any]) -> Callable[..., Any]:
    return while_recording(eagerly()(method), method)


def _dispatch(name: str, original: Callable[..., Any], arguments: Any, options: Any) -> Any:
    if name == "is_tensor":
        return isinstance(arguments[0], Traced)
    if has_strings(arguments) and name not in _KEEP_STRINGS:
        on_strings = getattr(np, name) if name in ("expand_dims", "squeeze") else original
        if host_transform := host_transform_of(on_strings, arguments, options):
            return run_on_host(host_transform, name)
    is_draw = original.__module__.endswith("random")
    if is_draw and (fixed := with_fixed_seed(original, arguments, options)) is not None:
        return fixed
    if name not in OPS:
        if not is_draw and has_only_lengths((arguments, options)):
            return with_fixed_rows(original, arguments, options)
        if (portable := portable_form(name)) is None:
            raise Refusal(f"the op '{name}' is not supported")
        return portable(*arguments, **options)
    with current().journal.in_loop() if name in HIGHER_ORDER else nullcontext():
        result = OPS[name](*arguments, **options)
    if name in ("softmax", "sigmoid"):
        result.raw_op = None
    if isinstance(result, Traced) and result.host_transform is None and result.batched:
        is_pure = not is_draw and name not in HIGHER_ORDER
        result.host_transform = host_transform_of(original, arguments, options) if is_pure else None
    return result


def _intercepted(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    always = name in HIGHER_ORDER or original.__module__.endswith("random")

    @functools.wraps(original)
    def function(*arguments: Any, **options: Any) -> Any:
        if active() and (always or is_traced((arguments, options))):
            return _dispatch(name, original, arguments, options)
        return original(*arguments, **options)

    return function


@functools.cache
def _replacements() -> list[tuple[Any, str, Any]]:
    # Releases of Keras differ in which of these modules list which functions.
    package = f"keras.src.backend.{keras.backend.backend()}"
    modules = [sys.modules["keras.src.backend"], sys.modules[package]] + [
        module
        for name, module in list(sys.modules.items())
        if name.startswith(package + ".") and name.rpartition(".")[2] in _MODULES
    ]
    found = [
        (module, name, function)
        for module in modules
        for name, function in vars(module).items()
        if callable(function)
        and not isinstance(function, type)
        and str(getattr(function, "__module__", "")).startswith(package)
        and is_library_code(function)
        and not name.startswith("_")
        and name not in _NEVER_TRACED
    ]
    # Keras would convolve with an identity matrix.
    image = sys.modules["keras.src.ops.image"]
    found.append((image, "_extract_patches", image._extract_patches))
    replacements: list[tuple[Any, str, Any]] = [
        (module, name, _intercepted(name, function)) for module, name, function in found
    ]
    stand_ins = {id(new.__wrapped__): new for _, _, new in replacements}
    # The classes of a Functional model's ops may hold their functions since they were imported.
    return replacements + [
        (kind, name, staticmethod(stand_ins[id(held.__func__)]))
        for kind in _subclasses(keras.Operation)
        for name, held in vars(kind).items()
        if isinstance(held, staticmethod) and id(held.__func__) in stand_ins
    ]


def _subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_subclasses, kind.__subclasses__()))


def intercept_ops(patches: Patches) -> None:
    for owner, name, function in _replacements():
        patches.set(owner, name, function)
    generator = keras.random.SeedGenerator
    patches.set(generator, "next", while_recording(NextSeed, generator.next))
    scope, variable = keras.StatelessScope, keras.Variable
    assign_to = variable.assign
    for kind, name, recorded in (
        (scope, "get_current_value", _value_in_own_scope),
        (scope, "add_update", _update_own_scope),
        (variable, "assign", lambda target, value: assign_to(target, whole(value))),
    ):
        patches.set(kind, name, while_recording(recorded, getattr(kind, name)))
    patches.set(variable, "__init__", run_eagerly(variable.__init__))
