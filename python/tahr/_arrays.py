"""Users' arrays, and batches of them."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError, UnsupportedError
from ._nests import leaves, map_leaves, named_leaves

Array = NDArray[Any]

_NATIVE_TYPES = frozenset(map(np.dtype, ("float32", "float64", "uint8", "int32", "int64")))


def to_json(settings: Any) -> str:
    def plain(value: Any) -> Any:
        if hasattr(value, "as_list"):  # A TensorShape.
            return value.as_list()
        if hasattr(value, "__array__"):
            return to_array(value).tolist()
        raise InputError(f"{value!r} cannot be a setting")

    return json.dumps(settings, default=plain)


def is_sparse(value: Any) -> bool:
    return type(value) is not np.ndarray and type(value).__module__.startswith("scipy.sparse")


def to_array(value: Any) -> Array:
    """Shares the memory of an array or a tensor, where it can."""
    if isinstance(value, np.ndarray):
        array = np.asarray(value)  # A subclass, such as np.matrix, may index differently.
    elif is_sparse(value):
        return value.toarray()
    elif type(value).__module__.startswith("jax.experimental.sparse"):
        array = np.asarray(value.todense())
    elif hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    elif hasattr(value, "_primary"):  # A mirrored variable, whose __array__ fails on scalars.
        array = np.asarray(value.numpy())
    elif hasattr(value, "iloc"):
        array = value.to_numpy()
        array = array[:, None] if array.ndim == 1 else array  # As in Keras.
    elif type(value).__name__ == "RaggedTensor":
        raise UnsupportedError(["ragged tensors are not supported; pad them"])
    elif type(value).__name__ == "SparseTensor":
        array = np.zeros(value.dense_shape, value.dtype.as_numpy_dtype)
        array[tuple(np.asarray(value.indices).T)] = value.values
    else:
        array = np.asarray(value)
    if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
        try:
            return array.astype(np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"an array must hold numbers or strings: {error}") from None
    return array


def to_arrays(nest: Any) -> Any:
    """Sparse matrices stay as they are. A list of numbers, or of lists of them, is one array."""
    if nest is None or type(nest) is np.ndarray:
        return None if nest is None else to_array(nest)
    if isinstance(nest, Mapping):
        return {key: to_arrays(item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        first = nest
        while isinstance(first, list | tuple) and first:
            first = first[0]
        if not np.isscalar(first):
            items = [to_arrays(item) for item in nest]
            return items if isinstance(nest, list) else tuple(items)
    return nest.tocsr() if is_sparse(nest) else to_array(nest)


def dtype_name(array: Any) -> str:
    """The name of the type in which Keras would feed the array to a model."""
    if array.dtype.kind == "f":
        return "float32"
    if array.dtype.kind in "OSUT":
        return "string"
    if array.dtype.kind in "cmM":
        raise UnsupportedError([f"arrays of {array.dtype} are not supported"])
    return array.dtype.name if array.dtype.kind in "biu" else "float32"


def to_native(array: Array) -> Array:
    """The array itself if its rows lie one after another, and have a type that the loader reads."""
    if array.dtype == bool:
        array = array.view(np.uint8)
    elif array.dtype not in _NATIVE_TYPES:
        if dtype_name(array) == "string":
            raise InputError("the model takes numbers, but the data has strings")
        whole = np.int32 if array.itemsize < 4 else np.int64
        array = array.astype(whole if array.dtype.kind in "iu" else np.float32)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


class Rows:
    """Inputs, targets and sample weights: a batch, or all of the data."""

    def __init__(self, x: Any, y: Any = None, weight: Any = None) -> None:
        self.nest = (x, y, weight)
        self.fields = leaves(self.nest)
        if not leaves(x):
            raise InputError("the data has no inputs")
        counts = {field.shape[0] if field.ndim else 0 for field in self.fields}
        self.count: int = counts.pop()
        if counts or not self.count:
            shapes = ", ".join(
                f"{name} has shape {field.shape}"
                for name, field in zip(self.names, self.fields, strict=True)
            )
            raise InputError(f"the arrays need the same number of rows, and at least one: {shapes}")

    @classmethod
    def unpack(cls, batch: Any, may_be_empty: bool = False) -> "Rows | None":
        """Reads x, (x,), (x, y) or (x, y, sample_weight).

        With `may_be_empty`, no rows give None.
        """
        parts = batch if isinstance(batch, tuple | list) else (batch,)
        if not 1 <= len(parts) <= 3:
            raise InputError(f"expected (x, y) or (x, y, sample_weight), got {len(parts)} parts")
        arrays = list(map(to_arrays, parts))
        is_empty = may_be_empty and all(field.shape[:1] == (0,) for field in leaves(arrays))
        return None if is_empty else cls(*arrays)

    @property
    def names(self) -> list[str]:
        if len(self.fields) == 1 and self.fields[0] is self.nest[0]:
            return ["x"]
        parts = zip(self.nest, ("x", "y", "sample_weight"), strict=True)
        return [name for part, stem in parts for name, _ in named_leaves(part, stem)]

    def signature(self) -> tuple[Any, ...]:
        """A key that is equal for all the batches that one trace can serve."""
        kinds = ((dtype_name(field), field.shape[1:]) for field in self.fields)
        return (*self.names, *kinds)

    def __getitem__(self, rows: slice | Array) -> "Rows":
        return Rows(*map_leaves(lambda field: field[rows], self.nest))

    def dense(self) -> "Rows":
        return Rows(*map_leaves(to_array, self.nest)) if self.is_sparse else self

    @property
    def is_sparse(self) -> bool:
        return any(map(is_sparse, self.fields))

    def split(self, fraction: float, may_be_empty: bool) -> tuple["Rows | None", "Rows | None"]:
        """Keras's validation_split."""
        kept = math.floor(self.count * (1 - fraction))
        if not 0 < kept < self.count and not (may_be_empty and 0 < fraction < 1):
            raise InputError(
                f"validation_split={fraction} leaves none of the {self.count} rows on one side"
            )
        return self[:kept] if kept else None, self[kept:] if kept < self.count else None

    def weighted_by_class(
        self, class_weight: Mapping[int, float] | None, output_rank: Callable[["Rows"], int]
    ) -> "Rows":
        if not class_weight:
            return self
        x, y, weight = self.nest
        if len(leaves(y)) != 1:
            raise InputError("class_weight needs a model with one output")
        labels = to_array(leaves(y)[0])
        if labels.ndim > 1 and labels.shape[-1] == 1:
            labels = labels[..., 0]
        elif labels.ndim > 1 and labels.ndim >= output_rank(self):  # Else a class for each step.
            labels = labels.argmax(axis=-1)
        labels = np.round(labels)
        weights = np.ones(labels.shape, np.float32)
        for label, value in class_weight.items():
            weights[labels == int(label)] = value
        if weight is not None:  # One weight for each row, or for each step.
            weights *= weight.reshape(
                weights.shape if weight.size == weights.size else (-1, *[1] * (weights.ndim - 1))
            )
        return Rows(x, y, weights)


class OwnBatch(Rows):
    """A stream's batch for a model's own step, which takes it in whatever form it has.

    Its arrays may differ in length, as labelled and unlabelled rows do. A row then holds several
    items of each.
    """

    def __init__(self, batch: Any) -> None:
        self.given = to_arrays(batch)
        lengths = [field.shape[0] if field.ndim else 0 for field in leaves(self.given)]
        count = math.gcd(*lengths) if all(lengths) else 0
        self.are_folded = [0 < count < length for length in lengths]

        def folded(field: Array) -> Array:
            is_longer = 0 < count < field.shape[0]
            return field.reshape(count, -1, *field.shape[1:]) if is_longer else field

        is_usual = isinstance(self.given, tuple | list) and 1 <= len(self.given) <= 3
        super().__init__(*map_leaves(folded, self.given if is_usual else (self.given,)))

    def signature(self) -> tuple[Any, ...]:
        return (*super().signature(), "as given", *self.are_folded)
