"""Starts Tahr and its peers, each in a new process, and gives them their turns."""

import os
import re
import socket
import subprocess
import sys
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from turns import Line, Task

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TAHR_BIN", ROOT / "build/release/bin")).resolve().parent
BUILT_TAHR = BUILD / "bin/tahr"

KERAS_SETTINGS = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"}
JAX_SETTINGS = KERAS_SETTINGS | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}

ISA_SETTINGS = {
    "native": {},
    "avx2": {
        "TAHR_ISA": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    },
}

# The peers free and allocate their large tensors every step. Left alone, glibc hands those back to
# the kernel and faults them in again, which can cost more than the arithmetic.
KEEP_FREED_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}

# The server that each contestant is forked from, and its trainer there.
CONTESTANTS = {
    "tahr": ("tahr", "tahr"),
    "program": ("tahr", "program"),
    "keras-tf": ("tensorflow", "keras"),
    "keras-jax": ("jax", "keras"),
    "torch": ("torch", "torch"),
    "torch-graph": ("torch", "torch-graph"),
}


class BenchError(Exception):
    """A contestant failed, or did other work than it was given."""


def cpu_plugin() -> Path:
    return next(ROOT.glob(".venv/lib/*/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"))


def builder_settings() -> dict[str, str]:
    """For a Keras that only builds the model."""
    return KERAS_SETTINGS if find_spec("tensorflow") else JAX_SETTINGS


def _jax_cache() -> dict[str, str]:
    """Compilation is not timed, but would take most of a run. Its code suits one processor."""
    features = re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())
    folder = ROOT / f".cache/jax-programs/{zlib.crc32(str(features[:1]).encode())}"
    return {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


class Contestant:
    """A process that passes over a workload's rows again and again, and waits between its turns."""

    def __init__(self, name: str, task: Task, address: Path) -> None:
        self._name, self._log = name, address.with_suffix(".log")
        self.megabytes = 0.0
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(address))
        except ConnectionError:
            raise self._failure() from None
        self._line = Line(connection)
        self._line.send(asdict(task))

    def _failure(self, cause: str = "") -> BenchError:
        lines = (self._log.read_text(errors="replace") + cause).splitlines()
        return BenchError("\n".join([f"{self._name} failed:", *lines[-20:]]))

    def _receive(self) -> dict[str, Any]:
        try:
            message = self._line.receive()
        except (EOFError, ConnectionError):
            raise self._failure() from None
        if "error" in message:
            raise self._failure(message["error"])
        return message

    def warm_up(self) -> dict[str, Any]:
        """Waits for its first pass, and returns what it says of itself."""
        return self._receive()

    def take_turn(self, seconds: float) -> float:
        """The seconds in a pass."""
        self._line.send(seconds)
        report = self._receive()
        self.megabytes = report["megabytes"]
        return report["seconds"]

    def close(self) -> None:
        self._line.close()


@dataclass(frozen=True)
class Setup:
    device: str
    isa: str
    torch_python: str
    program: str
    uses_package: bool
    uses_hub: bool


class Servers(ExitStack):
    """A fork server for each framework."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        super().__init__()
        self.setup, self._folder = setup, folder

    def _settings(self, server: str) -> dict[str, str]:
        if server == "tahr":
            paths = filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
            # Tahr then finds the plug-in that this Python's JAX uses.
            places = {"PYTHONPATH": os.pathsep.join(paths), "VIRTUAL_ENV": sys.prefix}
            return builder_settings() | places
        if server != "jax":
            return KERAS_SETTINGS | KEEP_FREED_MEMORY
        # Named, so that JAX cannot fall back to the CPU.
        kinds = [kind for kind in ("cuda", "tpu") if kind in Path(self.setup.device).name]
        platform = {"JAX_PLATFORMS": [*kinds, "cpu"][0]}
        # The other contestants hold memory on the device too.
        share = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"}
        return JAX_SETTINGS | KEEP_FREED_MEMORY | platform | share | _jax_cache()

    def _modules(self, server: str) -> list[str]:
        if server == "torch":
            return ["torch_trainer", "torch._dynamo"]  # The first optimizer would import that.
        modules = ["keras_trainer"] + ["keras_hub"] * self.setup.uses_hub
        return modules + ["tahr"] * (server == "tahr" and self.setup.uses_package)

    def _start(self, server: str, address: Path) -> None:
        python = self.setup.torch_python if server == "torch" else sys.executable
        script = Path(__file__).with_name("fork_server.py")
        with (
            socket.socket(socket.AF_UNIX) as listener,
            open(address.with_suffix(".log"), "w") as log,
        ):
            listener.bind(str(address))
            listener.listen()
            process = subprocess.Popen(
                [python, script, str(listener.fileno()), *self._modules(server)],
                env=os.environ | ISA_SETTINGS[self.setup.isa] | self._settings(server),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
            )
        self.enter_context(process)  # Closing its input ends it, and its contestants.

    def start(self, contestants: Iterable[str]) -> None:
        for server in {CONTESTANTS[name][0] for name in contestants}:
            self._start(server, self._folder / server)

    def fork(self, name: str, task: Task) -> Contestant:
        return Contestant(name, task, self._folder / CONTESTANTS[name][0])
