"""The stand-ins for tensors.

On a tape the batch is always the first axis, and is never merged with another. Code that merges
it (B * windows) or moves it (3, B, ...) is followed here, as long as the rows stay apart.
"""

import math
import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from .._patching import Patches, patched
from .built_in import LIBRARIES, package_of
from .recorder import BATCH, Branch, HostTransform, Refusal, active, current, next_serial

# By the names of the back end's functions.
OPS: dict[str, Callable[..., Any]] = {}


def refuse_mixing(how: str) -> NoReturn:
    raise Refusal(f"{how} would mix the rows of a batch, which is not supported")


def unknown_rows(hidden: bool = True) -> Patches:
    """In it, `Traced.shape` has None for the batch axis, as the code of Keras's layers expects."""
    return patched(current(), "hides_row_count", hidden)


def _method(name: str) -> Callable[..., Any]:
    return lambda *operands, **options: OPS[name](*operands, **options)


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(name), lambda x, other: OPS[name](other, x)


class Traced:
    """`dims` is the shape on the tape. If it is `folded`, its first two axes show as one."""

    __array_ufunc__ = None  # NumPy then leaves its operators to ours.
    __array_priority__ = 1000

    is_read = False  # Of a variable.
    bound: float = math.inf  # Its elements are from 0 to below this, as those of an argmax are.
    logits: Callable[[], "Traced | None"] | None = None  # See dialects.py.

    def __init__(
        self,
        source: int | Callable[[], int],
        dims: Sequence[int],
        dtype: str,
        folded: bool = False,
        host_transform: HostTransform | None = None,
    ) -> None:
        self._source = source
        self._is_source = callable(source)
        self.serial = next_serial()
        self.dims = tuple(dims)
        self.dtype = dtype
        self.folded = folded
        self.host_transform = host_transform
        self.pooled = False  # It follows from a sum over the batch.
        self.partial = False  # And is so far only over one replica's rows.
        self.elements: tuple[Any, ...] | None = None  # Of a shape that was made a tensor.

    @property
    def id(self) -> int:
        """Its value on the tape, which some get only when it is asked for."""
        if self.dtype == "string":
            raise Refusal("strings can go only into layers that have no trainable weights")
        return current().id_of(self)

    @property
    def is_pending(self) -> bool:
        return callable(self._source)

    def resolve(self) -> int:
        if callable(self._source):
            self._source = self._source()
        return self._source

    def enters(self, branch: Branch) -> bool:
        """Whether a gradient may leave the branch through it."""
        return self._is_source or self.serial < branch.serial

    @property
    def batched(self) -> bool:
        return self.dims[:1] == (BATCH,)

    @property
    def lengths(self) -> tuple[Any, ...]:
        """As keras.ops.shape gives them."""
        if self.folded:
            return (RowCount(self.dims[1]), *self.dims[2:])
        return (RowCount(), *self.dims[1:]) if self.batched else self.dims

    @property
    def shape(self) -> tuple[Any, ...]:
        """As `lengths`, which users' code may compute with, as on JAX. See `unknown_rows`."""
        if (recorder := active()) is not None and recorder.hides_row_count:
            return tuple(None if isinstance(n, RowCount) else n for n in self.lengths)
        return self.lengths

    @property
    def ndim(self) -> int:
        return len(self.dims) - self.folded

    @property
    def T(self) -> "Traced":
        return OPS["transpose"](self)

    def reshape(self, *shape: Any) -> "Traced":
        return OPS["reshape"](self, shape[0] if isinstance(shape[0], tuple | list) else shape)

    def __repr__(self) -> str:
        return f"<Traced {self.dtype} {self.lengths}>"

    def __len__(self) -> int:
        return int(self.lengths[0])

    def __iter__(self) -> Iterator["Traced"]:
        return iter(OPS["unstack"](self))

    def __getitem__(self, key: Any) -> Any:
        return self.elements[key] if self.elements else OPS["get_item"](self, key)

    def _refuse_value(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Refusal("Python needs the value of a tensor, as in an `if`; use keras.ops.where")

    def _refuse_conversion(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Refusal(
            "it uses raw TensorFlow, PyTorch, JAX or NumPy ops; only keras.ops can be traced"
        )

    __bool__ = __int__ = __index__ = __float__ = _refuse_value
    __array__ = __tf_tensor__ = numpy = _refuse_conversion

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("logical_and")
    __or__, __ror__ = _both_ways("logical_or")
    __xor__, __rxor__ = _both_ways("logical_xor")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("logical_not")
    astype, squeeze, sum, mean = map(_method, ("cast", "squeeze", "sum", "mean"))
    max, min, argmax, swapaxes = map(_method, ("max", "min", "argmax", "swapaxes"))

    def __hash__(self) -> int:
        return id(self)


class RowCount(Traced):
    """`times` the number of rows in the batch."""

    def __init__(self, times: int = 1) -> None:
        super().__init__(self._record, (), "int32")
        self.times = times

    def _record(self) -> int:
        return current().apply("rows", [], {"times": self.times})[0]

    def __repr__(self) -> str:
        return "batch" if self.times == 1 else f"{self.times}*batch"

    def __mul__(self, other: Any) -> Traced:
        if isinstance(other, int) and other > 0:
            return RowCount(self.times * other)
        return OPS["multiply"](self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Any) -> Traced:
        if isinstance(other, int) and other > 0 and self.times % other == 0:
            return RowCount(self.times // other)
        return OPS["floor_divide"](self, other)

    def __eq__(self, other: object) -> Any:
        return self._compare("equal", other)

    def __ne__(self, other: object) -> Any:
        return self._compare("not_equal", other)

    def _compare(self, function: str, other: Any) -> Any:
        if isinstance(other, RowCount):
            return (other.times == self.times) == (function == "equal")
        if isinstance(other, Traced) or (isinstance(other, numbers.Real) and float(other) > 0):
            return _RowTest(function, self, other)
        return function != "equal"

    def __hash__(self) -> int:
        return self.times

    def __index__(self) -> NoReturn:
        refuse_mixing("using the size of the batch as a Python number")

    __int__ = __float__ = __index__


class _RowTest(Traced):
    """Whether the batch has a certain size, which only a step can tell."""

    def __init__(self, function: str, rows: RowCount, other: Any) -> None:
        super().__init__(lambda: OPS[function](rows, other).id, (), "bool")
        self._function = function

    def __bool__(self) -> bool:
        # Where Keras or Tahr compares shapes, the batch axis is not any fixed one.
        if package_of(sys._getframe(1).f_globals.get("__name__")) in LIBRARIES:
            return self._function != "equal"
        raise Refusal("an `if` tests the size of the batch, which varies; use keras.ops.where")


class Displaced(Traced):
    """`base`, with its first axis moved to `place`. Few ops take it, and none of the tape's."""

    def __init__(self, base: Traced, place: int) -> None:
        super().__init__(lambda: refuse_mixing("moving the batch axis"), base.dims, base.dtype)
        self.folded = base.folded
        self.base = base
        self.place = place

    @property
    def lengths(self) -> tuple[Any, ...]:
        rows, *others = self.base.lengths
        others.insert(self.place, rows)
        return tuple(others)

    def base_axis(self, axis: int) -> int:
        axis %= self.ndim
        return 0 if axis == self.place else axis + (axis < self.place)


def displace(base: Traced, place: int) -> Traced:
    return Displaced(base, place) if place and base.batched else base
