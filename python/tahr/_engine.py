"""Tahr's side of a live model: its weights, its optimizer, its recordings and its programs."""

import threading
from collections import OrderedDict
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import Array, Rows, to_json
from ._errors import InputError, UnsupportedError
from ._links import Link, Number, link_of, link_to, unshared, variable_name
from ._live import LiveModel
from ._nests import map_leaves
from ._patching import patched
from ._processes import gathered
from ._sharing import returning_freed_memory, starting_as
from ._tracing.built_in import is_built_in, is_plain
from ._tracing.precision import is_mixed_where_large
from ._tracing.recorder import Phase, Plan, describe
from ._weights import Weights
from ._wrapped_optimizers import passes_per_step

# Batches that are padded to their longest row need a program for each length. Programs share their
# working memory, and a large model's takes 1 to 2 MB besides.
MOST_PROGRAMS = 512
MOST_KEPT_PLANS = 2048  # The plans kept from one call to the next.

_OPTION_TYPES = frozenset(
    (bool, int, float, str, type(None), np.float32, np.float64, FunctionType, MethodType)
)
_KEPT = "_tahr_kept"


class Placement(NamedTuple):
    """What compiled programs depend on, besides the model."""

    device: str = "cpu"
    precision: str = ""
    threads: int = 0
    seed: int = 0
    distribute: str = "{}"  # As JSON.
    devices: int | None = None
    sharded: bool = False


class Engine:
    """An engine that does not train has no optimizer, and runs on the calling process alone."""

    def __init__(self, live: LiveModel, problems: list[str], trains: bool = True) -> None:
        trainable = live.trainable_variables() if trains else live.model.trainable_variables
        self.weights = Weights(trainable, live.undecayed_variables() if trains else ())
        self.holder = self.weights.holder
        self.trains = trains
        self.runs_own_step = trains and live.runs_own_step("train")
        self.follows_schedule = self.runs_own_step
        self.optimizer_links: list[Link] = []
        self.plans: dict[Any, Plan] = {}
        self.phases: set[Phase] = set()  # The phases that have a plan.
        self.by_shape: dict[Any, tuple[Plan, _native.Program]] = {}  # Predictions of one batch.
        self.lock = threading.RLock()  # A program serves one thread at a time.
        self.backend: _native.Backend
        self.threads = 0
        self.passes = 0
        self.optimizer = live.optimizer  # While it lives, no other has its id.
        self.parts: Any = None
        self.settings: Any = None
        # The programs for scoring, and for training. The processes compile only the training
        # programs together.
        self.programs: tuple[OrderedDict[bytes, _native.Program], ...] = (
            OrderedDict(),
            OrderedDict(),
        )
        with returning_freed_memory(large := unshared(live.model.weights)):
            for variable in large:
                link_of(variable)
        optimizes = trains and not self.runs_own_step
        for variable in [*trainable, *live.model.weights]:
            if "string" in str(variable.dtype):
                continue
            try:
                self.weights.place(variable, live.constraint(variable) if optimizes else None)
            except InputError as error:
                problems.append(f"weight '{variable_name(variable)}': {error}")
                self.weights.place(variable)
        if self.runs_own_step:  # Tahr's optimizer then has no weights, and only counts the steps.
            self.holder.set_optimizer(to_json({"class_name": "SGD", "config": {}}), live.version)
        elif trains and live.optimizer is not None:
            self._set_optimizer(live, problems)

    def _set_optimizer(self, live: LiveModel, problems: list[str]) -> None:
        if not is_built_in(live.optimizer):
            return
        # Python works out the schedules that Tahr does not have.
        for with_schedule in (True, False) if _has_keras_schedule(live) else (False,):
            try:
                config = live.optimizer_config(with_schedule)
                self.holder.set_optimizer(to_json(config), live.version)
                if _takes_look_ups_apart(live):
                    self.holder.take_look_ups_apart()
                self.follows_schedule = with_schedule
                return
            except InputError as error:
                causes = describe(error)
        problems += [f"the optimizer: {cause}" for cause in causes]

    def link_optimizer(self, live: LiveModel) -> None:
        """Builds Keras's optimizer, and takes its state."""
        holder = self.holder
        if self.runs_own_step:
            # The rows' order and the draws go on from where an earlier fit has left them.
            used = [optimizer for plan in self.plans.values() for optimizer in plan.optimizers]
            counts = (int(optimizer._iterations.numpy()) for optimizer in used)
            holder.iterations = max([holder.iterations, *counts])
        if self.optimizer_links or self.runs_own_step:
            return
        natives = holder.slots()
        with starting_as(live.keras, natives if live.framework == "tensorflow" else ()):
            slots = self._slots_in_use(live)
        if [tuple(slot.shape) for slot in slots] != [tuple(slot.shape) for slot in natives]:
            raise UnsupportedError(["the optimizer keeps other state than Keras's usually does"])
        with returning_freed_memory(unshared(slots)):
            links = list(map(link_to, slots, natives))
        links.append(link_to(live.step_counter(), Number(holder)))
        if hasattr(rate := live.learning_rate(), "assign") and not holder.is_scheduled:
            links.append(link_to(rate, Number(holder, "learning_rate")))
        # An old optimizer of Keras 2 holds its other scalars in variables too.
        for name, value in getattr(live.optimizer, "_hyper", {}).items():
            if hasattr(value, "assign") and name in holder.scalar_names()[1:]:
                links.append(link_to(value, Number(holder, name)))
        self.optimizer_links += links

    def _slots_in_use(self, live: LiveModel) -> list[Any]:
        """Keras's optimizer keeps the slots of weights that were frozen after it was built."""
        known = live.optimized_variables()
        in_use = set(map(id, live.trainable_variables()))
        if len(known) == len(in_use):
            return live.optimizer_slots(self.holder.slot_places())
        whole = Weights(known)
        for variable in known:
            whole.place(variable)
        whole.holder.set_optimizer(to_json(live.optimizer_config(False)), live.version)
        places = whole.holder.slot_places()
        slots = zip(live.optimizer_slots(places), places, strict=False)
        return [slot for slot, (weight, _) in slots if weight < 0 or id(known[weight]) in in_use]

    def program(self, plan: Plan, training: bool, batch_size: int) -> _native.Program:
        """The plan's program, which may not be compiled yet."""
        programs, key = self.programs[training], plan.digest.digest()
        if key not in programs or programs[key].batch_size < batch_size:
            programs.pop(key, None)
            if len(programs) == MOST_PROGRAMS:
                programs.popitem(last=False)
            programs[key] = _native.Program(plan.tape, training, batch_size)
        programs.move_to_end(key)
        return programs[key]


def _takes_look_ups_apart(live: LiveModel) -> bool:
    """Whether Keras's optimizer would get a table's gradient as IndexedSlices, and not add them."""
    # With LoRA, Keras looks up in a sum that it computes whole.
    layers = live.model._flatten_layers()
    is_adapted = any(getattr(each, "lora_embeddings_a", None) is not None for each in layers)
    return live.framework == "tensorflow" and not live.version.startswith("2.") and not is_adapted


def _has_keras_schedule(live: LiveModel) -> bool:
    rate = live.learning_rate()
    is_schedule = isinstance(rate, live.keras.optimizers.schedules.LearningRateSchedule)
    return is_schedule and is_plain(rate) and passes_per_step(live.model) == 1


class Kept:
    """What a model keeps from one call to the next."""

    def __init__(self) -> None:
        self.engines: dict[bool, Engine] = {}  # By whether it trains.
        self.last_inputs: Any = None  # A row of zeros like those that were last traced.
        self.refusals: dict[str, Any] = {}  # By method: the recording key when Tahr refused it.


def kept_by(model: Any) -> Kept:
    # Bypasses __setattr__, so that Keras tracks nothing.
    return vars(model).get(_KEPT) or vars(model).setdefault(_KEPT, Kept())


def optimizer_options(live: LiveModel) -> list[Any]:
    """The optimizer's options, with any function that it was given in place of a method."""
    values = getattr(live.optimizer, "__dict__", {}).values()
    return [value for value in values if type(value) in _OPTION_TYPES]


def _settings(live: LiveModel, placement: Placement, trains: bool) -> Any:
    """A cheap key that is equal only if nothing that was recorded or compiled has changed."""
    if not trains or live.optimizer is None:
        return placement, live.recording_key()
    optimizer = id(live.optimizer), id(live.learning_rate()), optimizer_options(live)
    return placement, live.recording_key(), optimizer


def _parts(live: LiveModel, placement: Placement, trains: bool) -> Any:
    """A key for the compiled programs, which stay valid for their tapes while it is unchanged."""
    model = live.model
    if not trains:
        return placement, [id(v) for v in (*model.trainable_variables, None, *model.weights)]
    if live.runs_own_step("train"):
        return placement, "own step", list(map(id, [*model.weights, live.optimizer]))
    variables = [*live.trainable_variables(), None, *model.weights, None]
    variables += [*live.undecayed_variables(), live.optimizer, live.learning_rate()]
    constraints = [live.constraint(variable) for variable in model.trainable_weights]
    optimizer = live.optimizer_config(_has_keras_schedule(live))
    return placement, list(map(id, variables)), to_json([optimizer, constraints])


def unchanged_engine(live: LiveModel, placement: Placement, trains: bool) -> Engine | None:
    """The last call's engine, with its recordings, if all of them are still valid."""
    engine = kept_by(live.model).engines.get(trains)
    if engine is None or len(engine.plans) > MOST_KEPT_PLANS:
        return None
    return engine if engine.settings == _settings(live, placement, trains) else None


def renewed_engine(
    live: LiveModel,
    placement: Placement,
    trains: bool,
    problems: list[str],
    backend: _native.Backend | None = None,
    is_new: bool = False,
) -> Engine:
    """With no recording, but with the last call's programs if they still serve."""
    follows_model = placement.device == "cpu" and not placement.precision
    if follows_model and not problems and is_mixed_where_large(live.model):
        placement = placement._replace(precision="mixed_bfloat16")
    parts = None if problems else _parts(live, placement, trains)
    engine = kept_by(live.model).engines.pop(trains, None)
    is_new = is_new or engine is None or parts is None or engine.parts != parts
    # Processes open a back end for training together, though only one may have a new model.
    if (any(gathered(is_new)) if trains else is_new) or engine is None:
        engine = Engine(live, problems, trains)
        engine.parts = parts
        engine.threads = _native.count_threads(placement.threads)
        engine.backend = backend or _native.open_backend(
            placement.device, placement.precision, engine.threads, trains, placement.devices
        )
    engine.plans.clear()
    engine.phases.clear()
    engine.by_shape.clear()
    return engine


def keep(live: LiveModel, engine: Engine, placement: Placement) -> None:
    """Keeps a working engine for the next call. Call this before the user's code runs again."""
    engines = kept_by(live.model).engines
    if engines.get(engine.trains) is not engine:
        engine.settings = _settings(live, placement, engine.trains)
        engines[engine.trains] = engine


class Tracer:
    """The plans of one phase: one for each shape of rows. The engine keeps them."""

    def __init__(self, live: LiveModel, engine: Engine, phase: Phase) -> None:
        self.engine = engine
        self._phase = phase
        self._live = live
        self.rows = 0  # The rows of the whole batch that plans are wanted for.
        self._requests: dict[int, tuple[Rows, bool, Any]] = {}  # By the id of a plan.

    def trace(self, sample: Rows, takes_all_fields: bool = False, shapes: Any = None) -> Plan:
        """`shapes` tells apart the plans for samples that look alike."""
        plans, weights = self.engine.plans, self.engine.weights
        key: Any = (self._phase, sample.signature(), takes_all_fields, shapes)
        key += (self.rows,) if key in plans and plans[key].rows not in (0, self.rows) else ()
        if key not in plans:
            # A value that was fetched meanwhile would look like the model's own doing.
            for link in weights.links + self.engine.optimizer_links:
                if not link.outlasts_call:
                    link.show()
            recorder = self._live.trace(weights, sample, self._phase, takes_all_fields, self.rows)
            if recorder.problems:
                raise UnsupportedError(recorder.problems) from recorder.first_error
            plans[key] = recorder.plan
            self.engine.phases.add(self._phase)
            kept_by(self._live.model).last_inputs = map_leaves(_zero_row, sample.nest[0])
        if plans[key].rows:
            self._requests[id(plans[key])] = sample, takes_all_fields, shapes
        return plans[key]

    def resized(self, plan: Plan, rows: int) -> Plan:
        """The same plan, for batches of `rows` rows."""
        if plan.rows in (0, rows):
            return plan
        with patched(self, "rows", rows):
            other = self.trace(*self._requests[id(plan)])
        if [name for name, _ in other.inputs] != [name for name, _ in plan.inputs]:
            raise UnsupportedError([f"the model takes other inputs from a batch of {rows} rows"])
        return other

    def plan(self, batch: Rows) -> tuple[Plan, list[Array]]:
        """The batch's plan and its inputs, whose shapes may depend on the batch's values."""
        first = self.trace(batch)
        arrays = first.arrays(batch)
        if not first.has_host_transform:
            return first, arrays
        shapes = tuple(array.shape[1:] for array in arrays)
        first.row_shapes = first.row_shapes or shapes
        return first if shapes == first.row_shapes else self.trace(batch, shapes=shapes), arrays

    def program(self, plan: Plan, batch_size: int) -> _native.Program:
        return self.engine.program(plan, self._phase == "train", batch_size)


def _zero_row(field: Array) -> Array:
    return np.zeros((1, *field.shape[1:]), field.dtype)
