"""The epochs of model.fit, with Keras's callbacks, around Tahr's steps."""

import math
import time
import warnings
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arrays import Array
from ._engine import Engine, Mirror
from ._feeds import BatchRun, Feed
from ._live import LiveModel
from ._nests import leaves, map_leaves
from ._run_folder import RunFolder
from ._tracing.natives import is_built_in
from ._tracing.recorder import Phase, Plan

# Steps that no callback watches run back to back for about so long, with the GIL released.
SECONDS_IN_BURST = 0.05

_WRITERS = ("ModelCheckpoint", "CSVLogger", "TensorBoard", "RemoteMonitor", "ProgbarLogger")


@dataclass
class Schedule:
    epochs: int
    initial_epoch: int
    validation_freq: int | Container[int]

    def validates(self, epoch: int) -> bool:
        if isinstance(self.validation_freq, Container):
            return epoch + 1 in self.validation_freq
        return (epoch + 1) % self.validation_freq == 0


def callback_list(live: LiveModel, given: Any, verbose: Any, epochs: int, steps: int | None) -> Any:
    kinds = live.keras.callbacks
    if not isinstance(given, kinds.CallbackList):
        listed = leaves(given)
        if _native.rank() > 0:
            writers = tuple(getattr(kinds, name) for name in _WRITERS)
            listed, verbose = [c for c in listed if not isinstance(c, writers)], 0
        given = kinds.CallbackList(
            listed,
            add_history=True,
            add_progbar=verbose != 0,
            model=live.model,
            verbose=1 if verbose == "auto" else verbose,
            epochs=epochs,
            steps=steps,
        )
    # Another thread would see the model's variables while a step changes them.
    given._async_train = given._async_test = False
    return given


class Loop:
    def __init__(self, live: LiveModel, engine: Engine, callbacks: Any, folder: RunFolder) -> None:
        self._live = live
        self._folder = folder
        self._model = live.model
        self._engine = engine
        self._stepper = engine.stepper
        self._callbacks = callbacks
        self._mirror = Mirror(live, engine)
        passive = (live.keras.callbacks.History, live.keras.callbacks.ProgbarLogger)
        self._users = [c for c in callbacks.callbacks if type(c) not in passive]
        self._sees_touches = False
        self._may_use_unseen = live.has_back_doors and any(
            not is_built_in(c) or isinstance(c, live.keras.callbacks.LambdaCallback)
            for c in self._users
        )
        self._has_warned = False
        self._computes_rate = (
            engine.trains and not engine.follows_schedule and callable(live.learning_rate())
        )
        self._bursts = {"train": 1, "test": 1, "predict": 1}
        self._predictions: list[Any] = []

    def run(self, train: Feed, validation: Feed | None, plan: Schedule) -> None:
        self._stepper.broadcast()
        self._model.stop_training = False
        with ExitStack() as stack:
            stack.callback(self._mirror.give_all)
            if self._users and (
                watch := self._live.watch_variables(self._mirror.touch, self._mirror.touch_all)
            ):
                stack.enter_context(watch)
                self._sees_touches = True
            train.restart()
            with self._hooks():
                self._callbacks.on_train_begin()
            logs: dict[str, Any] = {}
            first = getattr(self._model, "_initial_epoch", None) or plan.initial_epoch
            for epoch in range(first, plan.epochs):
                with self._hooks():
                    self._callbacks.on_epoch_begin(epoch)
                started = time.perf_counter()
                trained = self._pass("train", train)
                if not trained:
                    warnings.warn(f"the data ran out after {epoch} epochs", stacklevel=3)
                    break
                logs = trained
                seconds, rows = time.perf_counter() - started, self._stepper.rows_seen()
                if validation and plan.validates(epoch):
                    validation.restart()
                    logs |= {f"val_{name}": v for name, v in self.evaluate(validation).items()}
                with self._hooks():
                    self._callbacks.on_epoch_end(epoch, logs)
                self._folder.add_epoch(
                    epoch, rows, seconds, self._engine.holder.learning_rate, logs
                )
                if self._model.stop_training:
                    break
            self._engine.holder.finalize()
        self._callbacks.on_train_end(logs=logs)

    @contextmanager
    def _hooks(self, between_steps: bool = False) -> Iterator[None]:
        """Around callbacks. What they decide or change on one process then holds for all."""
        is_lazy = self._sees_touches and (between_steps or not self._may_use_unseen)
        whole = bool(self._users) and not is_lazy
        with self._mirror.opened(whole), _native.Busy():
            yield
        if self._engine.trains:
            self._model.stop_training = bool(
                self._stepper.agree([int(bool(self._model.stop_training))])[0]
            )

    def evaluate(self, feed: Feed) -> dict[str, Any]:
        self._model.stop_evaluating = False
        with self._hooks(between_steps=True):
            self._callbacks.on_test_begin()
        logs = self._pass("test", feed)
        with self._hooks(between_steps=True):
            self._callbacks.on_test_end(logs)
        return logs

    def predict(self, feed: Feed) -> list[Any]:
        """The model's outputs for each batch."""
        self._model.stop_predicting = False
        with self._hooks(between_steps=True):
            self._callbacks.on_predict_begin()
        self._pass("predict", feed)
        with self._hooks(between_steps=True):
            self._callbacks.on_predict_end()
        return self._predictions

    def _watches_batches(self, phase: Phase) -> bool:
        base = self._live.keras.callbacks.Callback
        stems = [f"on_{phase}_batch", *(["on_batch"] if phase == "train" else [])]
        hooks = [f"{stem}_{when}" for stem in stems for when in ("begin", "end")]
        watches = any(
            getattr(getattr(callback, hook), "__func__", None) is not getattr(base, hook)
            for callback in self._users
            for hook in hooks
            if not (is_built_in(callback) and _only_saves_epochs(callback))
        )
        return bool(self._stepper.agree([int(watches)])[0])

    def _pass(self, phase: Phase, feed: Feed) -> dict[str, Any]:
        """An epoch of training, an evaluation or a prediction. Without a batch it has no logs."""
        is_watched = self._watches_batches(phase)
        on_begin = getattr(self._callbacks, f"on_{phase}_batch_begin")
        on_end = getattr(self._callbacks, f"on_{phase}_batch_end")
        is_validation = phase == "test" and self._engine.trains
        bar = None if is_validation else self._callbacks._progbar
        self._stepper.begin_pass()
        plan: Plan | None = None
        step, next_shown = 0, 0.0
        for stretch in feed.epoch():
            if plan is None:
                for metric in stretch.plan.logs.values():
                    if not isinstance(metric, int):
                        metric.reset_state()
            plan = stretch.plan
            end = step + stretch.batches
            while step < end and not (step and self._is_stopped(phase)):
                self._folder.heed_signals()
                if is_watched:
                    with self._hooks(between_steps=True):
                        on_begin(step)
                step += self._advance(phase, stretch, 1 if is_watched else end - step)
                if is_watched:
                    with self._hooks(between_steps=True):
                        on_end(step - 1, self._logs(plan))
                elif bar and time.perf_counter() >= next_shown:
                    next_shown = time.perf_counter() + SECONDS_IN_BURST
                    getattr(bar, f"on_{phase}_batch_end")(step - 1, self._logs(plan))
            if self._is_stopped(phase):
                break
        self._stepper.end_pass()
        if plan is None:
            return {}
        if bar:
            bar.seen = step
        return self._logs(plan)

    def _is_stopped(self, phase: Phase) -> bool:
        if phase == "train":
            return bool(self._model.stop_training)
        if phase == "predict":
            return bool(self._model.stop_predicting)
        return bool(self._model.stop_evaluating) and not self._engine.spans_processes

    def _advance(self, phase: Phase, stretch: BatchRun, most: int) -> int:
        """Runs from one to `most` batches, and returns how many."""
        plan, stepper = stretch.plan, self._stepper
        computes_rate = self._computes_rate and phase == "train"
        if computes_rate:
            self._engine.holder.learning_rate = self._live.scheduled_rate(
                self._engine.holder.iterations
            )
        count = 1 if computes_rate or plan.exposed_batches else min(most, self._bursts[phase])
        rows, started = stepper.rows_seen(), time.perf_counter()
        stepper.run(stretch.program, stretch.sweep, count)
        if count == self._bursts[phase]:
            fitting = int(count * SECONDS_IN_BURST / (time.perf_counter() - started + 1e-9))
            self._bursts[phase] = max(1, min(fitting, 8 * count))
        if plan.exposed_batches and (rows := stepper.rows_seen() - rows):
            exposed = zip(stepper.exposed(), plan.exposed_batches, strict=True)
            outputs = [values[:rows] if is_batch else values for values, is_batch in exposed]
            for update in plan.updates:
                update(outputs)
            if plan.output_types is not None:
                self._predictions.append(_nested(outputs, plan.output_types))
        return count

    def _logs(self, plan: Plan) -> dict[str, Any]:
        if plan.output_types is not None:
            return {"outputs": self._predictions[-1]}
        # In an evaluation, a process may have had no batch yet.
        values = self._stepper.logs() or [0.0] * (len(plan.logs) + 1)
        if not math.isfinite(values[0]) and self._engine.trains and not self._has_warned:
            self._has_warned = True
            warnings.warn("the loss is no longer finite; try a lower learning rate", stacklevel=2)
        logs: dict[str, Any] = {}
        for name, keeper in plan.logs.items():
            result = values[keeper] if isinstance(keeper, int) else keeper.result()
            logs |= result if isinstance(result, dict) else {name: result}
        return {name: _plain(value) for name, value in logs.items()}


def _nested(outputs: list[Array], types: Any) -> Any:
    remaining = iter(outputs)
    return map_leaves(lambda dtype: next(remaining).astype(dtype, copy=False), types)


def _only_saves_epochs(callback: Any) -> bool:
    return getattr(callback, "save_freq", None) == "epoch"


def _plain(value: Any) -> Any:
    return float(value) if tuple(getattr(value, "shape", ())) == () else value
