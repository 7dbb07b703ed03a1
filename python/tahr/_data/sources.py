"""Each kind of data that a user may give, as a feed of batches."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Array, Rows, to_json
from .._engine import Tracer
from .._errors import InputError
from .._live import LiveModel
from .._processes import gathered
from .._tracing.built_in import has_own_method
from .._tracing.replay import ROWS as ROWS_CHECKED
from .feeds import DatasetFeed, Feed, Reading, as_dataset, naming_long_rows
from .learnable import Judge, class_count
from .preprocessing import Preprocessing, as_trained, column_names, columns_learned
from .stream_feed import StreamFeed, borrowed
from .streams import Stream, stream_of

SAMPLE_ROWS = 2
OPEN_LENGTH = 64  # What is tried for an axis that the model leaves open.

# Keras's look-up layers run over arrays only once, if their results are no larger than this.
MOST_PREPARED_BYTES = 1 << 30
PREPARED_ROWS = 4096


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
        count = min(ROWS_CHECKED, len(self._dataset))
        fields = [np.ones((count, *shape), dtype) for dtype, shape in self._dataset.fields()]
        with np.errstate(invalid="ignore"):  # Sample weights, which come last, stay ones.
            for field, first in zip(fields, self._dataset.first_rows(count), strict=False):
                # They come as float32, which may round the largest int32 up.
                field[...] = first.clip(max=2**31 - 128) if field.dtype == np.int64 else first
        inputs, targets = self._dataset.input_count(), self._dataset.target_count()
        for i, wanted in enumerate(self._wanted[:inputs]):
            # The loader supplies a channel axis at either end.
            if [n for n in wanted if n != 1] == [n for n in fields[i].shape[1:] if n != 1]:
                fields[i] = fields[i].reshape(count, *_known(wanted))
        parts = fields[:inputs], fields[inputs : inputs + targets], fields[inputs + targets :]
        x, y, weight = (part if len(part) > 1 else part[0] if part else None for part in parts)
        return Rows(x) if self.reading.use == "predict" else Rows(x, y, weight)

    def trace(self, tracer: Tracer) -> None:
        super().trace(tracer)
        self._plan = tracer.trace(self.sample(), takes_all_fields=True)
        if self._plan.has_host_transform:
            raise InputError(
                "a model with look-up layers, or with a number as the seed of keras.random, needs "
                "arrays or batches, not a path"
            )

    def _read(self) -> _native.Dataset:
        return self._dataset


class ArrayFeed(DatasetFeed):
    def __init__(self, reading: Reading, rows: Rows | None) -> None:
        """Only a shard may have no rows."""
        super().__init__(reading, rows.count if rows else 0)
        if reading.is_sharded or rows is None:
            lent = borrowed(rows and rows[: self.batch_size].dense())
            rows = rows or lent
        self.rows = reading.weigh(rows)

    def check_learnable(self, judge: Judge) -> None:
        judge.check(self.rows)

    def sample(self) -> Rows:
        size = self.batch_size
        return (self.rows[:size] if size < self.rows.count else self.rows).dense()

    def trace(self, tracer: Tracer) -> None:
        super().trace(tracer)
        with naming_long_rows(self.rows, self.reading.name):
            self._plan, self._sampled = tracer.plan(self.sample())

    def prepared(self) -> Feed:
        if not self.rows.is_sparse and not self._plan.has_host_transform:
            return self
        size = sum(array[:1].nbytes for array in self._sampled) * self._most_rows
        is_batchwise = (
            self.rows.is_sparse or self._plan.has_batchwise_inputs or size > MOST_PREPARED_BYTES
        )
        if not any(gathered(is_batchwise) if self.reading.is_sharded else [is_batchwise]):
            return self
        seed = self.reading.seed if self.reading.shuffle else None
        stream = _Slices(self.rows, self._count, self.batch_size, seed)
        stream.origin = 0 if seed is None else self._tracer.engine.holder.iterations
        feed = StreamFeed(replace(self.reading, weigh=lambda rows: rows), stream)
        feed.trace(self._tracer)
        return feed

    def _read(self) -> _native.Dataset:
        plan, rows = self._plan, self.rows
        if rows.count <= self.batch_size:
            arrays = self._sampled
        elif plan.has_host_transform:
            starts = range(0, rows.count, PREPARED_ROWS)
            parts = [plan.arrays(rows[start : start + PREPARED_ROWS]) for start in starts]
            arrays = [np.concatenate(column) for column in zip(*parts, strict=True)]
        else:
            arrays = plan.arrays(rows)
        return as_dataset(self.reading.name, plan, arrays)


class _Slices(Stream):
    """Arrays that are made dense, or run through Keras's layers, a batch at a time."""

    def __init__(self, rows: Rows, count: int, size: int, seed: int | None) -> None:
        super().__init__(self._batches, -(-count // size))
        self._rows = rows
        self._count = count
        self._size = size
        self._seed = seed
        self._sweeps = 0

    def first(self) -> Any:
        return self._rows[: self._size].nest

    def _batches(self) -> Iterator[Any]:
        order = np.arange(self._count)
        if self._seed is not None:
            steps = self.origin + self._sweeps * (self.length or 0)
            np.random.default_rng([self._seed, steps]).shuffle(order)
            self._sweeps += 1
        for start in range(0, self._count, self._size):
            yield self._rows[order[start : start + self._size]].nest


def zero_rows(spec: Any, axes: int | None = None) -> Array:
    """A sample with the type of a Keras tensor, and the shape of its first `axes` axes."""
    shape = [n or OPEN_LENGTH for n in tuple(spec.shape)[1:axes]]
    dtype = getattr(spec.dtype, "name", spec.dtype)
    if dtype == "string":
        return np.full((SAMPLE_ROWS, *shape), "a b", object)
    return np.zeros((SAMPLE_ROWS, *shape), dtype)


def _known(shape: tuple[int | None, ...]) -> list[int]:
    return [-1 if n is None else n for n in shape]


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def nothing_like(kind: str) -> Any:
    """A shard with no rows, for a process that was given no data where others were."""
    return Stream(lambda: iter(()), 0) if kind == "a stream" else (np.zeros(0), None)


def rereadable(source: Any) -> Any:
    """A generator as a stream, so that Keras can still have the batch that Tahr looks at."""
    is_generator = isinstance(source, Iterator) and not hasattr(source, "__getitem__")
    return stream_of(source) if is_generator else source


def as_stream(source: Any, live: LiveModel, shuffle: bool) -> Stream | None:
    """The source as a Stream, or None for arrays."""
    if isinstance(source, Stream):
        return source
    if isinstance(source, np.ndarray):
        return None
    if stream := live.stream(source, shuffle):
        return stream
    is_array = hasattr(source, "__array__") or hasattr(source, "shape")
    if not hasattr(source, "cardinality") and (
        is_array or isinstance(source, Mapping | list | tuple)
    ):
        return None
    if not hasattr(source, "__iter__"):
        raise InputError(f"a {type(source).__name__} cannot be read as data")
    return stream_of(source)


def _is_trained_embedding(layer: Any) -> bool:
    """Whether an Embedding is trained, as values that no initializer draws show."""
    drawn = getattr(layer, "embeddings_initializer", None)
    if drawn is None or not hasattr(drawn, "maxval") or not layer.weights:
        return False
    table = layer.get_weights()[0]
    return bool(table.min() < np.float32(drawn.minval) or table.max() > np.float32(drawn.maxval))


def _check_may_number_words(live: LiveModel, source: Any, words: list[str]) -> None:
    """Refuses to number words anew for an Embedding whose rows other words have trained."""
    steps = getattr(getattr(live.model, "optimizer", None), "iterations", None)
    has_stepped = steps is not None and int(steps.numpy()) > 0
    is_trained = has_stepped or any(map(_is_trained_embedding, live.model._flatten_layers()))
    if is_trained and "[START]" not in words:  # imdb's words have "[START]".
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
    settings: Preprocessing,
) -> tuple[Feed, Feed | None]:
    """Reads as `settings` say, and adds to them what it learns."""
    train, held_out, text = _native.load_rows(
        os.fspath(source), split, to_json(settings), _facts_of(live)
    )
    learned = json.loads(text) or {}
    if "vocabulary" not in settings and "vocabulary" in learned:
        _check_may_number_words(live, source, learned["vocabulary"])
    settings.update(learned)
    if readings[0].is_sharded:
        _native.check_processes_agree(to_json({"what was learned from the file": settings}))
    held_out_feed = None if held_out is None else FileFeed(readings[1], held_out, live)
    return FileFeed(readings[0], train, live), held_out_feed


def make_feeds(
    live: LiveModel,
    given: tuple[Any, Any, Any],
    validation: Any,
    split: float,
    readings: tuple[Reading, Reading],
    settings: Preprocessing,
) -> tuple[Feed, Feed | None]:
    """The feeds for training and validation. `given` is x, y and sample_weight.

    `settings` is the model's preprocessing, and gets what is learned from the data.
    """
    x, y, weight = given
    split = split if validation is None else 0
    if isinstance(validation, tuple | list) and not validation:  # As tf-keras takes it.
        validation = None
    held_out: Feed | None = None
    train: Feed
    if column_names(x):
        takes_numbers = len(live.input_shapes()) == 1 and "string" not in str(
            live.model.inputs[0].dtype
        )
        # Each process would describe its own rows in another way.
        facts = _facts_of(live) if takes_numbers and not readings[0].is_sharded else None
        settings.update(columns_learned(x, y, settings, facts, split))
    with _as_trained(x, y, settings, readings[0]) as (x, y):
        stream = _stream_in(live, (x, y, weight), readings[0])
        if is_path(x):
            train, held_out = file_feeds(live, x, split, readings, settings)
        elif stream:
            if split:
                raise InputError("validation_split needs arrays or a path, not a stream of batches")
            train = StreamFeed(readings[0], stream)
        else:
            is_sharded = readings[0].is_sharded
            rows = Rows.unpack((x, y, weight), is_sharded)
            if split:
                if rows and not is_sharded:
                    Judge(live).check_split(rows, split)
                rows, rest = rows.split(split, is_sharded) if rows else (None, None)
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
    live: LiveModel, given: tuple[Any, Any, Any], reading: Reading, settings: Preprocessing
) -> Feed:
    """A feed of data that nothing is learned from. `given` is x, y and sample_weight."""
    x, y, weight = given
    if not settings and isinstance(x, np.ndarray):
        return ArrayFeed(reading, Rows.unpack(given, reading.is_sharded))
    with _as_trained(x, y, settings, reading) as (x, y):
        if stream := _stream_in(live, (x, y, weight), reading):
            return StreamFeed(reading, stream)
        if not is_path(x):
            return ArrayFeed(reading, Rows.unpack((x, y, weight), reading.is_sharded))
        path, facts = os.fspath(x), _facts_of(live)
        rows = _native.load_rows_to_score(path, reading.use, to_json(settings), facts)
        return FileFeed(reading, rows, live)


def _stream_in(live: LiveModel, given: tuple[Any, Any, Any], reading: Reading) -> Stream | None:
    """The given data as a Stream, or None for arrays and paths."""
    x, y, weight = given
    if x is None:
        raise InputError("there is no data: x is None")
    stream = None if is_path(x) else as_stream(x, live, reading.shuffle)
    if (stream or is_path(x)) and (y is not None or weight is not None):
        raise InputError("y and sample_weight go only with arrays; other data brings its own")
    if stream:
        phase = {"train": "train", "predict": "predict"}.get(reading.use, "test")
        reading.is_for_own_step = has_own_method(live.model, f"{phase}_step")
    return stream


def _as_trained(
    x: Any, y: Any, settings: Preprocessing, reading: Reading
) -> AbstractContextManager[tuple[Any, Any]]:
    def tokenize(texts: list[str]) -> Array:
        return _native.tokens(to_json(settings), texts)

    return as_trained(
        x, y, settings, tokenize if "vocabulary" in settings else None, reading.use != "predict"
    )
