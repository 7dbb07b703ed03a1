"""An epoch's batches, from each kind of data."""

import json
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, Rows, to_arrays, to_json, to_native
from ._engine import Engine, Tracer
from ._errors import InputError
from ._learnable import Judge, class_count, warn
from ._live import LiveModel, Stream
from ._preprocessing import Settings, as_trained, columns_learned
from ._tracing.recorder import Plan

DEFAULT_BATCH_SIZE = 32
SAMPLE_ROWS = 2
OPEN_LENGTH = 64  # What is tried for an axis that the model leaves open.

# What Keras's look-ups make of arrays is worked out once, if it is no larger than this.
MOST_PREPARED_BYTES = 1 << 30
PREPARED_ROWS = 4096


@dataclass
class BatchRun:
    """The next so many batches of a sweep."""

    plan: Plan
    program: _native.Program
    sweep: _native.Sweep
    batches: int


@dataclass
class Reading:
    """How one data set is to be read."""

    name: str
    batch_size: int | None = None
    steps: int | None = None
    shuffle: bool = False
    class_weight: Mapping[int, float] | None = None
    weigh: Callable[[Rows], Rows] = lambda rows: rows  # By class_weight.
    use: str = "train"  # Or "validate", "evaluate" or "predict".


class Feed(ABC):
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.length: int | None = None  # In batches.

    @property
    def steps(self) -> int | None:
        return self.reading.steps or self.length

    @abstractmethod
    def sample(self) -> Rows: ...

    def trace(self, engine: Engine, tracer: Tracer) -> None:
        """Raises UnsupportedError."""
        self._engine = engine
        self._tracer = tracer

    @abstractmethod
    def prepare(self, allows_nan: bool) -> None:
        """Compiles. Raises InputError for a bad row, if the rows can be seen beforehand."""

    @abstractmethod
    def check_learnable(self, judge: Judge) -> None: ...

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def epoch(self) -> Iterator[BatchRun]: ...

    def close(self) -> None:  # noqa: B027
        pass

    def _warn_of_end(self) -> None:
        warnings.warn(
            f"{self.reading.name} ran out before the {self.reading.steps} steps that were asked "
            "for; a tf.data.Dataset may need .repeat()",
            stacklevel=2,
        )


def as_dataset(name: str, plan: Plan, arrays: list[Array]) -> _native.Dataset:
    names = [field for field, _ in plan.inputs]
    return _native.Dataset(name, names, list(map(to_native, arrays)), len(arrays))


def batch_size_for(reading: Reading, rows: int) -> int:
    by_steps = math.ceil(rows / reading.steps) if reading.steps else DEFAULT_BATCH_SIZE
    return min(rows, reading.batch_size or by_steps)


class DatasetFeed(Feed):
    """Rows that Tahr's own loader reads."""

    def __init__(self, reading: Reading, count: int) -> None:
        super().__init__(reading)
        self._batch_size = batch_size_for(reading, count)
        self.length = math.ceil(count / self._batch_size)
        self._sweep: _native.Sweep | None = None
        self._plan: Plan
        self._dataset: _native.Dataset

    def prepare(self, allows_nan: bool) -> None:
        if self._engine.spans_processes:
            own = {self.reading.name: self._dataset.fingerprint(), "batch_size": self._batch_size}
            _native.check_processes_agree(to_json(own))
        self._program = self._engine.program(self._plan, self._tracer.training, self._batch_size)
        if not allows_nan and not self._plan.expects_nan:
            self._program.check(self._dataset)

    def restart(self) -> None:
        self._sweep = None

    def epoch(self) -> Iterator[BatchRun]:
        if self._sweep is None or not self._sweep.batches_left or not self.reading.steps:
            self._sweep = self._engine.stepper.sweep(
                self._program, self._dataset, self._batch_size, self.reading.shuffle
            )
        left = self._sweep.batches_left
        if (self.reading.steps or 0) > left:
            self._warn_of_end()
        yield BatchRun(
            self._plan, self._program, self._sweep, min(left, self.reading.steps or left)
        )


class FileFeed(DatasetFeed):
    def __init__(self, reading: Reading, dataset: _native.Dataset, live: LiveModel) -> None:
        super().__init__(reading, len(dataset))
        if reading.class_weight:
            weights = to_json({str(label): w for label, w in reading.class_weight.items()})
            outputs = [[-1, *_known(shape)] for shape in live.output_shapes()]
            dataset = dataset.weighted_by_class(weights, outputs)
        self._dataset = dataset
        self._wanted = live.input_shapes()

    def check_learnable(self, judge: Judge) -> None:
        judge.check(self._dataset)

    def sample(self) -> Rows:
        fields = [np.zeros((SAMPLE_ROWS, *shape), dtype) for dtype, shape in self._dataset.fields()]
        inputs, targets = self._dataset.input_count(), self._dataset.target_count()
        for i, wanted in enumerate(self._wanted[:inputs]):
            # The loader supplies a channel axis at either end.
            if [n for n in wanted if n != 1] == [n for n in fields[i].shape[1:] if n != 1]:
                fields[i] = fields[i].reshape(SAMPLE_ROWS, *_known(wanted))
        parts = fields[:inputs], fields[inputs : inputs + targets], fields[inputs + targets :]
        x, y, weight = (part if len(part) > 1 else part[0] if part else None for part in parts)
        return Rows(x) if self.reading.use == "predict" else Rows(x, y, weight)

    def trace(self, engine: Engine, tracer: Tracer) -> None:
        super().trace(engine, tracer)
        self._plan = tracer.trace(self.sample(), takes_all_fields=True)
        if self._plan.has_host_transform:
            raise InputError("a model with look-up layers needs arrays or batches, not a path")


class ArrayFeed(DatasetFeed):
    def __init__(self, reading: Reading, rows: Rows) -> None:
        super().__init__(reading, rows.count)
        self._rows = reading.weigh(rows)
        self._in_batches: StreamFeed | None = None

    def check_learnable(self, judge: Judge) -> None:
        judge.check(self._rows)

    def sample(self) -> Rows:
        return self._rows[: self._batch_size].dense()

    def trace(self, engine: Engine, tracer: Tracer) -> None:
        super().trace(engine, tracer)
        self._plan, self._sampled = tracer.plan(self.sample())

    def prepare(self, allows_nan: bool) -> None:
        plan, rows = self._plan, self._rows
        size = sum(array.nbytes for array in self._sampled) * (self.length or 0)
        if (
            rows.is_sparse
            or plan.pads_each_batch
            or (plan.has_host_transform and size > MOST_PREPARED_BYTES)
        ):
            reading = Reading(self.reading.name, steps=self.reading.steps)
            self._in_batches = StreamFeed(reading, Stream(self._slices, self.length))
            self._in_batches.trace(self._engine, self._tracer)
            self._in_batches.prepare(allows_nan)
            return
        if plan.has_host_transform:
            starts = range(0, rows.count, PREPARED_ROWS)
            parts = [plan.arrays(rows[start : start + PREPARED_ROWS]) for start in starts]
            arrays = [np.concatenate(column) for column in zip(*parts, strict=True)]
        else:
            arrays = plan.arrays(rows)
        self._dataset = as_dataset(self.reading.name, plan, arrays)
        super().prepare(allows_nan)

    def _slices(self) -> Iterator[Any]:
        order = np.arange(self._rows.count)
        if self.reading.shuffle:
            np.random.default_rng([self._engine.seed, self._engine.holder.iterations]).shuffle(
                order
            )
        for start in range(0, len(order), self._batch_size):
            yield self._rows[order[start : start + self._batch_size]].nest

    def restart(self) -> None:
        super().restart()
        if self._in_batches:
            self._in_batches.restart()

    def epoch(self) -> Iterator[BatchRun]:
        return self._in_batches.epoch() if self._in_batches else super().epoch()


class StreamFeed(Feed):
    def __init__(self, reading: Reading, stream: Stream) -> None:
        super().__init__(reading)
        self.stream = stream
        self.length = stream.length
        self._batches: Iterator[Any] | None = None
        self._taken = 0
        self._sample: Rows | None = None
        self._allows_nan = False
        self._judge: Judge | None = None  # Until a batch shows that there is something to learn.
        self._verdict: str | None = None

    def check_learnable(self, judge: Judge) -> None:
        """The model is judged now, and the rows when an epoch of them has been seen."""
        of_model = judge.verdict(Rows(self.sample().nest[0]))
        warn(of_model)
        self._verdict = None if of_model else judge.verdict(self.sample())
        self._judge = judge if self._verdict else None

    def _rows(self, batch: Any) -> Rows:
        return self.reading.weigh(Rows.unpack(batch)).dense()

    def sample(self) -> Rows:
        self._sample = self._sample or self._rows(self.stream.first())
        return self._sample

    def trace(self, engine: Engine, tracer: Tracer) -> None:
        super().trace(engine, tracer)
        tracer.plan(self.sample())

    def prepare(self, allows_nan: bool) -> None:
        self._allows_nan = allows_nan
        self._stretch(self.sample(), "the first batch")

    def _stretch(self, rows: Rows | None, name: str) -> BatchRun | None:
        plan, arrays = self._tracer.plan(rows) if rows else (None, [])
        if self._engine.spans_processes:
            name = f"the shapes in {name} of {self.reading.name}"
            _native.check_processes_agree(to_json({name: str([a.shape for a in arrays])}))
        if plan is None or rows is None:
            return None
        program = self._engine.program(plan, self._tracer.training, rows.count)
        dataset = as_dataset(f"{name} of {self.reading.name}", plan, arrays)
        if not self._allows_nan and not plan.expects_nan:
            program.check(dataset)
        sweep = self._engine.stepper.sweep(program, dataset, rows.count, False)
        return BatchRun(plan, program, sweep, 1)

    def restart(self) -> None:
        self._batches = None
        self.stream.reset()

    def _next(self) -> Rows | None:
        if self._batches is None:
            self._batches, self._taken = iter(self.stream), 0
        if self._taken != self.stream.length:
            for batch in self._batches:
                self._taken += 1
                return self._rows(batch)
        # A tf.data.Dataset writes its cache only once it is read to its end.
        next(self._batches, None)
        self._batches = None
        return None

    def epoch(self) -> Iterator[BatchRun]:
        self.stream.on_epoch_begin()
        steps, step = self.reading.steps, 0
        while step != steps:
            # One that ended just as the last epoch did starts again.
            rows = self._next() or (None if step else self._next())
            step += 1
            stretch = self._stretch(rows, f"batch {step}")
            if stretch is None:
                if steps:
                    self._warn_of_end()
                break
            if self._judge and rows and self._judge.verdict(rows) != self._verdict:
                self._judge = None
            yield stretch
        if self._judge:
            self._judge = None
            warn(self._verdict)
        self.stream.on_epoch_end()

    def close(self) -> None:
        self.stream.close()


def zero_rows(spec: Any, axes: int | None = None) -> Array:
    """A sample with the type of a Keras tensor, and the shape of its first so many axes."""
    shape = [n or OPEN_LENGTH for n in tuple(spec.shape)[1:axes]]
    dtype = getattr(spec.dtype, "name", spec.dtype)
    if dtype == "string":
        return np.full((SAMPLE_ROWS, *shape), "a b", object)
    return np.zeros((SAMPLE_ROWS, *shape), dtype)


def _known(shape: tuple[int | None, ...]) -> list[int]:
    return [-1 if n is None else n for n in shape]


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def as_stream(source: Any, live: LiveModel, shuffle: bool) -> Stream | None:
    """None for arrays."""
    if isinstance(source, Stream):
        return source
    if stream := live.stream(source, shuffle):
        return stream
    if hasattr(source, "cardinality"):  # A tf.data.Dataset.
        length = int(source.cardinality())
        return Stream(lambda: iter(source), length if length >= 0 else None)
    is_array = hasattr(source, "__array__") or hasattr(source, "shape")
    if is_array or isinstance(source, Mapping | list | tuple):
        return None
    if not hasattr(source, "__iter__"):
        raise InputError(f"a {type(source).__name__} cannot be read as data")
    try:
        return Stream(lambda: iter(source), len(source))
    except TypeError:
        return Stream(lambda: iter(source))


def _is_trained_embedding(layer: Any) -> bool:
    """Weights that came without their optimizer show it by values that no draw gives."""
    drawn = getattr(layer, "embeddings_initializer", None)
    if drawn is None or not hasattr(drawn, "maxval") or not layer.weights:
        return False
    table = layer.get_weights()[0]
    return bool(table.min() < np.float32(drawn.minval) or table.max() > np.float32(drawn.maxval))


def _check_may_number_words(live: LiveModel, source: Any, words: list[str]) -> None:
    """New numbers would meet the rows of the Embedding that other words trained."""
    steps = getattr(getattr(live.model, "optimizer", None), "iterations", None)
    has_stepped = steps is not None and int(steps.numpy()) > 0
    is_trained = has_stepped or any(map(_is_trained_embedding, live.model._flatten_layers()))
    if is_trained and "[START]" not in words:  # Not imdb's.
        raise InputError(
            f"{source}: holds text, but the model was trained before, and has no vocabulary; load "
            "it from its .keras file, as Keras's load_weights brings none, or make a new model"
        )


def _facts_of(live: LiveModel) -> _native.ModelFacts:
    inputs, outputs = live.input_shapes(), live.output_shapes()
    tables = (getattr(layer, "input_dim", 0) for layer in live.model._flatten_layers())
    tokens = max(tables, default=0)
    # A model that does not state its inputs is taken to want ids if it has an Embedding.
    takes_integers = "int" in str(live.model.inputs[0].dtype) if inputs else tokens > 0
    return _native.ModelFacts(
        _known(inputs[0]) if len(inputs) == 1 else [],
        list(map(_known, outputs)),
        class_count(live),
        tokens,
        takes_integers,
    )


def file_feeds(
    live: LiveModel,
    source: Any,
    split: float,
    readings: tuple[Reading, Reading],
    settings: Settings,
) -> tuple[Feed, Feed | None]:
    """Reads as `settings` say, and adds to them what it learns."""
    train, held_out, text = _native.load_rows(
        os.fspath(source), split, to_json(settings), _facts_of(live)
    )
    learned = json.loads(text) or {}
    if "vocabulary" not in settings and "vocabulary" in learned:
        _check_may_number_words(live, source, learned["vocabulary"])
    settings.update(learned)
    held_out_feed = None if held_out is None else FileFeed(readings[1], held_out, live)
    return FileFeed(readings[0], train, live), held_out_feed


def make_feeds(
    live: LiveModel,
    given: tuple[Any, Any, Any],
    validation: Any,
    split: float,
    readings: tuple[Reading, Reading],
    settings: Settings,
) -> tuple[Feed, Feed | None]:
    """For training and for validation. `given` is x, y and sample_weight.

    `settings` is the model's preprocessing, and gets what is learned from the data.
    """
    x, y, weight = given
    split = split if validation is None else 0
    held_out: Feed | None = None
    train: Feed
    settings.update(columns_learned(x, settings))
    with _as_trained(x, y, settings, readings[0]) as (x, y):
        stream = _stream_in(live, (x, y, weight), readings[0])
        if is_path(x):
            train, held_out = file_feeds(live, x, split, readings, settings)
        elif stream:
            if split:
                raise InputError("validation_split needs arrays or a path, not a stream of batches")
            train = StreamFeed(readings[0], stream)
        else:
            rows = Rows(*map(to_arrays, (x, y, weight)))
            if split:
                whole, (rows, rest) = rows, rows.split(split)
                Judge(live).check_split(whole, split)
                held_out = ArrayFeed(readings[1], rest)
            train = ArrayFeed(readings[0], rows)

    if validation is None:
        return train, held_out
    if isinstance(validation, tuple | list) and len(validation) == 1:
        validation = validation[0]
    parts = validation if isinstance(validation, tuple | list) else (validation, None)
    if len(parts) not in (2, 3):
        raise InputError(f"expected (x, y) or (x, y, sample_weight), got {len(parts)} parts")
    weight = parts[2] if len(parts) == 3 else None
    return train, scoring_feed(live, (parts[0], parts[1], weight), readings[1], settings)


def scoring_feed(
    live: LiveModel, given: tuple[Any, Any, Any], reading: Reading, settings: Settings
) -> Feed:
    """For data that nothing is learned from. `given` is x, y and sample_weight."""
    x, y, weight = given
    with _as_trained(x, y, settings, reading) as (x, y):
        if stream := _stream_in(live, (x, y, weight), reading):
            return StreamFeed(reading, stream)
        if not is_path(x):
            return ArrayFeed(reading, Rows(*map(to_arrays, (x, y, weight))))
        path, facts = os.fspath(x), _facts_of(live)
        rows = _native.load_rows_to_score(path, reading.use, to_json(settings), facts)
        return FileFeed(reading, rows, live)


def _stream_in(live: LiveModel, given: tuple[Any, Any, Any], reading: Reading) -> Stream | None:
    """None for arrays and paths."""
    x, y, weight = given
    if x is None:
        raise InputError("there is no data: x is None")
    stream = None if is_path(x) else as_stream(x, live, reading.shuffle)
    if (stream or is_path(x)) and (y is not None or weight is not None):
        raise InputError("y and sample_weight go only with arrays; other data brings its own")
    return stream


def _as_trained(
    x: Any, y: Any, settings: Settings, reading: Reading
) -> AbstractContextManager[tuple[Any, Any]]:
    def tokenize(texts: list[str]) -> Array:
        return _native.tokens(to_json(settings), texts)

    return as_trained(
        x, y, settings, tokenize if "vocabulary" in settings else None, reading.use != "predict"
    )
