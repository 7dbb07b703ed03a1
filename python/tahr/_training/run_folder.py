"""What fit leaves in its run_dir. Keras saves the model, and recipe/live_run_files.h the rest."""

import math
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .. import _native
from .._arrays import to_json
from .._errors import InputError
from .._nests import leaves
from .._processes import gathered, on_every_process

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU, signal.SIGUSR1)


class RunFolder:
    def __init__(self, model: Any, path: str, files: _native.RunFiles) -> None:
        self.files = files
        self._model = model
        self._path = path

    def run(self, train: Callable[[], _native.Outcome]) -> _native.Outcome:
        """Calls `train`, and saves the model however training ends."""
        with _deferred_signals(_native.request_stop):
            try:
                outcome = train()
            except BaseException:
                self._save_model()
                self.files.fail(_summary(self._model))
                raise
            if not self.files.has_model_of(outcome):
                self._save_model()
            self.files.finish(outcome, _summary(self._model))
        return outcome

    def run_in_keras(self, train: Callable[[], Any]) -> Any:
        def interrupt() -> None:
            if is_training:
                raise SystemExit

        self.files.begin_without_training()
        is_training = True
        with _deferred_signals(interrupt):
            try:
                return train()
            finally:
                is_training = False
                self._save_model()

    def _save_model(self) -> None:
        if _native.rank() > 0:
            return
        with _native.Busy(), tempfile.TemporaryDirectory(dir=self._path, prefix=".") as folder:
            try:
                self._model.save(file := os.path.join(folder, "model.keras"))
            except Exception:  # A class of the user's has no config, or none that works.
                self._model.save_weights(file := os.path.join(folder, "model.weights.h5"))
            _native.copy_file(file, os.path.join(self._path, os.path.basename(file)))


@contextmanager
def claimed(model: Any, given: dict[str, Any]) -> Iterator[RunFolder]:
    """Locks the folder against other runs. `given` has the arguments of fit."""
    files, refusal = None, None
    try:
        files = _native.RunFiles(
            model.name,
            given["run_dir"],
            given["device"],
            bool(given["resume"]),
            given["checkpoint_every"],
            bool(given["profile"]),
            given["is_backed_up"],
        )
    except InputError as error:
        refusal = str(error)
    try:
        if (refusal := gathered(refusal)[0]) or files is None:
            with on_every_process():
                raise InputError(refusal)
        yield RunFolder(model, given["run_dir"], files)
    finally:
        if files:
            files.close()


@contextmanager
def _deferred_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A signal that would end the script calls `stop`, and ends it on every process afterwards."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt
        stop()

    is_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in ENDING_SIGNALS if is_main}
    usual = {n: h for n, h in usual.items() if h in (signal.SIG_DFL, signal.default_int_handler)}
    for number in usual:
        signal.signal(number, note)
    try:
        yield
        received += [number for others in gathered(list(received)) for number in others]
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        if received:
            _native.clear_stop_request()
            signal.raise_signal(received[0])


def _summary(model: Any) -> str:
    """The model's summary for the report, in the form of src/nn/model/summary.h."""

    def count(weights: list[Any]) -> int:
        return sum(math.prod(weight.shape) for weight in weights)

    def shapes(layer: Any) -> list[list[int | None]]:
        nodes = layer._inbound_nodes[:1]
        return [list(output.shape) for node in nodes for output in leaves(node.outputs)]

    layers = [
        {
            "name": layer.name,
            "class_name": type(layer).__name__,
            "output_shapes": shapes(layer),
            "params": count(layer.weights),
        }
        for layer in getattr(model, "layers", ())
    ]
    total, trainable = count(model.weights), count(model.trainable_weights)
    counts = {"total_params": total, "trainable_params": trainable}
    return to_json({"layers": layers, "non_trainable_params": total - trainable} | counts)
