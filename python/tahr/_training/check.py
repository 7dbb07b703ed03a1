"""tahr.check."""

import inspect
import warnings
from contextlib import ExitStack, suppress
from typing import Any

from .._arguments import unknown_arguments
from .._arrays import Rows
from .._data.carriers import preprocessing_of
from .._data.feeds import Reading
from .._data.sources import make_feeds, zero_rows
from .._engine import Engine
from .._errors import UnsupportedError
from .._keras.overrides import through_override
from .._keras.wrapping import wrap
from .._live import LiveModel
from .._nests import map_leaves
from .._tracing.built_in import has_own_method
from .._tracing.recorder import Phase
from .fit import fit as tahr_fit

_OF_FIT = inspect.signature(tahr_fit).parameters


class _Verdict(BaseException):
    """Ends a model's own fit, which would go on to use the history."""


def check(model: Any, x: Any = None, y: Any = None, **arguments: Any) -> list[str]:
    """All that keeps `tahr.fit` from training the model: a line for each cause, or none.

    It takes the arguments of `tahr.fit`, and changes no weight. A model that does not state its
    inputs, such as a subclass of Model, needs some data for its layers to be checked, which builds
    it.
    """
    problems: list[str] = []

    def fit(model: Any, x: Any = None, y: Any = None, **arguments: Any) -> None:
        try:
            _find_problems(wrap(model), (x, y, arguments.get("sample_weight")), arguments, problems)
        except UnsupportedError as error:
            problems.extend(error.problems)
        raise _Verdict

    with suppress(_Verdict):
        (fit if x is None else through_override(fit))(model, x, y, **arguments)
    return list(dict.fromkeys(problems))


def _find_problems(
    live: LiveModel, data: tuple[Any, Any, Any], arguments: dict[str, Any], problems: list[str]
) -> None:
    held_out, split = arguments.get("validation_data"), arguments.get("validation_split", 0)
    phases: tuple[Phase, ...] = ("train",) if held_out is None and not split else ("train", "test")
    others = {name: value for name, value in arguments.items() if name not in _OF_FIT}
    problems += unknown_arguments(others) + live.static_problems(*phases)
    if arguments.get("shuffle") == "batch":
        problems.append("shuffle='batch' is not supported")
    if data[0] is None:
        # Only a step's own code knows what its batches hold.
        is_own = has_own_method(live.model, "train_step")
        samples = dict.fromkeys(phases, [] if is_own else _guess_samples(live))
    else:
        readings = Reading("the data", use="check"), Reading("the validation data", use="check")
        feeds = list(
            filter(None, make_feeds(live, data, held_out, split, readings, preprocessing_of(live)))
        )
        with ExitStack() as stack:
            for feed in feeds:
                stack.callback(feed.close)
            samples = {phase: [feed.sample()] for phase, feed in zip(phases, feeds, strict=False)}
        try:
            live.build(samples["train"][0], phases)
        except NotImplementedError:
            if not problems:
                raise
            return  # Such a model may well have no call().
    if not samples["train"] and not problems:
        warnings.warn(
            "the model does not state its inputs, so its layers and loss were not checked; call "
            "tahr.check(model, x, y)",
            stacklevel=4,
        )
    engine = Engine(live, problems)
    for phase, guesses in samples.items():
        found = []
        for sample in guesses:
            with live.on_trial():
                found.append(live.trace(engine.weights, sample, phase).problems)
        fewest = min(found, key=len) if found else []
        problems += fewest


def _guess_samples(live: LiveModel) -> list[Rows]:
    """Inputs of the model's shapes, with targets like its outputs, or with class numbers."""
    inputs, outputs = live.specs()
    if inputs is None:
        return []
    x = map_leaves(zero_rows, inputs)
    return [Rows(x, map_leaves(lambda y, n=axes: zero_rows(y, n), outputs)) for axes in (None, -1)]  # type: ignore[misc]
