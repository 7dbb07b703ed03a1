"""Loops. A short one is written out, which the back ends run fastest; a long one stays a loop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import keras

from .._errors import InputError
from .._nests import leaves, map_leaves
from .._patching import patched
from .emit import common_dtype, emit, is_traced, joined, op, ops, traced
from .recorder import Abandoned, Refusal, current
from .rows import Stacked, whole
from .tensor import Displaced, Traced, displace

MOST_WRITTEN_TURNS = 64
MOST_TURNS = 100_000  # The limit of a loop that Python has to run through.

NAMES = ("fori_loop", "while_loop", "scan", "map", "vectorized_map", "rnn")

Step = Callable[[Any, Any], tuple[Any, Any]]  # From the carry and a slice, the next and an output.


def _flat(nest: Any) -> list[Any]:
    return [x for x in keras.tree.flatten(nest) if x is not None]


def _packed(like: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    return keras.tree.map_structure(lambda x: None if x is None else next(remaining), like)


def _plain(x: Any) -> Traced:
    """x as a loop can hold it: a plain value of the tape, which has x's own type there."""
    x = joined(traced(x))
    x = whole(x) if isinstance(x, Stacked | Displaced) else x
    return emit("cast", x, x.dtype, dtype="float32" if x.dtype == "float32" else "int32")


def _like(x: Traced, value: int, dims: Sequence[int]) -> Traced:
    result = Traced(value, dims, x.dtype, x.folded)
    result.pooled = x.pooled
    return result


def _placeholder(x: Traced, dims: Sequence[int]) -> Traced:
    return _like(x, current().write("placeholder", dims, x.dtype != "float32"), dims)


def _as_sequence(x: Any) -> tuple[Traced, int]:
    """x with its turns where the tape wants them, and the place of the batch axis in a slice."""
    if isinstance(x, Displaced) and not x.folded:
        return _plain(x.base), x.place - 1
    return _plain(whole(x)), 0


def _widened(first: Traced, second: Traced) -> Traced:
    """`first`, in a form that can also hold `second`."""
    first = ops.cast(first, common_dtype(first, second))
    if first.lengths != second.lengths:
        first = ops.where(True, first, ops.zeros_like(second, first.dtype))
    return _plain(first)


def _way_back() -> Callable[[], None]:
    """A function that undoes what is recorded from now on."""
    recorder = current()
    position, scope = recorder.plan.tape.position(), recorder.own_scope()
    values = dict(scope.state_mapping) if scope else {}
    losses = scope.losses if scope else recorder.added_losses
    lists = recorder.problems, recorder.journal.entries, recorder.plan.limits, losses
    lengths = list(map(len, lists))

    def undo() -> None:
        recorder.write("cancel", position)
        if scope:
            scope.state_mapping = values
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]

    return undo


def _rolled(step: Step, init: Any, xs: Any, turns: int, reverse: bool) -> tuple[Any, Any]:
    """Records a loop as a loop. With no turns, it runs while the first carried value is not 0."""
    initial = list(map(_plain, _flat(init)))
    sequences = list(map(_as_sequence, _flat(xs)))
    for _ in range(len(initial) + 2):  # A value that starts as a number may become a batch.
        carried = [_placeholder(x, x.dims) for x in initial]
        slices = [
            _placeholder(x, x.dims[: x.batched] + x.dims[x.batched + 1 :]) for x, _ in sequences
        ]
        placed = [displace(one, place) for one, (_, place) in zip(slices, sequences, strict=True)]
        with patched(current(), "has_real_values", False):
            carry, output = step(_packed(init, carried), _packed(xs, placed))
        following = list(map(_plain, _flat(carry)))
        wider = [_widened(a, b) for a, b in zip(initial, following, strict=True)]
        if all((a.dims, a.dtype) == (b.dims, b.dtype) for a, b in zip(initial, wider, strict=True)):
            break
        initial = wider
    following = [
        _widened(b if a.batched else whole(b), a) for a, b in zip(carried, following, strict=True)
    ]
    kept = list(map(_plain, _flat(output)))
    lists = initial, [x for x, _ in sequences], carried, slices, following, kept
    recorder = current()
    made = recorder.write("loop", [[x.id for x in one] for one in lists], turns, reverse)
    results = [
        _like(x, value, recorder.plan.tape.shape(value))
        for x, value in zip(following + kept, made, strict=True)
    ]
    stacks = [_turns_first(x) for x in results[len(following) :]]
    return _packed(init, results[: len(following)]), _packed(output, stacks)


def _turns_first(stack: Traced) -> Traced:
    if not stack.folded:
        return displace(stack, 1)
    stack.folded = False
    turns = ops.moveaxis(whole(stack), 1, 0)
    return ops.reshape(turns, [turns.dims[0], -1, *turns.dims[3:]])


def _written_out(step: Step, carry: Any, xs: Any, turns: int, reverse: bool) -> tuple[Any, Any]:
    if turns > MOST_TURNS:
        raise Refusal(f"a loop that draws or assigns to variables may have {MOST_TURNS:,} turns")
    order = -1 if reverse else 1
    outputs = []
    for turn in range(turns)[::order]:
        carry, output = step(carry, map_leaves(lambda x, i=turn: x[i], xs))  # type: ignore[misc]
        outputs.append(output)
    if not leaves(outputs):
        return carry, None
    return carry, keras.tree.map_structure(lambda *parts: ops.stack(parts), *outputs[::order])


def _repeated(step: Step, init: Any, xs: Any, turns: int, reverse: bool = False) -> tuple[Any, Any]:
    if turns > MOST_WRITTEN_TURNS and leaves((init, xs)):
        # The body may draw, assign, or need its turn as a Python number.
        undo = _way_back()
        with suppress(Exception, Abandoned):
            return _rolled(step, init, xs, turns, reverse)
        undo()
    return _written_out(step, init, xs, turns, reverse)


@op()
def scan(
    f: Step,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    turns = int(_flat(xs)[0].shape[0] if not is_traced(xs) and leaves(xs) else length or 0)
    if is_traced(xs):
        turns = int(traced(_flat(xs)[0]).lengths[0])
    return _repeated(f, init, xs, turns, reverse)


@op("vectorized_map")
def map_(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


@op()
def fori_loop(lower: Any, upper: Any, body_fun: Callable[..., Any], init_val: Any) -> Any:
    def turn(i: Any, value: Any) -> tuple[Any, Any]:
        return i + 1, body_fun(i, value)

    if any(is_traced(end) and not getattr(end, "as_number", None) for end in (lower, upper)):
        return while_loop(lambda i, _: i < upper, turn, (lower, init_val))[1]
    turns = max(0, int(upper) - int(lower))
    return _repeated(lambda pair, _: (turn(*pair), None), (int(lower), init_val), None, turns)[0][1]


@op()
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Any = None,
) -> Any:
    is_several = isinstance(loop_vars, tuple | list)
    start = tuple(loop_vars) if is_several else (loop_vars,)

    def turn(values: Any, _: Any = None) -> tuple[Any, None]:
        result = body(*values)
        return tuple(result) if isinstance(result, tuple | list) and is_several else (result,), None

    def run(values: Any, most: int) -> tuple[Any, int, Any]:
        """Runs while Python knows the condition.

        Returns the values, the turns, and the last condition.
        """
        for count in range(most):
            if is_traced(goes_on := cond(*values)) or not goes_on:
                return values, count, goes_on
            values, _ = turn(values)
        return values, most, True

    most = MOST_TURNS if maximum_iterations is None else int(maximum_iterations)
    values, count, goes_on = run(start, min(most, MOST_WRITTEN_TURNS))
    if goes_on is True and count < most:
        undo = _way_back()
        _, more, goes_on = run(values, most - count)
        undo()
        if goes_on is True and maximum_iterations is None:
            raise Refusal(f"a loop whose end Python knows may have {MOST_TURNS:,} turns")
        values, count = _repeated(turn, values, None, more)[0], count + more
    if is_traced(goes_on):
        left = None if maximum_iterations is None else most - count
        values = _while_tensor_holds(cond, lambda *now: turn(now)[0], values, left)
    return values if is_several else values[0]


def _while_tensor_holds(
    cond: Callable[..., Any], body: Callable[..., Any], values: Any, most: int | None
) -> Any:
    def holds(now: Any) -> Any:
        return ops.cast(ops.reshape(cond(*now), []), "float32")

    def if_it_holds(now: Any, _: Any) -> tuple[Any, None]:
        goes_on = holds(now)
        pairs = zip(_flat(body(*now)), _flat(now), strict=True)
        return _packed(now, [ops.where(goes_on, new, old) for new, old in pairs]), None

    def turn(state: Any, _: Any) -> tuple[Any, None]:
        now = body(*state[1])
        return (holds(now), now), None

    if most is not None:
        return _repeated(if_it_holds, values, None, most)[0]
    # Replicas would end at different turns, unless each has all the rows.
    values = map_leaves(whole, values)
    try:
        return _rolled(turn, (holds(values), values), None, 0, False)[0][1]
    except InputError as error:
        raise Refusal(
            f"a loop whose end depends on a tensor needs maximum_iterations if {error}"
        ) from None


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
    def turn(carry: Any, given: Any) -> tuple[Any, Any]:
        (states, before), (x, counts) = carry, given
        output, new_states = step_function(x, tuple(states))
        new_states = list(new_states)
        if counts is not None:
            if zero_output_for_mask or before is None:
                before = map_leaves(ops.zeros_like, output)
            output = _where_counts(counts, output, before)
            new_states = _where_counts(counts, new_states, states)
        return (new_states, output), output if return_all_outputs else None

    def steps(part: Any) -> Any:
        return map_leaves(lambda x: x[:, part], sequences)

    sequences = (inputs, None if mask is None else leaves(mask)[0])
    sequences = map_leaves(lambda x: ops.flip(x, 1) if go_backwards else traced(x), sequences)
    count = _flat(sequences)[0].lengths[1]
    # The first step shows the shape of the output, and makes the cell's dropout masks.
    carry, _ = turn((list(map_leaves(traced, initial_states)), None), steps(0))
    outputs = map_leaves(lambda y: y[:, None], carry[1])
    if count > 1:
        later = map_leaves(lambda x: ops.swapaxes(x, 0, 1), steps(slice(1, None)))
        carry, stacks = _repeated(turn, carry, later, count - 1)
        if return_all_outputs:
            pairs = zip(_flat(outputs), _flat(stacks), strict=True)
            outputs = _packed(
                outputs, [ops.concatenate([a, ops.swapaxes(b, 0, 1)], 1) for a, b in pairs]
            )
        else:
            outputs = map_leaves(lambda y: y[:, None], carry[1])
    return carry[1], outputs, carry[0]


def _where_counts(counts: Any, new: Any, old: Any) -> Any:
    def choose(a: Any, b: Any) -> Any:
        return ops.where(ops.expand_dims(counts, list(range(counts.ndim, ops.ndim(a)))), a, b)

    return _packed(new, [choose(a, b) for a, b in zip(_flat(new), _flat(old), strict=True)])


@op("lstm", "gru", "bidirectional_lstm", "bidirectional_gru")
def fused_recurrence(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError  # Keras then calls the cell step by step.
