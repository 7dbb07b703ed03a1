"""Measures training on several processes, with the digit net on MNIST.

efficiency  two processes of one thread, against two independent runs at the same time
straggler   pair against sync, with one of two processes held to half speed
links       fits the cost model over TCP, and predicts larger jobs (needs network namespaces)
accuracy    every strategy on four processes, in shared memory and over TCP
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from threading import Event, Thread

from hosts import MPIRUN, make_hosts

ROOT = Path(__file__).resolve().parent.parent
SHARE = 128
BUCKETS = (1_181_066, 18_816)  # The floats of the Dense layers' gradients, and the convolutions'.
LEAST_SLICE, PIECE_BYTES = 4096, 61_440  # As in src/collective/sums/.
VOTE_BYTES = 48
TINY = (
    "model={input: [1, 28, 28], layers: [MaxPooling2D: {pool_size: 28, data_format: channels_first}"
    ", Flatten, Dense: {units: 10, activation: softmax}]}"
)


@dataclass
class Trainer:
    tahr: Path
    folder: Path

    def command(self, launcher: list[str], options: str) -> list[str]:
        return [
            *launcher,
            *(str(self.tahr), "train", str(ROOT / "recipes/mnist-mirrored.yaml"), "--json"),
            *("--run-dir", tempfile.mkdtemp(dir=self.folder), "--threads", "1"),
            *options.split(),
        ]

    def step_seconds(
        self,
        launcher: list[str],
        *more: str,
        steps: int = 20,
        rows: int = SHARE,
        slow_one: bool = False,
    ) -> float:
        """Timed from outside by the epoch lines, without the first epoch."""
        options = (
            f"--data mnist:train --optimizer adadelta --learning-rate 1 --epochs 6 "
            f"--batch-size-per-replica {rows} --set steps_per_epoch={steps} --set data.scale=1"
        )
        command = [*self.command(launcher, options), *more]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
            assert job.stdout and job.stderr
            job.stdout.readline()
            with half_speed(job.pid, slow_one):
                ends = [time.perf_counter(), *(time.perf_counter() for _ in job.stdout)]
            if job.wait():
                raise SystemExit(job.stderr.read().decode())
        return statistics.median(later - sooner for sooner, later in pairwise(ends)) / steps

    def accuracy(self, launcher: list[str], strategy: str) -> float:
        options = f"--strategy {strategy} --epochs 2 --batch-size-per-replica 32"
        done = subprocess.run(self.command(launcher, options), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return float(json.loads(done.stdout.splitlines()[-1])["accuracy"])


@contextmanager
def half_speed(launcher: int, wanted: bool) -> Iterator[None]:
    """Stops the launcher's last process for 10 ms of every 20."""
    done = Event()

    def hold() -> None:
        lists = Path(f"/proc/{launcher}/task").glob("*/children")
        pid = max(int(word) for path in lists for word in path.read_text().split())
        with suppress(ProcessLookupError):
            while not done.is_set():
                for change in (signal.SIGSTOP, signal.SIGCONT):
                    os.kill(pid, change)
                    time.sleep(0.01)

    holder = Thread(target=hold if wanted else None)
    holder.start()
    try:
        yield
    finally:
        done.set()
        holder.join()


def independent_step(trainer: Trainer, *more: str, steps: int = 20) -> float:
    """Of two runs at the same time, on a core each: the time at their mean rate."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ThreadPoolExecutor() as pool:
        times = pool.map(
            lambda core: trainer.step_seconds(["taskset", "-c", str(core)], *more, steps=steps),
            cores,
        )
    return statistics.harmonic_mean(times)


def report(name: str, ratios: list[float]) -> None:
    rounds = ", ".join(f"{ratio:.3f}" for ratio in ratios)
    print(f"{name}: {statistics.median(ratios):.3f} (rounds: {rounds})", flush=True)


def efficiency(trainer: Trainer, rounds: int) -> None:
    two = [*MPIRUN, "-np", "2"]
    report(
        "efficiency", [independent_step(trainer) / trainer.step_seconds(two) for _ in range(rounds)]
    )


def straggler(trainer: Trainer, rounds: int) -> None:
    def step(strategy: str) -> float:
        two = [*MPIRUN, "-np", "2"]
        return trainer.step_seconds(two, "--strategy", strategy, slow_one=True)

    report("pair over sync", [step("sync") / step("pair") for _ in range(rounds)])


def transfers(processes: int, on_host: int, buckets: Sequence[int] = BUCKETS) -> list[float]:
    """The bytes of each transfer by the busiest process in a step. Counts are powers of two."""
    sent = [float(VOTE_BYTES)] * 2 * int(math.log2(processes))
    for floats in buckets:
        most_owners = 2 ** int(math.log2(max(1, floats // LEAST_SLICE)))
        teams, owners = processes // on_host, min(on_host, most_owners)
        while teams > 1:
            merged = min(4, teams)
            more_owners = min(owners * merged, most_owners)
            slices = (more_owners // owners - 1) + (merged - 1)  # Parts out, and sums back.
            sent += [4 * floats / more_owners] * slices
            teams, owners = teams // merged, more_owners
    return sent


def count_messages(sent: list[float]) -> int:
    return sum(math.ceil(size / PIECE_BYTES) for size in sent)


@dataclass
class CostModel:
    compute: float  # Seconds for a share.
    meeting: float  # Seconds of adding and waiting, which processes on one host need too.
    copying: float  # Seconds of a core for each byte that it sends and receives.
    latency: float  # Seconds for a transfer, of however many messages.
    hidden: float  # Seconds of computing that go on while the gradient travels.
    goodput: float  # The part of a link's rate that carries data.

    def step(self, processes: int, on_host: int, gigabits: float, compute: float) -> float:
        on_host = min(on_host, processes)
        sent = transfers(processes, on_host)
        wire = on_host * sum(sent) * 8 / (gigabits * 1e9 * self.goodput)
        overlap = self.hidden * compute / self.compute
        sending = max(self.copying * sum(sent), wire - overlap) + len(sent) * self.latency
        return compute + self.meeting + sending


def links(trainer: Trainer, rounds: int) -> None:
    def over_tcp(*more: str, steps: int) -> float:
        """What TCP adds to shared memory. One row each leaves little computing to blur that."""
        return statistics.median(
            trainer.step_seconds(two, *more, steps=steps, rows=1)
            - trainer.step_seconds(local, *more, steps=steps, rows=1)
            for _ in range(rounds)
        )

    local = [*MPIRUN, "-np", "2"]
    pairs = [
        (independent_step(trainer, steps=10), trainer.step_seconds(local, steps=10))
        for _ in range(rounds)
    ]
    report("efficiency", [alone / together for alone, together in pairs])
    compute = statistics.median(alone for alone, _ in pairs)
    meeting = max(0.0, statistics.median(together - alone for alone, together in pairs))
    sent = transfers(2, 1)
    with make_hosts(4, trainer.folder) as hosts:
        two = hosts.mpirun(2)
        latency = over_tcp("--set", TINY, steps=200) / len(transfers(2, 1, [20]))
        copying = (over_tcp(steps=20) - len(sent) * latency) / sum(sent)
        extra = {}
        for megabits in (1000, 400):
            hosts.limit(megabits)
            base = compute + meeting + len(sent) * latency
            extra[megabits] = trainer.step_seconds(two, steps=5) - base
        wire = {megabits: sum(sent) * 8 / (megabits * 1e6) for megabits in extra}
        goodput = (wire[400] - wire[1000]) / (extra[400] - extra[1000])
        hidden = wire[1000] / goodput - extra[1000]
        model = CostModel(compute, meeting, copying, latency, hidden, goodput)
        print(model)
        # Four processes that take turns on fewer cores compute that much more slowly.
        crowding = max(1, 4 / len(os.sched_getaffinity(0)))
        predicted = model.step(4, 1, 0.4, compute * crowding)
        measured = trainer.step_seconds(hosts.mpirun(4), steps=3)
        print(f"4 processes, 400 Mbit: {predicted:.3f} s predicted, {measured:.3f} s measured")
    for shares, gigabits, on_host in product((1, 8), (1, 10, 100), (1, 8)):
        work = compute * shares
        cells = [
            f"{work / model.step(n, on_host, gigabits, work):.1%}" for n in (2, 4, 16, 64, 256)
        ]
        print(f"| {SHARE * shares} | {gigabits} Gbit | {on_host} | {' | '.join(cells)} |")


def accuracy(trainer: Trainer, _rounds: int) -> None:
    with make_hosts(4, trainer.folder) as hosts:
        for way, launcher in [("one host", [*MPIRUN, "-np", "4"]), ("TCP", hosts.mpirun(4))]:
            for strategy in ("sync", "sma", "pair", "adaptive"):
                print(f"{strategy}, {way}: {trainer.accuracy(launcher, strategy):.4f}", flush=True)


def main() -> None:
    measures = {measure.__name__: measure for measure in (efficiency, straggler, links, accuracy)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tahr", type=Path, default=ROOT / "build/release/bin/tahr")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.measures:
            measures[name](Trainer(args.tahr.resolve(), Path(folder)), args.rounds)


if __name__ == "__main__":
    main()
