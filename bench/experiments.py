"""The comparisons. Each makes one row of results for a workload.

A machine's speed drifts, so the sides of a comparison take turns, and a ratio is taken within a
round before the median is taken over rounds.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from case import Case, write_case
from contestants import Contestants, Training
from samples import Samples
from workloads import Workload

Row = dict[str, str | int | float | None]

GROWTH = 10


def _median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return round(median(a / b for a, b in zip(above, below, strict=True)), 2)


def _with_larger_batches(workload: Workload) -> Workload:
    return replace(
        workload,
        name=f"{workload.name}-batch",
        batch_size=workload.batch_size * GROWTH,
        steps=max(2, workload.steps // GROWTH),
    )


def _with_longer_sequences(workload: Workload) -> Workload:
    def load(count: int) -> Samples:
        # Repeating each step keeps the share of padding, which costs less than real steps.
        samples = workload.load(count)
        return replace(samples, x=samples.x.repeat(GROWTH, axis=1))

    steps = max(2, workload.steps // GROWTH)
    return replace(workload, name=f"{workload.name}-length", load=load, steps=steps)


@dataclass(frozen=True)
class Experiments:
    contestants: Contestants
    peers: Sequence[str]
    rounds: int

    def _rates(self, tahr: list[float], peers: list[list[float]]) -> Row:
        """`peers` holds, for each round, each peer's rate."""
        row: Row = {"tahr": round(median(tahr))}
        for name, rates in zip(self.peers, zip(*peers, strict=True), strict=True):
            row[name] = round(median(rates))
        if self.peers:
            row["ratio"] = _median_ratio(tahr, [max(rates) for rates in peers])
        return row

    def _peers_turn(self, task: str, case: Case) -> list[float]:
        return [self.contestants.run_peer(peer, task, case) for peer in self.peers]

    def train(self, case: Case) -> Row:
        runs, peers = [], []
        for _ in range(self.rounds):
            runs.append(self.contestants.train_tahr(case))
            peers.append(self._peers_turn("train", case))
        peak = round(max(run.peak_mb for run in runs))
        return self._rates([run.rate for run in runs], peers) | {"tahr_peak_mb": peak}

    def predict(self, case: Case) -> Row:
        tahr, peers = [], []
        for _ in range(self.rounds):
            tahr.append(self.contestants.predict_tahr(case))
            peers.append(self._peers_turn("predict", case))
        return self._rates(tahr, peers)

    def threads(self, case: Case) -> Row:
        threads = len(os.sched_getaffinity(0))
        one, every = [], []
        for _ in range(self.rounds):
            one.append(self.contestants.train_tahr(case, threads=1).rate)
            every.append(self.contestants.train_tahr(case, threads).rate)
        return {
            "threads": threads,
            "one_thread": round(median(one)),
            "all_threads": round(median(every)),
            "speed_up": _median_ratio(every, one),
        }

    def growth(self, case: Case) -> Row:
        folder = case.model.parent
        cases = {"base": case, "batch": write_case(_with_larger_batches(case.workload), folder)}
        if case.is_sequence:
            cases["length"] = write_case(_with_longer_sequences(case.workload), folder)
        runs: dict[str, list[Training]] = {name: [] for name in cases}
        for _ in range(self.rounds):
            for name, variant in cases.items():
                runs[name].append(self.contestants.train_tahr(variant))
        steps = {n: [cases[n].workload.batch_size / run.rate for run in runs[n]] for n in cases}
        peaks = {n: [run.peak_mb for run in runs[n]] for n in cases}
        row: Row = {
            "step_ms": round(1000 * median(steps["base"]), 2),
            "peak_mb": round(max(peaks["base"])),
        }
        for name in ("batch", "length"):
            for what, values in (("time", steps), ("memory", peaks)):
                grown = _median_ratio(values[name], values["base"]) if name in cases else None
                row[f"{name}_{what}"] = grown
        return row
