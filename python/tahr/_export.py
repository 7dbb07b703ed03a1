"""tahr.export."""

import os
import tempfile
from typing import Any

from . import _native
from ._arrays import Rows, dtype_name, to_json
from ._data.carriers import preprocessing_of
from ._data.feeds import Reading
from ._data.sources import scoring_feed, zero_rows
from ._engine import Engine, Tracer, kept_by
from ._errors import InputError, UnsupportedError, refusing_to
from ._keras.wrapping import wrap
from ._live import LiveModel
from ._nests import leaves, map_leaves


def export(
    model: Any, path: str | os.PathLike[str], format: str | None = None, *, x: Any = None
) -> str:
    """Writes a Keras model for ONNX Runtime or TensorFlow Serving, and returns where it went.

    Only the first process writes; the others return "".

    Args:
        path: A path or an s3:// URL. A SavedModel goes into the next numbered folder under it.
        format: "onnx" or "saved-model". By default, the ending of `path` tells.
        x: Some data as `tahr.predict` takes it, which gives the inputs their shapes and types.
            By default they are those that the model states, or was last run or built with.

    Raises:
        UnsupportedError: Listing all that Tahr cannot do.
        InputError: An argument is wrong, or the format cannot hold the model.
    """
    live, to = wrap(model), os.fspath(path)
    if (format or os.path.splitext(to)[1][1:]) not in ("onnx", "saved-model"):
        raise InputError(
            "tahr.export needs a path that ends in .onnx, or format='onnx' or 'saved-model'; "
            "model.save writes Keras's own files"
        )
    if _native.rank() > 0:
        return ""
    with _native.Busy():
        has_open_axes = x is None and any(None in shape for shape in live.input_shapes())
        native = _through_file(live) if has_open_axes else _through_tape(live, _sample(live, x))
        return native.export(to, format or "")


def _through_file(live: LiveModel) -> _native.Model:
    """Converts the model through a file, whose layers, unlike a tape, take any shape of rows."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.keras")
        try:
            live.model.save(path)
            return _native.load_model(path)
        except (InputError, NotImplementedError, TypeError) as error:
            raise InputError(
                "an input has an axis of unknown length, which stays open only in a model that "
                f"tahr.load_model can read; fix it with tahr.export(..., x=some_rows). {error}"
            ) from error


def _sample(live: LiveModel, x: Any) -> Rows:
    if x is None and not live.input_shapes():
        x = kept_by(live.model).last_inputs
    if x is not None:
        feed = scoring_feed(
            live, (x, None, None), Reading("x", use="predict"), preprocessing_of(live)
        )
        return Rows(feed.sample().nest[0])
    specs = live.specs()[0]
    if specs is None or any(None in tuple(spec.shape)[1:] for spec in leaves(specs)):
        raise InputError(
            "the model does not state its inputs; call tahr.export(..., x=some_rows) to show them"
        )
    return Rows(map_leaves(zero_rows, specs))


def _through_tape(live: LiveModel, sample: Rows) -> _native.Model:
    with refusing_to("export", live.static_problems("predict")):
        live.build(sample, ("predict",))
        tracer = Tracer(live, Engine(live, [], trains=False), "predict")
        plan = tracer.trace(sample, takes_all_fields=True)
        if plan.mixes_rows:
            raise UnsupportedError(["a row's prediction depends on the other rows of its batch"])
        if on_host := [
            name for name, host_transform in plan.inputs if host_transform.field is None
        ]:
            raise UnsupportedError(
                [
                    f"'{name}' is run by Keras, in front of the traced part; export the model "
                    "that comes after it"
                    for name in dict.fromkeys(on_host)
                ]
            )
    stated = [leaves(specs) for specs in live.specs()] if live.input_shapes() else [[], []]
    input_names = _port_names(sample.nest[0], stated[0], "input")
    output_names = _port_names(plan.output_types, stated[1], "output")
    inputs = list(zip(input_names, map(dtype_name, sample.fields), strict=True))
    native = _native.model_of_tape(plan.tape, live.model.name, inputs, output_names)
    # The live model scales its input in layers of its own.
    native.set_preprocessing(_native.without_arithmetic(to_json(preprocessing_of(live))))
    return native


def _port_names(nest: Any, stated: list[Any], stem: str) -> list[str]:
    """A dict's keys, or else the names of the model's layers, or else the stem and a number."""
    if not isinstance(nest, dict) and len(stated) == len(leaves(nest)):
        return [tensor._keras_history[0].name for tensor in stated]
    if isinstance(nest, dict):
        parts = [(str(key), item) for key, item in nest.items()]
    elif isinstance(nest, list | tuple):
        parts = [(f"{stem}_{place}", item) for place, item in enumerate(nest)]
    else:
        return [] if nest is None else [stem]
    return [name for key, item in parts for name in _port_names(item, [], key)]
