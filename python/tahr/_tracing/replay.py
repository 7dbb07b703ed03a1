"""Runs users' code in Keras on a few real rows, and compares what it gives with the recording.

Each piece gets the recording's values as its inputs. So no rounding adds up, dropout is no
obstacle, and Keras's own layers, however large, need not run.
"""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Array, to_array, to_native
from .._nests import leaves, map_leaves
from .._patching import Patches
from .journal import Call, Entry, Value, listen_to_calls
from .precision import widened
from .recorder import HostTransform, Recorder, Refusal

ROWS = 5
_TOLERANCE = 2e-3
_TOLERANCE_OF_16_BITS = 5e-2  # A mixed model's own casts take effect only in Keras.
_SMALLEST_DIFFERENCE = 1e-5
_NUDGE = 2.0**-20  # A few roundings.
_VALUES_AT_ONCE = 2**16  # Where rows mix, an array may be that of a whole batch.

Source = int | HostTransform
Pairs = list[tuple[Value, Any]]  # What was recorded, and what Keras gives.


class _Differs(Exception):
    """Keras's result differs from the recording in more than its numbers."""


def _values_in(entry: Entry) -> Iterator[Value]:
    pending = leaves([entry.given, entry.results, entry.inner])
    while pending:
        if isinstance(value := pending.pop(), Value):
            yield value
            pending.append(value.mask)


def _recorded_values(recorder: Recorder, rows: int) -> dict[Source, Array]:
    entries, batch, plan = recorder.journal.entries, recorder.sample, recorder.plan
    sources = [value.source for entry in entries for value in _values_in(entry)]
    sources += [source for entry in entries for _, source in entry.variables.values()]
    chosen = np.arange(rows) % batch.rows.count
    found: dict[Source, Array] = {
        source: to_array(batch[source])[chosen]
        for source in sources
        if isinstance(source, HostTransform)
    }
    if ids := sorted({source for source in sources if isinstance(source, int)}):
        arrays = [to_native(to_array(batch[source])[chosen]) for _, source in plan.inputs]
        data = _native.Dataset("", [name for name, _ in plan.inputs], arrays, len(arrays))
        found.update(zip(ids, _native.Probe(plan.tape, ids, rows).run(data, 0, rows), strict=True))
    return found


class _Replay:
    """The replay of one entry of the journal."""

    def __init__(self, keras: Any, entry: Entry, tensors: dict[Source, Any], rows: int) -> None:
        self._keras = keras
        self._entry = entry
        self._tensors = tensors
        self._rows = rows
        self._pairs: Pairs = []
        self._inner: dict[Any, deque[tuple[Any, Any]]] = defaultdict(deque)
        for callee, given, results in entry.inner:
            self._inner[callee].append((given, results))

    def run(self) -> Pairs:
        entry = self._entry
        with Patches() as patches, self._variables_as_recorded():
            arguments, options = self._real(entry.given)
            listen_to_calls(self._keras, self, patches)
            results = entry.function(*arguments, **options)
        if any(self._inner.values()):
            raise _Differs("calls fewer layers")
        if len(leaves(results)) != len(leaves(entry.results)):
            raise _Differs(f"gives {len(leaves(results))} tensors")
        self._pair(entry.results, results)
        return self._pairs

    def call(self, callee: Any, function: Callable[..., Any], given: Call) -> Any:
        if not self._inner[callee]:
            raise _Differs("calls other layers, or draws more")
        recorded, results = self._inner[callee].popleft()
        if len(leaves(recorded)) == len(leaves(given)):
            self._pair(recorded, given)
        return self._real(results)

    def _pair(self, recorded: Any, real: Any) -> None:
        self._pairs += [
            (value, tensor.value if hasattr(tensor, "_direct_assign") else tensor)
            for value, tensor in zip(leaves(recorded), leaves(real), strict=True)
            if isinstance(value, Value) and value.dtype != "string" and not value.times_rows
        ]

    def _real(self, nest: Any) -> Any:
        def real(value: Any) -> Any:
            if not isinstance(value, Value):
                return value
            if value.times_rows:
                return value.times_rows * self._rows
            tensor = _as_tensor(self._keras, _in_shape(value, self._tensors[value.source]))
            return with_mask(self._keras, tensor, real(value.mask))

        return map_leaves(real, nest)

    @contextmanager
    def _variables_as_recorded(self) -> Iterator[None]:
        """A context in which the variables have their recorded values.

        They are restored at its end.
        """
        with ExitStack() as stack:
            mapping = []
            for variable, source in self._entry.variables.values():
                value = self._tensors[source].astype(
                    getattr(variable.dtype, "name", variable.dtype)
                )
                if hasattr(variable, "_direct_assign"):
                    mapping.append((variable, value))
                elif isinstance(value, np.ndarray):
                    stack.callback(variable.assign, variable.numpy())
                    variable.assign(value)
            if hasattr(self._keras, "StatelessScope"):
                stack.enter_context(self._keras.StatelessScope(mapping, collect_losses=True))
            yield


def _in_shape(value: Value, array: Any) -> Any:
    """For arrays of NumPy, and for JAX's tracers."""
    array = array.reshape(value.shape)
    if value.dtype != "string":
        array = array.astype(value.dtype if isinstance(array, np.ndarray) else _narrow(value.dtype))
    order = list(range(1, array.ndim))
    order.insert(value.batch_axis, 0)
    return array.transpose(order) if value.batch_axis else array


def _narrow(dtype: str) -> str:
    return dtype.replace("64", "32")


def _as_tensor(keras: Any, array: Any) -> Any:
    if hasattr(keras, "ops"):
        return array if array.dtype.kind in "OSUT" else keras.ops.convert_to_tensor(array)
    import tensorflow as tf

    return tf.constant(array)


def with_mask(keras: Any, tensor: Any, mask: Any) -> Any:
    if mask is not None:
        try:
            tensor._keras_mask = mask
        except AttributeError:  # Then Keras keeps it aside.
            keras.src.backend.common.masking.set_keras_mask(tensor, mask)
    return tensor


class _Check:
    def __init__(self, keras: Any, recorder: Recorder, is_eager: bool) -> None:
        self._keras = keras
        self._entries = recorder.journal.entries
        self._is_eager = is_eager
        self._rows = recorder.plan.rows or min(ROWS, recorder.sample.rows.count)
        self._recorded = _recorded_values(recorder, self._rows)
        self._numbers = [s for s, array in self._recorded.items() if array.dtype.kind in "fiub"]
        self._expected: dict[int, list[Value]] = {}  # These two go by the entry's place.
        self._faults: dict[int, str] = {}
        self._run: Callable[[Sequence[Any]], dict[int, list[Any]]] = self._replay_all
        if recorder.framework == "jax" and not is_eager:
            import jax

            # The code is compiled, as model.fit runs it. One small program also compiles sooner
            # than one for each op.
            self._run = jax.jit(self._run, compiler_options={"xla_backend_optimization_level": 0})

    def _inputs(self, nudge: Callable[[Array], Any] = lambda array: 0) -> list[Array]:
        arrays = (self._recorded[source] for source in self._numbers)
        return [
            np.asarray(a * (1 + _NUDGE * nudge(a)), np.float32) if a.dtype.kind == "f" else a
            for a in arrays
        ]

    def _replay_all(self, numbers: Sequence[Any]) -> dict[int, list[Any]]:
        tensors = self._recorded | dict(zip(self._numbers, numbers, strict=True))
        outputs = {}
        for place, entry in enumerate(self._entries):
            try:
                pairs = _Replay(self._keras, entry, tensors, self._rows).run()
            except _Differs as difference:
                self._faults[place] = f"in Keras it {difference}"
            except Refusal:
                if self._is_eager:
                    self._faults[place] = "it keeps a tensor from one call to the next"
            except Exception:
                continue  # Keras has no result to differ from.
            else:
                pairs = pairs if entry.is_comparable else []  # Those of a branch cannot leave it.
                self._expected[place] = [value for value, _ in pairs]
                outputs[place] = [tensor for _, tensor in pairs]
        return outputs

    def _outputs(self, *nudge: Callable[[Array], Any]) -> dict[int, list[Array]]:
        return map_leaves(to_array, self._run(self._inputs(*nudge)))

    def first_difference(self) -> str | None:
        outputs = self._outputs()
        for place, entry in enumerate(self._entries):
            if not entry.is_comparable:
                continue
            fault = self._faults.get(place)
            for slot, got in enumerate(outputs.get(place, ())):
                fault = fault or self._difference(place, slot, got)
            if fault:
                return (
                    f"{entry.subject}: its recording differs from Keras: {fault}. Its result must "
                    "follow from its tensors and variables, not from their Python types or from "
                    "values that change as it runs"
                )
        return None

    def _difference(self, place: int, slot: int, got: Array) -> str | None:
        value = self._expected[place][slot]
        want = _in_shape(value, self._recorded[value.source])
        if got.shape != want.shape:
            return f"a tensor has the shape {want.shape}, and in Keras {got.shape}"
        excess, wanted, found = max(
            (_worst(*pair, value.dtype == "float32") for pair in _in_parts(want, got)),
            default=(0, 0, 0),
        )
        if excess <= 0 or excess <= 10 * self._unsteadiness(place, slot, got):
            return None
        return f"on the first rows it gives {wanted:.6g}, where Keras gives {found:.6g}"

    def _unsteadiness(self, place: int, slot: int, got: Array) -> float:
        """How far rounding alone moves Keras's result, as at a tie or where terms cancel."""
        signs = np.random.default_rng(0)
        nudges = [lambda a: 0, lambda a: 1, lambda a: -1]
        nudges += [lambda a: signs.choice([-1, 1], a.shape)] * 3
        moves = [
            max(_gaps(*pair).max() for pair in _in_parts(self._outputs(nudge)[place][slot], got))
            for nudge in nudges
        ]
        return 0 if moves[0] > _SMALLEST_DIFFERENCE else max(moves)


def _in_parts(a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
    a, b = a.ravel(), b.ravel()
    for start in range(0, a.size, _VALUES_AT_ONCE):
        part = slice(start, start + _VALUES_AT_ONCE)
        yield a[part].astype(float), b[part].astype(float)


def _worst(want: Array, got: Array, is_rounded: bool) -> tuple[float, float, float]:
    """The most by which a gap exceeds what rounding explains, and its two numbers."""
    excess = _gaps(got, want)
    if is_rounded and excess.any():
        sizes = np.abs(got[np.isfinite(got) & (got != 0)])
        share = _TOLERANCE if widened("float16") == "float16" else _TOLERANCE_OF_16_BITS
        allowed = share * (np.nan_to_num(np.abs(got), posinf=0) + np.median([0, *sizes[:999]]))
        excess -= allowed + _SMALLEST_DIFFERENCE
    worst = excess.argmax()
    return excess[worst], want[worst], got[worst]


def _gaps(a: Array, b: Array) -> Array:
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def first_difference(keras: Any, recorder: Recorder, is_eager: bool) -> str | None:
    """A line that names the first piece of code whose recording is not what Keras computes."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(np.errstate(all="ignore"))
        if hasattr(keras, "device") and recorder.framework != "numpy":
            stack.enter_context(keras.device("cpu:0"))  # A GPU's products have fewer bits.
        return _Check(keras, recorder, is_eager).first_difference()
