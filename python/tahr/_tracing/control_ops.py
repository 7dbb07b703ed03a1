"""Branches, of which a tape holds both. Their arguments are the back end's."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from .._patching import patched
from . import loops
from .emit import is_traced, joined, op, ops, traced, where_taken
from .recorder import Branch, current

NAMES = ("cond", "switch", *loops.NAMES)


@op()
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if not is_traced(pred):
        return true_fn() if pred else false_fn()
    holds = ops.reshape(ops.cast(joined(traced(pred)), "bool"), ())
    results = _in_branch(holds, true_fn), _in_branch(~holds, false_fn)
    return keras.tree.map_structure(
        lambda a, b: None if a is None else ops.where(holds, a, b), *results
    )


def _in_branch(is_taken: Any, function: Callable[[], Any]) -> Any:
    is_taken = where_taken(is_taken, False)
    with patched(current(), "branch", Branch(is_taken, is_taken.id)):
        return function()


@op()
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    if is_traced(index) and len(branches) > 1:
        first, others = branches[0], branches[1:]
        return cond(
            index <= 0, lambda: first(*operands), lambda: switch(index - 1, others, *operands)
        )
    return branches[0 if is_traced(index) else max(0, min(int(index), len(branches) - 1))](
        *operands
    )
