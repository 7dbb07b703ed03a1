"""Runs jobs under the real mpirun, and reads what they leave."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from cli.files import weights

from hosts import MPIRUN

NORMALIZING = """\
model:
  input: [8, 8, 1]
  layers:
    - Conv2D: {filters: 4, kernel_size: 3, activation: relu}
    - BatchNormalization: {synchronized: "${SYNCHRONIZED:-true}"}
    - Dropout: {rate: 0.25}
    - Flatten
    - Dense: {units: 96, activation: relu}
    - BatchNormalization
    - Dense: {units: 3, activation: softmax}
data: {source: images.npz, validation_split: 0.2}
optimizer: {Adam: {learning_rate: 0.003}}
loss: sparse_categorical_crossentropy
metrics: [accuracy]
batch_size: 22
epochs: 2
"""

RECURRENT = """\
model:
  input: {shape: [12], dtype: int32}
  layers:
    - Embedding: {input_dim: 3000, output_dim: 8}
    - LSTM: {units: 6}
    - Dense: {units: 1, activation: sigmoid}
data: {source: tokens.npz, validation_split: 0.2}
optimizer: RMSprop
loss: binary_crossentropy
batch_size: 22
epochs: 2
"""

# For the strategy pair, whose steps fall in any order. The data has no noise, so every step leads
# towards the same weights.
LINEAR = """\
model: {input: [2], layers: [Dense: {units: 1}]}
data: linear.npz
optimizer: {SGD: {learning_rate: 0.2}}
loss: mse
batch_size: 32
epochs: 30
"""


def launcher(processes):
    return [*MPIRUN, "-np", str(processes)] if processes > 1 else []


class Job:
    """A started command, whose output goes to files."""

    def __init__(self, command, folder, env=None):
        stem = folder / f"job-{time.monotonic_ns()}"
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    @property
    def errors(self):
        return self.err.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self.out.read_text().splitlines()]

    def wait(self, status=0):
        assert self.process.wait(timeout=120) == status, self.errors
        return self

    def wait_for(self, condition):
        end = time.monotonic() + 120
        while not condition():
            assert self.process.poll() is None and time.monotonic() < end, self.errors
            time.sleep(0.002)
        return self

    def children(self):
        with contextlib.suppress(OSError):
            lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
            return [int(pid) for path in lists for pid in path.read_text().split()]
        return []

    def pid_of(self, rank):
        mark = f"OMPI_COMM_WORLD_RANK={rank}\0".encode()
        return next(p for p in self.children() if mark in Path(f"/proc/{p}/environ").read_bytes())

    def kill(self):
        if self.process.poll() is not None:
            return
        pids = self.children()
        for pid in [*pids, self.process.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        while any(map(is_alive, pids)):
            time.sleep(0.002)


def is_alive(pid):
    """Until its last thread has gone, a process holds its run folder."""
    with contextlib.suppress(OSError):
        tasks = Path(f"/proc/{pid}/task").glob("*/stat")
        return any(task.read_text().rsplit(")")[-1].split()[0] not in "ZX" for task in tasks)
    return False


def last_step(run):
    """Of the run folder's newest checkpoint."""
    return max((int(path.stem[5:]) for path in run.glob("checkpoints/step-*.ckpt")), default=0)


def outcome(run):
    """All of a finished run that must not depend on where or how it ran."""
    history = json.loads((run / "history.json").read_text())
    for epoch in history["epochs"]:
        del epoch["seconds"]
    return history, weights(run / "model.keras"), weights(run / "model.keras", "optimizer")
