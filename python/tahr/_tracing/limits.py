"""Numbers that must stay in a range, such as computed indices, which the graph would clamp."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._errors import InputError, UnsupportedError
from .emit import emit_elementwise, joined, traced, where_taken
from .recorder import Refusal, current
from .tensor import OPS, Traced

_VALUES_AT_ONCE = 1 << 18
_INT32 = np.iinfo(np.int32)


@dataclass
class Limit:
    """The range of a value that follows from each row's data, so can be checked before a step."""

    tape: _native.Tape
    value: int
    low: int
    high: int
    subject: str
    what: str
    _probe: tuple[_native.Probe, int] | None = None  # With its number of rows.

    def __call__(self, data: _native.Dataset, name: str) -> None:
        shapes = [self.tape.shape(self.value)[1:], *(shape for _, shape in data.fields())]
        step = min(len(data), 1 + _VALUES_AT_ONCE // sum(map(math.prod, shapes)))
        if self._probe is None or self._probe[1] < step:
            self._probe = _native.Probe(self.tape, [self.value], step), step
        for begin in range(0, len(data), step):
            end = min(begin + step, len(data))
            values = np.trunc(self._probe[0].run(data, begin, end)[0][: end - begin])
            if (outside := (values < self.low) | (values > self.high)).any():
                place = tuple(np.argwhere(outside)[0])
                row = begin + int(place[0])
                self._refuse(data.row_name(row) or f"row {row} of {name}", int(values[place]))

    def _refuse(self, row: str, value: int) -> None:
        if self.high == _INT32.max:
            raise UnsupportedError(
                [f"{self.subject}: {row} gives {self.what} of about {value:.3g}, beyond 32 bits"]
            )
        raise InputError(
            f"{row} gives the {self.what} {value} in {self.subject}, which takes "
            f"{0 if self.low == _INT32.min else self.low} to {self.high}"
        )


def check_ahead(x: Traced, low: int, high: int, what: str) -> bool:
    """Has the rows checked before the steps, if that can be done."""
    recorder = current()
    x = where_taken(x, 0)
    if (
        not x.batched
        or not recorder.has_real_values
        or not recorder.plan.tape.follows_from_row(x.id)
    ):
        return False
    recorder.plan.limits.append(Limit(recorder.plan.tape, x.id, low, high, recorder.subject, what))
    return True


class TooLong(Refusal):
    """More positions are wanted than an array has, as when a sequence outruns its table."""

    def __init__(self, wanted: int, length: int) -> None:
        super().__init__(f"it needs {wanted} positions, and there are only {length}")
        self.wanted, self.length, self.subject = wanted, length, current().subject


def check_positions(indices: Any, length: Any) -> None:
    """Refuses constant indices that lie beyond `length`, which no check of the rows would see."""
    largest = traced(indices).largest
    if isinstance(length, int) and largest >= length and not current().branch:
        raise TooLong(largest + 1, length)


def checked_indices(indices: Any, length: int) -> Traced | None:
    """A mask of the indices within `length`. None if all are, or if they will be checked ahead."""
    check_positions(indices, length)
    indices = joined(traced(indices))
    if indices.bound <= length or check_ahead(indices, -length, length - 1, "index"):
        return None
    return OPS["logical_and"](indices >= -length, indices < length)


def or_nan(taken: Traced, is_within: Any) -> Traced:
    """NaN where an index is out of range, as on JAX.

    Indices that follow from weights cannot be checked ahead, but NaN is noticed.
    """
    if is_within is None or taken.dtype != "float32":
        return taken
    return emit_elementwise(
        "where", [("condition", is_within), ("x1", taken), ("x2", np.nan)], None
    )


def check_32_bits(function: str, x1: Traced, x2: Traced) -> None:
    """Checks arithmetic on int64, which the tape, like JAX, does in 32 bits."""
    if current().framework != "jax" and (x1.batched or x2.batched):
        nearly = OPS[function](OPS["cast"](x1, "float32"), OPS["cast"](x2, "float32"))
        check_ahead(nearly, _INT32.min, _INT32.max, "an integer")
