"""The logs of an epoch or an evaluation, and what the model's metric objects say meanwhile."""

import dis
import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NoReturn

from .. import _native
from .._arrays import Array
from .._data.feeds import Batches
from .._errors import InputError
from .._keras.hooks import listed_callbacks
from .._live import LiveModel
from .._tracing.built_in import (
    LIBRARIES,
    METRIC_METHODS,
    METRIC_VARIABLES,
    has_own_method,
    is_library_code,
    package_of,
    wrapped_by,
)
from .._tracing.python_state import loads

Logs = dict[str, Any]

_MEAN_VARIABLES = ("total", "count")
_COMMON_NAMES = (*_MEAN_VARIABLES, "variables")  # These count only beside a metric's name.


def variables_read_by(callbacks: Any) -> frozenset[str]:
    """The metrics' variables that callbacks or the calling script name.

    Tahr's own sums would not fill them.
    """
    names: set[str] = set()
    seen: set[int] = set()
    holders = [x for own in listed_callbacks(callbacks) for x in (own, *type(own).__mro__)]
    pending = [x for holder in holders for x in getattr(holder, "__dict__", {}).values()]
    while pending:
        code = pending.pop()
        if id(code) in seen or not (callable(code) or isinstance(code, property)):
            continue
        seen.add(id(code))
        pending += wrapped_by(code)
        if isinstance(code, FunctionType) and not is_library_code(code):
            globals_, attributes = loads(code.__code__)
            names.update(globals_, attributes, code.__code__.co_freevars)
            pending += map(code.__globals__.get, globals_)  # The functions that it calls.
    watched = {*METRIC_VARIABLES, *(_COMMON_NAMES if _names_metric(names) else ())}
    return frozenset(names & watched).union(*map(_variables_named_in, _calling_code()))


def _names_metric(names: Iterable[str]) -> bool:
    return any("metric" in name or "tracker" in name for name in names)


def _calling_code() -> Iterator[CodeType]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if package_of(frame.f_globals.get("__name__")) not in LIBRARIES:
            yield frame.f_code


@functools.lru_cache(4096)
def _variables_named_in(code: CodeType) -> frozenset[str]:
    globals_, attributes = loads(code)
    named = attributes.intersection(METRIC_VARIABLES)
    return named.union(_mean_variables_in(code) if _names_metric(globals_ | attributes) else ())


def _mean_variables_in(code: CodeType) -> Iterator[str]:
    """A call of `count()`, a key "total" or a class's `self.total` must not slow a script down."""
    if code.co_varnames[:1] == ("self",):
        return
    for instruction in dis.get_instructions(code):
        # A method has another opname before Python 3.12, and a longer argrepr since.
        if instruction.opname == "LOAD_ATTR" and instruction.argrepr in _MEAN_VARIABLES:
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _mean_variables_in(instruction.argval)


class _Unfilled:
    """Takes the place of a metric's variable, whose zeros would pass for counts."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return (
            f"Tahr computed this metric without filling '{self._name}'. To have it filled, use it "
            "in the cell or the function that calls fit or evaluate"
        )

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(repr(self))

    numpy = __array__ = __float__ = __getitem__ = __add__ = __truediv__ = _refuse
    value = property(_refuse)


class _StandIn:
    """Gives a metric the result that Tahr has summed, until Keras resets or updates it."""

    def __init__(self, metric: Any, as_tensor: Callable[[float], Any]) -> None:
        self.value = 0.0
        self.on_reset: Callable[[], None] | None = None
        self._metric = metric
        self._as_tensor = as_tensor
        own = vars(metric)
        names = (*METRIC_VARIABLES, *_MEAN_VARIABLES)
        self._variables = {name: own[name] for name in names if name in own}
        own.update({name: _Unfilled(name) for name in self._variables})
        own.update({name: getattr(self, name) for name in METRIC_METHODS})

    def result(self) -> Any:
        return self._as_tensor(self.value)

    def reset_state(self) -> None:
        self.remove()
        self._metric.reset_state()
        if self.on_reset:
            self.on_reset()

    def update_state(self, *arguments: Any, **options: Any) -> Any:
        self.remove()
        return self._metric.update_state(*arguments, **options)

    def remove(self) -> None:
        vars(self._metric).update(self._variables)
        for name in METRIC_METHODS:
            vars(self._metric).pop(name, None)


def _stand_in_of(metric: Any) -> _StandIn | None:
    owner = getattr(vars(metric).get("result"), "__self__", None)
    return owner if isinstance(owner, _StandIn) else None


class Scores:
    """Tahr sums most metrics. Keras keeps the others, and gets each batch's values."""

    def __init__(self, live: LiveModel) -> None:
        self._live = live
        self._batches: Batches | None = None
        self._tally: Callable[[], _native.Tally]
        # By place in the logs: the tally's rows and sums when that metric was last reset.
        self.resets: dict[int, tuple[int, list[float]]] = {}
        self.last_exposed: list[Array] = []  # What a model's own step last exposed.

    def begin(self, batches: Batches, tally: Callable[[], _native.Tally]) -> None:
        self._batches, self._tally, self.resets = batches, tally, {}
        for stand_in in filter(None, map(_stand_in_of, batches.plan.metrics.values())):
            stand_in.value, stand_in.on_reset = 0.0, None
        self.last_exposed = []
        if batches.plan.step_logs or has_own_method(self._live.model, "reset_metrics"):
            self._live.model.reset_metrics()
        else:
            for metric in self.kept_by_keras():
                metric.reset_state()

    def follow(self, batches: Batches) -> None:
        self._batches = batches

    def kept_by_keras(self) -> list[Any]:
        keepers = self._batches.plan.logs.values() if self._batches else ()
        return [keeper for keeper in keepers if not isinstance(keeper, int)]

    def with_state(self) -> list[Any]:
        """The metrics that Keras updates, also for a model that makes its logs in its own way."""
        assert self._batches is not None
        if self._batches.plan.metrics or self._batches.plan.step_logs:
            return self.kept_by_keras()
        metrics = self._live.model.metrics
        return [leaf for metric in metrics for leaf in getattr(metric, "metrics", None) or [metric]]

    def update(self, rows: int | None, exposed: list[Array]) -> None:
        assert self._batches is not None
        plan = self._batches.plan
        if plan.step_logs:
            self.last_exposed = exposed
            return
        pairs = zip(exposed, plan.exposed_batches, strict=True)
        outputs = [values[:rows] if is_batch else values for values, is_batch in pairs]
        for update in plan.updates:
            update(outputs)

    def _reset(self, place: int) -> None:
        tally = self._tally()
        self.resets[place] = tally.rows, tally.sums

    def _since(self, rows: int, sums: list[float]) -> _native.Tally:
        now = self._tally()
        since = [total - (sums[i] if sums else 0) for i, total in enumerate(now.sums)]
        return _native.Tally(now.rows - rows, since if now.rows > rows else [])

    def logs(self, ends_pass: bool = True) -> Logs:
        """The present logs. Also brings the metrics' results up to date."""
        assert self._batches is not None
        plan, program = self._batches.plan, self._batches.program
        if plan.step_logs:
            return plan.step_logs.read(self.last_exposed, ends_pass)
        values = program.read(self._tally())
        logs: Logs = {}
        for name, keeper in plan.logs.items():
            if not isinstance(keeper, int):
                result = keeper.result()
                named = result if isinstance(result, dict) else {name: result}
                logs |= {key: _plain(value) for key, value in named.items()}
                continue
            own = (
                program.read(self._since(*self.resets[keeper])) if keeper in self.resets else values
            )
            logs[name] = own[keeper] if own else 0.0
            if (metric := plan.metrics.get(name)) is not None:
                stand_in = _stand_in_of(metric) or _StandIn(metric, self._live.as_tensor)
                stand_in.value = logs[name]
                stand_in.on_reset = lambda place=keeper: self._reset(place)
        return logs

    def end(self) -> None:
        """The metrics keep their results, and nothing else of the run."""
        metrics = self._batches.plan.metrics.values() if self._batches else ()
        for stand_in in filter(None, map(_stand_in_of, metrics)):
            stand_in.on_reset = None


def _plain(value: Any) -> Any:
    return float(value) if tuple(getattr(value, "shape", ())) == () else value


def numbers_in(logs: Logs) -> list[tuple[str, float]]:
    """The logs whose value is a single number."""
    found = []
    for name, value in logs.items():
        if isinstance(value, float | int) or tuple(getattr(value, "shape", (0,))) == ():
            found.append((str(name), float(value)))
    return found
