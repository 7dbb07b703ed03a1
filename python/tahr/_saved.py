"""tahr.load_model, which needs no Keras."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._arrays import Array, Rows, to_array, to_arrays, to_json, to_native
from ._data.preprocessing import Preprocessing, as_trained, column_names, columns_learned
from ._data.sources import is_path
from ._errors import InputError
from ._nests import leaves

Path = str | os.PathLike[str]


@dataclass
class History:
    """As Keras's: `history` has a value for each epoch under each name."""

    history: dict[str, list[float]] = field(default_factory=dict)
    epoch: list[int] = field(default_factory=list)


class Model:
    """A model that Tahr has read from a file.

    Its data is arrays, DataFrames, texts, a path, or a data set's name. All get its preprocessing.
    """

    def __init__(self, native: _native.Model) -> None:
        self._native = native

    @property
    def class_names(self) -> list[str]:
        """The classes' names, in the order of the scores.

        Empty if the model was saved without names.
        """
        return list(self._preprocessing().get("class_names", ()))

    def summary(self) -> None:
        print(self._native.summary())

    def count_params(self) -> int:
        return self._native.count_params()

    def get_weights(self) -> list[Array]:
        return self._native.get_weights()

    def set_weights(self, weights: Sequence[Any]) -> None:
        self._native.set_weights([to_native(to_array(weight)) for weight in weights])

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Sequence[Any] = (),
    ) -> None:
        """Replaces the file's compile options.

        Each is as in a recipe: "adam", or {"Adam": {"beta_1": 0.8}}.
        """
        settings = {"optimizer": optimizer, "loss": loss, "loss_weights": loss_weights}
        self._native.compile(to_json(settings | {"metrics": list(metrics)}))

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Sequence[Any] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        *,
        device: str = "cpu",
        replicas: int | None = None,
        strategy: str = "sync",
        threads: int | None = None,
        seed: int = 0,
    ) -> History:
        """As Keras's fit, with callbacks as in a recipe: [{"EarlyStopping": {"patience": 2}}]."""
        split = validation_split if validation_data is None else 0
        data: dict[str, Any] = {"validation_split": split}
        if is_path(validation_data):
            data["validation"] = os.fspath(validation_data)
        settings: dict[str, Any] = {
            "batch_size": batch_size,
            "epochs": epochs,
            "callbacks": callbacks,
            "shuffle": shuffle,
            "class_weight": class_weight and {str(k): w for k, w in class_weight.items()},
            "initial_epoch": initial_epoch,
            "steps_per_epoch": steps_per_epoch,
            "distribute": {"replicas": replicas, "strategy": strategy},
            "seed": seed,
        }
        history = History()

        def on_epoch(index: int, seconds: float, logs: list[tuple[str, float]]) -> None:
            history.epoch.append(index)
            for name, value in logs:
                history.history.setdefault(name, []).append(value)
            if verbose and _native.rank() == 0:
                numbers = "".join(f" - {name}: {value:.4f}" for name, value in logs)
                print(f"Epoch {index + 1}/{epochs} - {seconds:.1f}s{numbers}", flush=True)

        with self._learning_from(x, y, split):
            rows, validation = self._load(x, y, sample_weight, "train", data)
            if split:
                validation = None
            elif isinstance(validation_data, tuple | list):
                validation = self._load_validation(*validation_data)
            elif validation_data is not None and not (validation and "validation" in data):
                validation = self._load_validation(validation_data)
            settings["data"] = data | {
                "source": os.fspath(x) if is_path(x) else None,  # So that no callback replaces it.
            }
            self._native.fit(rows, validation, to_json(settings), device, threads or 0, on_epoch)
        return history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = 0,
        sample_weight: Any = None,
        return_dict: bool = False,
        *,
        device: str = "cpu",
        threads: int | None = None,
    ) -> Any:
        """The loss, or a list of it and the metrics, or with `return_dict` all by name."""
        rows = self._load(x, y, sample_weight, "evaluate", {})[0]
        settings = to_json({"batch_size": batch_size})
        logs = dict(self._native.evaluate(rows, settings, device, threads or 0))
        if return_dict:
            return logs
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = 0,
        *,
        device: str = "cpu",
        threads: int | None = None,
    ) -> Any:
        """An array, or one for each output. `x` may be texts, if the file has a vocabulary."""
        rows = self._load(x, None, None, "predict", {})[0]
        settings = to_json({"batch_size": batch_size})
        outputs = self._native.predict(rows, settings, device, threads or 0)
        return outputs[0] if len(outputs) == 1 else outputs

    def save(self, path: Path) -> None:
        """Saves by the name's ending: .keras, .h5 or .weights.h5. Only the first process writes."""
        if _native.rank() == 0:
            self._native.save(os.fspath(path))

    def export(self, path: Path, format: str | None = None) -> str:
        """As `tahr export --to PATH --format FORMAT`. Returns the path or URL that was written.

        Only the first process writes; the others return "".
        """
        return self._native.export(os.fspath(path), format or "")

    def _preprocessing(self) -> Preprocessing:
        return json.loads(self._native.preprocessing()) or {}

    @contextmanager
    def _learning_from(self, x: Any, y: Any, split: float) -> Iterator[None]:
        """A context that learns x's columns, and forgets them again if the data is refused."""
        before, settings = self._native.preprocessing(), self._preprocessing()
        facts = self._native.facts() if column_names(x) else None
        if learned := columns_learned(
            x, y, settings, facts if facts and facts.input else None, split
        ):
            self._native.set_preprocessing(to_json(settings | learned))
        try:
            yield
        except InputError:
            self._native.set_preprocessing(before)
            raise

    def _load(
        self, x: Any, y: Any, weight: Any, use: str, data: dict[str, Any]
    ) -> tuple[_native.Dataset, _native.Dataset | None]:
        settings, needs_labels = self._preprocessing(), use != "predict"
        with as_trained(x, y, settings, self._native.tokens, needs_labels) as (x, y):
            if not is_path(x):
                return self._dataset(x, y, weight), None
            if y is not None or weight is not None:
                raise InputError("y and sample_weight go only with arrays; a path brings its own")
            return self._native.load(to_json({"data": data | {"source": os.fspath(x)}}), use)

    def _load_validation(self, x: Any, y: Any = None, weight: Any = None) -> _native.Dataset:
        return self._load(x, y, weight, "evaluate", {})[0]

    def _dataset(self, x: Any, y: Any = None, weight: Any = None) -> _native.Dataset:
        x = _in_order(to_arrays(x), self._native.input_names(), "input")
        y = _in_order(to_arrays(y), self._native.output_names(), "output")
        rows = Rows(x, y).dense()
        fields = list(map(to_native, rows.fields))
        dataset = _native.Dataset("the data", rows.names, fields, len(leaves(x)))
        return dataset if weight is None else dataset.weighted(to_native(to_array(weight)))


def _in_order(nest: Any, names: list[str], kind: str) -> Any:
    if not isinstance(nest, dict):
        return nest
    if set(nest) != set(names):
        raise InputError(f"the model's {kind}s are {names}, but the data has {list(nest)}")
    return {name: nest[name] for name in names}


def load_model(path: Path) -> Model:
    """Reads any Keras file that the command line does."""
    return Model(_native.load_model(os.fspath(path)))
