"""tahr.fit."""

import inspect
import os
import warnings
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

from .. import _native
from .._data.carriers import preprocessing_of, set_preprocessing
from .._data.feeds import WHOLE, DatasetFeed
from .._data.learnable import Judge
from .._data.sources import ArrayFeed, make_feeds, rereadable, scoring_feed
from .._data.stream_feed import StreamFeed
from .._data.streams import for_keras
from .._engine import Engine, keep
from .._errors import InputError, UnsupportedError, having_begun
from .._keras.hooks import Hooks
from .._keras.overrides import keras_method, through_override
from .._keras.wrapping import wrap
from .._links import Mirror
from .._live import LiveModel
from .._processes import gathered, stopping_the_others
from .._scoring.scores import variables_read_by
from .arguments import FitSetup, resolve_arguments
from .loop import Loop
from .run_folder import RunFolder, claimed
from .startup import Feeds, engine_for, start, trace


@through_override
def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: Literal["auto", 0, 1, 2] = "auto",
    callbacks: Sequence[Any] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool = True,
    class_weight: Mapping[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | Container[int] = 1,
    *,
    device: str = "cpu",
    precision: str | None = None,
    threads: int | None = None,
    seed: int | None = None,
    replicas: int | None = None,
    strategy: str = "sync",
    distribute: Mapping[str, Any] | None = None,
    batch_size_per_replica: int | None = None,
    sharded: bool = False,
    timeout: float = 300,
    run_dir: str | os.PathLike[str] | None = None,
    resume: bool = False,
    checkpoint_every: int | None = None,
    time_limit: float | None = None,
    profile: bool = False,
    fallback: bool = False,
    **others: Any,
) -> Any:
    """Trains a compiled Keras model in place, as `model.fit` would, and returns its History.

    The arguments up to `validation_freq` are those of `model.fit`. The data may also be a path.

    Args:
        device: As the command line's `--device`.
        precision: As the command line's `--precision`.
        threads: For each process. By default, its part of the cores.
        seed: Of shuffling and dropout. By default that of `keras.utils.set_random_seed`, or 0.
        replicas: The shares of each batch. By default, one for each process or device.
        strategy: "sync", "sma", "pair" or "adaptive".
        distribute: The keys of a recipe's `distribute`, such as `warmup_epochs`.
        batch_size_per_replica: In place of `batch_size`.
        sharded: Each process has its own part of the rows, and a step takes a batch from each.
        timeout: The seconds to wait for a silent process.
        run_dir: A folder for the model, its history, its report and its checkpoints.
        resume: Go on from the folder's newest checkpoint, or start if it has none.
        checkpoint_every: In steps. By default at an epoch's end after 30 s, and every 10 minutes.
        time_limit: In seconds. The run then saves and returns, with `history.interrupted` set.
        profile: Write `trace.json` and `profile.sqlite` to the folder.
        fallback: If Tahr cannot train the model, warn and call `model.fit`.

    Raises:
        UnsupportedError: Before anything is changed, listing all that Tahr cannot do.
        InputError: The data or an argument is wrong.
        Error: The run has failed, as when its loss turns NaN.
    """
    x, validation_data = rereadable(x), rereadable(validation_data)
    given = dict(locals())
    live = wrap(model)
    if not live.is_compiled():
        raise InputError("call compile() on the model before tahr.fit")
    setup = resolve_arguments(live, given)
    live.read_by_user = frozenset().union(*gathered(variables_read_by(callbacks)))
    with stopping_the_others(), live.as_compiled(), ExitStack() as stack:
        folder = None if given["run_dir"] is None else stack.enter_context(claimed(model, given))
        preprocessing = preprocessing_of(live)
        try:
            data, held_out = (x, y, sample_weight), given["validation_data"]
            feeds = make_feeds(
                live, data, held_out, validation_split, setup.readings, preprocessing
            )
            for feed in filter(None, feeds):
                stack.callback(feed.close)
            # A profile needs new programs, and a checkpoint may have other replicas.
            engine = engine_for(live, feeds, setup, is_new=folder is not None)
            stepper = start(engine, feeds, setup, folder.files if folder else None)
            trace(live, engine, feeds, setup.problems)
        except UnsupportedError as error:
            if not fallback or _native.size() > 1:
                raise
            return _fall_back(model, given, error, folder)
        set_preprocessing(live, preprocessing)
        keep(live, engine, setup.placement)
        loop = _loop(live, engine, stepper, feeds, setup, given)
        stack.callback(_put_away, loop, given["distribute"], folder is not None)

        def train() -> _native.Outcome:
            with having_begun():
                return loop.run(ends_when_interrupted=not given["is_backed_up"])

        with loop.mirror.opened():
            loop.prepare(keeps_state=folder is not None)
            outcome = folder.run(train) if folder else train()
    if model.history is not None:
        model.history.interrupted = outcome.interrupted
    return model.history


_SIGNATURE = inspect.signature(fit).parameters.values()
_DEFAULTS: dict[str, Any] = {p.name: p.default for p in _SIGNATURE} | {"others": {}}
_OF_KERAS = [p.name for p in _SIGNATURE if p.kind == p.POSITIONAL_OR_KEYWORD][1:]


def train_on_batch(
    model: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
    return_dict: bool = False,
    **options: Any,
) -> Any:
    """As `model.train_on_batch`, with `tahr.fit`'s arguments that do not concern a whole run."""
    live = wrap(model)
    if not live.is_compiled():
        raise InputError("call compile() on the model before train_on_batch")
    given = _DEFAULTS | options | {"x": x, "class_weight": class_weight, "shuffle": False}
    setup = resolve_arguments(live, given)
    setup.recipe["distribute"].pop("warmup_epochs", None)
    setup.readings[0].batch_size = WHOLE
    with stopping_the_others(), live.as_compiled():
        feeds = (
            scoring_feed(live, (x, y, sample_weight), setup.readings[0], preprocessing_of(live)),
            None,
        )
        engine = engine_for(live, feeds, setup, is_new=False)
        stepper = start(engine, feeds, setup)
        trace(live, engine, feeds, setup.problems)
        keep(live, engine, setup.placement)
        hooks = Hooks(live, Mirror(hides=True), None, 0, 1)
        loop = Loop(live, engine, stepper, hooks, (feeds[0].prepared(), None), 1, lambda: engine)
        with loop.mirror.opened():
            loop.prepare(keeps_state=False)
            logs = loop.run_one_epoch()
    return logs if return_dict else live.listed_scores(logs)


def _loop(
    live: LiveModel,
    engine: Engine,
    stepper: _native.Stepper,
    traced: Feeds,
    setup: FitSetup,
    given: dict[str, Any],
) -> Loop:
    train, validation = feeds = traced[0].prepared(), traced[1] and traced[1].prepared()
    if not train.reading.is_sharded:
        train.check_learnable(Judge(live))
    mirror = Mirror(engine.weights.links, engine.optimizer_links, hides=True)
    for feed in feeds:
        if isinstance(feed, StreamFeed) and feed.stream.captures:
            feed.before_batch = lambda held=feed.stream.captures: mirror.show_captured(held)  # type: ignore[misc]
    epochs = setup.recipe["epochs"]
    hooks = Hooks(live, mirror, given["callbacks"], given["verbose"], train.steps, epochs)
    is_free = not any(given[name] for name in ("validation_batch_size", "validation_steps"))
    if stepper.replicas > 1 and is_free and isinstance(validation, DatasetFeed):
        validation.take_share_of_batch(stepper.replicas, hooks.watch_batches("test"))

    def trace_again() -> Engine:
        mirror.close()
        anew = replace(setup, problems=[])
        renewed = engine_for(live, feeds, anew, is_new=True, backend=engine.backend)
        trace(live, renewed, feeds, anew.problems)
        keep(live, renewed, setup.placement)
        return renewed

    loop = Loop(live, engine, stepper, hooks, feeds, given["validation_freq"], trace_again)
    parts = for_keras(given["validation_data"])
    if parts is None and isinstance(traced[1], ArrayFeed):  # Of validation_split.
        parts = traced[1].rows.nest
    loop.given_validation = tuple(parts) if isinstance(parts, tuple | list) else (parts,)
    return loop


def _put_away(loop: Loop, distribute: dict[str, Any], has_folder: bool) -> None:
    """Drops programs that hold something of this run, such as each replica's own weights."""
    if has_folder or distribute.keys() - {"replicas"}:
        loop.engine.programs[True].clear()


def _fall_back(
    model: Any, given: dict[str, Any], error: UnsupportedError, folder: RunFolder | None
) -> Any:
    warnings.warn(f"{error}\nFalling back to model.fit.", stacklevel=4)
    arguments = {name: for_keras(given[name]) for name in _OF_KERAS} | given["others"]

    def train() -> Any:
        return keras_method(model, "fit")(**arguments)

    return folder.run_in_keras(train) if folder else train()
