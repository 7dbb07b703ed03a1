"""The comparisons. Each makes one result for a workload.

A machine's speed drifts, so the sides of a comparison take turns, and a ratio is taken within a
round before the median is taken over rounds.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

from contestants import CONTESTANTS, BenchError, Contestant, Servers
from samples import Samples
from turns import Task
from workloads import Workload

Result = dict[str, Any]

GROWTH = 10

# A peer with less than this share of the fastest one's rate in the first round takes no more turns.
OUTCLASSED = 0.6


@dataclass
class _Side:
    contestant: str
    workload: Workload
    threads: int | None = None
    rates: list[float] = field(default_factory=list)  # Samples a second, in each round.
    megabytes: float = 0


def _ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [round(a / b, 3) for a, b in zip(above, below, strict=True)]


def _summary(sides: Mapping[str, _Side]) -> Result:
    return {
        "rates": {label: round(median(side.rates), 2) for label, side in sides.items()},
        "megabytes": {label: round(side.megabytes) for label, side in sides.items()},
    }


def _with_larger_batches(workload: Workload) -> Workload:
    steps = max(2, workload.steps // GROWTH)
    return replace(workload, batch_size=workload.batch_size * GROWTH, steps=steps)


def _with_longer_sequences(workload: Workload) -> Workload:
    def load(count: int) -> Samples:
        # Repeating each step keeps the share of padding, which costs less than real steps.
        samples = workload.load(count)
        return replace(samples, x=samples.x.repeat(GROWTH, axis=1))

    return replace(workload, load=load, steps=max(2, workload.steps // GROWTH))


@dataclass
class Experiments:
    servers: Servers
    peers: Sequence[str]
    rounds: int
    seconds: float
    predicts: bool
    versions: dict[str, str] = field(default_factory=dict)  # Of the frameworks that have run.

    def _fork(self, side: _Side, data: Path, layers: dict[str, Any] | None) -> Contestant:
        task = Task(
            trainer=CONTESTANTS[side.contestant][1],
            workload=side.workload.name,
            data=str(data),
            batch_size=side.workload.batch_size,
            predicts=self.predicts,
            device=self.servers.setup.device,
            threads=side.threads,
            program=self.servers.setup.program,
            layers=layers,
        )
        return self.servers.fork(side.contestant, task)

    @contextmanager
    def _warm(self, sides: Mapping[str, _Side], result: Result) -> Iterator[dict[str, Contestant]]:
        """All that use Keras compile side by side. PyTorch then follows the first one's layers."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            files: dict[int, Path] = {}
            for workload in (side.workload for side in sides.values()):
                if id(workload) not in files:
                    samples = workload.load(workload.rows)
                    samples.save(files.setdefault(id(workload), folder / f"{len(files)}.npz"))
                    result["data"] = samples.origin
            running: dict[str, Contestant] = {}
            first: dict[str, Any] = {}
            twins = [label for label in sides if label.startswith("torch")]
            for labels in [label for label in sides if label not in twins], twins:
                for label in labels:
                    side = sides[label]
                    started = self._fork(side, files[id(side.workload)], first.get("layers"))
                    running[label] = stack.enter_context(closing(started))
                for label in labels:
                    facts = running[label].warm_up()
                    first = first or facts
                    self.versions |= facts["versions"]
                    if facts["parameters"] not in (None, first["parameters"]):
                        counts = f"{facts['parameters']} parameters, not {first['parameters']}"
                        raise BenchError(f"{label} has {counts}")
            yield running

    def _race(self, sides: Mapping[str, _Side], rivals: Sequence[str] = ()) -> Result:
        result: Result = {}
        job_epochs = 0 if self.predicts else sides["tahr"].workload.job_epochs
        with self._warm(sides, result) as running:
            # TensorFlow's second epoch can take thrice as long as its later ones.
            for contestant in () if job_epochs else running.values():
                contestant.take_turn(self.seconds)
            for _ in range(1 if job_epochs else self.rounds):
                for label, contestant in running.items():
                    side = sides[label]
                    seconds = contestant.take_turn(0 if job_epochs else self.seconds)
                    side.rates.append(side.workload.rows * (job_epochs or 1) / seconds)
                    side.megabytes = contestant.megabytes
                for label in running.keys() & rivals:
                    if sides[label].rates[0] < OUTCLASSED * max(sides[r].rates[0] for r in rivals):
                        running.pop(label).close()
        return result | _summary(sides)

    def against_peers(self, workload: Workload) -> Result:
        """`ratios` has Tahr's rate to the fastest peer's, in each round."""
        rivals = [peer for peer in self.peers if peer not in workload.absent]
        if not workload.is_stack:  # Its twin only trains, and its shapes may depend on the data.
            rivals = [
                p for p in rivals if p != "torch-graph" and not (self.predicts and p == "torch")
            ]
        # tahr.fit would wait for Keras's augmentation in Python.
        in_python = self.servers.setup.uses_package and (self.predicts or not workload.augment)
        sides = {"tahr": _Side("tahr" if in_python else "program", workload)}
        sides |= {peer: _Side(peer, workload) for peer in rivals}
        result = self._race(sides, rivals)
        if rivals:
            ours = sides["tahr"].rates
            finishers = [
                sides[peer].rates for peer in rivals if len(sides[peer].rates) == len(ours)
            ]
            result["ratios"] = _ratios(ours, [max(rates) for rates in zip(*finishers, strict=True)])
        return result

    def variants(self, workload: Workload) -> Result:
        """`against` has each variant's rate to that of tahr.fit on every core."""
        sides = {"tahr": _Side("tahr", workload)}
        for power in range((len(os.sched_getaffinity(0)) - 1).bit_length()):
            sides[f"threads={2**power}"] = _Side("tahr", workload, threads=2**power)
        sides["batch"] = _Side("tahr", _with_larger_batches(workload))
        if workload.is_stack:
            sides["program"] = _Side("program", workload)
            x = workload.load(1).x
            if x.ndim == 3 or x.dtype.kind == "i":
                sides["length"] = _Side("tahr", _with_longer_sequences(workload))
        result = self._race(sides)
        ours = sides.pop("tahr").rates
        against = {label: median(_ratios(side.rates, ours)) for label, side in sides.items()}
        return result | {"against": against}
