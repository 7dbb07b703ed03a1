"""What Tahr needs of a model that lives in Keras, whichever Keras that is."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ._arrays import Rows
from ._data.streams import Stream
from ._keras.methods import refused_methods
from ._nests import leaves
from ._tracing.built_in import has_own_method, is_built_in, is_variable, replaced_methods
from ._tracing.escapes import as_in_a_graph
from ._tracing.journal import Journal
from ._tracing.natives import is_nameable_constraint
from ._tracing.precision import in_float32
from ._tracing.python_state import PythonState
from ._tracing.recorder import Abandoned, NeedsPlainCells, Phase, Recorder, Refusal
from ._tracing.replay import first_difference
from ._weights import Weights

_one_trace_at_a_time = threading.RLock()  # The patches are the whole process's.


class _Same:
    def __init__(self, thing: Any) -> None:
        self._thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._thing is self._thing


class LiveModel(ABC):
    framework = "tensorflow"  # The back end.

    def __init__(self, model: Any, keras: Any, version: str) -> None:
        self.model = model
        self.keras = keras
        self.version = version
        self._output_rank = 0
        self.read_by_user: frozenset[str] = frozenset()  # The names of metrics' variables.

    def static_problems(self, *phases: Phase) -> list[str]:
        """The problems that show without data."""
        problems = refused_methods(self.model, phases)
        problems += [
            f"the model has a custom {phase}_step, which is not supported"
            for phase in phases
            if has_own_method(self.model, f"{phase}_step") and not self.runs_own_step(phase)
        ]
        # A mixed policy keeps its weights in float32, and is computed in that too.
        dtypes = {layer.variable_dtype for layer in self.model._flatten_layers()}
        problems += [
            f"layers whose weights are {dtype} are not supported, only float32"
            for dtype in sorted(dtypes & {"float16", "bfloat16", "float64"})
        ]
        is_custom = self.optimizer is not None and not is_built_in(self.optimizer)
        if "train" in phases and is_custom and not self.runs_own_step("train"):
            own = ", ".join(sorted(set(replaced_methods(self.optimizer)) - {"__init__"}))
            problems.append(
                f"the custom optimizer {type(self.optimizer).__name__} is not supported"
                + (f" (it has its own {own})" if own else "")
            )
        return problems

    def runs_own_step(self, phase: Phase) -> bool:
        """Whether the model's step is recorded whole, with its gradients and its updates."""
        return False

    @property
    def optimizer(self) -> Any:
        """The optimizer, or None. Unwraps a LossScaleOptimizer, since float32 needs no scaling."""
        optimizer = getattr(self.model, "optimizer", None)
        is_scaler = hasattr(optimizer, "inner_optimizer") and is_built_in(optimizer)
        return getattr(optimizer, "inner_optimizer") if is_scaler else optimizer  # noqa: B009

    def recording_key(self) -> Any:
        """A key that equals an earlier one only if a recording made then would be the same now.

        It covers the Python values that the model's code can reach, but not the optimizer's.
        """
        backend = self.keras.backend
        settings = backend.epsilon(), backend.image_data_format(), self.read_by_user
        return PythonState.of(self.model).version(), *settings

    def runs_eagerly(self) -> bool:
        """Whether Keras would run the model's Python code in each step, and heed its changes."""
        if self.framework == "tensorflow":
            is_switched_off = sys.modules["tensorflow"].config.functions_run_eagerly()
        else:
            is_switched_off = self.framework != "jax" or sys.modules["jax"].config.jax_disable_jit
        return bool(is_switched_off or self.model.run_eagerly)

    def trace(
        self,
        weights: Weights,
        sample: Rows,
        phase: Phase,
        takes_all_fields: bool = False,
        rows: int | None = None,
    ) -> Recorder:
        """Traces one step. What fails, or differs from Keras, is added to the recorder's problems.

        `rows` is the size of the whole batch, if that is not the sample's, or 0 if it has none.
        """

        def record(uses_plain_cells: bool = False) -> Recorder:
            recorder = Recorder(weights, sample, self.version, Journal())
            recorder.rows = sample.count if rows is None else rows
            recorder.uses_plain_cells = uses_plain_cells
            self._prepare(recorder, phase, state)
            try:
                with in_float32(self.model):
                    self.record_step(recorder, phase, takes_all_fields)
            except NeedsPlainCells:
                return record(uses_plain_cells=True)
            except Abandoned:
                pass
            except (Refusal, TypeError, AttributeError) as error:  # From outside any layer.
                recorder.add_problem("the model", error)
            return recorder

        is_graph = self.framework == "tensorflow" and not self.runs_eagerly()
        with _one_trace_at_a_time, as_in_a_graph() if is_graph else nullcontext():
            state = PythonState.of(self.model)
            state.version()
            recorder = record()
            state.take_changes()
            outline = phase, recorder.outline.digest()
            has_users_code = recorder.journal.entries or recorder.is_own_step
            if has_users_code and not recorder.problems and outline not in state.checked:
                if recorder.is_own_step and self.runs_eagerly():
                    record()  # A second run shows what the code changes each time.
                self._check(recorder, state)
                if not recorder.problems:
                    state.checked.add(outline)
        return recorder

    def _prepare(self, recorder: Recorder, phase: Phase, state: PythonState) -> None:
        recorder.framework = self.framework
        recorder.is_eager = self.runs_eagerly()
        recorder.training = phase == "train"
        recorder.is_own_step = self.runs_own_step(phase)
        recorder.epsilon = self.keras.backend.epsilon()
        recorder.generators = [(f"the generator '{n}'", g) for n, g in state.snapshot.generators]
        recorder.read_by_user = self.read_by_user
        recorder.functions = list(state.snapshot.functions())
        optimizer = self.optimizer
        held = list(filter(is_variable, leaves(vars(optimizer)))) if optimizer is not None else []
        if self.framework != "jax":  # JAX's arrays never change.
            for variable in [*self.model.weights, *held]:
                if hasattr(variable, "_direct_assign"):
                    recorder.owners[id(variable._value)] = variable
        if is_built_in(optimizer) and not self.runs_own_step("train"):
            weights = set(map(id, self.model.weights))
            recorder.reserved = {id(v): None for v in held if id(v) not in weights}
            recorder.reserved[id(self.step_counter())] = "iterations"
            if is_variable(rate := self.learning_rate()):
                recorder.reserved[id(rate)] = "learning_rate"

    def _check(self, recorder: Recorder, state: PythonState) -> None:
        """Runs the user's code once more, in Keras."""
        is_eager = self.runs_eagerly()
        with in_float32(self.model):
            difference = recorder.journal.entries and first_difference(
                self.keras, recorder, is_eager
            )
        restless = state.take_restless()
        if difference:
            recorder.problems.append(difference)
        elif restless and is_eager:
            recorder.problems.append(
                f"the model's code changes '{min(restless.values())}' each time it runs. With "
                "run_eagerly, and on PyTorch, Keras runs it in every step, but Tahr records it "
                "once; use a keras.Variable"
            )
        else:
            state.ignore(restless)

    def undecayed_variables(self) -> list[Any]:
        """The variables that the optimizer's `exclude_from_weight_decay` selects."""
        optimizer, variables = self.optimizer, self.trainable_variables()
        if hasattr(optimizer, "_is_excluded_from_weight_decay"):  # From Keras 3.16.
            return list(filter(optimizer._is_excluded_from_weight_decay, variables))
        if hasattr(optimizer, "_use_weight_decay"):
            return [variable for variable in variables if not optimizer._use_weight_decay(variable)]
        return []

    def optimized_variables(self) -> list[Any]:
        """The variables that the optimizer has state for, in its order."""
        return self.trainable_variables()

    def compilation(self) -> Any:
        """A value that changes with each call of compile()."""
        names = ("_compile_config", "compiled_loss", "optimizer")
        return [_Same(vars(self.model).get(name)) for name in names]

    def as_compiled(self) -> AbstractContextManager[Any]:
        """In it, those layers are trainable that Keras's own fit would train."""
        return nullcontext()

    def backed_up_epoch(self, steps: int | None) -> int:
        """Where BackupAndRestore has the run go on, or 0. `steps` are an epoch's."""
        return getattr(self.model, "_initial_epoch", None) or 0

    def steps_per_execution(self) -> int:
        return 1

    def new_variable(self, value: Any) -> Any:
        kind = getattr(self.keras, "Variable", None) or sys.modules["tensorflow"].Variable
        return kind(value, dtype=value.dtype.name, trainable=False)

    @abstractmethod
    def as_tensor(self, value: float) -> Any: ...

    def step_counter(self) -> Any:
        """The optimizer's variable that counts batches."""
        return self.optimizer.iterations

    def input_shapes(self) -> list[tuple[int | None, ...]]:
        """The shapes of one row of each input. Empty if the model does not state them."""
        return [tuple(x.shape)[1:] for x in getattr(self.model, "inputs", None) or []]

    def output_shapes(self) -> list[tuple[int | None, ...]]:
        return [tuple(y.shape)[1:] for y in getattr(self.model, "outputs", None) or []]

    def output_rank(self, rows: Rows) -> int:
        """The first output's rank, with the batch axis.

        A model that does not state it is run on a row.
        """
        if shapes := self.output_shapes():
            return len(shapes[0]) + 1
        if not self._output_rank:
            self.build(sample := rows[:1].dense(), ("predict",))
            self._output_rank = len(leaves(self.model(sample.nest[0]))[0].shape)
        return self._output_rank

    def specs(self) -> tuple[Any, Any]:
        """Nests of what has the shapes and types of the inputs and the outputs, or else None."""
        model = getattr(self.model, "_functional", None) or self.model
        return (model.input, model.output) if self.input_shapes() else (None, None)

    @abstractmethod
    def is_compiled(self) -> bool: ...

    @abstractmethod
    def listed_scores(self, logs: dict[str, Any]) -> Any:
        """The logs' values, as model.evaluate returns them."""

    @abstractmethod
    def build(self, sample: Rows, phases: Sequence[Phase] = ("train",)) -> None:
        """Makes the weights that the model still lacks."""

    @abstractmethod
    def trainable_variables(self) -> list[Any]:
        """The trainable variables, in the optimizer's order."""

    def constraint(self, variable: Any) -> Any:
        """Its config, if Tahr has it. Any other is recorded with the step, or refused there."""
        given = variable.constraint
        if given is None or not is_nameable_constraint(given, self.keras.backend.epsilon()):
            return None
        return self.keras.constraints.serialize(given)

    @abstractmethod
    def optimizer_config(self, with_schedule: bool) -> dict[str, Any]:
        """The optimizer's config, with a stand-in for a learning rate that is no Keras schedule."""

    @abstractmethod
    def learning_rate(self) -> Any:
        """A variable, a schedule or a function."""

    @abstractmethod
    def optimizer_slots(self, places: Sequence[tuple[int, int]]) -> list[Any]:
        """Builds the optimizer. `places` has a weight's number and a slot's for each."""

    @abstractmethod
    def scheduled_rate(self, step: int) -> float: ...

    @abstractmethod
    def record_step(self, recorder: Recorder, phase: Phase, takes_all_fields: bool) -> None: ...

    @abstractmethod
    def on_trial(self) -> AbstractContextManager[Any]:
        """A context in which what a trace settles about the losses and metrics is not kept."""

    @abstractmethod
    def stream(self, source: Any, shuffle: bool) -> Stream | None:
        """A Stream for a kind of data that is this Keras's own, or None."""

    def seed(self) -> int:
        """The seed of set_random_seed (on TensorFlow, also of tf.random.set_seed), or else 0."""
        if self.framework != "tensorflow":
            return 0
        return int(sys.modules["tensorflow.python.eager.context"].global_seed() or 0) % 2**63
