"""Turns a compiled model and its feeds into a stepper that is ready for its first step."""

from typing import Any

from .. import _native
from .._arrays import to_json
from .._data.feeds import Feed
from .._data.learnable import warn
from .._engine import Engine, Tracer, renewed_engine, unchanged_engine
from .._errors import UnsupportedError
from .._keras.strategies import strategy_of, strategy_scope
from .._live import LiveModel
from .._processes import gathered
from .._tracing.recorder import Phase
from .arguments import FitSetup

Feeds = tuple[Feed, Feed | None]

_OF_TAHRS_OPTIMIZERS = {
    "accumulate": "gradient_accumulation_steps",
    "scale_learning_rate": "the larger rate",
    "warmup_epochs": "a schedule",
}


def engine_for(
    live: LiveModel, feeds: Feeds, setup: FitSetup, is_new: bool, backend: Any = None
) -> Engine:
    """Builds the model, and adds to the setup's problems those that show without tracing."""
    engine = None if is_new else unchanged_engine(live, setup.placement, trains=True)
    if all(gathered(engine is not None)) and engine:
        if feeds[1] is not None and "test" not in engine.phases:
            setup.problems += live.static_problems("test")
        return engine
    phases: tuple[Phase, ...] = ("train", "test") if feeds[1] else ("train",)
    setup.problems += live.static_problems(*phases)
    sample = feeds[0].sample()
    try:
        with strategy_scope(strategy_of(live.model)):
            live.build(sample, phases)
    except NotImplementedError:
        if not setup.problems:
            raise
        raise UnsupportedError(setup.problems) from None  # Such a model may well have no call().
    if live.runs_own_step("train"):
        keys = setup.recipe["distribute"]
        setup.problems += [
            f"distribute's {key} is for Tahr's optimizers; give a step's own optimizer {instead}"
            for key, instead in _OF_TAHRS_OPTIMIZERS.items()
            if keys.get(key, False) not in ((False, 1) if key == "accumulate" else (False,))
        ]
    elif not setup.problems and not live.trainable_variables():
        warn("the model has no trainable weights")
    return renewed_engine(live, setup.placement, True, setup.problems, backend, is_new)


def start(
    engine: Engine, feeds: Feeds, setup: FitSetup, files: _native.RunFiles | None = None
) -> _native.Stepper:
    """Settles the number of replicas, and what follows from it."""
    reading, placement = feeds[0].reading, setup.placement
    stepper = _native.Stepper(
        engine.holder,
        engine.backend,
        to_json(setup.recipe),
        placement.seed,
        engine.threads,
        reading.is_sharded,
        reading.allows_nan,
        files,
    )
    reading.accumulate = stepper.accumulate
    if "batch_size_per_replica" in setup.recipe:
        for feed in filter(None, feeds):
            feed.reading.batch_size = feed.reading.batch_size or stepper.batch_size
    return stepper


def trace(live: LiveModel, engine: Engine, feeds: Feeds, problems: list[str]) -> None:
    """Traces the steps. Raises UnsupportedError with `problems` and any that tracing finds."""
    cause = None
    for feed in filter(None, feeds):
        try:
            feed.trace(Tracer(live, engine, "train" if feed is feeds[0] else "test"))
            feed.trace_other_sizes()
        except UnsupportedError as error:
            cause = cause or error.__cause__
            problems += [line for line in error.problems if line not in problems]
        except Exception:
            if not problems:
                raise
    if problems:
        raise UnsupportedError(problems) from cause
    with strategy_scope(strategy_of(live.model)):
        engine.link_optimizer(live)
