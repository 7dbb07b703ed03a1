"""The recorder: the state of one trace in progress."""

import hashlib
import itertools
import re
import textwrap
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakValueDictionary

from .. import _native
from .._arrays import Array, Rows, to_array, to_json
from .._errors import InputError
from .._links import variable_name
from .._weights import Weights
from .built_in import LIBRARIES, package_of

if TYPE_CHECKING:
    from .journal import Journal
    from .own_step import StepLogs
    from .tensor import Traced

Phase = Literal["train", "test", "predict"]  # As in the names of Keras's steps and hooks.

BATCH = -2  # The length of the batch axis on a tape.
NO_VALUE = -1
DEFAULT_EPSILON = 1e-7  # Keras's, which Tahr's layers, losses and metrics have built in.
_SHRINKING = ("Ftrl", "Muon")  # These optimizers move a weight whose gradient is zero.
OUT_OF_DATE = (
    "it uses a tensor whose memory it has since written to in place, as += does; write x = x + y, "
    "or clone() first"
)
_LONGEST_CAUSE = 400  # In characters.

next_serial = itertools.count().__next__  # Orders tensors, branches and recordings by their age.


class Refusal(TypeError):
    """What a tape cannot hold. A TypeError, so that a real tensor's operators try ours next."""


class Abandoned(BaseException):
    """Nothing is known of a layer's outputs, so tracing cannot go on. Keras does not catch it."""


class NeedsPlainCells(BaseException):
    """Tahr's recurrent layers have no second gradient. Keras's cells, recorded op by op, do."""


class HostTransform:
    """How a value follows from a batch outside of the tape, in Keras or NumPy."""

    def __init__(self, compute: Callable[["Batch"], Any], field: int | None = None) -> None:
        self.compute = compute
        self.field = field  # Set if the value is one of the batch's own arrays.

    @classmethod
    def of_field(cls, index: int) -> "HostTransform":
        return cls(lambda batch: batch.rows.fields[index], index)


class Batch:
    """Rows, and what has been worked out from them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._known: dict[HostTransform, Any] = {}

    def __getitem__(self, host_transform: HostTransform) -> Any:
        if host_transform not in self._known:
            self._known[host_transform] = host_transform.compute(self)
        return self._known[host_transform]


@dataclass
class Plan:
    """A finished trace: the tape, and what Python does around each run of it."""

    tape: _native.Tape
    digest: Any = field(default_factory=hashlib.sha256)  # A hash of all that is on the tape.
    inputs: list[tuple[str, HostTransform]] = field(default_factory=list)

    # By name: a place in the tape's logs, or a metric that Keras keeps.
    logs: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)  # Keras's own, by their names in logs.
    updates: list[Callable[[list[Array]], None]] = field(default_factory=list)
    exposed_batches: list[bool] = field(default_factory=list)  # Whether each is a batch.

    output_types: Any = None  # A prediction's nest, with the dtype of each exposed value.
    row_shapes: Any = None  # The inputs' shapes in the batch that was traced.

    step_logs: "StepLogs | None" = None  # In the place of `logs`, for a model's own step.
    optimizers: list[Any] = field(default_factory=list)  # The optimizers that such a step applies.
    mixes_rows: bool = False  # Whether a row's results depend on the rest of its batch.
    rows: int = 0  # If not 0, the one batch size that the plan serves.

    expects_nan: bool = False
    has_batchwise_inputs: bool = False  # Whether an input depends on its batch, as padding does.
    limits: list[Callable[[_native.Dataset, str], None]] = field(default_factory=list)

    def check_rows(self, data: _native.Dataset, name: str) -> None:
        """Raises InputError, naming the row, for a computed index that is out of range."""
        for limit in self.limits:
            limit(data, name)

    @property
    def needs_each_batch(self) -> bool:
        """Whether Python must see all that the steps expose, and not only the last."""
        return bool(self.exposed_batches) and self.step_logs is None

    @property
    def has_host_transform(self) -> bool:
        return any(host_transform.field is None for _, host_transform in self.inputs)

    def arrays(self, rows: Rows) -> list[Array]:
        """The tape's inputs."""
        batch = Batch(rows)
        return [to_array(batch[host_transform]) for _, host_transform in self.inputs]


@dataclass
class Branch:
    """One branch of a `cond`.

    The tape computes both, so the branch not taken must have no effect.
    """

    is_taken: "Traced"
    condition: int  # The condition's value on the tape.
    serial: int = field(default_factory=next_serial)
    gates: dict[int, int] = field(default_factory=dict)


class Recorder:
    def __init__(
        self, weights: Weights, sample: Rows, keras_version: str, journal: "Journal"
    ) -> None:
        self.serial = next_serial()
        self.journal = journal
        self.weights = weights
        self.sample = Batch(sample)
        self.keras_version = keras_version
        self.plan = Plan(_native.Tape(weights.holder))
        self.problems: list[str] = []
        self.first_error: BaseException | None = None
        self.reached: set[int] = set()  # The ids of the variables that were read.
        self.uses: list[Any] = []  # The same variables, in the order of their uses.
        self.input_ids: set[int] = set()
        self.log_count = 1  # The loss is the first.
        self.rows = 0  # The size of the whole batch that the plan is wanted for, if that is known.
        self.may_mix_rows = True
        self.has_real_values = True  # False in a loop's turn, whose inputs are placeholders.
        self.hides_row_count = False
        self.eagerly: Callable[[], AbstractContextManager[None]] = lambda: recording(None)
        self.own_scope: Callable[[], Any] = lambda: None
        self.added_losses: list[Any] = []
        self.subject = "the model"  # Whose code is running.
        self.branch: Branch | None = None
        self.outline = hashlib.sha256()  # A hash of the ops, without their shapes and numbers.

        self.framework = "tensorflow"
        self.training = False
        self.is_eager = False  # Whether Keras would run the step so.
        self.epsilon = DEFAULT_EPSILON
        # The random generators that users' code can reach, with labels.
        self.generators: list[tuple[str, Any]] = []
        # The functions that the model can reach, each with what puts another in its place.
        self.functions: list[tuple[Any, Callable[[Any], None]]] = []
        self.check_draws: Callable[[], None] = lambda: None

        # By id. Keras's variables that wrap a back end's, which users' code may hold bare.
        self.owners: dict[int, Any] = {}
        # By id: the variables that are no weights, each with its name in Tahr's optimizer, or None.
        self.reserved: dict[int, str | None] = {}
        self.reads = 0
        # By a variable's id: the reads that a change of it would affect.
        self.reads_of: dict[int, list[Any]] = {}
        self.variables: dict[int, Any] = {}  # By id, as is the next.
        self.assigned: dict[int, Any] = {}
        # By id: the real tensors that were written to in place, which the write did not change.
        self.overwritten: WeakValueDictionary[int, Any] = WeakValueDictionary()

        self.read_by_user: frozenset[str] = frozenset()

        self.is_own_step = False
        self.objectives: list[Traced] = []  # What the step has taken gradients of.
        self.last_checks: list[Callable[[], None]] = []
        self.uses_plain_cells = False
        self.has_native_cells = False
        # The attributes of the framework's tensors. Each is a function of the tensor.
        self.attributes: dict[str, Callable[..., Any]] = {}
        self._names: dict[int, tuple[Any, str]] = {}

    @contextmanager
    def running(self, subject: str) -> Iterator[None]:
        """A context for running code that may be a user's."""
        self.check_draws()
        outer, self.subject = self.subject, subject
        try:
            yield
            self.check_draws()
        finally:
            self.subject = outer

    def id_of(self, x: "Traced") -> int:
        if x.serial < self.serial:
            raise Refusal(
                "it uses a tensor that it kept from an earlier call; use a keras.Variable"
            )
        if x.serial < x.memory.written_at:
            raise Refusal(OUT_OF_DATE)
        self.journal.note_use(x)
        if x.is_pending and x.variable is None:
            with self.journal.opened(None):  # The tensors that it is made of are not the code's.
                x.resolve()
        value, branch = x.resolve(), self.branch
        if branch is None or x.dtype != "float32" or not x.enters(branch):
            return value
        # The gradient of a branch that is not taken is zero times anything, which may be NaN.
        if value not in branch.gates:
            (still,) = self.apply("stop_gradient", [("x", value)], {})
            choice = [("condition", branch.condition), ("x1", value), ("x2", still)]
            (branch.gates[value],) = self.apply("where", choice, {})
        return branch.gates[value]

    def allow_mixing(self, how: str) -> None:
        if not self.may_mix_rows:
            raise Refusal(f"{how} would mix the rows of a batch")

    def fix_rows(self) -> int:
        """The size of the batch, which the plan is then limited to."""
        self.allow_mixing("using its size")
        if not self.rows:
            raise Refusal("it needs batches of one size, which only fit, evaluate and predict have")
        self.plan.rows, self.plan.mixes_rows = self.rows, True
        return self.rows

    def is_read_by_user(self, metric: Any) -> bool:
        """Whether Keras must keep the metric, so that its variables are filled."""
        return any(hasattr(metric, name) for name in self.read_by_user)

    def is_owned(self, tensor: Any) -> bool:
        return id(tensor) in self.owners

    def name_for(self, thing: Any, wanted: str) -> str:
        """A name for `thing` that nothing else in this recording has."""
        if id(thing) not in self._names:
            is_taken = any(name == wanted for _, name in self._names.values())
            self._names[id(thing)] = thing, f"{wanted} {len(self._names)}" if is_taken else wanted
        return self._names[id(thing)][1]

    def write(self, method: str, *arguments: Any) -> Any:
        """Calls that method of the tape."""
        result = getattr(self.plan.tape, method)(*arguments)
        self.outline.update((arguments[0] if method == "apply" else method).encode())
        if method == "apply" and arguments[0] in ("uniform", "normal"):
            self.journal.note_unrepeatable()
        if method == "constant":
            self.plan.digest.update(arguments[0].tobytes())
            arguments = arguments[0].shape
        self.plan.digest.update(repr((method, arguments)).encode())
        return result

    @contextmanager
    def in_layer(self, name: str) -> Iterator[None]:
        """A context whose recorded ops a profile attributes to the layer `name`."""
        outer = self.plan.tape.set_layer(name)
        try:
            yield
        finally:
            self.plan.tape.set_layer(outer)

    def apply(self, function: str, operands: Sequence[tuple[str, int]], settings: Any) -> list[int]:
        return self.write("apply", function, to_json(settings), operands)

    def add_input(
        self, name: str, host_transform: HostTransform, dims: Sequence[int], dtype: str
    ) -> int:
        if dtype in ("int64", "uint32", "uint64"):
            sample = to_array(self.sample[host_transform])
            if (sample != sample.astype("int32")).any():
                raise Refusal(f"{name} holds integers beyond 32 bits; number or hash them first")
        self.plan.inputs.append((name, host_transform))
        # The loader makes floats of pixels faster than the graph would.
        value = self.write("input", dims, dtype.startswith(("int", "uint")) and dtype != "uint8")
        self.input_ids.add(value)
        return value

    def log(self, method: str, *arguments: Any) -> int:
        """Returns the entry's place in the logs."""
        self.write(method, *arguments)
        self.log_count += 1
        return self.log_count - 1

    def expose(self, value: int, batched: bool) -> int:
        """Makes the value an output of the step, and returns its place among those."""
        self.write("expose", value)
        self.plan.exposed_batches.append(batched)
        return len(self.plan.exposed_batches) - 1

    def place(self, variable: Any) -> int:
        if id(variable) in self.reserved:
            raise Refusal(
                f"it uses '{variable_name(variable)}', which belongs to the optimizer or to a "
                "metric; only the optimizer's iterations and learning_rate can be read"
            )
        self.reached.add(id(variable))
        self.uses.append(variable)
        self.variables[id(variable)] = variable
        with self.eagerly():
            place = self.weights.place(variable)
        self.journal.note_variable(variable, lambda: self.write("read", place))
        return place

    def read(self, variable: Any) -> int:
        """The variable's present value on the tape."""
        self.reads += 1
        if name := self.reserved.get(id(variable)):
            value = self.write("read_optimizer", name, self.training)
            if value != NO_VALUE:
                self.journal.note_variable(variable, lambda: value)
                return value
            del self.reserved[id(variable)]  # No step of this engine changes it.
        return self.write("read", self.place(variable))

    def require_reached(self, trainable: Sequence[Any], optimizer: Any) -> None:
        """An unused weight has a gradient of zeros, as on JAX. The other back ends skip it."""
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        decays = getattr(optimizer, "weight_decay", None) or type(optimizer).__name__ in _SHRINKING
        self.problems += [
            f"the trainable weight '{variable_name(weight)}' is never used, and the optimizer "
            "would still change it; remove it, or freeze it"
            for weight in (trainable if self.framework != "jax" else ())
            if id(weight) not in self.reached and (decays or weight.constraint)
        ]

    def add_problem(self, subject: str, error: BaseException) -> None:
        self.first_error = self.first_error or error
        for line in describe(error):
            problem = f"{subject}: " + line.removeprefix(f"{subject}: ") + _users_line(error)
            if problem not in self.problems:
                self.problems.append(problem)


def _users_line(error: BaseException | None) -> str:
    """The last line of a user's code that the error came through."""
    found = ""
    while error is not None:
        for frame, line in traceback.walk_tb(error.__traceback__):
            if package_of(frame.f_globals.get("__name__")) not in LIBRARIES:
                found = f" ({frame.f_code.co_filename}, line {line})"
        error = error.__cause__ or (error.__context__ if error.__suppress_context__ else None)
    return found


def describe(error: BaseException) -> list[str]:
    """A line for each cause. Frameworks wrap what they cannot convert in errors of their own."""
    # Keras raises an error again, as the same type, with the call's arguments added to its text.
    while error.__suppress_context__ and type(error.__context__) is type(error):
        error = error.__context__ or error
    if isinstance(error, InputError):
        return [re.sub(r"\bnull\b", "None", cause) for cause in error.causes or [str(error)]]
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, Refusal):
        cause = cause.__cause__ or cause.__context__
    if cause is not None:
        return [str(cause)]
    return [f"{type(error).__name__}: {textwrap.shorten(str(error), _LONGEST_CAUSE)}"]


class _Active(threading.local):
    recorder: Recorder | None = None


_active = _Active()


def active() -> Recorder | None:
    """This thread's recorder, if it is tracing."""
    return _active.recorder


def current() -> Recorder:
    if _active.recorder is None:
        raise Refusal("a traced tensor was kept, and is used after Tahr has traced the model")
    return _active.recorder


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    before, _active.recorder = _active.recorder, recorder
    try:
        yield
    finally:
        _active.recorder = before
