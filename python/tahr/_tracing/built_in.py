"""Tells Keras's own objects from users'.

A name or a `__module__` proves nothing: users reuse names, functools.wraps copies both, and any
class or instance may have been patched. A function is known by the globals that it runs in.
"""

import functools
import sys
from collections.abc import Container, Iterator
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from .._nests import leaves

KERAS = frozenset(("keras", "tf_keras"))
_FRAMEWORKS = ("tensorflow", "jax", "jaxlib", "torch", "numpy", "scipy", "pandas", "flax", "absl")
LIBRARIES = KERAS | {"tahr", *_FRAMEWORKS} | sys.stdlib_module_names - {"unittest"}

# No step runs these methods. SciKeras, for one, replaces __reduce__ in all of Keras's classes.
OUTSIDE_STEPS = frozenset(
    (
        *("__init__", "__new__", "__repr__", "__str__", "__del__", "__copy__", "__deepcopy__"),
        *("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "from_config"),
        *("save_own_variables", "load_own_variables"),
    )
)

METRIC_METHODS = ("result", "reset_state", "update_state")
METRIC_VARIABLES = (
    *("true_positives", "false_positives", "true_negatives", "false_negatives", "accumulator"),
    *("total_cm", "squared_sum", "total_mse", "intermediate_weights"),
)

# The activations of tf.nn that equal Keras's of the same name.
_TENSORFLOW_ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "tanh", "sigmoid"),
    *("softmax", "log_softmax", "softplus", "softsign"),
)


def package_of(module: Any) -> str:
    """The package that a module's name belongs to. Keras's own tests count as users' code."""
    name = str(module)
    return "" if name.endswith("_test") else name.partition(".")[0]


def is_variable(value: Any) -> bool:
    """Whether the value is a variable of Keras 3 or of TensorFlow."""
    return hasattr(value, "trainable") and hasattr(value, "assign")


def wrapped_by(thing: Any) -> list[Any]:
    """What a method, a decorator or the like passes its calls on to."""
    if isinstance(thing, MethodType | staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, functools.cached_property):
        return [thing.func]
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, FunctionType):
        return [_contents(cell) for cell in thing.__closure__ or ()]
    inner = getattr(thing, "__dict__", {}).get("__wrapped__")  # tf.function and jax.jit set this.
    return [] if inner is None else [inner]


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


_CODE = (FunctionType, MethodType, functools.partial)
_METHODS = (*_CODE, staticmethod, classmethod, property, functools.cached_property)


def is_library_code(code: Any, outer: tuple[int, ...] = ()) -> bool:
    """Whether that function or method, and all that it wraps, comes from Keras or a framework."""
    if id(code) in outer:
        return True
    if isinstance(code, FunctionType):
        package = package_of(code.__globals__.get("__name__"))
    else:
        package = package_of(type(code).__module__)
    inner = [part for part in wrapped_by(code) if isinstance(part, _CODE)]
    return package in LIBRARIES and all(is_library_code(x, (*outer, id(code))) for x in inner)


def is_keras_class(kind: type) -> bool:
    if package_of(kind.__module__) not in KERAS:
        return False
    module = sys.modules.get(kind.__module__)
    return getattr(module, kind.__name__, None) is kind


def _is_method(value: Any) -> bool:
    return isinstance(value, _METHODS) or (callable(value) and not isinstance(value, type))


# Each layer of a model has the same hundred methods of Layer, so they are judged once.
_homes: WeakKeyDictionary[FunctionType, type] = WeakKeyDictionary()


def _belongs_in(kind: type, method: Any) -> bool:
    """Whether the method is this class's own.

    A Keras function moved from another class is a patch.
    """
    function = method.fget if type(method) is property else method
    if type(function) is FunctionType and _homes.get(function) is kind:
        return True
    is_moved = (
        isinstance(method, FunctionType)
        and "." in method.__qualname__
        and package_of(method.__module__) in KERAS
        and method.__module__ not in (base.__module__ for base in kind.__mro__)
        and "<locals>" not in method.__qualname__
    )
    belongs = not is_moved and is_library_code(method)
    if belongs and type(function) is FunctionType:
        _homes[function] = kind
    return belongs


def _belongs_on(thing: Any, method: Any) -> bool:
    """Whether the method is one of the wrappers that Keras and Tahr put on each instance."""
    if isinstance(method, MethodType) and method.__self__ is not thing:
        return package_of(method.__module__) == "tahr"
    is_tahrs = isinstance(method, FunctionType) and package_of(method.__module__) == "tahr"
    if is_tahrs and method.__closure__ is None:  # As a metric's `result` is while it is recorded.
        return True
    return bool(wrapped_by(method)) and is_library_code(method)


def replaced_methods(thing: Any) -> Iterator[str]:
    """The names of the methods that a user has written or patched, on the object or its classes."""
    kind = type(thing)
    for name, value in getattr(thing, "__dict__", {}).items():
        is_shadow = isinstance(getattr(kind, name, None), FunctionType)
        if is_shadow and callable(value) and not _belongs_on(thing, value):
            yield name
    for base in kind.__mro__:
        is_keras = is_keras_class(base)
        if is_keras or package_of(base.__module__) not in LIBRARIES - KERAS:
            for name, value in vars(base).items():
                if _is_method(value) and not (is_keras and _belongs_in(base, value)):
                    yield name


def has_own_method(thing: Any, name: str) -> bool:
    value = getattr(thing, "__dict__", {}).get(name)
    if value is not None and not _belongs_on(thing, value):
        return True
    for base in type(thing).__mro__:
        if name in vars(base):
            return not _belongs_in(base, vars(base)[name])
    return False  # On NumPy, a model has no train_step.


def is_built_in(thing: Any) -> bool:
    """Whether it is one of Keras's functions, or an object of one of its classes, unpatched."""
    if isinstance(thing, _CODE):
        is_function = isinstance(thing, FunctionType) and package_of(thing.__module__) in KERAS
        return is_function and is_library_code(thing)
    return is_keras_class(type(thing)) and all(
        name in OUTSIDE_STEPS for name in replaced_methods(thing)
    )


def activation_name(function: Any, keras: str) -> str | None:
    """The function's name in Keras's `activations`, if it is one of those or TensorFlow's twin."""
    if not isinstance(function, FunctionType) or not is_library_code(function):
        return None
    name, module = function.__name__.removesuffix("_v2"), str(function.__module__)
    if package_of(module) == "tensorflow":
        return name if name in _TENSORFLOW_ACTIVATIONS else None
    return name if package_of(module) == keras and ".activations" in module else None


def is_plain(thing: Any, apart: Container[str] = (), seen: set[int] | None = None) -> bool:
    """Whether an object's config says all that it does: it and all that it holds are built in.

    Attributes whose last word is in `apart` do not count, nor do initializers, which have run.
    """
    seen = set() if seen is None else seen
    if id(thing) in seen:
        return True
    seen.add(id(thing))
    if not is_built_in(thing):
        return False
    kind = type(thing)
    for name, value in getattr(thing, "__dict__", {}).items():
        word = name.rpartition("_")[2]
        is_method = isinstance(getattr(kind, name, None), FunctionType)
        if word == "initializer" or word in apart or is_method:
            continue
        for part in leaves(value):
            if not _is_plain_part(thing, part, word, apart, seen):
                return False
    return True


def _is_plain_part(owner: Any, part: Any, word: str, apart: Container[str], seen: set[int]) -> bool:
    if is_variable(part):
        return any(part is own for own in getattr(owner, "variables", ()))
    # On PyTorch, a layer also lists its weights in a module.
    if not callable(part) or isinstance(part, type) or type(part).__name__ == "ParameterDict":
        return True
    if not isinstance(part, _CODE):
        # Only the outermost layer's activation can be applied apart.
        return is_plain(part, [rule for rule in _WEIGHT_RULES if rule in apart], seen)
    if word == "activation":
        return activation_name(part, package_of(type(owner).__module__)) is not None
    return is_library_code(part) and (word != "fn" or is_built_in(part))


_WEIGHT_RULES = ("regularizer", "constraint")
