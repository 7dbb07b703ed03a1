"""tahr.check."""

import warnings
from typing import Any

from ._arrays import Rows
from ._carriers import recall
from ._data import make_feeds, zero_rows
from ._engine import Engine
from ._errors import UnsupportedError
from ._feeds import Reading
from ._live import LiveModel
from ._nests import map_leaves
from ._wrapping import wrap


def check(model: Any, x: Any = None, y: Any = None) -> list[str]:
    """All that keeps `tahr.fit` from training the model: a line for each cause, or none.

    A model that does not state its inputs, such as a subclass of Model, needs some data for its
    layers to be checked. That builds it.
    """
    live = wrap(model)
    problems = live.static_problems("train", "test")
    if x is not None:
        readings = (Reading("the data", use="check"), Reading("", use="check"))
        sample = make_feeds(live, (x, y, None), None, 0, readings, recall(live))[0].sample()
        live.build(sample)
        samples = [sample]
    else:
        samples = _guess_samples(live)
    if not samples and not problems:
        warnings.warn(
            "the model does not state its inputs, so its layers and loss were not checked; call "
            "tahr.check(model, x, y)",
            stacklevel=2,
        )
    try:
        engine = Engine(live, problems)
    except UnsupportedError as error:
        return problems + error.problems
    found = []
    for sample in samples:
        with live.on_trial():
            found.append(live.trace(engine.weights, sample, "train").problems)
    return problems + min(found, key=len, default=[])


def _guess_samples(live: LiveModel) -> list[Rows]:
    """Inputs of the model's shapes, with targets like its outputs, or with class numbers."""
    inputs, outputs = live.specs()
    if inputs is None:
        return []
    x = map_leaves(zero_rows, inputs)
    return [Rows(x, map_leaves(lambda y, n=axes: zero_rows(y, n), outputs)) for axes in (None, -1)]  # type: ignore[misc]
