"""Batches that come one at a time."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import UnsupportedError


class Stream:
    """A source of batches, which starts a new iterator whenever the last has run out."""

    def __init__(self, start: Callable[[], Iterator[Any]], length: int | None = None) -> None:
        self.length = length
        self.is_one_shot = False  # Whether every iterator goes on where the last one stopped.
        self.captures: list[Any] = []  # The tensors that TensorFlow's runtime reads to make it.
        self.reads_variables = False  # If so, a batch that was made early may be out of date.
        self.origin = 0  # The optimizer's count of steps, if the order follows from it.
        self._start = start
        self._peeked: list[Any] = []
        self._rest: Iterator[Any] | None = None

    def first(self) -> Any:
        """The first batch, which is not used up. None if there is none."""
        if not self._peeked:
            self._rest = self._start()
            for batch in self._rest:
                self._peeked.append(batch)
                break
        return self._peeked[0] if self._peeked else None

    def __iter__(self) -> Iterator[Any]:
        rest, self._rest = self._rest, None
        peeked, self._peeked = self._peeked, []
        yield from peeked
        # Avoids `yield from`, which would close the user's generator with this one.
        for batch in self._start() if rest is None else rest:  # noqa: UP028
            yield batch

    def reset(self) -> None:
        """Call before training, and before each evaluation."""
        if self.reads_variables:
            self._peeked, self._rest = [], None

    def on_epoch_begin(self) -> None:
        pass

    def on_epoch_end(self) -> None:
        pass

    def close(self) -> None:
        """Drops what was read ahead. A new iterator may still be started."""


class _TfBatches:
    """Iterates over a tf.data.Dataset, and ends each used-up iterator on another thread.

    Ending an iterator joins its autotuning thread. That often misses its wake-up call, and sleeps
    on for up to as long as the iterator has lived. `del` would hold the GIL all that time, but an
    op that points the iterator at an empty dataset does not.
    """

    _SHORT_LIFE = 0.05  # In seconds. Waiting for such an iterator costs less than the op.

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    @functools.cached_property
    def _empty(self) -> Any:
        return self._dataset.take(0)

    def __call__(self) -> Iterator[Any]:
        start, iterator = time.monotonic(), iter(self._dataset)
        yield from iterator
        if time.monotonic() - start > self._SHORT_LIFE:
            operands = {
                "dataset": self._empty._variant_tensor,
                "iterator": iterator._iterator_resource,
            }
            restart = sys.modules["tensorflow"].raw_ops.MakeIterator
            threading.Thread(target=restart, kwargs=operands).start()


def stream_of(source: Any) -> Stream:
    """A Stream from a tf.data.Dataset, or anything else that can be iterated over."""
    if type(source).__name__ == "DistributedDatasetsFromFunction":
        raise UnsupportedError(["distribute_datasets_from_function is not supported"])
    # Tahr cuts each batch among the replicas itself.
    source = getattr(source, "_original_dataset", source)
    if hasattr(source, "cardinality"):
        length = int(source.cardinality())
        stream = Stream(_TfBatches(source), length if length >= 0 else None)
        functions = list(_functions_of(source))
        stream.captures = [tensor for f in functions for tensor in f.captured_inputs]
        # Leaves out the states of random generators, which are vectors of integers.
        stream.reads_variables = any(
            v.dtype.is_floating or v.shape.rank == 0 for f in functions for v in f.variables
        )
        return stream
    try:
        stream = Stream(lambda: iter(source), len(source))
    except (TypeError, OverflowError):
        stream = Stream(lambda: iter(source))
    stream.is_one_shot = isinstance(source, Iterator)
    return stream


def for_keras(source: Any) -> Any:
    """The source as Keras takes it: a generator again, with the batch that Tahr looked at."""
    return iter(source) if isinstance(source, Stream) else source


def _functions_of(dataset: Any) -> Iterator[Any]:
    yield from (wrapper.function for wrapper in dataset._functions())
    for source in dataset._inputs():
        yield from _functions_of(source)
