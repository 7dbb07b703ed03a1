"""Records a model's own train_step, test_step or predict_step, whole.

Its gradients and updates are entries of the tape, and its metrics' variables are weights there. So
Keras's objects always hold what they would after Keras's own steps.
"""

from typing import Any

from .._arrays import Array, OwnBatch
from .._nests import leaves, map_leaves
from .._patching import Patches
from .built_in import METRIC_METHODS, package_of
from .emit import assign, joined, ops, read, traced
from .natives import expose_outputs
from .recorder import Phase, Recorder, Refusal, current
from .rows import whole
from .tensor import Traced


class StepLogs:
    """What the step last returned, and the results of the metrics if it named just those."""

    def __init__(self, recorder: Recorder, returned: Any, results: dict[str, Any]) -> None:
        def expose(value: Any) -> int:
            return recorder.expose(joined(traced(whole(value))).id, batched=False)

        self._of_batch = map_leaves(expose, returned)
        is_summary = isinstance(returned, dict) and set(returned) == set(results)
        self._of_pass = map_leaves(expose, results) if is_summary else self._of_batch

    def read(self, exposed: list[Array], ends_pass: bool) -> Any:
        if not exposed:
            return {}
        values = map_leaves(exposed.__getitem__, self._of_pass if ends_pass else self._of_batch)
        return map_leaves(lambda value: value if value.ndim else float(value), values)


def _unfolded(x: Traced, is_folded: bool) -> Traced:
    return Traced(lambda: x.id, x.dims, x.dtype, folded=True) if is_folded else x


def _packed(x: Any, y: Any, weight: Any) -> Any:
    """The batch as Keras's adapters hand it to a step."""
    if isinstance(rows := current().sample.rows, OwnBatch):
        fields = zip(leaves((x, y, weight)), rows.are_folded, strict=True)
        return map_leaves(lambda _: _unfolded(*next(fields)), rows.given)
    if weight is not None:
        return x, y, weight
    return (x, y) if y is not None else (x,) if isinstance(x, tuple | list) else x


def _call_statelessly(model: Any, phase: Phase, data: Any) -> Any:
    """Calls a step in JAX's stateless form, and assigns the state that it returns."""
    groups = [model.trainable_variables, model.non_trainable_variables]
    groups += [model.optimizer.variables] if phase == "train" else []
    groups += [model.metrics_variables] if phase != "predict" else []
    state = tuple([read(variable) for variable in group] for group in groups)
    before = map_leaves(lambda value: value, state)  # The step may change the lists.
    result, after = getattr(model, f"{phase}_step")(state, data)
    if phase == "predict":
        after = before[0], after
    if [len(group) for group in after] != [len(group) for group in groups]:
        raise Refusal("it must return its state in the form that it was given")
    for variable, old, new in zip(*map(leaves, (groups, before, after)), strict=True):
        if new is not old and new is not variable:
            assign(variable, whole(new))
    return result


def _use_own_methods(metrics: list[Any], patches: Patches) -> None:
    """Restores the metrics' own methods, which an earlier fit may have replaced with stand-ins."""
    for metric in metrics:
        for name in METRIC_METHODS:
            if package_of(getattr(vars(metric).get(name), "__module__", "")) == "tahr":
                patches.set(metric, name, getattr(type(metric), name).__get__(metric))
        _use_own_methods(getattr(metric, "metrics", []), patches)


def record_own_step(
    model: Any, recorder: Recorder, phase: Phase, batch: tuple[Any, Any, Any], patches: Patches
) -> None:
    _use_own_methods(model.metrics, patches)
    subject = f"{phase}_step"
    try:
        with recorder.running(subject):
            if recorder.framework == "jax":
                result = _call_statelessly(model, phase, _packed(*batch))
            else:
                result = getattr(model, subject)(_packed(*batch))
            for check in recorder.last_checks:
                check()
            if phase == "predict":
                expose_outputs(result)
            elif not recorder.problems:
                _conclude(model, recorder, phase, result)
    except Exception as error:
        if not recorder.problems:  # Else the error is likely their consequence.
            recorder.add_problem(subject, error)


def _conclude(model: Any, recorder: Recorder, phase: Phase, logs: Any) -> None:
    if phase == "train" and not isinstance(logs, dict):
        raise Refusal(f"it must return a dict of logs, not {type(logs).__name__}")
    recorder.plan.step_logs = StepLogs(recorder, logs, model.get_metrics_result())
    # The engine watches this for NaN.
    logged: Any = logs.get("loss", 0.0) if isinstance(logs, dict) else 0.0
    watched = recorder.objectives or [logged]
    total: Traced = sum((ops.mean(value) for value in watched), traced(0.0))
    recorder.write("set_loss", total.id)
    for variable in recorder.assigned.values() if phase == "train" else ():
        if variable.trainable:
            recorder.write("average", recorder.place(variable))
