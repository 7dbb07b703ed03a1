"""A model of tf-keras, or of the Keras 2 that came with TensorFlow."""

import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from .._arrays import Rows
from .._data.streams import Stream
from .._live import LiveModel
from .._nests import leaves, map_leaves
from .._patching import Patches, patched
from .._tracing.built_in import has_own_method, is_built_in, is_library_code, is_variable
from .._tracing.keras2_step import trace_step
from .._tracing.natives import is_nameable_constraint
from .._tracing.recorder import Phase, Recorder
from .._weights import Weights
from .overrides import defining_class


class Keras2Model(LiveModel):
    def __init__(self, model: Any) -> None:
        packages = [kind.__module__.split(".")[0] for kind in type(model).__mro__]
        keras = sys.modules["tf_keras" if "tf_keras" in packages else "keras"]
        super().__init__(model, keras, keras.__version__)

    def static_problems(self, *phases: Phase) -> list[str]:
        problems = super().static_problems(*phases)
        if "train" in phases and self.optimizer is not None and not self.runs_own_step("train"):
            problems += [
                f"the optimizer's {name} is a function or a variable, which is not supported"
                for name in self._changing_options()
            ]
        return problems

    def _changing_options(self) -> list[str]:
        """The optimizer's options that a config would freeze, or leave out."""
        options = {n: v for n, v in vars(self.optimizer).items() if not n.startswith("_")}
        changing = [name for name, value in options.items() if is_variable(value)]
        options |= {
            n: v for n, v in getattr(self.optimizer, "_hyper", {}).items() if n != "learning_rate"
        }
        return changing + [
            name
            for name, value in options.items()
            if any(callable(part) and not is_library_code(part) for part in leaves(value))
        ]

    def runs_own_step(self, phase: Phase) -> bool:
        model = self.model
        if has_own_method(model, f"{phase}_step") or phase == "predict":
            return has_own_method(model, f"{phase}_step")
        # For what Tahr's own step lacks, Keras's usual train_step is traced as a custom one.
        names = ("compute_loss", "compute_metrics", "get_metrics_result")
        losses = [
            x for x in leaves(vars(model).get("loss")) if isinstance(x, self.keras.losses.Loss)
        ]
        if any(has_own_method(model, name) for name in names) or any(
            has_own_method(loss, "__call__") for loss in losses
        ):
            return True
        if phase != "train" or self.optimizer is None:
            return False
        epsilon = self.keras.backend.epsilon()
        return not is_built_in(self.optimizer) or not all(
            is_nameable_constraint(weight.constraint, epsilon)
            for layer in model._flatten_layers()
            for weight in layer._trainable_weights
        )

    def is_compiled(self) -> bool:
        return bool(self.model._is_compiled)

    def listed_scores(self, logs: dict[str, Any]) -> Any:
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def build(self, sample: Rows, phases: Sequence[Phase] = ("train",)) -> None:
        if self.runs_own_step(phases[0]):
            # A recording builds what the step calls. Until then Keras refuses to list the weights.
            if not all(layer.built for layer in self.model._flatten_layers(include_self=False)):
                with patched(self.keras.Model, "_assert_weights_created", lambda model: None):
                    self.trace(Weights(()), sample, phases[0])
        elif not self.model.built:
            self.model(map_leaves(tf.constant, sample.nest[0]))

    def trainable_variables(self) -> list[Any]:
        if self.runs_own_step("train"):
            return []  # Tahr's optimizer has no part in it.
        return list(self.model.trainable_variables)

    @property
    def _is_legacy(self) -> bool:
        return hasattr(self.optimizer, "_hyper")

    def optimizer_config(self, with_schedule: bool) -> dict[str, Any]:
        optimizer, rate = self.optimizer, self.learning_rate()
        serialize = optimizer._serialize_hyperparameter

        def without_rate(given: Any) -> Any:
            return (
                0.5
                if given is rate or (isinstance(given, str) and given == "learning_rate")
                else serialize(given)
            )

        with Patches() as patches:
            if not with_schedule and not getattr(optimizer, "_initial_decay", 0):
                patches.set(optimizer, "_serialize_hyperparameter", without_rate)
            return {"class_name": type(optimizer).__name__, "config": optimizer.get_config()}

    def learning_rate(self) -> Any:
        optimizer = self.optimizer
        if not self._is_legacy:
            return optimizer._learning_rate
        optimizer._create_hypers()
        return optimizer._hyper["learning_rate"]

    def optimizer_slots(self, places: Sequence[tuple[int, int]]) -> list[Any]:
        optimizer, weights = self.optimizer, self.trainable_variables()
        if self._is_legacy:
            optimizer._create_all_weights(weights)
            names = optimizer.get_slot_names()
            return [
                optimizer.get_slot(weights[weight], names[slot])
                if weight >= 0
                else optimizer._m_cache
                for weight, slot in places
            ]
        optimizer.build(weights)
        shared = [getattr(optimizer, "_u_product", None)]
        numbers = {id(optimizer.iterations), id(shared[0])}
        # The optimizer also keeps slots that are not in use, such as SGD's momenta.
        slots = [variable for variable in optimizer.variables if id(variable) not in numbers]
        count = sum(weight >= 0 for weight, _ in places)
        return slots[:count] + shared[: len(places) - count]

    def scheduled_rate(self, step: int) -> float:
        schedule = self.learning_rate()
        if isinstance(schedule, self.keras.optimizers.schedules.LearningRateSchedule):
            return float(schedule(tf.constant(step, tf.int64)))
        return float(schedule())

    def record_step(self, recorder: Recorder, phase: Phase, takes_all_fields: bool) -> None:
        trace_step(self.keras, self.model, recorder, phase, takes_all_fields)

    def on_trial(self) -> Patches:
        patches = Patches()
        metrics = self.model.compiled_metrics
        if metrics is not None and not metrics.built:
            patches.set(self.model, "compiled_metrics", type(metrics)())
        return patches

    def as_compiled(self) -> Any:
        """A GAN's critic is compiled and then frozen, and still trains when it is called."""
        base = defining_class(type(self.model), "fit")
        return sys.modules[base.__module__].training_utils.RespectCompiledTrainableState(self.model)

    def backed_up_epoch(self, steps: int | None) -> int:
        return int(self.model._maybe_load_initial_counters_from_ckpt(steps, 0)[0])

    def steps_per_execution(self) -> int:
        steps = self.model._steps_per_execution
        return 1 if steps is None else int(steps.numpy())

    def as_tensor(self, value: float) -> Any:
        return tf.constant(value, tf.float32)

    def stream(self, source: Any, shuffle: bool) -> Stream | None:
        if isinstance(source, self.keras.utils.Sequence):
            return _SequenceStream(source, shuffle)
        return None


class _SequenceStream(Stream):
    def __init__(self, sequence: Any, shuffle: bool) -> None:
        super().__init__(self._batches, len(sequence))
        self._sequence = sequence
        self._shuffle = shuffle

    def _batches(self) -> Iterator[Any]:
        order = list(range(len(self._sequence)))
        if self._shuffle:
            random.shuffle(order)
        return (self._sequence[index] for index in order)

    def first(self) -> Any:
        return self._sequence[0]

    def on_epoch_end(self) -> None:
        self._sequence.on_epoch_end()
        self.length = len(self._sequence)
