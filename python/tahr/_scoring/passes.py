"""One pass of evaluation or prediction, with Keras's callbacks."""

from collections.abc import Callable
from typing import Any

from .. import _native
from .._arrays import Array
from .._data.feeds import Batches, Feed
from .._engine import Engine
from .._keras.hooks import Hooks, show_to_user_code
from .._live import LiveModel
from .._nests import map_leaves
from .._processes import gathered
from .scores import Logs, Scores

Sharing = _native.Sharing


def new_scorer(engine: Engine, sharing: _native.Sharing, seed: int) -> _native.Scorer:
    """A scorer with fresh random draws. A validation draws as it would in an unbroken run."""
    engine.passes += 1
    draws = engine.holder.iterations if engine.trains else engine.passes
    return _native.Scorer(sharing, engine.threads, hash((seed, draws)) % 2**64)


class _Pass:
    phase: Any
    flag: str  # The model's attribute by which a callback ends the pass.

    def __init__(self, live: LiveModel, engine: Engine, hooks: Hooks, feed: Feed) -> None:
        self._live = live
        self._engine = engine
        self._hooks = hooks
        self._feed = feed
        self._is_watched = hooks.watch_batches(self.phase)
        self._stride = live.steps_per_execution() if self._is_watched else 1
        # A process that left a validation early would leave the others waiting.
        self._may_stop = not engine.trains or _native.size() == 1
        self._bar = None if engine.trains else hooks.bar
        self._scorer: _native.Scorer
        self._batches: Batches
        self._done = self._end = 0
        vars(live.model)[self.flag] = False

    def _start(self, sharing: _native.Sharing) -> None:
        self._scorer = new_scorer(self._engine, sharing, self._feed.reading.seed)

    def _run(self, score: Callable[[Batches, int], None]) -> None:
        for batches, count in self._feed.scoring_batches():
            self._batches, program = batches, batches.program
            if not program.is_compiled:
                program.compile_for_scoring(self._engine.backend)
            self._end += count
            self._before_batch()
            try:
                score(batches, count)
            finally:
                if program.assigns:
                    self._hooks.mirror.offer()
            if self._is_stopped():
                break
            self._done = self._end
            if self._bar and not self._is_watched:
                self._show_progress()
        if self._is_watched and self._done % self._stride:
            self._end_execution()
        if self._bar:
            self._bar.seen = self._done

    def _is_stopped(self) -> bool:
        return self._may_stop and bool(getattr(self._live.model, self.flag))

    def _before_batch(self) -> None:
        if self._is_watched and self._done < self._end and self._done % self._stride == 0:
            self._hooks.call(f"on_{self.phase}_batch_begin", self._done)
        self._hooks.mirror.take()

    def _after_batch(self, done: int) -> bool:
        self._done = done
        if self._batches.program.assigns:
            self._hooks.mirror.offer()
        self._take_outputs()
        if not self._is_watched:
            self._show_progress()
        elif done % self._stride == 0:
            self._end_execution()
        if self._is_stopped():
            return False
        self._before_batch()
        return True

    def _end_execution(self) -> None:
        last = -(-self._done // self._stride) * self._stride - 1
        self._hooks.call(f"on_{self.phase}_batch_end", last, self._logs())

    def _show_progress(self) -> None:
        if self._bar:
            logs = self._logs() if self.phase == "test" else None
            getattr(self._bar, f"on_{self.phase}_batch_end")(self._done - 1, logs)

    def _take_outputs(self) -> None:
        pass

    def _logs(self) -> Logs:
        raise NotImplementedError


class Evaluation(_Pass):
    phase, flag = "test", "stop_evaluating"

    def run(self, agree: Callable[[], None] = lambda: None) -> Logs:
        """`agree` gives every process what any one's callbacks have changed in the model."""
        self._hooks.call("on_test_begin")
        agree()
        first = self._feed.first()
        self._start(self._sharing(first))
        self._scores = Scores(self._live)
        self._scores.begin(first, lambda: self._scorer.tally)
        self._held: list[list[Array]] = []
        self._run(self._score)
        self._scorer.finish()
        if self._feed.reading.is_sharded and first.plan.needs_each_batch:
            for outputs in (batch for shard in gathered(self._held) for batch in shard):
                self._scores.update(None, outputs)
        logs = self._scores.logs()
        if self._feed.reading.is_sharded and first.plan.step_logs:
            logs = self._of_all_shards(logs)
        self._scores.end()
        self._hooks.call("on_test_end", logs)
        return logs

    def _of_all_shards(self, logs: Logs) -> Logs:
        """Joins the shards' logs, which a model's own step has summed in the metrics' variables."""
        model = self._live.model
        sums = gathered([variable.numpy() for variable in model.metrics_variables])
        for variable, *parts in zip(model.metrics_variables, *sums, strict=True):
            variable.assign(sum(parts))
        return model._get_metrics_result_or_logs(next(filter(None, gathered(logs))))

    def _sharing(self, first: Batches) -> _native.Sharing:
        if self._feed.reading.is_sharded:
            return Sharing.SHARDS
        if not self._feed.reading.is_shared:
            return Sharing.REPEAT
        needs_all = self._is_watched or bool(first.plan.exposed_batches) or first.program.assigns
        return Sharing.REPEAT if any(gathered(needs_all)) else Sharing.SPLIT_BATCHES

    def _score(self, batches: Batches, count: int) -> None:
        self._scores.follow(batches)
        watches = self._is_watched or batches.plan.needs_each_batch
        self._scorer.score(batches.rows, batches.size, count, self._after_batch, watches)
        if batches.plan.step_logs:
            self._take_outputs()

    def _take_outputs(self) -> None:
        if not self._batches.plan.exposed_batches:
            return
        outputs = self._scorer.exposed()
        if self._batches.plan.step_logs:
            self._scores.update(None, outputs)
        elif self._feed.reading.is_sharded:
            self._held.append(outputs)
        else:
            show_to_user_code(self._live, self._hooks.mirror)
            self._scores.update(None, outputs)

    def _logs(self) -> Logs:
        return self._scores.logs(ends_pass=False)


class Prediction(_Pass):
    phase, flag = "predict", "stop_predicting"

    def run(self) -> list[Any]:
        """The model's outputs, for one stretch of rows after another."""
        self._hooks.call("on_predict_begin")
        self._start(Sharing.REPEAT)
        self._parts: list[Any] = []
        self._run(self._predict)
        self._hooks.call("on_predict_end")
        return self._parts

    def _predict(self, batches: Batches, count: int) -> None:
        arrays = self._scorer.predict(
            batches.rows, batches.size, count, self._after_batch, self._is_watched
        )
        self._parts.append(nested(arrays, batches.plan.output_types))

    def _logs(self) -> Logs:
        return {"outputs": nested(self._scorer.exposed(), self._batches.plan.output_types)}


def nested(outputs: list[Array], types: Any) -> Any:
    remaining = iter(outputs)
    return map_leaves(lambda dtype: next(remaining).astype(dtype, copy=False), types)
