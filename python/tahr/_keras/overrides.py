"""A model's own fit, evaluate or predict, such as KerasHub's, which prepares data for Keras's."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._patching import Patches, patched

Function = TypeVar("Function", bound=Callable[..., Any])

_KERAS = ("keras.", "tf_keras.")


def _overrides(model: Any, name: str) -> list[Any]:
    found = []
    for kind in type(model).__mro__:
        if kind.__module__.startswith(_KERAS):
            if name in vars(kind):
                break
        elif name in vars(kind):
            found.append(vars(kind)[name])
    return found


def is_overridden(model: Any, name: str) -> bool:
    return bool(_overrides(model, name))


def defining_class(model_class: type, name: str) -> type:
    """The class of Keras's own that defines the method `name`."""
    return next(
        kind
        for kind in model_class.__mro__
        if kind.__module__.startswith(_KERAS) and name in vars(kind)
    )


def replacement(original: Callable[..., Any], function: Function) -> Function:
    """Marks a function that takes the place of one of Keras's methods."""
    functools.update_wrapper(function, original)
    vars(function)["_tahr_replaces"] = original
    return function


def keras_method(model: Any, name: str) -> Callable[..., Any]:
    """Keras's own method, bypassing the model's override and any replacement of Tahr's."""
    method = vars(defining_class(type(model), name))[name]
    while earlier := vars(method).get("_tahr_replaces"):
        method = earlier
    return functools.partial(method, model)


def redirected(model: Any, name: str, handle: Callable[..., Any]) -> Patches:
    """A context in which `handle` gets what this model's own method passes on to Keras's."""
    owner = defining_class(type(model), name)
    original = vars(owner)[name]

    def method(called: Any, *arguments: Any, **options: Any) -> Any:
        if called is not model or is_handling:
            return original(called, *arguments, **options)
        is_handling.append(True)  # A callback may call the method too.
        try:
            return handle(*arguments, **options)
        finally:
            is_handling.clear()

    is_handling: list[bool] = []
    return patched(owner, name, replacement(original, method))


def _is_running(model: Any, methods: list[Any]) -> bool:
    """Whether one of the methods is on the stack, as when an override itself calls Tahr."""
    codes = {getattr(inspect.unwrap(method), "__code__", None) for method in methods}
    frame = inspect.currentframe()
    while frame:
        if frame.f_code in codes and any(value is model for value in frame.f_locals.values()):
            return True
        frame = frame.f_back
    return False


def through_override(function: Function) -> Function:
    """Has a model's own method of that name run first, with the function in place of Keras's."""
    name = function.__name__
    parameters = list(inspect.signature(function).parameters.values())[1:]
    tahrs = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}

    @functools.wraps(function)
    def call(model: Any, *arguments: Any, **options: Any) -> Any:
        methods = _overrides(model, name)
        if not methods or _is_running(model, methods):
            return function(model, *arguments, **options)
        own = {key: options.pop(key) for key in tahrs & options.keys()}
        # An override may rename the data's arguments, and reorder the others.
        data = sum(p.name in ("x", "y") for p in parameters)
        options |= {
            p.name: value for p, value in zip(parameters[data:], arguments[data:], strict=False)
        }
        with redirected(model, name, functools.partial(function, model, **own)):
            return getattr(model, name)(*arguments[:data], **options)

    return cast(Function, call)
