"""The stand-ins for tensors.

On a tape the batch is always the first axis, and is never merged with another. Code that merges
it (B * windows) or moves it (3, B, ...) is followed here, as long as the rows stay apart. Where
they do not, rows.py takes over.
"""

import math
import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from .._nests import leaves
from .._patching import Patches, patched
from .built_in import LIBRARIES, is_variable, package_of
from .recorder import BATCH, Branch, HostTransform, Refusal, active, current, next_serial

# The traced ops, by the names of the back end's functions.
OPS: dict[str, Callable[..., Any]] = {}


def refuse_mixing(how: str) -> NoReturn:
    raise Refusal(f"{how} would mix the rows of a batch")


def unknown_rows(hidden: bool = True) -> Patches:
    """A context in which `Traced.shape` has None for the batch axis, as Keras's layers expect."""
    return patched(current(), "hides_row_count", hidden)


def _method(name: str) -> Callable[..., Any]:
    return lambda *operands, **options: OPS[name](*operands, **options)


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(name), lambda x, other: OPS[name](other, x)


def type_name(dtype: Any) -> str:
    """The name of a type of Python, NumPy or any framework."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    return name.removeprefix("torch.")


class DType(str):
    """A type's name, which also answers as the frameworks' types do."""

    name = property(str.__str__)
    base_dtype = property(lambda self: self)
    is_floating = is_floating_point = property(lambda self: "float" in self)
    is_integer = property(lambda self: "int" in self)
    is_bool = property(lambda self: self == "bool")
    is_complex = False

    def __getattr__(self, name: str) -> Any:
        if name not in ("min", "max", "size", "as_numpy_dtype", "real_dtype", "is_compatible_with"):
            raise AttributeError(name)
        return getattr(sys.modules["tensorflow"].as_dtype(self.name), name)

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, type_name(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _TensorShape(tuple[Any, ...]):
    """A shape with the attributes of TensorFlow's shapes."""

    rank = ndims = property(len)

    def is_compatible_with(self, other: Any) -> bool:
        pairs = zip(self, other, strict=False)
        fixed = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
        return len(self) == len(other) and all(a == b for a, b in fixed)

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"the shapes {self} and {other} are incompatible")

    def as_list(self) -> list[Any]:
        return list(self)

    def num_elements(self) -> Any:
        return math.prod(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        known = [n if isinstance(n, int) else None for n in self]
        return getattr(sys.modules["tensorflow"].TensorShape(known), name)

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return _TensorShape(found) if isinstance(key, slice) else found

    def __add__(self, other: Any) -> Any:
        return _TensorShape((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return _TensorShape((*other, *self))


def _bound(name: str) -> Callable[..., Any]:
    return lambda x: lambda *arguments, **options: OPS[name](x, *arguments, **options)


# A tensor's attributes, unless the framework's table has them. Each is a function of the tensor.
_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    **{name: _bound(name) for name in ("squeeze", "sum", "mean", "max", "min", "argmax")},
    "swapaxes": _bound("swapaxes"),
    "astype": _bound("cast"),
    "reshape": lambda x: lambda *shape: OPS["reshape"](x, leaves(shape)),
    "get_shape": lambda x: lambda: x.shape,
    "set_shape": lambda x: lambda shape: None,
}


class Memory:
    """What a tensor shares with its views. Only PyTorch's code can write to it."""

    written_at = -1  # The serial number of the last write.
    is_weight = False


class Traced:
    """A stand-in for a tensor.

    `dims` is its shape on the tape. If it is `folded`, its first two axes show as one.
    """

    __array_ufunc__ = None  # NumPy then leaves its operators to ours.
    __array_priority__ = 1000

    variable: Any = None  # Set if this is the value of a variable.
    as_number: Callable[[], Any] | None = None  # If it follows from the size of the batch alone.
    bound: float = math.inf  # Its elements are from 0 to below this, as those of an argmax are.
    largest: int = -1  # Its largest element, if its elements are whole constants, as positions are.
    logits: Callable[[], "Traced | None"] | None = None  # See dialects.py for these two.
    raw_op: str | None = None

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
        self.memory = Memory()
        self.dims = tuple(dims)
        self.dtype = DType(dtype)
        self.folded = folded
        self.host_transform = host_transform
        self.pooled = False  # Whether it follows from a sum over the batch.
        self.partial = False  # Whether that sum so far covers only one replica's rows.
        self.elements: tuple[Any, ...] | None = None  # Set for a shape that was made a tensor.

    @property
    def id(self) -> int:
        """The tensor's value on the tape, which some tensors get only when it is asked for."""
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
        """Whether a gradient may leave the branch through this tensor."""
        return self._is_source or self.serial < branch.serial

    @property
    def batched(self) -> bool:
        return self.dims[:1] == (BATCH,)

    @property
    def lengths(self) -> tuple[Any, ...]:
        """The lengths of the axes, as keras.ops.shape gives them."""
        if self.folded:
            return (RowCount(self.dims[1]), *self.dims[2:])
        return (RowCount(), *self.dims[1:]) if self.batched else self.dims

    @property
    def shape(self) -> tuple[Any, ...]:
        """As `lengths`, which users' code may compute with, as on JAX. See `unknown_rows`."""
        if (recorder := active()) is None or recorder.hides_row_count:
            return tuple(None if isinstance(n, RowCount) else n for n in self.lengths)
        return _TensorShape(self.lengths) if recorder.framework == "tensorflow" else self.lengths

    @property
    def ndim(self) -> int:
        return len(self.dims) - self.folded

    @property
    def T(self) -> "Traced":
        return OPS["transpose"](self)

    def __getattr__(self, name: str) -> Any:
        recorder = None if name.startswith("_") else active()
        attribute = recorder.attributes.get(name, _ATTRIBUTES.get(name)) if recorder else None
        if attribute is None:
            raise AttributeError(f"a recorded tensor has no '{name}'; use keras.ops")
        return attribute(self)

    def __repr__(self) -> str:
        return f"<Traced {self.dtype} {self.lengths}>"

    def __len__(self) -> int:
        return int(self.lengths[0])

    def __iter__(self) -> Iterator["Traced"]:
        return iter(self.elements or OPS["unstack"](self))

    def __getitem__(self, key: Any) -> Any:
        if not self.elements:
            return OPS["get_item"](self, key)
        found = self.elements[key]
        if not isinstance(key, slice):
            return found
        has_rows = any(isinstance(n, RowCount) for n in found)
        return OPS["convert_to_tensor"](found) if has_rows else np.array(found, np.int32)

    def _number(self) -> Any:
        if self.as_number is None:
            raise Refusal(
                "Python needs the value of a tensor, as in an `if`; use keras.ops.where or "
                "keras.ops.cond"
            )
        return self.as_number()

    def __bool__(self) -> bool:
        return bool(self._number())

    def __index__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def _refuse_conversion(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Refusal(
            "it needs a tensor's values, as NumPy does, but they are not known while a step is "
            "recorded; use keras.ops"
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.as_number() if self.as_number else self._refuse_conversion(), dtype)

    __int__ = __index__
    __tf_tensor__ = numpy = item = tolist = _refuse_conversion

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

    def __hash__(self) -> int:
        return id(self)


class RowCount(Traced):
    """`times` the number of rows in the batch."""

    def __init__(self, times: int = 1) -> None:
        super().__init__(self._record, (), "int32")
        self.times = times
        self.as_number = lambda: current().fix_rows() * times

    def _record(self) -> int:
        return current().apply("rows", [], {"times": self.times})[0]

    def __repr__(self) -> str:
        return "batch" if self.times == 1 else f"{self.times}*batch"

    def __mul__(self, other: Any) -> Traced:
        is_fixed = not isinstance(other, Traced) and not is_variable(other)
        is_count = isinstance(other, int) or (
            is_fixed
            and np.shape(other) == ()
            and "int" in type_name(getattr(other, "dtype", float))
        )
        if is_count and other > 0:
            return RowCount(self.times * int(other))
        return OPS["multiply"](self, other)

    __rmul__ = __mul__

    def __add__(self, other: Any) -> Traced:
        if isinstance(other, RowCount):
            return RowCount(self.times + other.times)
        return OPS["add"](self, other)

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


class _RowTest(Traced):
    """Whether the batch has a certain size, which only a step can tell."""

    def __init__(self, function: str, rows: RowCount, other: Any) -> None:
        super().__init__(lambda: OPS[function](rows, other).id, (), "bool")
        self._function, self._rows, self._other = function, rows, other

    def __bool__(self) -> bool:
        # Keras and Tahr compare shapes everywhere, which need not limit the plan to one size.
        caller = package_of(sys._getframe(1).f_globals.get("__name__"))
        is_the_size = isinstance(self._other, numbers.Real) and (
            self._other == current().rows * self._rows.times
        )
        if caller == "tahr" or (caller in LIBRARIES and not is_the_size):
            return self._function != "equal"
        return (int(self._rows) == float(self._other)) == (self._function == "equal")


class Displaced(Traced):
    """`base`, with its first axis moved to `place`. Few ops take it, and none of the tape's."""

    def __init__(self, base: Traced, place: int) -> None:
        super().__init__(lambda: refuse_mixing("moving the batch axis"), base.dims, base.dtype)
        self.folded = base.folded
        self.memory = base.memory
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
