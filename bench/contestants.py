"""Runs Tahr and its peers, each in a fresh process, and times them."""

import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from case import JAX_SETTINGS, KERAS_SETTINGS, Case
from timing import FEWEST_PASSES, seconds_per_pass

ISA_SETTINGS = {
    "native": {},
    "avx2": {
        "TAHR_ISA": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    },
}

# The peers free and allocate their large tensors every step. Left alone, glibc hands those back to
# the kernel and faults them in again, which can cost more than the arithmetic.
KEEP_FREED_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}

ENDLESS_EPOCHS = 1_000_000
PREDICT_COPIES = 16
PREDICT_BYTES = 512 * 2**20


class BenchError(Exception):
    """A contestant failed, or did other work than it was given."""


def _failure(name: str, case: Case, status: int, messages: str) -> BenchError:
    tail = "\n".join(messages.splitlines()[-10:])
    return BenchError(f"{name} ended with status {status} on {case.workload.name}:\n{tail}")


def _ends_tahrs_pass(line: str, case: Case) -> bool:
    event, rows = json.loads(line), case.workload.rows
    if event["event"] != "epoch":
        return False
    loss = event["loss"]
    if event["samples"] != rows or not isinstance(loss, int | float) or not math.isfinite(loss):
        raise BenchError(f"tahr should report a finite loss over {rows} samples: {line.strip()}")
    return True


def _ends_peers_pass(line: str, case: Case) -> bool:
    if not line.startswith("parameters "):
        return False
    if int(line.split()[1]) != case.parameters:
        raise BenchError(f"{case.workload.name} has {case.parameters} {line.strip()} in a peer")
    return True


@dataclass
class Contestant:
    """A process that goes over a case's rows again and again, and is suspended between its turns.

    It is timed by when its lines arrive, so that its own clock is not relied on.
    """

    name: str
    case: Case
    seconds: float
    process: "subprocess.Popen[str]"
    messages: IO[str]
    ends_pass: Callable[[str, Case], bool]

    def _passes(self) -> Iterator[str]:
        assert self.process.stdout
        yield from (line for line in self.process.stdout if self.ends_pass(line, self.case))
        status = self.process.wait()
        self.messages.seek(0)
        raise _failure(self.name, self.case, status, self.messages.read())

    def warm_up(self) -> None:
        next(self._passes())
        self.process.send_signal(signal.SIGSTOP)

    def take_turn(self) -> float:
        """Samples a second."""
        self.process.send_signal(signal.SIGCONT)
        seconds = seconds_per_pass(self._passes(), self.seconds)
        self.process.send_signal(signal.SIGSTOP)
        return self.case.workload.rows / seconds

    def peak_mb(self) -> float:
        # Not ru_maxrss: a child inherits that from this process, which holds TensorFlow.
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def warm_up(contestants: Sequence[Contestant]) -> None:
    """Waits for each one's first pass. They load and compile side by side."""
    pool = ThreadPoolExecutor(max(1, len(contestants)))
    try:
        list(pool.map(Contestant.warm_up, contestants))
    finally:
        pool.shutdown(wait=False)  # After a failure, the others end only when they are killed.


@dataclass(frozen=True)
class Contestants:
    tahr: str
    torch_python: str
    isa: str
    seconds: float
    device: str = "cpu"

    def _environment(self) -> dict[str, str]:
        # Tahr then finds the plug-in that this Python's JAX uses.
        return os.environ | ISA_SETTINGS[self.isa] | {"VIRTUAL_ENV": sys.prefix}

    def _keras_settings(self) -> dict[str, str]:
        if self.device == "cpu":
            return KERAS_SETTINGS
        # Named, so that JAX cannot fall back to the CPU.
        kinds = [kind for kind in ("cuda", "tpu") if kind in Path(self.device).name]
        platform = {"JAX_PLATFORMS": [*kinds, "cpu"][0]}
        # The other contestants hold memory on the device too.
        return JAX_SETTINGS | platform | {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"}

    def _tahr_command(self, task: str, case: Case, data: Path) -> list[str]:
        options = ["--data", str(data), "--batch-size", str(case.workload.batch_size)]
        options += ["--device", self.device, "--set", "distribute.devices=1"]
        return [self.tahr, task, str(case.model), *options]

    @contextmanager
    def _start(
        self, name: str, case: Case, command: list[str], settings: dict[str, str]
    ) -> Iterator[Contestant]:
        environment = self._environment() | settings
        with (
            tempfile.TemporaryFile("w+") as messages,
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=messages, text=True
            ) as process,
        ):
            try:
                ends_pass = _ends_tahrs_pass if name == "tahr" else _ends_peers_pass
                yield Contestant(name, case, self.seconds, process, messages, ends_pass)
            finally:
                process.kill()

    @contextmanager
    def train_tahr(self, case: Case, threads: int | None = None) -> Iterator[Contestant]:
        with tempfile.TemporaryDirectory() as run_dir:
            command = self._tahr_command("train", case, case.data)
            command += ["--json", "--epochs", str(ENDLESS_EPOCHS), "--run-dir", run_dir]
            if threads:
                command += ["--threads", str(threads)]
            with self._start("tahr", case, command, {}) as contestant:
                yield contestant

    def predict_tahr(self, case: Case) -> float:
        """Samples a second, from what more rows add to a whole `tahr predict`.

        That leaves out start-up but, unlike the peers' figure, not reading and writing the rows.
        """
        with np.load(case.data) as data:
            x = data["x"]
        copies = max(1, min(PREDICT_COPIES, PREDICT_BYTES // x.nbytes))
        batch = x[: case.workload.batch_size]
        with tempfile.TemporaryDirectory() as folder:
            few, many, output = (Path(folder, f"{name}.npy") for name in ("few", "many", "output"))
            np.save(few, batch)
            np.save(many, np.concatenate([batch, *[x] * copies]))

            def duration(rows: Path) -> float:
                command = [*self._tahr_command("predict", case, rows), "--output", str(output)]
                output.unlink(missing_ok=True)
                start = time.perf_counter()
                done = subprocess.run(
                    command, env=self._environment(), capture_output=True, text=True
                )
                if done.returncode:
                    raise _failure("tahr", case, done.returncode, done.stderr)
                return time.perf_counter() - start

            added = statistics.median(duration(many) - duration(few) for _ in range(FEWEST_PASSES))
        if added <= 0:
            raise BenchError(f"the machine is too unsteady to time predict on {case.workload.name}")
        return copies * len(x) / added

    def run_peer(self, peer: str, task: str, case: Case) -> AbstractContextManager[Contestant]:
        python = sys.executable if peer == "keras" else self.torch_python
        script = str(Path(__file__).with_name("peer_process.py"))
        files = str(case.model), str(case.data)
        command = [python, script, peer, task, case.workload.name, *files, self.device]
        return self._start(peer, case, command, self._keras_settings() | KEEP_FREED_MEMORY)
