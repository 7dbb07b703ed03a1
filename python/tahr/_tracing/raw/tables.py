"""Helpers for the frameworks' tables. A function's parameters have the framework's names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..._nests import leaves, map_leaves
from ..built_in import is_variable
from ..emit import is_traced, ops
from ..recorder import Refusal, active
from ..tensor import OPS, Traced

Table = dict[str, Callable[..., Any]]

_HINTS = ("name", "precision", "optimize", "parallel_iterations")  # They change no result.


def by_position(names: str, *parameters: str) -> Table:
    """Functions that take the same operands as ops do. A name is `theirs` or `theirs:ours`."""

    def calling(name: str) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            rest = parameters[len(given) :]
            if len(given) > len(parameters) or set(named) != set(rest):
                raise TypeError(f"only the arguments ({', '.join(parameters)}) are supported")
            return OPS[name](*given, *(named[key] for key in rest))

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(key, kind) for key in parameters])
        vars(call)["__signature__"] = signature
        return call

    return {theirs: calling(ours) for theirs, ours in pairs(names)}


def pairs(names: str) -> list[tuple[str, str]]:
    return [(name.partition(":")[0], name.rpartition(":")[2]) for name in names.split()]


def each(names: str, make: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Table:
    """`make` turns an op into the framework's function."""
    return {
        theirs: make(lambda *given, name=ours, **named: OPS[name](*given, **named))
        for theirs, ours in pairs(names)
    }


def has_only_lengths(nest: Any) -> bool:
    """Whether all that is traced in the nest is the number of rows."""
    return all(
        getattr(x, "as_number", None) or getattr(x, "elements", None)
        for x in leaves(nest)
        if isinstance(x, Traced) or is_variable(x)
    )


def checking_options(name: str, original: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the original's other options, as long as they have their defaults."""
    signature = functools.cache(inspect.signature)

    def call(*arguments: Any, **options: Any) -> Any:
        own = signature(function).parameters
        if options.keys() <= own.keys() or any(p.kind == p.VAR_KEYWORD for p in own.values()):
            return function(*arguments, **options)
        theirs = signature(original).parameters
        for key in options.keys() - own.keys():
            value, default = options.pop(key), getattr(theirs.get(key), "default", None)
            if key not in _HINTS and not (type(value) is type(default) and value == default):
                raise Refusal(f"the argument {key} of {name} is not supported")
        return function(*arguments, **options)

    return call


def standing_in(
    original: Callable[..., Any], function: Callable[..., Any], always: bool = False
) -> Callable[..., Any]:
    """A stand-in that calls `function` while recording, if an argument is traced or `always`."""

    @functools.wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        if active() and (always or is_traced((arguments, options))):
            return function(*arguments, **options)
        return original(*arguments, **options)

    return call


def with_fixed_rows(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """Calls the real function, with numbers in the place of RowCounts."""

    def number(x: Any) -> Any:
        if not isinstance(x, Traced):
            return x
        return map_leaves(number, x.elements) if x.elements else x._number()

    arguments, options = map_leaves(number, (arguments, options))
    return function(*arguments, **options)


def unit_length(x: Any, axis: Any, epsilon: float) -> Any:
    return x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), axis, True), epsilon))


def variance_of(x: Any, axis: Any, keepdims: bool, ddof: int) -> Any:
    """The variance, with `ddof` fewer degrees of freedom."""
    variance = ops.var(x, axis, keepdims)
    if not ddof:
        return variance
    count = ops.cast(ops.size(x), "float32") / ops.cast(ops.size(variance), "float32")
    return variance * (count / (count - ddof))
