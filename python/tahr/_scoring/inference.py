"""tahr.evaluate and tahr.predict."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal, TypeVar

import numpy as np

from .. import _native
from .._arguments import capped_by_config, check_types, count, unknown_arguments
from .._arrays import Array
from .._data.carriers import preprocessing_of
from .._data.feeds import Feed, Reading, as_dataset
from .._data.sources import scoring_feed
from .._data.streams import Stream
from .._engine import (
    MOST_PROGRAMS,
    Engine,
    Placement,
    Tracer,
    keep,
    kept_by,
    renewed_engine,
    unchanged_engine,
)
from .._errors import Error, InputError, having_begun, refusing_to
from .._keras.hooks import Hooks
from .._keras.overrides import through_override
from .._keras.wrapping import wrap
from .._links import Mirror
from .._live import LiveModel
from .._nests import leaves, map_leaves
from .._tracing.recorder import Phase
from .passes import Evaluation, Prediction, nested, new_scorer
from .scores import variables_read_by

T = TypeVar("T")

_USUAL_PLACEMENT = Placement()


@through_override
def evaluate(
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    verbose: Literal["auto", 0, 1, 2] = "auto",
    sample_weight: Any = None,
    steps: int | None = None,
    callbacks: Sequence[Any] | None = None,
    return_dict: bool = False,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    **others: Any,
) -> Any:
    """As `model.evaluate`: the loss, or a list of it and the metrics, or all of them by name.

    The data may also be a path. `device`, `threads` and `precision` are as in `tahr.fit`.

    Raises:
        UnsupportedError: Listing all that Tahr cannot do.
        InputError: The data or an argument is wrong.
        Error: The loss is NaN.
    """
    live = wrap(model)
    if not live.is_compiled():
        raise InputError("call compile() on the model before tahr.evaluate")
    live.read_by_user = variables_read_by(callbacks)
    placement = _placement(device, threads, precision)
    feed = _feed(live, (x, y, sample_weight), batch_size, steps, "evaluate")
    logs = _run(live, "test", feed, placement, (callbacks, verbose, others), _evaluation)
    if math.isnan(logs.get("loss", 0)):
        if isinstance(x, Iterator | Stream):
            raise Error("the loss is NaN; tahr.predict names the row, if a prediction is the cause")
        # Predicting names the row, if a prediction is the cause.
        feed = _feed(live, (x, None, None), batch_size, steps, "predict")
        _run(live, "predict", feed, placement, (None, 0, {}), _prediction)
        raise Error(
            "the loss is NaN, though no prediction is; does it suit the labels and the output?"
        )
    return logs if return_dict else live.listed_scores(logs)


@through_override
def predict(
    model: Any,
    x: Any,
    batch_size: int | None = None,
    verbose: Literal["auto", 0, 1, 2] = "auto",
    steps: int | None = None,
    callbacks: Sequence[Any] | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    **others: Any,
) -> Any:
    """As `model.predict`: NumPy arrays, nested as the model's outputs are.

    The data may also be a path. `device`, `threads` and `precision` are as in `tahr.fit`.

    Raises:
        UnsupportedError: Listing all that Tahr cannot do.
        InputError: The data or an argument is wrong.
        Error: A prediction is NaN. The message names its row.
    """
    live = wrap(model)
    placement = _placement(device, threads, precision)
    is_plain = type(x) is np.ndarray and verbose == 0 and not (steps or callbacks or others)
    if is_plain and (outputs := _predicted_again(live, placement, x, batch_size)) is not None:
        return outputs
    feed = _feed(live, (x, None, None), batch_size, steps, "predict")
    batches = _run(live, "predict", feed, placement, (callbacks, verbose, others), _prediction)
    if is_plain and x.dtype != object and not preprocessing_of(live):
        _note_shape(live, feed, x, batch_size)
    if len(batches) == 1:
        return batches[0]
    columns = zip(*map(leaves, batches), strict=True)
    return map_leaves(lambda _: _joined(next(columns)), batches[0])


def _note_shape(live: LiveModel, feed: Feed, x: Array, batch_size: int | None) -> None:
    engine = kept_by(live.model).engines[False]
    if feed.length == 1 and len(engine.by_shape) < MOST_PROGRAMS:
        plan, program, *_ = feed.first()
        if not (plan.has_host_transform or plan.limits or plan.expects_nan or program.assigns):
            engine.by_shape[x.dtype, x.shape, batch_size] = plan, program


def _predicted_again(live: LiveModel, placement: Placement, x: Array, batch_size: Any) -> Any:
    """A fast path for an agent's loop. None unless a batch like this one was predicted before."""
    engine = unchanged_engine(live, placement, trains=False)
    known = engine and engine.by_shape.get((x.dtype, x.shape, batch_size))
    if not engine or not known or preprocessing_of(live):
        return None
    plan, program = known
    rows = _native.BoundDataset(program, as_dataset("the data", plan, [x] * len(plan.inputs)))
    rows.check()
    with engine.lock:
        Mirror(engine.weights.links).take()
        scorer = new_scorer(engine, _native.Sharing.REPEAT, live.seed())
        return nested(scorer.predict(rows, len(x), 1, bool, False), plan.output_types)


def _placement(device: str, threads: int | None, precision: str | None) -> Placement:
    if (device, threads, precision) == ("cpu", None, None):
        return _USUAL_PLACEMENT
    check_types(str, "a string", device=device, precision=precision or "")
    check_types(numbers.Integral | None, "a whole number", threads=threads)
    return Placement(device, precision or "", threads or 0)


def _feed(
    live: LiveModel, given: tuple[Any, Any, Any], batch_size: Any, steps: Any, use: str
) -> Feed:
    steps = capped_by_config(live, "steps_per_epoch", count("steps", steps))
    reading = Reading("the data", count("batch_size", batch_size), steps, use, seed=live.seed())
    return scoring_feed(live, given, reading, preprocessing_of(live))


def _evaluation(live: LiveModel, engine: Engine, hooks: Hooks, feed: Feed) -> dict[str, Any]:
    return Evaluation(live, engine, hooks, feed).run()


def _prediction(live: LiveModel, engine: Engine, hooks: Hooks, feed: Feed) -> list[Any]:
    return Prediction(live, engine, hooks, feed).run()


def _run(
    live: LiveModel,
    phase: Phase,
    feed: Feed,
    placement: Placement,
    given: tuple[Any, Any, dict[str, Any]],
    score: Callable[[LiveModel, Engine, Hooks, Feed], T],
) -> T:
    """`given` is the callbacks, `verbose`, and the arguments that Tahr does not know."""
    callbacks, verbose, others = given
    engine = unchanged_engine(live, placement, trains=False)
    problems = unknown_arguments(others)
    if engine is None or phase not in engine.phases:
        problems += live.static_problems(phase)
    # Under a launcher, the other processes may be waiting for this one.
    with closing(feed), _native.Busy(), refusing_to("run", problems):
        if engine is None:
            live.build(feed.sample(), (phase,))
            engine = renewed_engine(live, placement, False, [])
        with engine.lock:
            feed.trace(Tracer(live, engine, phase))
            keep(live, engine, placement)
            feed = feed.prepared()
            hooks = Hooks(live, Mirror(engine.weights.links), callbacks, verbose, feed.steps)
            with having_begun():
                return score(live, engine, hooks, feed)


def _joined(batches: Sequence[Array]) -> Array:
    shapes = sorted({batch.shape[1:] for batch in batches})
    if len(shapes) > 1:
        raise InputError(
            f"the batches' predictions have rows of shape {shapes[0]} and {shapes[1]}, and cannot "
            "be joined; pad the batches to one length, or predict each by itself"
        )
    return np.concatenate(batches)
