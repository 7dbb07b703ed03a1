"""The contestants that start from the Keras model: Keras itself, tahr.fit and `tahr train`."""

import json
import math
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras

import models
import modern_models
from samples import Samples
from turns import ENDLESS_EPOCHS, Clock, Task, memory_status
from workloads import WORKLOADS


def build(workload: str, x: Any, depth: int = sys.maxsize) -> Any:
    """The compiled model for inputs like `x`, with the same weights every time."""
    keras.utils.set_random_seed(0)
    if not WORKLOADS[workload].is_stack:
        return getattr(modern_models, workload)(depth)
    return getattr(models, workload)(keras.Input(x.shape[1:], dtype=x.dtype.name))


def _check(loss: Any) -> None:
    if not math.isfinite(loss):
        raise ValueError(f"the loss is {loss}")


def _methods(task: Task, model: Any) -> tuple[Any, Any]:
    """Its fit and its predict."""
    if task.trainer == "keras":
        return model.fit, model.predict
    import tahr

    place: dict[str, Any] = {"device": task.device, "threads": task.threads}
    devices = None if task.device == "cpu" else {"devices": 1}
    fit = partial(tahr.fit, model, distribute=devices, **place)
    return fit, partial(tahr.predict, model, **place)


def _forget_compiled_programs() -> None:
    if keras.backend.backend() == "jax":
        from jax.experimental.compilation_cache import compilation_cache

        compilation_cache.set_cache_dir("")
        compilation_cache.reset_cache()


def _fit(fit: Any, task: Task, rows: Samples, clock: Clock) -> None:
    workload = WORKLOADS[task.workload]
    data = {"x": rows.x, "y": rows.y, "sample_weight": rows.weights, "batch_size": task.batch_size}
    if workload.augment:
        from keras.src.legacy.preprocessing.image import ImageDataGenerator

        data = {"x": ImageDataGenerator(**workload.augment).flow(rows.x, rows.y, task.batch_size)}
    if workload.job_epochs:
        _forget_compiled_programs()
        clock.end_pass()
        _check(fit(**data, epochs=workload.job_epochs, verbose=0).history["loss"][-1])
        clock.end_pass()
        return

    class EndPasses(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
            _check(logs["loss"])
            clock.end_pass()

    fit(**data, epochs=ENDLESS_EPOCHS, verbose=0, callbacks=[EndPasses()])


def _epochs_of(program: "subprocess.Popen[str]", rows: int) -> Iterator[None]:
    assert program.stdout
    for event in map(json.loads, program.stdout):
        if event["event"] == "epoch":
            _check(event["loss"])
            if event["samples"] != rows:
                raise ValueError(f"an epoch should have {rows} samples: {event}")
            yield
    raise ValueError(f"the program ended with status {program.wait()}")


def _run_program(task: Task, model: Any, rows: Samples, clock: Clock) -> None:
    """It is timed by when its lines arrive, and suspended between its turns."""
    folder = Path(tempfile.mkdtemp(dir=Path(task.data).parent))
    model.save(folder / "model.keras")
    command = [task.program, "train", str(folder / "model.keras"), "--data", task.data, "--json"]
    command += [f"--batch-size={task.batch_size}", f"--epochs={ENDLESS_EPOCHS}"]
    command += [f"--device={task.device}", "--set=distribute.devices=1", f"--run-dir={folder}/run"]
    if task.threads:
        command.append(f"--threads={task.threads}")
    if augment := WORKLOADS[task.workload].augment:
        command.append(f"--set=augment={json.dumps(augment)}")
    program = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    epochs = _epochs_of(program, len(rows.y))

    @contextmanager
    def suspended() -> Iterator[None]:
        program.send_signal(signal.SIGSTOP)
        yield
        program.send_signal(signal.SIGCONT)
        next(epochs)  # That one had begun.

    clock.peak_megabytes = lambda: memory_status(program.pid)["VmHWM"]
    try:
        for _ in epochs:
            clock.end_pass(suspended)
    finally:
        program.kill()


def run(task: Task, rows: Samples, clock: Clock) -> None:
    model = build(task.workload, rows.x)
    clock.facts["parameters"] = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    back_end = sys.modules[keras.backend.backend()]
    clock.facts["versions"] = {"keras": keras.__version__, back_end.__name__: back_end.__version__}
    if task.trainer != "keras" and WORKLOADS[task.workload].is_stack:
        clock.facts["layers"] = keras.saving.serialize_keras_object(model)
    if task.trainer == "program":
        _run_program(task, model, rows, clock)
        return
    fit, predict = _methods(task, model)
    while task.predicts:
        predict(rows.x, batch_size=task.batch_size, verbose=0)
        clock.end_pass()
    _fit(fit, task, rows, clock)
