"""Optimizers that a step calls itself. Keras's own code for them is recorded, op by op.

Their slots, counters and rates are thus weights like any other, and users' optimizers, schedules
and constraints need nothing more.
"""

import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras.src.optimizers.base_optimizer import BaseOptimizer

from .._keras.strategies import strategy_scope
from .._patching import Patches
from .backend import run_eagerly
from .escapes import while_recording
from .recorder import current
from .tensor import Traced

# The methods that a back end overrides, but that are no part of an update.
_KEPT = ("_var_key", "add_variable", "add_variable_from_reference")


def _back_end_classes(kind: type = BaseOptimizer) -> set[type]:
    own = {kind} if kind.__module__.startswith("keras.src.backend.") else set()
    return own.union(*map(_back_end_classes, kind.__subclasses__()))


def _portable(kind: type, name: str) -> Callable[..., Any]:
    return lambda optimizer, *given, **named: getattr(super(kind, optimizer), name)(*given, **named)


def _build(optimizer: Any, variables: Any) -> None:
    if not optimizer.built and variables is not None:
        scope = strategy_scope(getattr(optimizer, "_distribution_strategy", None))
        with current().eagerly(), scope, keras.name_scope(optimizer.name):
            optimizer.build(list(variables))
        optimizer.built = True


def intercept_optimizers(patches: Patches) -> None:
    def replace(kind: type, name: str, method: Callable[..., Any]) -> None:
        patches.set(kind, name, while_recording(method, getattr(kind, name)))

    # The back ends update their own tensors, with their own ops.
    for kind in _back_end_classes():
        for name, method in list(vars(kind).items()):
            if not inspect.isfunction(method) or name.startswith("__"):
                continue
            if name in _KEPT:
                patches.set(kind, name, run_eagerly(method))
            elif hasattr(BaseOptimizer, name):
                replace(kind, name, _portable(kind, name))

    apply = BaseOptimizer.apply

    def apply_when_built(optimizer: Any, grads: Any, trainable_variables: Any = None) -> None:
        variables = None if trainable_variables is None else list(trainable_variables)
        if not all(isinstance(variable, keras.Variable) for variable in variables or ()):
            # As `model.trainable_weights[i].value`, which on TensorFlow stands for the variable.
            variables = [x.variable if isinstance(x, Traced) else x for x in variables or ()]
        _build(optimizer, variables)
        if optimizer not in current().plan.optimizers:
            current().plan.optimizers.append(optimizer)
        apply(optimizer, grads, variables)

    def apply_inner(scaler: Any, grads: Any, trainable_variables: Any = None) -> None:
        _build(scaler, trainable_variables)
        scaler.inner_optimizer.apply(grads, trainable_variables)

    replace(BaseOptimizer, "apply", apply_when_built)
    # Float32 needs no scaling of the loss.
    scaler = keras.optimizers.LossScaleOptimizer
    replace(scaler, "scale_loss", lambda _, loss: loss)
    replace(scaler, "apply", apply_inner)
    replace(scaler, "stateless_apply", BaseOptimizer.stateless_apply)
