"""An epoch's batches from a stream: on several processes, and from where a checkpoint left it."""

import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Array, OwnBatch, Rows, to_arrays
from .._engine import Tracer
from .._errors import InputError
from .._nests import leaves, map_leaves
from .._processes import check_same_data, gathered
from .._tracing.recorder import Plan
from .feeds import Batches, Feed, Reading, Steps, as_dataset, bound, naming_long_rows
from .learnable import Judge, warn
from .streams import Stream

MOST_SECONDS_OF_WINDING = 300


@dataclass
class _Position:
    """All that has been asked of a stream."""

    epochs: int = 0  # The epochs that have begun.
    is_in_epoch: bool = False
    iterators: int = 0
    taken: int = 0  # From the last iterator, or from all if the stream is one-shot.
    ends: list[int] = field(default_factory=list)  # The value of `taken` at each epoch's end.
    first_checksum: int | None = None  # The first batch's checksum.
    last_checksum: int | None = None
    # The largest batch of each shape. Its program is compiled for that, which affects rounding.
    most_rows: dict[str, int] = field(default_factory=dict)


def _checksum(rows: Rows | None, before: int = 0) -> int:
    for array in rows.fields if rows else ():
        if array.dtype.kind in "OT":
            before = zlib.crc32(repr(array.tolist()).encode(), before)
        else:
            before = zlib.crc32(np.ascontiguousarray(array).view("u1").data, before)
    return before


def borrowed(own: Rows | None) -> Rows:
    """A process with no rows takes another's, since it must compile the same step."""
    has_rows = gathered(own is not None)
    if not any(has_rows):
        raise InputError("the data has no batches")
    if all(has_rows) and own is not None:
        return own
    lender = has_rows.index(True)
    lent = gathered(own if own and lender == _native.rank() else None)[lender]
    assert lent is not None
    return own or lent


class StreamFeed(Feed):
    def __init__(self, reading: Reading, stream: Stream) -> None:
        super().__init__(reading)
        self.stream = stream
        self.before_batch: Callable[[], None] = lambda: None
        self._at = _Position()
        self._batches: Iterator[Any] | None = None
        self._last: Rows | None = None
        self._sample: Rows | None = None
        self._judge: Judge | None = None  # Until a batch shows that there is something to learn.
        self._verdict: str | None = None
        lengths = gathered(stream.length) if reading.is_sharded else [stream.length]
        self._length = None if None in lengths else max(filter(None, lengths), default=0)
        self._tracer: Tracer

    @property
    def length(self) -> int | None:
        return self._length

    def check_learnable(self, judge: Judge) -> None:
        """The model is judged now, and the rows when an epoch of them has been seen."""
        of_model = judge.verdict(Rows(self.sample().nest[0]))
        warn(of_model)
        self._verdict = None if of_model else judge.verdict(self.sample())
        self._judge = judge if self._verdict else None

    def _rows(self, batch: Any) -> Rows | None:
        rows: Rows | None
        if self.reading.is_for_own_step and any(x.size for x in leaves(to_arrays(batch))):
            rows = OwnBatch(batch)
        else:
            rows = None if batch is None else Rows.unpack(batch, self.reading.is_sharded)
        return rows and self.reading.weigh(rows).dense()

    def sample(self) -> Rows:
        if self._sample is None:
            own = None if self.stream.length == 0 else self._rows(self.stream.first())
            self._sample = borrowed(own) if self.reading.is_sharded else own
            if self._sample is None:
                raise InputError("the data has no batches")
        return self._sample

    def trace(self, tracer: Tracer) -> None:
        self._tracer, count = tracer, self.sample().count
        is_joint = self.reading.is_sharded and self.reading.use == "train"
        tracer.rows = sum(gathered(count)) if is_joint else count
        self._plan(self.sample(), "the first batch")

    def _plan(self, rows: Rows, name: str) -> tuple[Plan, list[Array]]:
        with naming_long_rows(rows, f"{name} of {self.reading.name}"):
            return self._tracer.plan(rows)

    def identity(self) -> Any:
        return {"kind": "a stream", "batches": self._length}

    def first(self) -> Batches:
        if self.reading.use != "train":
            return self._bound(self.sample(), "the first batch")
        joint = self._joint(self.sample(), "the first batch", compares_values=False)
        assert joint is not None
        return joint[0]

    def _bound(self, rows: Rows, name: str, batch_size: int = 0, joint_rows: int = 0) -> Batches:
        self._tracer.rows = joint_rows or rows.count
        plan, arrays = self._plan(rows, name)
        dataset = as_dataset(f"{name} of {self.reading.name}", plan, arrays)
        size, kind = batch_size or rows.count, f"{plan.rows} {dataset.fields()}"
        most = self._at.most_rows[kind] = max(size, self._at.most_rows.get(kind, 0))
        return bound(self.reading, self._tracer, plan, dataset, most)._replace(size=size)

    def _joint(
        self, rows: Rows | None, name: str, size: int = 0, compares_values: bool = True
    ) -> tuple[Batches, list[int]] | None:
        """A step's batches of that size, and each shard's rows. None if no process has any."""
        reading, count = self.reading, rows.count if rows else 0
        if reading.is_shared:
            summary = {"rows": count, "checksum": _checksum(rows) if compares_values else None}
            check_same_data(f"{name} of {reading.name}", gathered(summary))
        if not reading.is_sharded:
            return (self._bound(rows, name, size), []) if rows else None
        shapes = rows and [array.shape[1:] for array in self._plan(rows, name)[1]]
        counts, sizes, all_shapes = zip(*gathered((count, size or count, shapes)), strict=True)
        if not any(counts):
            return None
        if len({str(each) for each in all_shapes if each}) > 1:
            raise InputError(
                f"the rows in {name} of {reading.name} have other shapes on each process, "
                f"{list(all_shapes)}; pad them all to one length"
            )
        lent = rows if rows and all(counts) else borrowed(rows)
        return self._bound(lent, name, max(sizes), sum(counts)), list(counts)

    def _next(self) -> Rows | None:
        at = self._at
        self.before_batch()
        if self._batches is None:
            self._batches = iter(self.stream)
            at.iterators += 1
            if not self.stream.is_one_shot:
                at.taken, at.ends = 0, []
        if self.stream.is_one_shot or at.taken != self.stream.length:
            for batch in self._batches:
                at.taken += 1
                if (rows := self._rows(batch)) is None:
                    continue
                if at.taken == 1:
                    at.first_checksum = _checksum(rows)
                self._last = rows
                return rows
        # A tf.data.Dataset writes its cache only once it is read to its end.
        next(self._batches, None)
        self._batches = None
        return None

    def _begin_epoch(self) -> None:
        if self._at.is_in_epoch:
            return
        if self._at.epochs == 0 or self.reading.use != "train":
            self.stream.reset()
        self.stream.on_epoch_begin()
        self._at.epochs += 1
        self._at.is_in_epoch = True

    def _end_epoch(self) -> None:
        self._at.is_in_epoch = False
        self._at.ends.append(self._at.taken)
        self.stream.on_epoch_end()

    def _epoch(self, taken: int = 0) -> Iterator[Rows]:
        """The process's own batches, of which `taken` have been taken already."""
        steps = self.reading.steps and self.reading.steps * self.reading.accumulate
        while steps is None or taken < steps:
            # A stream that ended just as the last epoch did starts again.
            if (rows := self._next() or (None if taken else self._next())) is None:
                return
            taken += 1
            yield rows

    def training_steps(self, stepper: _native.Stepper) -> Iterator[Steps]:
        self._begin_epoch()
        own = self._epoch(stepper.batch * self.reading.accumulate)
        if self.reading.accumulate > 1:  # A generator may fill the same arrays again.
            own = (Rows(*map_leaves(np.copy, rows.nest)) for rows in own)
        while True:
            parts = list(islice(own, self.reading.accumulate))
            rows, size = (_joined(parts), parts[0].count) if parts else (None, 0)
            joint = self._joint(rows, f"batch {stepper.batch + 1}", size)
            if joint is None:
                break
            if self._judge and rows and self._judge.verdict(rows) != self._verdict:
                self._judge = None
            batches, shard_rows = joint
            feed = _native.StepFeed(stepper, batches.rows, batches.size, False, True, shard_rows)
            yield Steps(batches, feed, stepper.batch + 1)
        if stepper.batch < (self.reading.steps or 0):
            self._warn_of_end()
        if self._judge:
            self._judge = None
            warn(self._verdict)
        self._end_epoch()

    def scoring_batches(self) -> Iterator[tuple[Batches, int]]:
        self._batches = None
        self._begin_epoch()
        number = checksum = 0
        try:
            for number, rows in enumerate(self._epoch(), 1):
                checksum = _checksum(rows, checksum) if self.reading.is_shared else 0
                yield self._bound(rows, f"batch {number}"), 1
        finally:
            self._at.is_in_epoch = False
        if self.reading.is_shared:
            check_same_data(self.reading.name, gathered({"batches": number, "checksum": checksum}))
        if number < (self.reading.steps or 1) and not self.reading.is_sharded:
            self._warn_of_end()
        self._end_epoch()

    def position(self) -> Any:
        at = self._at
        at.last_checksum = _checksum(self._last)
        has_more = self._batches is not None and at.taken != self.stream.length
        # The first process's position is saved, and says nothing of another's shard.
        is_open = has_more or at.is_in_epoch or (self.reading.is_sharded and self.reading.steps)
        goes_on = self.stream.is_one_shot or bool(is_open and self.reading.use == "train")
        return asdict(at) | {"goes_on": goes_on, "origin": self.stream.origin}

    def wind(self, position: Any) -> Iterator[bool]:
        """Reads on to a saved position. After each epoch, yields whether the batches matched."""
        at, self.stream.origin = self._at, position.pop("origin")
        goes_on, wanted = position.pop("goes_on"), _Position(**position)
        stops = wanted.ends + [wanted.taken] * wanted.is_in_epoch if goes_on else []
        at.most_rows = wanted.most_rows
        is_compared = self.reading.use == "train" and not self.reading.is_sharded
        for _ in range(wanted.epochs - len(stops)):
            self._begin_epoch()
            # A data set may shuffle anew for each iterator.
            if not self.stream.is_one_shot and at.iterators < wanted.iterators - goes_on:
                self._next()
            self.restart_epoch()
            self._end_epoch()
            yield not is_compared or at.first_checksum == wanted.first_checksum
        is_same = bool(stops) and self._may_read_again(wanted)
        deadline = time.monotonic() + MOST_SECONDS_OF_WINDING
        for number, stop in enumerate(stops, 1):
            self._begin_epoch()
            while is_same and at.taken < stop:
                is_same = bool(self._next()) and time.monotonic() < deadline
                is_same &= at.first_checksum == wanted.first_checksum
            if number <= len(wanted.ends):
                self._end_epoch()
            yield is_same and _checksum(self._last) == wanted.last_checksum

    def _may_read_again(self, wanted: _Position) -> bool:
        if self.reading.is_sharded:
            return False
        if self.stream.is_one_shot and _checksum(self.sample()) != wanted.first_checksum:
            return False
        if _native.rank() == 0:
            warnings.warn(
                f"to resume in epoch {wanted.epochs}, the {wanted.taken} batches that "
                f"{self.reading.name} has given are read again",
                stacklevel=2,
            )
        return True

    def restart_epoch(self) -> None:
        if not self.stream.is_one_shot:
            self._batches, self._at.taken = None, 0
            self.stream.close()

    def close(self) -> None:
        self.stream.close()


def _joined(parts: list[Rows]) -> Rows:
    """The batches that one step accumulates."""
    if len(parts) == 1:
        return parts[0]
    if any(p.signature() != parts[0].signature() or p.count > parts[0].count for p in parts):
        raise InputError("distribute's accumulate needs batches of one shape")
    columns = zip(*(part.fields for part in parts), strict=True)
    return Rows(*map_leaves(lambda _: np.concatenate(next(columns)), parts[0].nest))
