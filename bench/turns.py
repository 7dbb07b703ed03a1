"""What the benchmark and a contestant say to each other, and the one rule that times them all."""

import json
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ENDLESS_EPOCHS = 1_000_000


@dataclass(frozen=True)
class Task:
    trainer: str  # keras, tahr, program, torch or torch-graph.
    workload: str
    data: str  # An .npz, in a folder that the contestant may write to.
    batch_size: int
    predicts: bool
    device: str
    threads: int | None
    program: str
    layers: dict[str, Any] | None  # Keras's config of the model, for PyTorch's twin to follow.


class Line:
    """Lines of JSON over a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._file = connection.makefile("rw")
        connection.close()  # The file keeps it open.

    def send(self, message: object) -> None:
        print(json.dumps(message), file=self._file, flush=True)

    def receive(self) -> Any:
        if text := self._file.readline():
            return json.loads(text)
        raise EOFError

    def close(self) -> None:
        self._file.close()


def memory_status(pid: int | str = "self") -> dict[str, float]:
    """The sizes in /proc/PID/status, in MB."""
    lines = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {words[0][:-1]: int(words[1]) * 1024 / 1e6 for words in lines if words[-1] == "kB"}


class Clock:
    """Times a contestant's passes over its rows, and holds it between its turns.

    The first pass is left out. A turn is one pass or more, and its time is their median.
    """

    def __init__(self, line: Line) -> None:
        self.facts: dict[str, Any] = {}  # Sent when the first pass ends.
        self.peak_megabytes: Callable[[], float] = self._growth
        self._line = line
        self._megabytes_before = memory_status()["RssAnon"]
        self._turn = 0.0
        self._began: float | None = None
        self._times: list[float] = []

    def _growth(self) -> float:
        """Leaves out the libraries' code, and what imports and the rows had taken before."""
        status = memory_status()
        return status["VmHWM"] - status["RssFile"] - self._megabytes_before

    def end_pass(self, held: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        if self._began is not None:
            self._times.append(time.perf_counter() - self._began)
        if sum(self._times) >= self._turn:
            with held():
                self._line.send(self._report() if self._times else self.facts)
                self._turn, self._times = self._line.receive(), []
        self._began = time.perf_counter()

    def _report(self) -> dict[str, float]:
        return {"seconds": statistics.median(self._times), "megabytes": self.peak_megabytes()}
