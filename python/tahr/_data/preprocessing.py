"""Data in memory, read as a model's training data was: by its columns, words and class names."""

import csv
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Array, dtype_name, to_array, to_arrays
from .._errors import InputError

Preprocessing = dict[str, Any]
Tokenize = Callable[[list[str]], Array]

_LABEL_NAMES = ("label", "target", "class", "y")


def column_names(x: Any) -> list[str] | None:
    """The names of a DataFrame's columns.

    None for other data, or columns that are only numbered.
    """
    if not hasattr(x, "columns") or list(x.columns) == list(range(len(x.columns))):
        return None
    return [str(name) for name in x.columns]


def is_frame_of_numbers(x: Any) -> bool:
    return bool(column_names(x)) and (not hasattr(x, "to_csv") or _as_numbers(x) is not None)


def columns_learned(
    x: Any, y: Any, settings: Preprocessing, model: _native.ModelFacts | None, split: float
) -> Preprocessing:
    """The preprocessing that training on x adds: a DataFrame describes its columns as a file does.

    `model` is None unless it takes one input of numbers, which the columns can be made into.
    """
    names = column_names(x)
    is_known = settings.keys() & {"features", "text", "vocabulary", "label"}
    if not names or len(set(names)) < len(names) or is_known:
        return {}
    if model is None or not hasattr(x, "to_csv"):
        return {"features": names}
    labels = [name for name in names if _native.column_key(name) in _LABEL_NAMES]
    if y is None and labels and model.input != [len(names)]:
        return {"label": labels[0]}
    # Among numbers alone a NaN stays, as in Keras: the model may mask or replace it itself.
    if model.takes_integers or _as_numbers(x) is not None:
        return {"features": names}
    with _as_file(x, settings) as path:
        learned: Preprocessing = json.loads(_native.learn_columns(path, split, model))
    return learned


@contextmanager
def as_trained(
    x: Any, y: Any, settings: Preprocessing, tokenize: Tokenize | None, needs_labels: bool
) -> Iterator[tuple[Any, Any]]:
    """Yields x and y as the model was trained on them: numbers in its order, or a table's path."""
    if isinstance(x, list | tuple) and len(x) == 1 and column_names(x[0]):
        x = x[0]
    has_no_header = settings.get("header") is False
    if hasattr(x, "to_csv") and has_no_header and not _is_an_array(x, settings):
        x = _numbered_as_trained(x, settings)
    is_table = hasattr(x, "to_csv") and column_names(x)
    if is_table and y is None and ("window" in settings or (needs_labels and "label" in settings)):
        with _as_file(x, settings) as path:
            yield path, None
        return
    if is_table and "columns" in settings and not _is_ready(x, settings):
        with _as_file(x, settings) as path:
            x = _native.table_features(path, json.dumps(settings))
    else:
        x = _inputs(x, settings, tokenize)
    y = _labels(y, settings)
    yield x, y


@contextmanager
def _as_file(frame: Any, settings: Preprocessing) -> Iterator[str]:
    """Writes the frame to a temporary file for the table reader. Numbers are exact as text."""
    has_header = settings.get("header") is not False
    if has_header and frame.index.dtype.kind != "M":
        # An index of its own keeps a row of gaps a row, and a text of several lines one cell.
        frame = frame.reset_index(_inputs_in_index(frame, settings)).reset_index(drop=True)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "tahr-DataFrame.csv")  # The reader knows this name.
        options = {"float_format": "%.17e", "quoting": csv.QUOTE_ALL}
        frame.to_csv(path, header=has_header, index=has_header, **options)
        try:
            yield path
        except InputError as error:
            name = "the DataFrame"
            message = str(error).replace(path, name)
            if name not in message:
                raise
            if re.search(r"\brow \d", message):
                counted = f"{name}, whose first row counts as row {1 + has_header}"
                message = message.replace(name, counted, 1)
            raise InputError(message) from None


def _inputs_in_index(frame: Any, settings: Preprocessing) -> list[str]:
    wanted = settings.get("features", ())
    return [name for name in frame.index.names if name in wanted and name not in frame.columns]


def _is_plain(settings: Preprocessing) -> bool:
    """Whether each input column is one feature: the number that it holds."""
    inputs = (c for c in settings.get("columns", ()) if c["kind"] not in ("identifier", "unused"))
    return all(c["kind"] == "number" and not c.keys() & {"flag", "log_scale"} for c in inputs)


def _as_numbers(frame: Any) -> Array | None:
    try:
        has_times = any(dtype.kind in "Mm" for dtype in frame.dtypes)
        return None if has_times else frame.to_numpy(np.float32)
    except (TypeError, ValueError):
        return None


def _is_ready(frame: Any, settings: Preprocessing) -> bool:
    if not _is_plain(settings) or _inputs_in_index(frame, settings):
        return False
    numbers = _as_numbers(_columns(frame, settings["features"]))
    return numbers is not None and not np.isnan(numbers).any()


def _is_an_array(frame: Any, settings: Preprocessing) -> bool:
    """Whether the data can be taken as an array: a Series, or a frame of just the features."""
    if not hasattr(frame, "columns"):
        return True
    count = len(frame.columns)
    is_whole = count >= settings["column_count"] - len(_as_list(settings.get("label", [])))
    return not is_whole and _is_plain(settings) and count == len(settings.get("features", ()))


def _numbered_as_trained(frame: Any, settings: Preprocessing) -> Any:
    """Numbers the columns by position, as in training data without a header.

    The label may be absent.
    """
    count = settings["column_count"]
    names = [str(number) for number in range(1, count + 1)]
    if len(frame.columns) != count:
        names = [name for name in names if name not in _as_list(settings.get("label", []))]
    if len(frame.columns) != len(names):
        raise InputError(
            f"the DataFrame has {len(frame.columns)} columns, and the model's training data had "
            f"{count}, with the label and no header"
        )
    return frame.set_axis(names, axis=1)


def _as_list(names: str | list[str]) -> list[str]:
    return names if isinstance(names, list) else [names]


def _columns(frame: Any, wanted: list[str]) -> Any:
    """Selects the wanted columns.

    As in a CSV file, names match exactly, or else in any letter case.
    """
    exact: dict[str, list[Any]] = {}
    loose: dict[str, list[Any]] = {}
    for column in frame.columns:
        exact.setdefault(str(column), []).append(column)
        loose.setdefault(_native.column_key(str(column)), []).append(column)
    found = []
    for name in map(str, wanted):
        matches = exact.get(name) or loose.get(_native.column_key(name), [])
        if len(matches) != 1:
            raise InputError(
                f"the model was trained on the column '{name}', and the DataFrame has "
                f"{len(matches) or 'none'} of that name; its columns are {list(exact)[:30]}"
            )
        found += matches
    return frame[found]


def _texts(value: Any) -> Array | None:
    """The value as an array of str, or None unless it is one array of texts."""
    if isinstance(value, list | tuple):
        value = to_arrays(value)
    if not hasattr(value, "__array__") or dtype_name(array := to_array(value)) != "string":
        return None
    texts = [t.decode() if isinstance(t, bytes) else t for t in array.ravel().tolist()]
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"row {place * len(array) // len(texts)} holds {text!r} among texts")
    return np.array(texts, object).reshape(array.shape)


def _inputs(x: Any, settings: Preprocessing, tokenize: Tokenize | None) -> Any:
    if column_names(x) and (wanted := settings.get("features") or settings.get("text")):
        x = _columns(x, _as_list(wanted))
    takes_tokens = tokenize is not None and "features" not in settings and _is_plain(settings)
    if (not takes_tokens and _is_plain(settings)) or (texts := _texts(x)) is None:
        return x
    if texts.size != len(texts):
        raise InputError(f"the model reads one text in each row, got the shape {texts.shape}")
    if tokenize is None or not takes_tokens:
        return _native.tokens(json.dumps(settings), texts.ravel().tolist())
    return tokenize(texts.ravel().tolist()).astype(np.int32)


def _class_key(name: Any) -> str | float:
    """The key by which the table reader compares class names."""
    try:
        return float(name)
    except ValueError:
        return str(name).strip().casefold().removesuffix(".")


def _labels(y: Any, settings: Preprocessing) -> Any:
    wanted = _as_list(settings.get("label", []))
    if len(wanted) > 1 and column_names(y):
        y = _columns(y, wanted)
    names = settings.get("class_names")
    if not names or y is None:
        return y
    given = _texts(y)
    # Classes that are named by numbers, such as 1 to 3, are given by name and not by index.
    are_numbers = all(isinstance(_class_key(name), float) for name in names)
    if given is None and are_numbers and "columns" in settings and not isinstance(y, dict):
        given = np.asarray(y)
        given = given if given.size == len(given) else None
    if given is None:
        return y
    labels = {_class_key(name): label for label, name in enumerate(names)}
    exact = {name: label for label, name in enumerate(names)}
    values = given.ravel().tolist()
    found = [exact.get(value, labels.get(_class_key(value))) for value in values]
    if None in found:
        row = found.index(None)
        raise InputError(f"row {row} of y: {values[row]!r} is not one of the classes {names}")
    return np.array(found, np.int32).reshape(given.shape)
