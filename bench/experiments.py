"""The comparisons. Each makes one row of results for a workload.

A machine's speed drifts, so the sides of a comparison take turns, and a ratio is taken within a
round before the median is taken over rounds.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from case import Case, write_case
from contestants import Contestant, Contestants, warm_up
from samples import Samples
from workloads import Workload

Row = dict[str, str | int | float | None]
Rates = Sequence[float]  # One for each round.

GROWTH = 10


def _median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return round(median(a / b for a, b in zip(above, below, strict=True)), 2)


@contextmanager
def _ready(*starts: AbstractContextManager[Contestant]) -> Iterator[list[Contestant]]:
    with ExitStack() as stack:
        sides = [stack.enter_context(start) for start in starts]
        warm_up(sides)
        yield sides


def _with_larger_batches(workload: Workload) -> Workload:
    return replace(
        workload,
        batch_size=workload.batch_size * GROWTH,
        steps=max(2, workload.steps // GROWTH),
    )


def _with_longer_sequences(workload: Workload) -> Workload:
    def load(count: int) -> Samples:
        # Repeating each step keeps the share of padding, which costs less than real steps.
        samples = workload.load(count)
        return replace(samples, x=samples.x.repeat(GROWTH, axis=1))

    steps = max(2, workload.steps // GROWTH)
    return replace(workload, load=load, steps=steps)


@dataclass(frozen=True)
class Experiments:
    contestants: Contestants
    peers: Sequence[str]
    rounds: int

    def _take_turns(self, *turns: Callable[[], float]) -> list[Rates]:
        """Each one's rate in each round."""
        rounds = [[turn() for turn in turns] for _ in range(self.rounds)]
        return list(zip(*rounds, strict=True))

    def _compare(self, tahr: Rates, *peers: Rates) -> Row:
        row: Row = {"tahr": round(median(tahr))}
        row |= {name: round(median(rates)) for name, rates in zip(self.peers, peers, strict=True)}
        if peers:
            row["ratio"] = _median_ratio(tahr, [max(rates) for rates in zip(*peers, strict=True)])
        return row

    def _peers(self, task: str, case: Case) -> list[AbstractContextManager[Contestant]]:
        return [self.contestants.run_peer(peer, task, case) for peer in self.peers]

    def train(self, case: Case) -> Row:
        with _ready(self.contestants.train_tahr(case), *self._peers("train", case)) as sides:
            rates = self._take_turns(*(side.take_turn for side in sides))
            return self._compare(*rates) | {"tahr_peak_mb": round(sides[0].peak_mb())}

    def predict(self, case: Case) -> Row:
        tahr = partial(self.contestants.predict_tahr, case)
        with _ready(*self._peers("predict", case)) as peers:
            return self._compare(*self._take_turns(tahr, *(peer.take_turn for peer in peers)))

    def threads(self, case: Case) -> Row:
        """The speed-up over one thread at each power of two, and with all."""
        most = len(os.sched_getaffinity(0))
        counts = sorted({2**power for power in range(most.bit_length())} | {most})
        with _ready(*(self.contestants.train_tahr(case, count) for count in counts)) as sides:
            one, *more = self._take_turns(*(side.take_turn for side in sides))
        row: Row = {"one_thread": round(median(one))}
        for count, rates in zip(counts[1:], more, strict=True):
            row[f"{count}_threads"] = _median_ratio(rates, one)
        return row

    def growth(self, case: Case) -> Row:
        folder = case.model.parent
        cases = {"base": case}
        cases["batch"] = write_case(_with_larger_batches(case.workload), folder / "batch")
        if case.is_sequence:
            cases["length"] = write_case(_with_longer_sequences(case.workload), folder / "length")
        with _ready(*map(self.contestants.train_tahr, cases.values())) as sides:
            turns = self._take_turns(*(side.take_turn for side in sides))
            peaks = {name: [side.peak_mb()] for name, side in zip(cases, sides, strict=True)}
        steps = {
            name: [cases[name].workload.batch_size / rate for rate in rates]
            for name, rates in zip(cases, turns, strict=True)
        }
        row: Row = {
            "step_ms": round(1000 * median(steps["base"]), 2),
            "peak_mb": round(max(peaks["base"])),
        }
        for name in ("batch", "length"):
            for what, values in (("time", steps), ("memory", peaks)):
                grown = _median_ratio(values[name], values["base"]) if name in cases else None
                row[f"{name}_{what}"] = grown
        return row
