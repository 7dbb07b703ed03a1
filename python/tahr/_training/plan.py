"""tahr.plan."""

from typing import Any

from .. import _native
from .._arguments import count
from .._data.carriers import preprocessing_of
from .._data.feeds import DEFAULT_BATCH_SIZE, Reading
from .._data.sources import make_feeds
from .._data.stream_feed import StreamFeed
from .._engine import Engine, Tracer
from .._errors import InputError, UnsupportedError
from .._keras.overrides import through_override
from .._keras.wrapping import wrap
from .._tracing.precision import is_mixed_where_large


class _Described(BaseException):
    """Ends a model's own fit, which would go on to use the history."""


def plan(
    model: Any, x: Any, y: Any = None, batch_size: int | None = None, sample_weight: Any = None
) -> str:
    """What `tahr summary --plan` prints, for the step that `tahr.fit` would take on the CPU.

    That is its kernels, its memory and its predicted speed-up on many cores. The data gives only
    the shapes, so one row will do. No weight changes.
    """

    def fit(model: Any, x: Any = None, y: Any = None, **arguments: Any) -> None:
        data = x, y, arguments.get("sample_weight")
        raise _Described(_describe(model, data, count("batch_size", arguments.get("batch_size"))))

    try:
        through_override(fit)(model, x, y, batch_size=batch_size, sample_weight=sample_weight)
    except _Described as described:
        return str(described)
    raise UnsupportedError(["the model's own fit does not call Keras's"])


def _describe(model: Any, data: tuple[Any, Any, Any], batch_size: int | None) -> str:
    live = wrap(model)
    if not live.is_compiled():
        raise InputError("call compile() on the model before tahr.plan")
    reading = Reading("the data", batch_size, use="check")
    with live.as_compiled():
        feed, _ = make_feeds(live, data, None, 0, (reading, reading), preprocessing_of(live))
        try:
            sample = feed.sample()
        finally:
            feed.close()
        live.build(sample, ("train",))
        problems = live.static_problems("train")
        engine = Engine(live, problems)
        if problems:
            raise UnsupportedError(problems)
        tracer = Tracer(live, engine, "train")
        is_batched = isinstance(feed, StreamFeed)
        tracer.rows = sample.count if is_batched else batch_size or DEFAULT_BATCH_SIZE
        step, _ = tracer.plan(sample)
    precision = "mixed_bfloat16" if is_mixed_where_large(model) else ""
    backend = _native.open_backend("cpu", precision, _native.count_threads(0), False, None)
    return tracer.program(step, tracer.rows).describe_training(backend)
