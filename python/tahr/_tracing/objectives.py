"""Losses and metrics: Tahr's own where it has them, else traced. Keras runs untraceable metrics."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from .._arrays import Array
from .._errors import InputError, ShapeError
from .._patching import Patches, patched
from .backend import VariableScope, eagerly
from .built_in import METRIC_METHODS, has_own_method, is_built_in, is_plain, replaced_methods
from .emit import traced
from .journal import Call
from .natives import (
    is_nameable,
    log_native_metric,
    native_loss,
    update_in_keras,
    with_mask_as_weight,
)
from .recorder import Recorder, Refusal, active
from .replay import with_mask
from .tensor import RowCount, Traced


def _config(measure: Any) -> Any:
    return keras.saving.serialize_keras_object(measure)


def intercept_losses(patches: Patches) -> None:
    call_loss = keras.losses.Loss.__call__

    def trace_loss(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        recorder = active()
        if recorder is None:
            return call_loss(loss, y_true, y_pred, sample_weight)
        refusal, subject = None, f"loss '{loss.name}'"
        if is_nameable(loss) and loss.reduction not in (None, "none"):
            try:
                return native_loss(loss, _config(loss), y_true, y_pred, sample_weight)
            except ShapeError as error:
                refusal = error  # Clearer than what Keras's code would say of it.
            except InputError:
                pass  # Tahr lacks the loss or an option, but its ops may serve.
        try:
            with Patches() as own, recorder.running(subject):
                if not is_plain(loss):
                    own.set(loss, "call", _noted(recorder, subject, loss, loss.call))
                return call_loss(loss, y_true, y_pred, sample_weight)
        except Exception as error:
            recorder.add_problem(subject, refusal or error)
            return traced(0.0)

    patches.set(keras.losses.Loss, "__call__", trace_loss)


class Metrics:
    """Notes what a model's metrics are updated with, and then decides who keeps each."""

    def __init__(self, model: Any, recorder: Recorder, scope: VariableScope, patches: Patches):
        self._model = model
        self._recorder = recorder
        self._scope = scope
        self._patches = patches
        self._calls: dict[int, list[Call]] = {}
        self._leaves: list[Any] = []
        self.build_error: Exception | None = None
        self._own_methods: dict[int, set[str]] = {}  # By metric, from before it was patched.
        for container in (model._compile_loss, model._compile_metrics):
            if container is not None:
                patches.set(container, "build", functools.partial(self._build, container.build))
        self._watch()

    def _build(self, build: Callable[..., None], *arguments: Any) -> None:
        try:
            with eagerly():
                build(*arguments)
        except Exception as error:
            self.build_error = error
            raise
        self._watch()

    def _watch(self) -> None:
        for metric in self._model.metrics:
            is_container = metric is self._model._compile_metrics
            for leaf in metric.metrics if is_container else [metric]:
                if id(leaf) not in self._calls:
                    calls = self._calls[id(leaf)] = []
                    self._leaves.append(leaf)
                    self._recorder.reserved |= dict.fromkeys(map(id, leaf.variables))
                    self._own_methods[id(leaf)] = set(replaced_methods(leaf))
                    self._patches.set(leaf, "update_state", functools.partial(_note, calls))
                    self._patches.set(leaf, "result", lambda leaf=leaf: leaf)

    def _by_name(self) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for metric in self._model.metrics:
            is_container = metric is self._model._compile_metrics
            named |= metric.result() if is_container else {metric.name: metric}
        return named

    def record(self, step: tuple[Any, ...], loss: Traced) -> None:
        """Fills in the plan's logs. `step` has the arguments of compute_metrics."""
        earlier = {key: calls[:] for key, calls in self._calls.items()}
        are_the_logs = self._are_the_logs(step)
        for metric in self._leaves:  # Some were built, and reserved, only after the loss ran.
            if any(id(variable) in self._recorder.reached for variable in metric.variables):
                raise Refusal(f"the loss uses the variables of '{metric.name}'; give it its own")
        if loss.ndim or self._recorder.is_read_by_user(self._model._loss_tracker):
            self._calls[id(self._model._loss_tracker)].append(((loss, RowCount()), {}))
        if are_the_logs:
            for name, metric in self._by_name().items():
                self._recorder.plan.logs[name] = self._keeper(metric)
                self._recorder.plan.metrics[name] = metric
            return
        for metric in self._leaves:
            for call in earlier.get(id(metric), ()):
                update_in_keras(metric, call, _real_tensor)
        if (tracker := self._model._loss_tracker) is not None:
            update_in_keras(tracker, ((loss, RowCount()), {}), _real_tensor)
        logs = self._recorder.plan.logs["logs"] = _ModelLogs(self._model)
        update_in_keras(logs, (step, {}), _real_tensor)

    def _are_the_logs(self, step: tuple[Any, ...]) -> bool:
        """Runs compute_metrics, and tells whether it gave just the metrics' results."""
        model, recorder = self._model, self._recorder
        if any(has_own_method(model, name) for name in ("get_metrics_result", "reset_metrics")):
            return False
        if not has_own_method(model, "compute_metrics"):
            with patched(model, "get_metrics_result", dict):
                model.compute_metrics(*step)
            return True
        reads, known_problems = recorder.reads, len(recorder.problems)
        try:
            with patched(model, "get_metrics_result", self._by_name), recorder.running("the logs"):
                logs = model.compute_metrics(*step)
            is_traced = recorder.reads == reads and len(recorder.problems) == known_problems
            return is_traced and _ids(logs) == _ids(self._by_name())
        except Exception:
            return False  # Keras can run what cannot be traced.
        finally:
            del recorder.problems[known_problems:]

    def _keeper(self, metric: Any) -> Any:
        calls = self._calls[id(metric)]
        if metric is self._model._loss_tracker and not calls:
            return 0
        is_own = not self._own_methods[id(metric)].isdisjoint(METRIC_METHODS)
        is_own |= self._recorder.is_read_by_user(metric)
        for attempt in (self._log_natively, self._log_mean) if calls and not is_own else ():
            try:
                if (place := attempt(metric, calls)) is not None:
                    return place
            except Exception:
                continue  # Keras can run what cannot be traced.
        heeds_mask = isinstance(metric, keras.metrics.Mean | keras.metrics.Sum)
        has_usual_update = "update_state" not in self._own_methods[id(metric)]
        for call in calls:
            if has_usual_update and not heeds_mask:
                call = with_mask_as_weight(*call[0], **call[1])
            update_in_keras(metric, call, _real_tensor)
        return metric

    def _log_natively(self, metric: Any, calls: list[Call]) -> int | None:
        if len(calls) > 1:
            return None
        return log_native_metric(metric, _config, *calls[0][0], **calls[0][1])

    def _log_mean(self, metric: Any, calls: list[Call]) -> int | None:
        kind, mean, recorder = type(metric), keras.metrics.Mean, self._recorder
        if kind.result is not mean.result or kind.reset_state is not mean.reset_state:
            return None
        if len(metric.variables) != 2:
            return None
        sums = (id(metric.total), id(metric.count))
        self._scope.scratch.update({key: traced(0.0) for key in sums})
        reads, subject = recorder.reads, f"metric '{metric.name}'"
        with Patches() as patches, recorder.running(subject):
            function = getattr(metric, "_fn", None)
            if function is not None and not is_built_in(function):
                patches.set(metric, "_fn", _noted(recorder, subject, metric, function))
            for arguments, options in calls:
                kind.update_state(metric, *arguments, **options)
        if recorder.reads > reads:
            return None  # In Keras it sees the variables as the step has left them.
        return recorder.log("log_ratio", *(self._scope.scratch[key].id for key in sums))


class _ModelLogs:
    """Stands as one metric for all the logs of a model that makes them in a way of its own."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._logs: dict[str, Any] = {}

    def reset_state(self) -> None:
        self._model.reset_metrics()

    def update_state(self, *step: Any) -> None:
        self._logs = self._model.compute_metrics(*step)

    def result(self) -> dict[str, Any]:
        return dict(self._model._get_metrics_result_or_logs(self._logs))


def _noted(recorder: Recorder, subject: str, owner: Any, function: Any) -> Callable[..., Any]:
    return lambda *given, **named: recorder.journal.run(subject, owner, function, (given, named))


def _ids(logs: dict[str, Any]) -> dict[str, int]:
    return {name: id(value) for name, value in logs.items()}


def _note(calls: list[Call], *arguments: Any, **options: Any) -> None:
    if (recorder := active()) is not None and recorder.branch:
        raise Refusal(
            "a metric is updated in a branch of `cond`; update it with a weight of 0 or 1"
        )
    calls.append((arguments, options))


def _real_tensor(values: Array, mask: Any) -> Any:
    return with_mask(keras, keras.ops.convert_to_tensor(values), mask)
