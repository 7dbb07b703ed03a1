"""An epoch's batches, as the steps of training and scoring take them."""

import json
import math
import warnings
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _native
from .._arrays import Array, Rows, to_native
from .._engine import Tracer
from .._errors import InputError, UnsupportedError
from .._nests import leaves
from .._processes import check_same_data, gathered
from .._tracing.limits import TooLong
from .._tracing.recorder import Plan
from .learnable import Judge

DEFAULT_BATCH_SIZE = 32
WHOLE = 2**62  # A batch size that takes all the rows.


class Batches(NamedTuple):
    """Rows, and the step that takes them `size` at a time."""

    plan: Plan
    program: _native.Program
    rows: _native.BoundDataset
    size: int


class Steps(NamedTuple):
    """What to train on until the epoch has taken `end` steps."""

    batches: Batches
    feed: _native.StepFeed
    end: int


@dataclass(slots=True)
class Reading:
    """How one data set is to be read."""

    name: str
    batch_size: int | None = None
    steps: int | None = None
    use: str = "train"  # Or "validate", "evaluate" or "predict".
    shuffle: bool = False
    seed: int = 0
    accumulate: int = 1  # The batches in a step.
    class_weight: Mapping[int, float] | None = None
    weigh: Callable[[Rows], Rows] = lambda rows: rows  # By class_weight.
    allows_nan: bool = False
    is_for_own_step: bool = False
    is_sharded: bool = False  # Each of several processes has rows of its own.

    @property
    def is_shared(self) -> bool:
        """Whether other processes must have the same rows."""
        return self.use in ("train", "validate") and not self.is_sharded and _native.size() > 1


class Feed(ABC):
    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    @property
    @abstractmethod
    def length(self) -> int | None:
        """The number of batches, if that is known."""

    @property
    def steps(self) -> int | None:
        length = self.length
        return self.reading.steps or (length and math.ceil(length / self.reading.accumulate))

    @abstractmethod
    def sample(self) -> Rows: ...

    @abstractmethod
    def trace(self, tracer: Tracer) -> None:
        """Traces the step, again whenever the model changes. Raises UnsupportedError."""

    def trace_other_sizes(self) -> None:  # noqa: B027
        """Traces the shorter batches that are known to come. Call after trace()."""

    def prepared(self) -> "Feed":
        """The feed that reads the rows from here on.

        Raises InputError for a bad row that it can see.
        """
        return self

    @abstractmethod
    def first(self) -> Batches: ...

    @abstractmethod
    def identity(self) -> Any:
        """What tells these rows from others."""

    @abstractmethod
    def check_learnable(self, judge: Judge) -> None: ...

    @abstractmethod
    def training_steps(self, stepper: _native.Stepper) -> Iterator[Steps]:
        """The steps that are left of the stepper's epoch."""

    @abstractmethod
    def scoring_batches(self) -> Iterator[tuple[Batches, int]]:
        """One pass from the start. Each Batches comes with how many of its batches to score."""

    def position(self) -> Any:
        """What a checkpoint must hold besides the count of steps."""
        return None

    def close(self) -> None:  # noqa: B027
        pass

    def _warn_of_end(self) -> None:
        name, steps = self.reading.name, self.reading.steps
        warnings.warn(
            f"{name} ran out before the {steps} steps that were asked for; a tf.data.Dataset may "
            "need .repeat()"
            if steps
            else f"{name} is used up, so its scores are 0; a generator can be read only once",
            stacklevel=2,
        )


@contextmanager
def naming_long_rows(rows: Rows, name: str) -> Iterator[None]:
    """Puts it down to the data if tracing finds that its sequences outrun a table of positions."""
    try:
        yield
    except UnsupportedError as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, TooLong):
            cause = cause.__cause__ or cause.__context__
        inputs = [x for x in leaves(rows.nest[0]) if cause and x.shape[1:2] == (cause.wanted,)]
        if cause is None or not inputs:
            raise
        # Padding need not be 0 in the tokens, but it is in their mask.
        reaching = (sorted(set(x[:, cause.length :].nonzero()[0])) for x in inputs)
        long = min(filter(None, reaching), key=len, default=None)
        which = f"row {long[0]} of {name} is too long" if long else f"{name} is padded too far"
        raise InputError(
            f"{which}: the rows have {cause.wanted} positions, and {cause.subject} has only "
            f"{cause.length}; cut them to that length"
        ) from None


def as_dataset(name: str, plan: Plan, arrays: list[Array]) -> _native.Dataset:
    names = [field for field, _ in plan.inputs]
    return _native.Dataset(name, names, list(map(to_native, arrays)), len(arrays))


def bound(
    reading: Reading, tracer: Tracer, plan: Plan, dataset: _native.Dataset, batch_size: int
) -> Batches:
    """Raises InputError for a bad row."""
    if plan.rows and reading.accumulate > 1:
        raise InputError("distribute's accumulate cannot be used where the rows of a batch mix")
    program = tracer.program(plan, batch_size)
    rows = _native.BoundDataset(program, dataset)
    if not reading.allows_nan and not plan.expects_nan:
        rows.check()
    if plan.limits:
        plan.check_rows(dataset, dataset.name())
    return Batches(plan, program, rows, batch_size)


class DatasetFeed(Feed):
    """Rows that Tahr's own loader reads. An empty shard holds another shard's rows, unread."""

    def __init__(self, reading: Reading, count: int) -> None:
        super().__init__(reading)
        self._count = count
        self._shard_rows = gathered(count) if reading.is_sharded else []
        self._most_rows = max(self._shard_rows, default=count)
        self._batches: Batches | None = None
        self._steps: _native.StepFeed | None = None
        self._tracer: Tracer
        self._plan: Plan

    @property
    def batch_size(self) -> int:
        rows, reading = self._most_rows, self.reading
        by_steps = math.ceil(rows / reading.steps) if reading.steps else DEFAULT_BATCH_SIZE
        return min(rows, reading.batch_size or by_steps)

    @property
    def length(self) -> int:
        return math.ceil(self._most_rows / self.batch_size)

    def take_share_of_batch(self, replicas: int, is_watched: bool) -> None:
        """Scores one replica's share at a time, as the command line's validation does.

        That needs less memory, and changes only rounding.
        """
        if self.reading.is_sharded or any(gathered(is_watched)) or self._plan.exposed_batches:
            return
        if self._plan.mixes_rows:
            return
        if not _native.Program(self._plan.tape, False, self.batch_size).depends_on_batch_size():
            self.reading.batch_size = math.ceil(self.batch_size / replicas)

    @abstractmethod
    def _read(self) -> _native.Dataset:
        """The rows as a data set, with a field for each of the plan's inputs."""

    def trace(self, tracer: Tracer) -> None:
        self._tracer, self._batches, self._steps = tracer, None, None
        self._by_rows: dict[int, Batches] = {}
        tracer.rows = self._rows_in(0)

    def _rows_in(self, batch: int) -> int:
        """The rows of that batch, over all the processes that share the step."""
        size, is_joint = self.batch_size, self._shard_rows and self.reading.use == "train"
        counts = self._shard_rows if is_joint else [self._count or size]
        return sum(max(0, min(size, count - batch * size)) for count in counts)

    def _for_rows(self, rows: int, dataset: _native.Dataset) -> Batches:
        """The Batches for a shorter batch than the first, if the plan serves only one size."""
        if rows not in self._by_rows:
            plan = self._tracer.resized(self._plan, rows)
            self._by_rows[rows] = bound(self.reading, self._tracer, plan, dataset, self.batch_size)
        return self._by_rows[rows]

    def trace_other_sizes(self) -> None:
        if self._plan.rows and not self.reading.steps:
            last = math.ceil((self._count or 1) / self.batch_size) - 1
            is_joint = self._shard_rows and self.reading.use == "train"
            for rows in sorted(set(map(self._rows_in, range(self.length) if is_joint else [last]))):
                self._tracer.resized(self._plan, rows)

    def first(self) -> Batches:
        if self._batches is None or self._batches.size != self.batch_size:
            self._dataset = self._read()
            if self.reading.is_shared:
                check_same_data(self.reading.name, gathered(self.identity()))
            self._batches = bound(
                self.reading, self._tracer, self._plan, self._dataset, self.batch_size
            )
        return self._batches

    def identity(self) -> Any:
        own = json.loads(self._dataset.fingerprint())
        return gathered(own if self._count else None) if self.reading.is_sharded else own

    def training_steps(self, stepper: _native.Stepper) -> Iterator[Steps]:
        # As in Keras, an epoch goes on where the last stopped, and ends if the rows do.
        in_sweep = math.ceil(self.length / self.reading.accumulate)
        left = in_sweep - (stepper.steps - stepper.batch) % in_sweep
        if (self.reading.steps or 0) > left:
            self._warn_of_end()
        end = min(left, self.reading.steps or left)
        self._steps = None  # A callback may have changed the rows that it has read ahead.
        while stepper.batch < end:
            batches, stop = self.first(), end
            if batches.plan.rows and self._rows_in(self.length - 1) != batches.plan.rows:
                now = stepper.steps % in_sweep
                rows = self._rows_in(now)
                alike = bisect_left(
                    range(now, in_sweep), True, key=lambda b: self._rows_in(b) < rows
                )
                stop = min(end, stepper.batch + alike)
                if rows != batches.plan.rows:
                    batches = self._for_rows(rows, self._dataset)
                self._steps = None  # It may have read ahead, into another's steps.
            self._steps = self._steps or _native.StepFeed(
                stepper, batches.rows, batches.size, self.reading.shuffle, False, self._shard_rows
            )
            yield Steps(batches, self._steps, stop)

    def scoring_batches(self) -> Iterator[tuple[Batches, int]]:
        batches, steps = self.first(), self.reading.steps
        if steps and steps > self.length:
            self._warn_of_end()
        own = math.ceil(self._count / batches.size)
        count, (full, left) = min(own, steps or own), divmod(self._count, batches.size)
        if not batches.plan.rows or count <= full or left == batches.plan.rows:
            yield batches, count
            return
        yield batches, full
        yield self._for_rows(left, _native.last_rows(self._dataset, left)), 1
