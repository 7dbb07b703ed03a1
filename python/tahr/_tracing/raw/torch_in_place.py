"""PyTorch's writes in place.

The tape's values never change, so the stand-in that is written to takes on a new one. Any other
stand-in for the same memory, such as a view, is then out of date, and is refused if it is used.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch

from ..._patching import Patches
from ..built_in import LIBRARIES, package_of
from ..emit import assign, ops, traced
from ..library.indexing import At
from ..recorder import Refusal, current, next_serial
from ..rows import Stacked, whole
from ..tensor import Displaced, Traced
from .torch_autograd import Autograd

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")


def write(autograd: Autograd, target: Any, value: Any) -> Traced:
    """Gives `target` that value, and returns the tensor that has it from now on."""
    recorder = current()
    if not isinstance(target, Traced):
        recorder.overwritten[id(target)] = target
        return ops.copy(value)
    value = ops.cast(value, target.dtype)
    if target.variable is not None:
        assign(target.variable, ops.broadcast_to(whole(value), target.lengths))
        return target
    if target.memory.is_weight:
        raise Refusal("it writes to a view of a weight; assign the whole weight")
    if value.lengths != target.lengths:
        value = ops.where(True, value, ops.zeros_like(target))
    value = autograd.with_history_of(target, ops.copy(value))
    value.memory = target.memory
    value.memory.written_at, value.serial = next_serial(), next_serial()
    if isinstance(target, Stacked | Displaced) or isinstance(value, Stacked | Displaced):
        return value
    vars(target).update(vars(value), serial=value.serial, bound=value.bound, largest=-1)
    return target


def intercept_writes(autograd: Autograd, patches: Patches) -> None:
    def in_place(operator: Callable[..., Any]) -> Callable[..., Any]:
        def apply(x: Traced, other: Any) -> Any:
            # A length is a Python number, and Keras's and Tahr's code is meant for any back end.
            is_rebound = package_of(sys._getframe(1).f_globals.get("__name__")) in LIBRARIES
            result = operator(x, other)
            return result if is_rebound or x.as_number else write(autograd, x, result)

        return apply

    def set_item(x: Traced, key: Any, value: Any) -> None:
        if getattr(key, "dtype", None) == "bool" and ops.size(value) == 1:
            mask = ops.expand_dims(key, list(range(key.ndim, x.ndim)))
            write(autograd, x, ops.where(mask, value, x))
        else:
            write(autograd, x, At(x)[key].set(value))

    def set_data(x: Traced, value: Any) -> None:
        with torch.no_grad():
            write(autograd, x, traced(value))

    for name in _OPERATORS:
        patches.set(Traced, f"__i{name}__", in_place(getattr(Traced, f"__{name}__")))
    patches.set(Traced, "__setitem__", set_item)
    patches.set(Traced, "data", property(autograd.detached, set_data))
    current().last_checks.append(_check_no_tensor_is_state)


def _check_no_tensor_is_state() -> None:
    if current().overwritten:
        raise Refusal(
            "it writes in place to a tensor that outlives the step, such as a buffer; make that a "
            "keras.Variable"
        )
