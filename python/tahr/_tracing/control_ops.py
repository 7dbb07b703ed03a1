"""Branches and loops, which a tape holds unrolled. Their arguments are the back end's."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import tree

from .._nests import leaves, map_leaves
from .._patching import patched
from .emit import is_traced, joined, op, traced, where_taken
from .math_ops import cast, where
from .recorder import Branch, Refusal, current
from .shape_ops import expand_dims, full_like, ndim, reshape, stack, unstack

MOST_TURNS = 10_000

# Their functions may use traced values that are not among their arguments.
NAMES = ("cond", "switch", "fori_loop", "while_loop", "scan", "map", "vectorized_map", "rnn")


@op()
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if not is_traced(pred):
        return true_fn() if pred else false_fn()
    holds = reshape(cast(joined(traced(pred)), "bool"), ())
    results = _in_branch(holds, true_fn), _in_branch(~holds, false_fn)
    return tree.map_structure(lambda a, b: None if a is None else where(holds, a, b), *results)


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


@op()
def fori_loop(lower: Any, upper: Any, body_fun: Callable[..., Any], init_val: Any) -> Any:
    for turn in range(int(lower), int(upper)):
        init_val = body_fun(turn, init_val)
    return init_val


@op()
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Any = None,
) -> Any:
    is_several = isinstance(loop_vars, tuple | list)
    values = tuple(loop_vars) if is_several else (loop_vars,)
    for turn in range(MOST_TURNS):
        if turn == maximum_iterations or not cond(*values):
            return values if is_several else values[0]
        result = body(*values)
        values = tuple(result) if is_several else (result,)
    raise Refusal(f"a loop may have {MOST_TURNS} turns")


def _slices(nest: Any, axis: int = 0) -> list[Any]:
    columns = [unstack(x, axis=axis) if is_traced(x) else list(x) for x in tree.flatten(nest)]
    return [tree.pack_sequence_as(nest, list(row)) for row in zip(*columns, strict=True)]


def _stacked(nests: Sequence[Any], axis: int = 0) -> Any:
    return tree.map_structure(lambda *parts: stack(parts, axis), *nests)


@op()
def map_(f: Callable[[Any], Any], xs: Any) -> Any:
    return _stacked([f(x) for x in _slices(xs)])


@op()
def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    return map_(function, elements)


@op()
def scan(
    f: Callable[..., Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    order = -1 if reverse else 1
    results = []
    for x in ([None] * (length or 0) if xs is None else _slices(xs))[::order]:
        init, result = f(init, x)
        results.append(result)
    return init, _stacked(results[::order]) if leaves(results) else None


@op()
def rnn(
    step_function: Callable[..., Any],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
    **options: Any,
) -> tuple[Any, Any, Any]:
    steps = _slices(inputs, 1)
    masks = [None] * len(steps) if mask is None else unstack(leaves(mask)[0], axis=1)
    states = map_leaves(traced, initial_states)
    outputs: list[Any] = []
    for x, counts in list(zip(steps, masks, strict=True))[:: -1 if go_backwards else 1]:
        output, new_states = step_function(x, tuple(states))
        if counts is not None:
            fresh = zero_output_for_mask or not outputs
            before = map_leaves(lambda y: full_like(y, 0), output) if fresh else outputs[-1]
            output = _where_counts(counts, output, before)
            new_states = _where_counts(counts, new_states, states)
        outputs.append(output)
        states = new_states
    return outputs[-1], _stacked(outputs if return_all_outputs else outputs[-1:], 1), list(states)


def _where_counts(counts: Any, new: Any, old: Any) -> Any:
    def choose(a: Any, b: Any) -> Any:
        return where(expand_dims(counts, list(range(ndim(counts), ndim(a)))), a, b)

    pairs = zip(tree.flatten(new), tree.flatten(old), strict=True)
    return tree.pack_sequence_as(new, [choose(a, b) for a, b in pairs])


@op("lstm", "gru", "bidirectional_lstm", "bidirectional_gru")
def fused_recurrence(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError  # Keras then calls the cell step by step.
