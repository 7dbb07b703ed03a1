"""Writes ops on the tape: the helpers that the tables of ops are built from."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._arrays import dtype_name, to_array
from .._links import WHOLE_FLOATS, read_variable, variable_name
from .._nests import leaves
from .built_in import is_variable
from .recorder import BATCH, OUT_OF_DATE, Branch, Refusal, active, current
from .tensor import OPS, Displaced, RowCount, Traced, refuse_mixing

Function = TypeVar("Function", bound=Callable[..., Any])
Operands = Iterable[tuple[str, Any]]

_LINEAR = frozenset(
    ("add", "subtract", "negative", "sum", "mean", "view", "spread", "concatenate", "get_item")
)
_VIEWS = frozenset(("view", "spread", "transpose", "get_item", "stop_gradient"))  # In PyTorch.


def op(*other_names: str) -> Callable[[Function], Function]:
    """Stands in for the back end's function of that name, less a trailing underscore."""

    def register(function: Function) -> Function:
        for name in (function.__name__.rstrip("_"), *other_names):
            OPS[name] = function
        return function

    return register


class _Ops:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return OPS[name]


ops = _Ops()  # Unlike Keras's ops, these take both traced and real values.


def is_whole(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


class _Read(Traced):
    """The read of a variable. If it `is_live`, its value changes with the variable's."""

    def __init__(self, variable: Any, is_live: bool) -> None:
        dtype = getattr(variable.dtype, "name", variable.dtype)
        super().__init__(self._record, variable.shape, "float32" if "float" in dtype else dtype)
        self.variable, self.is_live = variable, is_live
        self.memory.is_weight = True
        current().reads_of.setdefault(id(variable), []).append(self)

    def _record(self) -> int:
        recorder, variable = current(), self.variable
        if not is_whole(self.dtype) or id(variable) in recorder.reserved:
            return recorder.read(variable)
        with recorder.eagerly():
            largest = np.abs(read_variable(variable)).max()
        if largest >= WHOLE_FLOATS:
            raise Refusal(
                f"the weight '{variable_name(variable)}' has integers from {WHOLE_FLOATS:,} up, "
                "but weights are held in float32; make it a constant array"
            )
        # The replicas' mean of one integer may fall just short of it.
        return recorder.apply("round", [("x", recorder.read(variable))], {})[0]

    def before_change(self) -> None:
        if self.is_live:
            self._source = self._record
        else:
            self.resolve()


class _DetachedRead(_Read):
    def _record(self) -> int:
        return current().apply("stop_gradient", [("x", super()._record())], {})[0]


def read_detached(variable: Any) -> Traced:
    """As PyTorch's `parameter.data`, which follows the variable, and has no gradient."""
    return _DetachedRead(variable, is_live=True)


def read(variable: Any) -> Traced:
    return _Read(variable, is_live=current().framework != "jax")


def snapshot(value: Any) -> Traced:
    """The value as of now, as when TensorFlow makes a tensor of a variable."""
    x = traced(value)
    is_copied = isinstance(x, _Read) and x.is_live and current().framework == "tensorflow"
    if not is_copied:
        return x
    # A GradientTape follows a read of a variable wherever it was made, and a copy only within it.
    return OPS["copy"](x) if current().is_own_step else _Read(x.variable, is_live=False)


def before_change(variable: Any) -> None:
    for earlier in current().reads_of.get(id(variable), ()):
        earlier.before_change()


def assign(variable: Any, value: Any) -> Traced:
    """Assigns a variable of Keras 3 or of TensorFlow, and returns its new value."""
    recorder = current()
    if recorder.is_owned(variable):
        return recorder.owners[id(variable)].assign(value)
    value = traced(value)
    if value.partial:  # A mean over the replicas would round a long sum each time.
        value = joined(value - read(variable)) + read(variable)
    place, value_id = recorder.place(variable), where_taken(value, variable).id
    before_change(variable)
    recorder.write("assign", place, value_id)
    recorder.assigned[id(variable)] = variable
    return read(variable)


def where_taken(x: Traced, otherwise: Any) -> Traced:
    """x, unless it is in a branch that is not taken."""
    branch = current().branch
    if branch is None:
        return x
    return OPS["where"](branch.is_taken, x, otherwise)


def _is_live(value: Any) -> bool:
    if isinstance(value, Traced) or is_variable(value):
        return True
    return (recorder := active()) is not None and recorder.is_owned(value)


def is_traced(nest: Any) -> bool:
    return any(map(_is_live, leaves(nest)))


def traced(value: Any) -> Traced:
    """A variable is read, and anything else that is not traced becomes a constant."""
    if isinstance(value, Traced):
        return value
    if id(value) in current().overwritten:
        raise Refusal(OUT_OF_DATE)
    value = current().owners.get(id(value), value)
    if is_variable(value):
        return value.value if hasattr(value, "_direct_assign") else read(value)
    if is_traced(value):
        return OPS["stack"](value)
    if getattr(value, "grad_fn", None) is not None:
        raise Refusal(
            "it uses a tensor that was made from a weight before its call; use the weight"
        )
    array = to_array(value)
    dtype, int32 = dtype_name(array), np.iinfo(np.int32)
    too_large = is_whole(dtype) and bool(np.any((array < int32.min) | (array > int32.max)))
    held = np.asarray(array, np.float32 if too_large or dtype == "float32" else np.int32, order="C")
    kind = LargeConstant if too_large else Constant
    constant = kind(lambda: current().write("constant", held), array.shape, dtype)
    constant.is_weak = isinstance(value, int)
    if is_whole(dtype):
        constant.largest = int(array.max(initial=0))
    return constant


class Constant(Traced):
    is_weak = False  # A Python integer, which takes the type of what it meets.

    def enters(self, branch: Branch) -> bool:
        return False


class LargeConstant(Constant):
    """Integers that do not fit 32 bits. The tape holds them as floats."""


def _as_integers(x: Traced) -> int:
    """x's value as int32. Masks, pixels, weights and counts of rows lie on the tape as floats."""
    if isinstance(x, LargeConstant):
        raise Refusal("arithmetic on integers has 32 bits, and a constant does not fit them")
    if x.dtype == "float32" or current().plan.tape.is_integer(x.id):
        return x.id
    return current().apply("cast", [("x", x.id)], {"dtype": "int32"})[0]


def common_dtype(*values: Traced) -> str:
    types = [value.dtype for value in values if value.dtype != "bool"]
    if "float32" in types or not types:
        return "float32" if types else "bool"
    types = [x.dtype for x in values if is_whole(x.dtype) and not getattr(x, "is_weak", False)]
    wide = [dtype for dtype in types if np.dtype(dtype).itemsize >= 4]
    return wide[0] if wide else np.result_type(*types).name if types else "int32"


def joined(x: Traced) -> Traced:
    """x over the rows of all the replicas."""
    if not x.partial:
        return x
    result = Traced(current().apply("join", [("x", x.id)], {})[0], x.dims, x.dtype)
    result.pooled = True
    return result


def note_mixing(values: Sequence[Traced]) -> None:
    if any(x.pooled for x in values) and any(x.batched for x in values):
        current().plan.mixes_rows = True


def _keeps_partial(function: str, values: Sequence[Traced]) -> bool:
    partial = [x.partial for x in values]
    if any(x.batched for x in values):
        return False
    if function in ("divide", "divide_no_nan"):
        return not partial[1]
    return function in _LINEAR or (function == "multiply" and sum(partial) == 1)


def emit_all(
    function: str, operands: Operands, dtype: str | None, /, **settings: Any
) -> list[Traced]:
    """Emits one of the tape's functions. The results have `dtype`, or else that of the operands."""
    recorder = current()
    names, values = [], []
    for name, value in operands:
        names.append(name)
        values.append(traced(value))
    note_mixing(values)
    if any(x.partial for x in values) and not _keeps_partial(function, values):
        values = [joined(x) for x in values]
    dtype = dtype or common_dtype(*values)
    numbers = values[1:] if function == "where" else values
    is_exact = len(numbers) > 1 and "float32" not in (dtype, common_dtype(*numbers))
    ids = [
        (name, _as_integers(x) if is_exact else x.id) for name, x in zip(names, values, strict=True)
    ]
    results = []
    for made in recorder.apply(function, ids, settings):
        dims = recorder.plan.tape.shape(made)
        result = Traced(made, dims, dtype)
        result.folded = result.batched and any(x.folded for x in values)
        result.pooled = not result.batched and any(x.pooled for x in values)
        result.partial = any(x.partial for x in values)
        if function in _VIEWS:
            result.memory = values[0].memory
        if function in ("view", "spread"):
            result.largest = values[0].largest
        results.append(result)
    return results


def emit(function: str, x: Any, dtype: str | None = None, /, **settings: Any) -> Traced:
    return emit_all(function, [("x", x)], dtype, **settings)[0]


def emit_elementwise(
    function: str, operands: Operands, dtype: str | None, **settings: Any
) -> Traced:
    given = [(name, traced(value)) for name, value in operands]
    rank = max(x.ndim for _, x in given)
    for _, x in given:
        first = x.lengths[0] if x.ndim else None
        for _, other in given:
            if (
                x.batched
                and other.ndim == rank
                and (x.ndim < rank or other.lengths[0] not in (first, 1))
            ):
                refuse_mixing(f"broadcasting {x.lengths} with {other.lengths}")
    return emit_all(function, given, dtype, **settings)[0]


def view(x: Traced, dims: Sequence[int], folded: bool = False) -> Traced:
    """x, with the shape `dims` on the tape."""
    result = emit("view", x, shape=list(dims))
    result.folded = folded
    return result


def positive_axis(axis: Any, rank: int) -> int:
    if not -rank <= int(axis) < rank:
        raise Refusal(f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def positive_axes(axis: Any, rank: int) -> list[int]:
    """The axes as non-negative numbers. None stands for all."""
    if axis is None:
        return list(range(rank))
    return sorted({positive_axis(one, rank) for one in leaves(axis)})


def within_rows(
    function: str, operands: Operands, dtype: str | None = None, /, **settings: Any
) -> list[Traced]:
    """Emits a function that leaves axis 0 alone.

    A value that is no batch gets a temporary axis 0.
    """
    given = [(name, traced(value)) for name, value in operands]
    if any(x.batched for _, x in given):
        return emit_all(function, given, dtype, **settings)
    lifted = [(name, view(x, (1, *x.dims))) for name, x in given]
    return [view(x, x.dims[1:]) for x in emit_all(function, lifted, dtype, **settings)]


def inner_axis(x: Traced, axis: Any) -> int:
    """The axis counted from the end, where the tape's shape and the code's agree."""
    place = positive_axis(axis, x.ndim)
    if isinstance(x, Displaced) or (x.batched and place == 0):
        refuse_mixing(f"working along axis {axis} of {x.lengths}")
    return place - x.ndim


def along(function: str, x: Any, axis: Any, dtype: str | None = None, /, **settings: Any) -> Traced:
    x = traced(x)
    return within_rows(function, [("x", x)], dtype, axis=inner_axis(x, axis), **settings)[0]


def lengths_in(shape: Any) -> list[Any]:
    """A shape that code has given: numbers, and perhaps a RowCount."""
    if isinstance(shape, Traced) and shape.elements:
        shape = shape.elements
    if not isinstance(shape, tuple | list):
        shape = [shape] if isinstance(shape, Traced) else np.atleast_1d(to_array(shape))
    return [RowCount() if n is None else n if isinstance(n, RowCount) else int(n) for n in shape]


def dims_for(lengths: Sequence[Any]) -> tuple[tuple[int, ...], bool]:
    """The tape's shape for those lengths, and whether it is folded."""
    if any(isinstance(n, RowCount) for n in lengths[1:]):
        refuse_mixing(f"the shape {tuple(lengths)}")
    if not lengths or not isinstance(lengths[0], RowCount):
        return tuple(lengths), False
    times = lengths[0].times
    return ((BATCH, times, *lengths[1:]), True) if times > 1 else ((BATCH, *lengths[1:]), False)
