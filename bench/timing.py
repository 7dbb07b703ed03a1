"""The one rule by which every contestant is timed."""

import statistics
import time
from collections.abc import Iterable

FEWEST_PASSES = 3


def seconds_per_pass(passes: Iterable[object], seconds: float) -> float:
    """The median time between the items of `passes`, watched for at least `seconds`.

    The clock starts at the first item, so start-up, loading and compilation are left out.
    """
    times: list[float] = []
    last = None
    for _ in passes:
        now = time.perf_counter()
        if last is not None:
            times.append(now - last)
        last = now
        if len(times) >= FEWEST_PASSES and sum(times) >= seconds:
            return statistics.median(times)
    raise EOFError("the passes ended before they were timed")
