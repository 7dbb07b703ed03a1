"""Keeps what can change from being frozen into a constant.

A raw op with no traced argument would run at once, and the tape would keep its result. So while a
thread records, TensorFlow's variables are read from the tape, compiled functions run as Python, and
a draw or a read that still gets past the tape is refused.
"""

import functools
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from .._links import _Hidden
from .._nests import leaves, map_leaves
from .._patching import Patches, patched
from .built_in import LIBRARIES, package_of
from .emit import assign, snapshot, traced
from .recorder import OUT_OF_DATE, Recorder, Refusal, active, current
from .rows import whole
from .tensor import Traced

_USE_KERAS_RANDOM = "which would stay the same in every step; use keras.random with a SeedGenerator"
_ONLY_ONCE = "which would happen only once; give the value to a metric, or use a callback"
_NO_DRAWS = ("seed", "getstate", "setstate", "get_state", "set_state", "default_rng")
_HARMLESS_OPS = ("Assert", "VarHandleOp", "DestroyResourceOp")
_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"),
    *("neg", "abs", "invert", "lt", "le", "gt", "ge"),
)


def while_recording(recorded: Callable[..., Any], original: Callable[..., Any]) -> Any:
    """A function that is `recorded` on a thread that records, and `original` on any other."""
    return lambda *given, **named: (recorded if active() else original)(*given, **named)


class _Noticing(threading.local):
    notices: list[str] | None = None


_noticing = _Noticing()


@contextmanager
def noticing_change() -> Iterator[list[str]]:
    """A context for code that Keras runs beside the tape.

    Lists its draws and its reads of variables.
    """
    notices: list[str] = []
    with patched(_noticing, "notices", notices):
        yield notices
    try:
        current().check_draws()
    except Refusal as refusal:
        notices.append(str(refusal))


def _escape(cause: str) -> None:
    if active():
        raise Refusal(cause)
    if _noticing.notices is not None:
        _noticing.notices.append(cause)


def intercept_escapes(recorder: Recorder, patches: Patches) -> None:
    for module in (random, np.random):
        _refuse_draws(module, patches)
    if "tensorflow.python.ops.resource_variable_ops" in sys.modules:
        _record_tensorflow_variables(patches)
        _refuse_stateful_ops(patches)
        _inline_tensorflow_functions(patches)
        _refuse_summaries(patches)
    if jax := sys.modules.get("jax"):
        patches.enter(jax.disable_jit())
    if torch := sys.modules.get("torch"):
        recorder.generators.append(("PyTorch's generator", torch.default_generator))
        patches.enter(_torch_parameters_mode(torch)())
    recorder.check_draws = _watch_generators(recorder.generators)


def as_in_a_graph() -> Patches:
    """In it, users' code on this thread is told that TensorFlow is not executing eagerly."""
    tensorflow, thread = sys.modules["tensorflow"], threading.get_ident()
    original = tensorflow.executing_eagerly

    def executing_eagerly() -> bool:
        caller = package_of(sys._getframe(1).f_globals.get("__name__"))
        return bool(original()) and (caller in LIBRARIES or threading.get_ident() != thread)

    return patched(tensorflow, "executing_eagerly", executing_eagerly)


def _refuse_draws(module: ModuleType, patches: Patches) -> None:
    """Refuses a module's draws by patching its functions.

    Its state is no guide, since a data set's workers may be changing it.
    """

    def refusing(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        def draw(*arguments: Any, **options: Any) -> Any:
            # Keras draws a seed for each layer that is made.
            caller = package_of(sys._getframe(1).f_globals.get("__name__"))
            if caller not in LIBRARIES:
                _escape(f"it draws from {module.__name__}.{name}, {_USE_KERAS_RANDOM}")
            return original(*arguments, **options)

        return draw

    for name in module.__all__:
        original = getattr(module, name)
        if callable(original) and not isinstance(original, type) and name not in _NO_DRAWS:
            patches.set(module, name, refusing(name, original))


def _state_of(generator: Any) -> bytes:
    if package_of(type(generator).__module__) == "torch":
        return bytes(generator.get_state().numpy())
    return pickle.dumps(generator)


def _watch_generators(generators: list[tuple[str, Any]]) -> Callable[[], None]:
    states = [_state_of(generator) for _, generator in generators]

    def check() -> None:
        before, states[:] = states[:], [_state_of(generator) for _, generator in generators]
        for (label, _), old, new in zip(generators, before, states, strict=True):
            if old != new:
                raise Refusal(f"it draws from {label}, {_USE_KERAS_RANDOM}")

    return check


def _record_tensorflow_variables(patches: Patches) -> None:
    module = sys.modules["tensorflow.python.ops.resource_variable_ops"]

    def on_its_value(name: str) -> Callable[..., Any]:
        return lambda variable, *others: getattr(traced(variable), name)(*others)

    def refuse_conversion(variable: Any, *arguments: Any, **options: Any) -> None:
        raise Refusal(f"the variable '{variable.name}' is used by raw TensorFlow ops")

    methods: dict[str, Callable[..., Any]] = {
        "value": snapshot,
        "read_value": snapshot,
        "_dense_var_to_tensor": refuse_conversion,
        "assign": lambda variable, value, *_, **__: assign(variable, whole(value)),
        "assign_add": lambda v, delta, *_, **__: assign(v, traced(v) + whole(delta)),
        "assign_sub": lambda v, delta, *_, **__: assign(v, traced(v) - whole(delta)),
    }
    operators = [f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")]
    methods |= {name: on_its_value(name) for name in operators if hasattr(Traced, name)}
    for kind in (module.ResourceVariable, module.BaseResourceVariable):
        for name, method in methods.items():
            if hasattr(kind, name):
                patches.set(kind, name, while_recording(method, getattr(kind, name)))


def _refuse_stateful_ops(patches: Patches) -> None:
    from tensorflow.python.framework import op_callbacks, op_def_registry

    kind = sys.modules["tensorflow.python.ops.resource_variable_ops"].ResourceVariable
    if "_handle" not in vars(kind):  # The first link would take the patch for its descriptor.
        kind._handle = _Hidden("_handle")
    inherited, thread = vars(kind)["_handle"], threading.get_ident()
    read_by_op: list[str] = []

    # An op's fast path reads a variable unannounced, by its handle, and could not pass an error on.
    def get_handle(variable: Any) -> Any:
        is_op = ".gen_" in str(sys._getframe(1).f_globals.get("__name__"))
        if is_op and threading.get_ident() == thread:
            read_by_op.append(variable.name)
        if "_handle" in vars(variable):
            return vars(variable)["_handle"]
        return inherited.__get__(variable, kind)

    def inspect_op(op_type: Any, *arguments: Any, **options: Any) -> None:
        if read_by_op:
            variable_name, read_by_op[:] = read_by_op[0], []
            _escape(f"the variable '{variable_name}' is used by raw TensorFlow ops")
        name = op_type.decode() if isinstance(op_type, bytes) else op_type
        if name in _HARMLESS_OPS or name.startswith("LookupTableFind"):
            return
        if getattr(op_def_registry.get(name), "is_stateful", False):
            if "Random" in name or name in ("Multinomial", "TruncatedNormal", "RngReadAndSkip"):
                _escape(f"it draws from TensorFlow's {name}, {_USE_KERAS_RANDOM}")
            if name.startswith("Print"):
                _escape(f"it calls tf.print, {_ONLY_ONCE}")
            _escape(f"a variable or other state is used by raw TensorFlow ops ({name})")

    patches.set(kind, "_handle", property(get_handle, lambda v, h: vars(v).update(_handle=h)))
    op_callbacks.add_op_callback(inspect_op)  # For this thread alone.
    patches.defer(functools.partial(op_callbacks.remove_op_callback, inspect_op))


class _NoWriter:
    def __getattr__(self, name: str) -> Any:
        raise Refusal(f"it writes a tf.summary, {_ONLY_ONCE}")


def _refuse_summaries(patches: Patches) -> None:
    """A summary without a writer would pass unnoticed, so this sets a writer that refuses."""
    state = sys.modules["tensorflow.python.ops.summary_ops_v2"]._summary_state  # This thread's.
    for name, value in (("writer", _NoWriter()), ("step", 0), ("is_recording", True)):
        patches.set(state, name, value)


def _inline_tensorflow_functions(patches: Patches) -> None:
    kind = sys.modules["tensorflow"].__internal__.function.Function

    def inline(function: Any, *arguments: Any, **options: Any) -> Any:
        return function.python_function(*arguments, **options)

    patches.set(kind, "__call__", while_recording(inline, kind.__call__))


@functools.cache
def _torch_parameters_mode(torch: Any) -> Any:
    class ParametersFromTape(torch.overrides.TorchFunctionMode):
        """Reads `model.parameters()`, which are no Keras variables, from the tape."""

        def __torch_function__(
            self, function: Any, types: Any, arguments: Any = (), options: Any = None
        ) -> Any:
            recorder, given = active(), (arguments, options or {})
            name = getattr(function, "__name__", "")
            if recorder and any(id(x) in recorder.overwritten for x in leaves(given)):
                raise Refusal(OUT_OF_DATE)
            attribute = function.__self__.__name__ if name in ("__get__", "__set__") else None
            is_value = attribute in (None, "data", "grad", "T", "mT")
            if not recorder or not is_value or not any(map(recorder.is_owned, leaves(given))):
                return function(*given[0], **given[1])
            arguments, options = map_leaves(
                lambda x: traced(x) if recorder.is_owned(x) else x, given
            )
            if attribute:
                access: Any = getattr if name == "__get__" else setattr
                return access(arguments[0], attribute, *arguments[1:])
            if isinstance(arguments[0], Traced) and getattr(torch.Tensor, name, None) is function:
                return getattr(arguments[0], name)(*arguments[1:], **options)
            return function(*arguments, **options)

    return ParametersFromTape
