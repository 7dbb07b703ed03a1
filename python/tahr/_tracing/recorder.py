"""One trace in progress."""

import hashlib
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import _native
from .._arrays import Array, Rows, to_array, to_json
from .._errors import InputError
from .._weights import Weights, variable_name

Phase = Literal["train", "test", "predict"]  # As in the names of Keras's steps and hooks.

BATCH = -2  # The length of the batch axis on a tape.
NO_VALUE = -1
_LONGEST_CAUSE = 400  # In characters.


class Refusal(TypeError):
    """What a tape cannot hold. A TypeError, so that a real tensor's operators try ours next."""


class Abandoned(BaseException):
    """Nothing is known of a layer's outputs, so tracing cannot go on. Keras does not catch it."""


class HostTransform:
    """How a value follows from a batch outside of the tape, in Keras or NumPy."""

    def __init__(self, compute: Callable[["Batch"], Any], field: int | None = None) -> None:
        self.compute = compute
        self.field = field  # If it is one of the batch's own arrays.

    @classmethod
    def of_field(cls, index: int) -> "HostTransform":
        return cls(lambda batch: batch.rows.fields[index], index)


class Batch:
    """Rows, and what has been worked out from them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._known: dict[HostTransform, Any] = {}

    def __getitem__(self, host_transform: HostTransform) -> Any:
        if host_transform not in self._known:
            self._known[host_transform] = host_transform.compute(self)
        return self._known[host_transform]


@dataclass
class Plan:
    """A finished trace: the tape, and what Python does around each run of it."""

    tape: _native.Tape
    digest: Any = field(default_factory=hashlib.sha256)  # Of all that is on the tape.
    inputs: list[tuple[str, HostTransform]] = field(default_factory=list)

    # By name: a place in the tape's logs, or a metric that Keras keeps.
    logs: dict[str, Any] = field(default_factory=dict)
    updates: list[Callable[[list[Array]], None]] = field(default_factory=list)
    exposed_batches: list[bool] = field(default_factory=list)  # Whether each value is one.

    output_types: Any = None  # Of a prediction: a nest with the dtype of each exposed value.
    row_shapes: Any = None  # Of the inputs, for the batch that was traced.

    expects_nan: bool = False
    pads_each_batch: bool = False

    @property
    def has_host_transform(self) -> bool:
        return any(host_transform.field is None for _, host_transform in self.inputs)

    def arrays(self, rows: Rows) -> list[Array]:
        """The tape's inputs."""
        batch = Batch(rows)
        return [to_array(batch[host_transform]) for _, host_transform in self.inputs]


class Recorder:
    def __init__(self, weights: Weights, sample: Rows, keras_version: str) -> None:
        self.weights = weights
        self.sample = Batch(sample)
        self.keras_version = keras_version
        self.plan = Plan(_native.Tape(weights.holder))
        self.problems: list[str] = []
        self.first_error: BaseException | None = None
        self.reached: set[int] = set()  # The ids of the variables that were read.
        self.log_count = 1  # The loss is the first.
        self.may_mix_rows = False
        self.hides_row_count = False
        self.eagerly: Callable[[], AbstractContextManager[None]] = lambda: recording(None)

    def write(self, method: str, *arguments: Any) -> Any:
        """Calls that method of the tape."""
        result = getattr(self.plan.tape, method)(*arguments)
        if method == "constant":
            self.plan.digest.update(arguments[0].tobytes())
            arguments = arguments[0].shape
        self.plan.digest.update(repr((method, arguments)).encode())
        return result

    def apply(self, function: str, operands: Sequence[tuple[str, int]], settings: Any) -> list[int]:
        return self.write("apply", function, to_json(settings), operands)

    def add_input(
        self, name: str, host_transform: HostTransform, dims: Sequence[int], dtype: str
    ) -> int:
        self.plan.inputs.append((name, host_transform))
        # The loader makes floats of pixels faster than the graph would.
        return self.write("input", dims, dtype.startswith(("int", "uint")) and dtype != "uint8")

    def log(self, method: str, *arguments: Any) -> int:
        """Returns the entry's place in the logs."""
        self.write(method, *arguments)
        self.log_count += 1
        return self.log_count - 1

    def expose(self, value: int, batched: bool) -> int:
        """Returns its place among what a step hands back."""
        self.write("expose", value)
        self.plan.exposed_batches.append(batched)
        return len(self.plan.exposed_batches) - 1

    def place(self, variable: Any) -> int:
        self.reached.add(id(variable))
        return self.weights.place(variable)

    def require_reached(self, trainable: Sequence[Any]) -> None:
        self.problems += [
            f"the trainable weight '{variable_name(weight)}' is never used; remove it, or freeze it"
            for weight in trainable
            if id(weight) not in self.reached
        ]

    def add_problem(self, subject: str, error: BaseException) -> None:
        self.first_error = self.first_error or error
        for line in describe(error):
            problem = f"{subject}: " + line.removeprefix(f"{subject}: ")
            if problem not in self.problems:
                self.problems.append(problem)


def describe(error: BaseException) -> list[str]:
    """A line for each cause. Frameworks wrap what they cannot convert in errors of their own."""
    # Keras raises an error again, as the same type, with the call's arguments added to its text.
    while error.__suppress_context__ and type(error.__context__) is type(error):
        error = error.__context__ or error
    if isinstance(error, InputError):
        return list(error.causes or [str(error)])
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, Refusal):
        cause = cause.__cause__ or cause.__context__
    if cause is not None:
        return [str(cause)]
    line = f"{type(error).__name__}: {textwrap.shorten(str(error), _LONGEST_CAUSE)}"
    # These are what a function from outside keras.ops makes of a stand-in.
    is_foreign = isinstance(error, TypeError | AttributeError)
    return [f"{line} (only keras.ops can be traced)" if is_foreign else line]


class _Active(threading.local):
    recorder: Recorder | None = None


_active = _Active()


def active() -> Recorder | None:
    """This thread's."""
    return _active.recorder


def current() -> Recorder:
    if _active.recorder is None:
        raise Refusal("a traced tensor was kept, and is used after tahr.fit has traced the model")
    return _active.recorder


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    before, _active.recorder = _active.recorder, recorder
    try:
        yield
    finally:
        _active.recorder = before
