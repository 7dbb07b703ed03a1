"""The epochs of model.fit, with Keras's callbacks, around the steps of train/engine/stepper.h."""

import json
import warnings
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Array, to_array, to_json
from .._data.feeds import Batches, Feed
from .._data.stream_feed import StreamFeed
from .._engine import Engine, optimizer_options
from .._keras.hooks import Hooks, show_to_user_code
from .._keras.overrides import is_overridden, redirected
from .._live import LiveModel
from .._processes import gathered, on_every_process
from .._scoring.passes import Evaluation
from .._scoring.scores import Logs, Scores, numbers_in
from .._wrapped_optimizers import passes_per_step
from .callback_state import States
from .identity import identify

STATE_VERSION = 1


class Loop:
    """The stepper calls the methods that start with on_, and save_state."""

    def __init__(
        self,
        live: LiveModel,
        engine: Engine,
        stepper: _native.Stepper,
        hooks: Hooks,
        feeds: tuple[Feed, Feed | None],
        validation_freq: int | Container[int],
        trace_again: Callable[[], Engine],
    ) -> None:
        self._live = live
        self._model = live.model
        self._stepper = stepper
        self._hooks = hooks
        self.mirror = hooks.mirror
        self._train, self._validation = feeds
        self._validation_freq = validation_freq
        self._trace_again = trace_again
        self._scores = Scores(live)
        self._logs: Logs = {}
        self._is_watched = hooks.watch_batches("train")
        self._is_watched_anywhere = any(gathered(self._is_watched))
        self._stride = live.steps_per_execution()
        self._states: States | None = None
        self._saved: Any = None
        self._saved_arrays: list[bytes] = []
        self._ends_with_callbacks = True
        self.given_validation: tuple[Any, ...] = (None, None, None)
        self._use(engine)

    def _use(self, engine: Engine) -> None:
        self.engine = engine
        self.mirror.groups = (engine.weights.links, engine.optimizer_links)
        self._computes_rate = not engine.follows_schedule and callable(self._live.learning_rate())
        self._compiled = self._live.compilation()
        self._form = self._present_form()

    def _present_form(self) -> Any:
        """All that a callback may change, and that Keras's next step would follow."""
        if not self._hooks.has_user_code:
            return None
        return self._layout(), self._live.runs_eagerly() and self._python_values()

    def _layout(self) -> Any:
        """A key that changes when a callback compiles the model, or freezes or unfreezes a part."""
        if not self._hooks.has_user_code:
            return None
        trainable = [layer.trainable for layer in self._model._flatten_layers()]
        trainable += [link.variable.trainable for link in self.engine.weights.links]
        return self._live.compilation(), trainable

    def _python_values(self) -> Any:
        """A key that changes with any Python value that a trace would fix."""
        live = self._live
        return self._hooks.has_user_code and (live.recording_key(), optimizer_options(live))

    def _identity(self) -> str:
        if not self._stepper.needs_identity:
            return "{}"
        feeds, callbacks = (self._train, self._validation), self._hooks.callbacks
        return to_json(
            identify(self._live, feeds, callbacks, self._validation_freq, self._computes_rate)
        )

    def prepare(self, keeps_state: bool) -> None:
        """Compiles, and compares the run with the other processes' and with the checkpoint."""
        stepper = self._stepper
        first = self._train.first()
        scored = self._validation and self._validation.first()
        stepper.set_epoch_length(self._train.steps or None)
        self.mirror.take()
        identity = self._identity()
        with on_every_process():
            stepper.identify(identity)
        self.mirror.offer()
        if not all(gathered(first.program.is_compiled)):
            stepper.compile(first.program)
        if scored and not scored.program.is_compiled:
            scored.program.compile_for_scoring(self.engine.backend)
        self._first = first
        self._scores.follow(first)
        if keeps_state:
            callbacks = [c for c in self._hooks.callbacks if c is not self._hooks.bar]
            self._states = States(callbacks + self._scores.with_state(), self._live)
        if saved := stepper.saved_state():
            self._saved, self._saved_arrays = json.loads(saved[0]), saved[1]

    def run(self, ends_when_interrupted: bool) -> _native.Outcome:
        stepper = self._stepper
        vars(self._model)["stop_training"] = False
        first_epoch, layout = stepper.epoch, self._layout()
        self._with_steps(stepper.begin, self, self._first.program)
        if stepper.is_paused:
            # A resumed run is compared with its checkpoint before on_train_begin has run. So the
            # Python values that the hook sets must stay out of the run's identity.
            self._follow_changes(keeps_identity=all(gathered(self._layout() == layout)))
        if self._saved is None:
            stepper.skip_to_epoch(self._live.backed_up_epoch(self._train.steps))
        is_begun = stepper.batch > 0
        if self._saved is not None and stepper.has_epoch_left:
            self._wind_data(first_epoch)
        while stepper.has_epoch_left:
            if not is_begun:
                self._with_steps(stepper.begin_epoch)
            is_begun = False
            self._take_steps()
            if stepper.is_interrupted:
                break
            if stepper.batch == 0:
                warnings.warn(f"the data ran out after {stepper.epoch} epochs", stacklevel=5)
                break
            self._end_epoch()
        self._ends_with_callbacks = ends_when_interrupted or not stepper.is_interrupted
        outcome: _native.Outcome = self._with_steps(stepper.finish, True)
        self._scores.end()
        return outcome

    def run_one_epoch(self) -> Logs:
        """As train_on_batch, which leaves an optimizer's moving averages where they are."""
        vars(self._model).setdefault("stop_training", False)
        self._with_steps(self._stepper.begin, self, self._first.program)
        self._take_steps()
        self._stepper.sum_up_epoch()
        self._stepper.finish(False)
        self._take_exposed()
        logs = self._scores.logs(ends_pass=False)
        self._scores.end()
        return logs

    def _with_steps(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a method that reads and changes Tahr's copy of the model."""
        self.mirror.take()
        try:
            return method(*arguments)
        finally:
            self.mirror.offer()

    def _call(self, hook: str, *arguments: Any) -> None:
        """Calls a hook of Keras's callbacks from within the stepper."""
        self.mirror.offer()
        self._hooks.call(hook, *arguments)
        self.mirror.take()
        if self._form is not None and self._present_form() != self._form:
            self._stepper.pause()

    def _take_steps(self) -> None:
        stepper = self._stepper
        self._follow_changes()
        for batches, feed, end in self._train.training_steps(stepper):
            if not batches.program.is_compiled:
                stepper.compile(batches.program)
            self._watch(batches)
            self._with_steps(stepper.train, feed, end)
            self._follow_changes()
            if stepper.is_stopped or stepper.is_interrupted:
                return
        if self._is_watched and stepper.batch % self._stride:
            self._end_execution(stepper.batch)
        if self._stride > 1:  # A callback may watch the batches on another process.
            self._with_steps(stepper.agree)

    def _watch(self, batches: Batches) -> None:
        self._scores.follow(batches)
        needs_each_step = self._computes_rate or batches.plan.needs_each_batch
        # Keras heeds an early stop_training after one step.
        is_ending = bool(self._model.stop_training)
        self._stepper.watch_steps(self._is_watched_anywhere or needs_each_step or is_ending)

    def _follow_changes(self, keeps_identity: bool = False) -> None:
        """Traces the model again, if a callback on any process has changed it."""
        stepper = self._stepper
        if not stepper.is_paused:
            return
        is_compiled_anew = self._live.compilation() != self._compiled
        self._use(self._trace_again())
        self._first = self._train.first()
        if self._validation:
            self._validation.first()
        identity = "null" if keeps_identity else self._identity()
        self._with_steps(stepper.replace_model, self.engine.holder, self._first.program, identity)
        self._scores.follow(self._first)
        if is_compiled_anew:
            self._scores.begin(self._first, lambda: stepper.tally)
            stepper.tally.sums = []
            self._scores.resets = dict.fromkeys(
                range(len(self._first.plan.logs)), (stepper.tally.rows, [])
            )

    def _end_epoch(self) -> None:
        stepper = self._stepper
        self._with_steps(stepper.sum_up_epoch)
        if bar := self._hooks.bar:
            bar.seen = stepper.batch
        self._logs = self._step_logs(ends_epoch=True)
        if self._is_validated(stepper.epoch):
            self._logs |= {f"val_{name}": value for name, value in self._validate().items()}
        if stepper.is_stopped:
            self._model.stop_training = True
        self._with_steps(stepper.end_epoch, numbers_in(self._logs))
        if stepper.is_stopped:
            self._model.stop_training = True

    def _is_validated(self, epoch: int) -> bool:
        frequency, count = self._validation_freq, epoch + 1
        is_due = count in frequency if isinstance(frequency, Container) else count % frequency == 0
        return is_due and self._validation is not None

    def _validate(self) -> Logs:
        def evaluate(*_: Any, **__: Any) -> Logs:
            assert self._validation is not None
            evaluation = Evaluation(self._live, self.engine, self._hooks, self._validation)
            return evaluation.run(lambda: self._with_steps(self._stepper.agree))

        if not is_overridden(self._model, "evaluate"):
            return evaluate()
        given = dict(zip(("x", "y", "sample_weight"), self.given_validation, strict=False))
        with redirected(self._model, "evaluate", evaluate):
            return self._model.evaluate(**given, return_dict=True, _use_cached_eval_dataset=True)

    def _take_exposed(self) -> None:
        for rows, exposed in self._stepper.take_exposed():
            if self._first.plan.needs_each_batch:
                show_to_user_code(self._live, self.mirror)
            self._scores.update(rows, exposed)

    def _step_logs(self, ends_epoch: bool = False) -> Logs:
        self._take_exposed()
        return self._scores.logs(ends_epoch) | dict(self._stepper.strategy_logs())

    def _end_execution(self, taken: int) -> None:
        last = -(-taken // self._stride) * self._stride - 1
        self._call("on_train_batch_end", last, self._step_logs())
        self._heed_stop()

    def _heed_stop(self) -> None:
        if self._model.stop_training:
            self._stepper.stop()

    def on_train_begin(self) -> None:
        if self._saved is not None and self._states:
            self._states.reopen_logs(self._saved["callbacks"])
        self._scores.begin(self._first, lambda: self._stepper.tally)
        before = self._python_values()
        self._call("on_train_begin")
        if self._python_values() != before:  # Keras traces only after this hook.
            self._stepper.pause()
        if self._states:
            self._states.note_changes()
        # on_epoch_begin may set up things that a checkpoint cannot hold, so it runs again.
        # on_restored then undoes its changes to the state that was saved.
        if self._saved is not None and self._saved["is_in_epoch"]:
            self._restore_callbacks()
            self._call("on_epoch_begin", self._saved["epoch"])

    def on_epoch_begin(self) -> None:
        self.mirror.offer()
        self._scores.begin(self._first, lambda: self._stepper.tally)
        self._call("on_epoch_begin", self._stepper.epoch)
        for optimizer in self._first.plan.optimizers[:1]:  # For the run's history.
            self.engine.holder.set_scalar("learning_rate", float(to_array(optimizer.learning_rate)))
        if self._states:
            self._states.note_changes()

    def on_step_begin(self) -> None:
        batch = self._stepper.batch
        if self._is_watched and batch % self._stride == 0:
            self._call("on_train_batch_begin", batch)
        if self._computes_rate:
            self.mirror.offer()
            holder = self.engine.holder
            step = (holder.iterations + 1) * passes_per_step(self._model) - 1
            holder.set_scalar("learning_rate", self._live.scheduled_rate(step))

    def on_step_end(self) -> None:
        taken = self._stepper.batch + 1
        if self._is_watched_anywhere:
            self._stepper.average_weights()
        self.mirror.offer()
        self._take_exposed()
        if not self._is_watched:
            if bar := self._hooks.bar:
                bar.on_train_batch_end(taken - 1, self._step_logs())
            self._heed_stop()
        elif taken % self._stride == 0:
            self._end_execution(taken)

    def on_epoch_end(self) -> list[tuple[str, float]]:
        # Keras's callbacks add to a copy of the logs, which its History then records.
        history = getattr(getattr(self._model, "history", None), "history", {})
        before = {name: len(values) for name, values in history.items()}
        self._call("on_epoch_end", self._stepper.epoch, self._logs)
        self._heed_stop()
        added = {name: v[-1] for name, v in history.items() if len(v) > before.get(name, 0)}
        return numbers_in(added | self._logs)

    def on_train_end(self) -> None:
        if self._ends_with_callbacks:
            self._form = None
            if self._model.optimizer in self._first.plan.optimizers:
                self.mirror.offer()
                self._model.optimizer.finalize_variable_values(self._model.trainable_weights)
            self._call("on_train_end", self._logs)

    def save_state(self) -> tuple[str, list[Array]]:
        assert self._states is not None
        self.mirror.offer()
        self._take_exposed()
        arrays: list[Array] = []
        state = {
            "version": STATE_VERSION,
            "epoch": self._stepper.epoch,
            "is_in_epoch": self._stepper.batch > 0,
            "logs": numbers_in(self._logs),
            "exposed": [values.tolist() for values in self._scores.last_exposed],
            "resets": list(self._scores.resets.items()),
            "data": [feed and feed.position() for feed in (self._train, self._validation)],
            "callbacks": self._states.save(arrays),
        }
        return json.dumps(state), arrays

    def on_restored(self) -> None:
        self.mirror.offer()
        self._restore_callbacks()
        self._logs = dict(self._saved["logs"])
        self._scores.last_exposed = [
            np.array(values, np.float32) for values in self._saved["exposed"]
        ]
        self._scores.resets = {place: tuple(at) for place, at in self._saved["resets"]}
        self.mirror.take()

    def _restore_callbacks(self) -> None:
        assert self._states is not None
        self._states.restore(self._saved["callbacks"], self._saved_arrays)

    def _wind_data(self, first_epoch: int) -> None:
        """Reads the streams up to where the checkpoint left them, or else restarts the epoch."""
        stepper, feeds = self._stepper, (self._train, self._validation)
        windings = [
            feed.wind(position) if isinstance(feed, StreamFeed) else iter(())
            for feed, position in zip(feeds, self._saved["data"], strict=True)
        ]
        are_wound = [True, True]
        # The streams take turns as they did before, since both may draw from one generator.
        with _native.Busy():
            for epoch in range(first_epoch, stepper.epoch + 1):
                for i in (0, 1) if self._is_validated(epoch) else (0,):
                    are_wound[i] = next(windings[i], are_wound[i])
        for feed, is_wound in zip(feeds, are_wound, strict=True):
            if not isinstance(feed, StreamFeed) or all(gathered(is_wound)):
                continue
            feed.restart_epoch()
            if feed is self._train:
                stepper.restart_epoch()
                self._scores.begin(self._first, lambda: stepper.tally)
            if _native.rank() == 0:
                warnings.warn(
                    f"{feed.reading.name} is a stream that cannot be wound forward to the "
                    "checkpoint, since it does not give the same batches again; it resumes at the "
                    f"start of epoch {stepper.epoch + 1}",
                    stacklevel=6,
                )
