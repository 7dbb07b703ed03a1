"""A live model's preprocessing, and how it gets into the files that Keras saves.

Carriers are layers whose names hold the settings: see src/formats/keras/keras_preprocessing.h. The
live model gets none: they are added to its config, so its layers stay as the user made them.
"""

import json
import weakref
from typing import Any

from .. import _native
from .._live import LiveModel
from .preprocessing import Preprocessing

_CARRIER = "tahr_preprocessing_"
_ATTRIBUTE = "_tahr_preprocessing"

# Models that were found to have no preprocessing. Looking takes as long as a small prediction.
_without_any: weakref.WeakSet[Any] = weakref.WeakSet()


def preprocessing_of(live: LiveModel) -> Preprocessing:
    """The preprocessing that an earlier tahr.fit learned, or else that of the model's file."""
    if live.model in _without_any:
        return {}
    settings = _carried_by(live.model)
    if not settings and live.model.built:
        _without_any.add(live.model)
    return settings


def set_preprocessing(live: LiveModel, settings: Preprocessing) -> None:
    if settings == preprocessing_of(live):
        return
    _without_any.clear()  # The model may be a part of other models.
    saver = _Saver(live.model, live.keras, settings)
    # Bypasses __setattr__, so that Keras tracks nothing.
    vars(live.model).update(
        {_ATTRIBUTE: saver, "get_config": saver.get_config, "save_weights": saver.save_weights}
    )


def _carried_by(model: Any) -> Preprocessing:
    if saver := vars(model).get(_ATTRIBUTE):
        return saver.settings()
    layers = getattr(model, "layers", ())  # Keras can also train a layer that is no Model.
    text, outputs = _native.read_carriers([layer.name for layer in layers])
    settings: Preprocessing = json.loads(text) or {}
    bases = [layer for layer in layers if hasattr(layer, "layers")]
    found = [] if settings else [carried for base in bases if (carried := _carried_by(base))]
    if len(found) == 1:
        # The base model's scaling is no layer of this model.
        settings = json.loads(_native.without_arithmetic(json.dumps(found[0]))) or {}
    return _for_outputs(model, outputs, settings)


def _for_outputs(model: Any, outputs: list[str], settings: Preprocessing) -> Preprocessing:
    """A copy of the settings, without the labels if the model's last layers have been replaced."""
    stale = () if outputs == _output_layers(model) else ("label", "class_names", "label_scaling")
    return {key: value for key, value in settings.items() if key not in stale}


def _output_layers(model: Any) -> list[str]:
    return [output._keras_history[0].name for output in getattr(model, "outputs", None) or []]


def _renamed(nest: Any, old: str, new: str) -> Any:
    """The nest, with each reference [name, call, output, ...] to layer `old` pointing to `new`."""
    if isinstance(nest, dict):
        return {key: _renamed(item, old, new) for key, item in nest.items()}
    if not isinstance(nest, list | tuple):
        return nest
    items = [_renamed(item, old, new) for item in nest]
    if len(items) >= 3 and isinstance(items[0], str) and items[0] == old:
        items[0] = new
    return items if isinstance(nest, list) else tuple(items)


def _rename(config: dict[str, Any], old: str, new: str) -> None:
    for layer in config["layers"]:
        if "inbound_nodes" in layer:
            layer["inbound_nodes"] = _renamed(layer["inbound_nodes"], old, new)


class _Saver:
    def __init__(self, model: Any, keras: Any, settings: Preprocessing) -> None:
        self._settings = settings
        self._outputs = _output_layers(model)
        self._model = model
        self._keras = keras

    def settings(self) -> Preprocessing:
        return _for_outputs(self._model, self._outputs, self._settings)

    def get_config(self) -> dict[str, Any]:
        config: dict[str, Any] = type(self._model).get_config(self._model)
        if not config.get("layers") or not getattr(self._model, "inputs", None):
            return config  # A subclass defines its own config.
        for place, layer in enumerate(config["layers"]):
            # The carriers that the model was loaded with are out of date.
            if (name := layer["config"]["name"]).startswith(_CARRIER):
                layer["config"]["name"] = f"tahr_identity_{place}"
                if "name" in layer:
                    layer["name"] = layer["config"]["name"]
                _rename(config, name, layer["config"]["name"])
        names = _native.carrier_names(json.dumps(self.settings()), _output_layers(self._model))
        if "input_layers" in config:
            self._add_to_graph(config, names)
        else:
            self._add_to_list(config, names)
        return config

    def _add_to_list(self, config: dict[str, Any], names: list[str]) -> None:
        carriers = [self._keras.layers.Activation("linear", name=name) for name in names]
        listed = self._keras.Sequential(carriers, name="carriers").get_config()["layers"]
        place = min(2, len(config["layers"]) - 1)
        config["layers"][place:place] = listed

    def _add_to_graph(self, config: dict[str, Any], names: list[str]) -> None:
        own = self._model.inputs[0]
        name = own._keras_history[0].name
        x = source = self._keras.Input(batch_shape=own.shape, dtype=own.dtype, name=name)
        for carrier in names:
            x = self._keras.layers.Identity(name=carrier)(x)
        listed = self._keras.Model(source, x, name="carriers").get_config()["layers"][1:]
        _rename(config, name, names[-1])
        place = 1 + [layer["name"] for layer in config["layers"]].index(name)
        config["layers"][place:place] = listed

    def save_weights(self, filepath: Any, *arguments: Any, **options: Any) -> None:
        import h5py

        type(self._model).save_weights(self._model, filepath, *arguments, **options)
        if h5py.is_hdf5(filepath):
            extras = {"version": _native.preprocessing_version, "preprocessing": self.settings()}
            with h5py.File(filepath, "r+") as file:
                file.attrs["tahr.json"] = json.dumps(extras)
