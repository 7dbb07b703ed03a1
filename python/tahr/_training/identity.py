"""What decides a run's result, for telling whether two are the same run. No name is part of it."""

import inspect
from typing import Any

from .. import _native
from .._data.feeds import Feed
from .._data.learnable import name_of
from .._live import LiveModel
from .._nests import leaves
from .._processes import gathered

_STEPS_OF_SCHEDULE = (0, 1, 10, 100, 1000, 10_000)


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if key not in ("name", "seed", "verbose")
        and not isinstance(value, dict)
        and all(isinstance(leaf, bool | int | float | str) for leaf in leaves(value))
    }


def _layer(live: LiveModel, layer: Any) -> dict[str, Any]:
    # The config of a model of layers holds their names.
    is_graph = isinstance(layer, live.keras.Sequential) or hasattr(layer, "output_names")
    try:
        settings = {} if is_graph else _plain(layer.get_config())
    except Exception:  # Training does not need a config, so a user's may never have worked.
        settings = {}
    return {"class": type(layer).__name__} | settings


def _callbacks(live: LiveModel, callbacks: list[Any]) -> dict[str, Any]:
    """The settings of those Keras callbacks that affect the result of training."""
    found: dict[str, Any] = {}
    for kind in (live.keras.callbacks.EarlyStopping, live.keras.callbacks.ReduceLROnPlateau):
        names = inspect.signature(kind.__init__).parameters
        for number, callback in enumerate(c for c in callbacks if isinstance(c, kind)):
            settings = _plain({key: v for key, v in vars(callback).items() if key in names})
            settings["min_delta"] = abs(callback.min_delta)  # Keras may flip its sign.
            found[f"{kind.__name__} {number + 1}" if number else kind.__name__] = settings
    return found


def identify(
    live: LiveModel,
    feeds: tuple[Feed, Feed | None],
    callbacks: list[Any],
    validation_freq: Any,
    computes_rate: bool,
) -> dict[str, Any]:
    train, validation = feeds
    first = train.first()
    shapes = [list(field.shape[1:]) for field in train.sample().fields]
    # Only keys that both have are compared under "model". Other releases record other ops.
    recording = f"the checksum of its code (Tahr {_native.version}, Keras {live.version}, {shapes})"
    identity: dict[str, Any] = {
        "sharded": train.reading.is_sharded,
        "validation_freq": str(validation_freq),
        "loss": [name_of(loss) for loss in leaves(live.model.loss)],
        "metrics": len(first.plan.logs) - 1,
        "class_weight": {str(k): float(v) for k, v in (train.reading.class_weight or {}).items()},
        "data": train.identity(),
        "callbacks": gathered(_callbacks(live, callbacks))[0],
        "model": {
            "layers": [_layer(live, layer) for layer in live.model._flatten_layers()],
            "shapes of the weights": [list(weight.shape) for weight in live.model.weights],
            "trainable weights": len(live.trainable_variables()),
            recording: first.program.checksum(),
        },
    }
    if validation:
        identity["validation data"] = validation.identity()
        identity["validation_steps"] = validation.reading.steps
        identity["validation_batch_size"] = validation.reading.batch_size
    if computes_rate:
        identity["learning rates"] = list(map(live.scheduled_rate, _STEPS_OF_SCHEDULE))
    return identity
