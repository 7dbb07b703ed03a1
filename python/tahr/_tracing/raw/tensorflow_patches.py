"""Puts the traced forms of TensorFlow's functions in place of the real ones.

Tensors that are not traced, and other threads, still get the real ones.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import tensorflow as tf

from ..._patching import Patches
from .. import gradients
from ..built_in import KERAS, package_of
from ..emit import is_traced, traced
from ..escapes import while_recording
from ..library.indexing import At
from ..recorder import Refusal, active
from ..rows import whole
from . import tensorflow_image, tensorflow_nn
from .gradient_tape import intercept_gradient_tapes
from .tables import (
    checking_options,
    has_only_lengths,
    standing_in,
    with_fixed_rows,
)
from .tensorflow_ops import ALWAYS, ARRAYS, LINALG, MATH

_MODULES = ("", "math", "nn", "linalg", "random", "image", "signal", "debugging")

_ADVICE = {
    **dict.fromkeys(
        ("py_function", "numpy_function"),
        "Python cannot run inside a step; write it with ops, or move it into the data",
    ),
    "boolean_mask": "its shape would depend on values; use tf.where(mask, x, 0)",
    "print": "a step cannot print; return the value among its logs",
}


_OF_OPERATORS = {
    "__operators__.add": "add",
    "__operators__.eq": "equal",
    "__operators__.ne": "not_equal",
    "floor_div": "math.floordiv",
}


def _find(path: str) -> Any:
    names = path.split(".") if path else ()
    return functools.reduce(lambda owner, name: getattr(owner, name, None), names, tf)


def _without_name(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, name: Any = None, **options: Any) -> Any:
        return function(*arguments, **options)

    return call


class _Unknown(Refusal):
    """Of a type of its own, or the failure to convert a tensor would be taken for the cause."""


def _refusal(name: str) -> Refusal:
    advice = _ADVICE.get(name, "write it with the functions of keras.ops")
    if "assert_" in name.lower() or name.endswith("Assert"):
        advice = "a step cannot raise an error; check the data before it"
    return _Unknown(f"tf.{name} is not supported: {advice}")


@functools.cache
def _stand_ins() -> dict[int, tuple[Callable[..., Any], bool]]:
    """By the id of TensorFlow's function: our stand-in, and whether it takes real tensors too."""

    def refusing(name: str) -> Callable[..., Any]:
        def refuse(*arguments: Any, **options: Any) -> None:
            raise _refusal(name)

        return refuse

    tables = {
        "math.": MATH,
        "": ARRAYS,
        "linalg.": LINALG,
        "nn.": tensorflow_nn.FUNCTIONS,
        "image.": tensorflow_image.FUNCTIONS,
    }
    paths = {prefix + name: f for prefix, table in tables.items() for name, f in table.items()}
    paths |= ALWAYS | {name: refusing(name) for name in _ADVICE}
    found = {}
    for path, function in paths.items():
        theirs = _find(path)
        function = _without_name(checking_options(f"tf.{path}", theirs, function))
        while theirs is not None:  # The dispatcher is given one from inside its decorators.
            found[id(theirs)] = function, path in ALWAYS
            theirs = getattr(theirs, "__wrapped__", None)
    return found


def call_by_symbol(symbol: str, arguments: Any, options: dict[str, Any]) -> Any:
    """Calls a TensorFlow function that stands between the layers of a Keras 2 Functional model."""
    path = symbol.removeprefix("compat.v1.")
    original = _find(_OF_OPERATORS.get(path, path))
    function, _ = _stand_ins().get(id(getattr(original, "_tahr_original", original)), (None, 0))
    if function is None:
        raise _refusal(symbol)
    # TensorFlow passes on the defaults of options that ours lack.
    given = {key: x for key, x in options.items() if x is not None and x is not False}
    return function(*arguments, **given)


@functools.cache
def _replacements() -> list[tuple[Any, str, Any]]:
    found = []
    # Keras 2's own code calls those of compat.v2.
    paths = [*_MODULES, *(f"compat.v2.{name}".rstrip(".") for name in _MODULES)]
    for module in dict.fromkeys(map(_find, paths)):
        for name, function in list(vars(module).items()):
            if id(function) in _stand_ins():
                replacement: Any = standing_in(function, *_stand_ins()[id(function)])
                replacement._tahr_original = function
                found.append((module, name, replacement))
    return found


class _Dispatcher(tf.__internal__.dispatch.GlobalOpDispatcher):
    """TensorFlow asks it when a function cannot take its arguments, whatever name that goes by."""

    def handle(self, op: Any, args: Any, kwargs: Any) -> Any:
        function, always = _stand_ins().get(id(op), (None, False))
        if not active() or not (always or is_traced((args, kwargs))):
            return self.NOT_SUPPORTED
        if function is not None:
            return function(*args, **kwargs)
        if package_of(op.__module__) in KERAS:  # Its code was recorded, and has its own error.
            return self.NOT_SUPPORTED
        if has_only_lengths((args, kwargs)):
            return with_fixed_rows(op, args, kwargs)
        raise _refusal(_public_name(op))


def _public_name(op: Any) -> str:
    inner = inspect.unwrap(op)
    for path in reversed(_MODULES):
        for name, function in vars(_find(path)).items():
            if isinstance(function, FunctionType) and inspect.unwrap(function) is inner:
                return f"{path}.{name}".lstrip(".")
    return f"compat.v1.{op.__name__}"


def _intercept_objects(patches: Patches) -> None:
    """The methods of tf.random.Generator, and the writes to a part of a variable."""

    def replace(kind: type, name: str, ours: Callable[..., Any]) -> None:
        patches.set(kind, name, while_recording(_without_name(ours), getattr(kind, name)))

    for name in ("normal", "truncated_normal", "uniform"):
        draw = ALWAYS[f"random.{name}"]
        replace(tf.random.Generator, name, lambda _, *given, f=draw, **named: f(*given, **named))

    def scatter(how: str, variable: Any, indices: Any, updates: Any) -> Any:
        return variable.assign(ARRAYS[f"tensor_scatter_nd_{how}"](variable, indices, updates))

    def scatter_rows(how: str, variable: Any, sparse_delta: Any) -> Any:
        return scatter(how, variable, traced(sparse_delta.indices)[..., None], sparse_delta.values)

    kind = sys.modules["tensorflow.python.ops.resource_variable_ops"].ResourceVariable
    for how in ("update", "add", "sub", "max", "min"):
        for name, method in ((f"scatter_nd_{how}", scatter), (f"scatter_{how}", scatter_rows)):
            replace(kind, name, functools.partial(method, how))

    def part(variable: Any, key: Any) -> Any:
        result = traced(variable)[key]
        result.assign = lambda value: variable.assign(At(traced(variable))[key].set(whole(value)))
        return result

    replace(kind, "__getitem__", part)


def intercept(patches: Patches) -> None:
    for module, name, function in _replacements():
        patches.set(module, name, function)
    dispatch = sys.modules["tensorflow.python.util.dispatch"]
    patches.set(dispatch, "_GLOBAL_DISPATCHERS", [_Dispatcher(), *dispatch._GLOBAL_DISPATCHERS])
    custom = sys.modules["tensorflow.python.ops.custom_gradient"]
    decorated = while_recording(gradients.custom_gradient, custom._eager_mode_decorator)
    patches.set(custom, "_eager_mode_decorator", decorated)
    for name in (
        "keras._tf_keras.keras.backend",
        "tf_keras.backend",
        "tf_keras.api._v2.keras.backend",
    ):
        if original := getattr(sys.modules.get(name), "ctc_batch_cost", None):
            patches.set(
                sys.modules[name],
                "ctc_batch_cost",
                standing_in(original, tensorflow_nn.ctc_batch_cost),
            )
    _intercept_objects(patches)
    intercept_gradient_tapes(patches)
