"""A model of Keras 3, on any back end."""

import random
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.trainers import data_adapters

from .._arrays import Rows, dtype_name
from .._data.streams import Stream
from .._errors import UnsupportedError
from .._live import LiveModel
from .._nests import map_leaves
from .._patching import Patches, patched
from .._tracing.built_in import has_own_method, is_built_in, is_variable
from .._tracing.natives import is_nameable_constraint
from .._tracing.recorder import Phase, Recorder
from .._tracing.step import trace_step
from .methods import OF_JAX_STEPS, refused_settings

_RELEASE = tuple(map(int, keras.__version__.split(".")[:2]))


class Keras3Model(LiveModel):
    def __init__(self, model: Any) -> None:
        super().__init__(model, keras, keras.__version__)
        self.framework = keras.backend.backend()

    def static_problems(self, *phases: Phase) -> list[str]:
        if _RELEASE < (3, 7):
            raise UnsupportedError([f"Keras {self.version} is too old; upgrade to 3.7 or later"])
        problems = super().static_problems(*phases) + refused_settings(keras.config)
        is_muon = "train" in phases and type(self.optimizer).__name__ == "Muon"
        if is_muon and not hasattr(self.optimizer, "rms_rate"):
            problems.append(f"Keras {self.version} has an earlier rule for Muon; upgrade Keras")
        return problems

    def runs_own_step(self, phase: Phase) -> bool:
        model = self.model
        if self.framework == "numpy":  # NumPy has no gradients, and no such steps.
            return False
        parts = [name for name, phases in OF_JAX_STEPS.items() if phase in phases]
        names = [f"{phase}_step", *(parts if self.framework == "jax" else ())]
        if any(has_own_method(model, name) for name in names):
            return True
        if phase != "train" or self.optimizer is None:
            return False
        # For what Tahr's own step lacks, Keras's usual train_step is traced as a custom one.
        if any(isinstance(x, keras.layers.SpectralNormalization) for x in model._flatten_layers()):
            return True  # It assigns to its kernel.
        return (
            not is_built_in(self.optimizer)
            or self._has_variable_options()
            or any(
                variable.overwrite_with_gradient
                or not is_nameable_constraint(variable.constraint, keras.config.epsilon())
                for variable in model.trainable_weights
            )
        )

    def _has_variable_options(self) -> bool:
        """Whether an option, such as `beta_1`, is a variable. A config would freeze its value."""
        options = vars(self.optimizer).items()
        return any(is_variable(value) for name, value in options if not name.startswith("_"))

    def is_compiled(self) -> bool:
        return bool(self.model.compiled)

    def listed_scores(self, logs: dict[str, Any]) -> Any:
        return self.model._flatten_metrics_in_order(logs)

    def specs(self) -> tuple[Any, Any]:
        shapes = list((self.model._build_shapes_dict or {}).values())
        if self.input_shapes() or not shapes:
            return super().specs()
        inputs = keras.tree.map_shape_structure(keras.KerasTensor, shapes[0])
        try:
            return inputs, self.model.compute_output_spec(inputs)
        except Exception:  # The types of its inputs are only a guess.
            return None, None

    def build(self, sample: Rows, phases: Sequence[Phase] = ("train",)) -> None:
        own = [phase for phase in phases if self.runs_own_step(phase)]
        # As in Keras: on TensorFlow a step builds what it calls, and the model need have no call().
        if own and self.framework == "tensorflow" and own[0] == phases[0]:
            return
        if own and self.framework != "tensorflow" and own != ["predict"]:
            symbols = map_leaves(lambda a: keras.KerasTensor(a.shape, dtype_name(a)), sample.nest)
            with patched(keras.initializers.Zeros, "__call__", _zeros):
                self.model._symbolic_build(data_batch=symbols)
            return
        if all(layer.built for layer in self.model._flatten_layers()):
            return
        x = sample.nest[0]
        if any(dtype_name(field) == "string" for field in sample.fields):
            self.model(map_leaves(lambda a: a.astype(object) if a.dtype.kind == "U" else a, x))
            return
        symbols = map_leaves(lambda a: keras.KerasTensor(a.shape, dtype_name(a)), x)
        try:
            keras.src.backend.compute_output_spec(self.model, symbols)
        except Exception:
            # A plain call gives the clearer error.
            self.model(map_leaves(keras.ops.convert_to_tensor, x))

    def _with_gradients(self) -> list[Any]:
        model = self.model
        return model.trainable_variables if self.framework == "jax" else model.trainable_weights

    def optimized_variables(self) -> list[Any]:
        is_built = self.optimizer is not None and self.optimizer.built
        return list(self.optimizer._trainable_variables if is_built else self._with_gradients())

    def trainable_variables(self) -> list[Any]:
        if self.runs_own_step("train"):
            return []  # Tahr's optimizer has no part in it.
        own = set(map(id, self._with_gradients()))
        trainable = [variable for variable in self.optimized_variables() if id(variable) in own]
        if len(trainable) < len(own):
            raise UnsupportedError(
                ["the optimizer was built for other trainable weights; compile with a new one"]
            )
        return trainable

    def steps_per_execution(self) -> int:
        return int(getattr(self.model, "steps_per_execution", 1))

    def as_tensor(self, value: float) -> Any:
        return keras.ops.convert_to_tensor(np.float32(value))

    def optimizer_config(self, with_schedule: bool) -> dict[str, Any]:
        optimizer = self.optimizer
        with Patches() as patches:
            if not with_schedule:
                patches.set(optimizer, "_learning_rate", None)
            return keras.optimizers.serialize(optimizer)

    def learning_rate(self) -> Any:
        return self.optimizer._learning_rate

    def step_counter(self) -> Any:
        return self.optimizer._iterations  # Under accumulation, `iterations` counts only updates.

    def optimizer_slots(self, places: Sequence[tuple[int, int]]) -> list[Any]:
        optimizer = self.optimizer
        if not self.model.optimizer.built:
            with Patches() as patches:
                if self.framework == "jax":  # It would compile a program for each shape of zeros.
                    patches.set(keras.initializers.Zeros, "__call__", _zeros)
                self.model.optimizer.build(self.trainable_variables())
        # Adafactor keeps numbers that it never uses, for the weights that it does not factor.
        factors = [*getattr(optimizer, "_r", []), *getattr(optimizer, "_c", [])]
        unused = [factor for factor in factors if len(factor.shape) == 0]
        numbers = set(map(id, [self.step_counter(), self.learning_rate(), *unused]))
        return [variable for variable in optimizer.variables if id(variable) not in numbers]

    def scheduled_rate(self, step: int) -> float:
        schedule = self.learning_rate()
        if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
            return float(schedule(keras.ops.convert_to_tensor(step, "int32")))
        return float(schedule())

    def record_step(self, recorder: Recorder, phase: Phase, takes_all_fields: bool) -> None:
        trace_step(self.model, recorder, phase, takes_all_fields)

    def on_trial(self) -> Patches:
        patches = Patches()
        loss = getattr(self.model, "_compile_loss", None)
        metrics = getattr(self.model, "_compile_metrics", None)
        if loss is not None and not loss.built:
            fresh = type(loss)(
                loss._user_loss, loss._user_loss_weights, output_names=loss.output_names
            )
            patches.set(self.model, "_compile_loss", fresh)
        if metrics is not None and not metrics.built:
            patches.set(self.model, "_compile_metrics", None)  # Keras runs any that Tahr cannot.
        return patches

    def stream(self, source: Any, shuffle: bool) -> Stream | None:
        if isinstance(source, keras.utils.PyDataset):
            return _PyDatasetStream(source, shuffle)
        return None

    def seed(self) -> int:
        if (seed := global_state.get_global_attribute("global_random_seed")) is not None:
            return int(seed) % 2**63
        if _RELEASE >= (3, 10) or self.framework == "tensorflow":
            return super().seed()
        # Earlier releases keep no seed, but have seeded Python's generator with it.
        return vars(self.model).setdefault("_tahr_seed", hash(random.getstate()[1][:-1]) % 2**63)


def _zeros(initializer: Any, shape: Any, dtype: Any = None) -> Any:
    dtype = dtype or "float32"
    return keras.ops.convert_to_tensor(np.zeros(shape, dtype), dtype)


class _PyDatasetStream(Stream):
    """A PyDataset, whose workers and hooks Keras's adapter runs as model.fit would."""

    def __init__(self, dataset: Any, shuffle: bool) -> None:
        self._dataset = dataset
        self._adapter = data_adapters.get_data_adapter(dataset, shuffle=shuffle)
        super().__init__(
            lambda: iter(self._adapter.get_numpy_iterator()), self._adapter.num_batches
        )

    def first(self) -> Any:
        return self._dataset[0]

    def reset(self) -> None:
        self.on_epoch_end()

    def on_epoch_begin(self) -> None:
        getattr(self._adapter, "on_epoch_begin", lambda: None)()
        self.length = self._adapter.num_batches

    def on_epoch_end(self) -> None:
        self._adapter.on_epoch_end()

    def close(self) -> None:
        if enqueuer := self._adapter.enqueuer:
            enqueuer.stop()
            enqueuer.ready_queue.queue.clear()
