"""Horovod's callbacks."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._engine import kept_by
from .._errors import InputError
from .._keras.wrapping import wrap
from .._peers import keras_in_use, rank, size
from .._processes import gathered
from .._scoring.scores import numbers_in
from .._wrapped_optimizers import distribution_of, passes_per_step
from . import broadcast_object

if TYPE_CHECKING:
    _Callback = Any
else:
    _Callback = keras_in_use().callbacks.Callback


class BroadcastGlobalVariablesCallback(_Callback):
    """Every run starts from the first process's weights and optimizer state, even without this."""

    needs_all_processes = True

    def __init__(self, root_rank: int = 0, device: str = "") -> None:
        super().__init__()
        self.root_rank = root_rank
        self.broadcast_done = False

    # This precedes the run's own broadcast from process 0, which on_train_begin would not.
    def set_model(self, model: Any) -> None:
        super().set_model(model)
        if self.broadcast_done or (self.root_rank == 0 and distribution_of(model)):
            return
        self.broadcast_done = True
        state = getattr(model.optimizer, "variables", [])
        variables = [*model.weights, *(state() if callable(state) else state)]
        values = broadcast_object([variable.numpy() for variable in variables], self.root_rank)
        for variable, value in zip(variables, values, strict=False):  # Slots may come later.
            variable.assign(value)


class MetricAverageCallback(_Callback):
    """The logs of training and validation cover all processes anyway. This averages any others."""

    needs_all_processes = True

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        everyone = gathered(dict(numbers_in(logs)), type(self).__name__)
        for name in everyone[rank()]:
            values = [other[name] for other in everyone if name in other]
            if len(set(values)) > 1:
                logs[name] = sum(values) / len(values)


def _also_without_rate_first(is_old: Callable[[tuple[Any, ...], dict[str, Any]], bool]) -> Any:
    """Before Horovod 0.21, `initial_lr` was the last argument, and not the first."""

    def decorate(init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(init)
        def either(self: Any, *arguments: Any, **options: Any) -> None:
            if arguments and ("initial_lr" in options or is_old(arguments, options)):
                arguments = (options.pop("initial_lr", None), *arguments)
            init(self, *arguments, **options)

        return either

    return decorate


class LearningRateScheduleCallback(_Callback):
    """The rate is `initial_lr` times `multiplier(epoch)`.

    A number as `multiplier` is applied again in each epoch. It is a constant factor if `initial_lr`
    is left out, as in the old releases of Horovod that allowed that.
    """

    @_also_without_rate_first(
        lambda given, named: callable(given[0]) or (len(given) == 1 and "multiplier" not in named)
    )
    def __init__(
        self,
        initial_lr: float | None = None,
        multiplier: float | Callable[[float], float] | None = None,
        start_epoch: float = 0,
        end_epoch: float | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if multiplier is None:
            raise InputError("LearningRateScheduleCallback needs a multiplier")
        self.initial_lr = initial_lr
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self._multiplier = multiplier
        self._decays = initial_lr is not None
        self._epoch = self._steps = 0
        self._momentum: float | None = None

    def _rate(self) -> float:
        return float(wrap(self.model).learning_rate().numpy())

    def _factor(self, epoch: float) -> float:
        if callable(self._multiplier):
            return self._multiplier(epoch)
        return float(self._multiplier ** (epoch - self.start_epoch if self._decays else 1))

    def on_train_begin(self, logs: Any = None) -> None:
        if not hasattr(wrap(self.model).learning_rate(), "assign"):
            raise InputError(f"{type(self).__name__} needs an optimizer whose rate is no schedule")
        if self.initial_lr is None:
            self.initial_lr = self._rate()
        updates = -(-(self.steps_per_epoch or 0) // passes_per_step(self.model))
        self._steps = updates or self.params.get("steps") or 0
        if not self.staircase and not self._steps:
            raise InputError(f"{type(self).__name__} needs steps_per_epoch: the data has no length")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        is_over = self.end_epoch is not None and self._epoch >= self.end_epoch
        if self._epoch < self.start_epoch or is_over or (self.staircase and batch > 0):
            return
        assert self.initial_lr is not None
        epoch = self._epoch + (0 if self.staircase else batch / self._steps)
        before, rate = self._rate(), self.initial_lr * self._factor(epoch)
        wrap(self.model).learning_rate().assign(rate)
        engine = kept_by(self.model).engines.get(True)  # None if Keras trains the model.
        is_corrected = self.momentum_correction and before
        if is_corrected and engine and "momentum" in engine.holder.scalar_names():
            self._momentum = engine.holder.scalar("momentum")
            engine.holder.set_scalar("momentum", self._momentum * rate / before)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._momentum is not None:
            kept_by(self.model).engines[True].holder.set_scalar("momentum", self._momentum)
            self._momentum = None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        logs["lr"] = self._rate()


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate from `initial_lr` / processes to `initial_lr`, batch by batch."""

    @_also_without_rate_first(
        lambda given, named: (
            isinstance(given[0], int)
            and "warmup_epochs" not in named
            and all(isinstance(second, bool) for second in given[1:2])
        )
    )
    def __init__(
        self,
        initial_lr: float | None = None,
        warmup_epochs: float = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        def multiplier(epoch: float) -> float:
            done = epoch + 1 / self._steps  # Counting this batch.
            return (1 + done * (size() - 1) / warmup_epochs) / size()

        super().__init__(
            initial_lr, multiplier, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        super().on_epoch_end(epoch, logs)
        if self.verbose and epoch + 1 == self.end_epoch and rank() == 0:
            print(f"\nEpoch {epoch + 1}: the warm-up has ended at the rate {self._rate():g}.")
