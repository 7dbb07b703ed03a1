"""Prints the speed-up that each workload's plan predicts on many cores.

With --threads it also measures the speed-up on that many threads, and checks that they give the
bits of one. It needs a Python with tahr, TensorFlow and KerasHub.
"""

import argparse
import os
import re
import sys
import time
import zlib
from dataclasses import dataclass
from typing import Any

import samples
from contestants import KERAS_SETTINGS
from workloads import WORKLOADS

FULL_RESNET = "resnet50-224"
DEFAULTS = ["bert", "gpt", "unet", FULL_RESNET, "resnet50"]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    checksums: list[int]


def _job(name: str, rows: int) -> dict[str, Any]:
    """The arguments of tahr.fit for one batch, with the same weights every time."""
    import keras_trainer

    if name == FULL_RESNET:
        name, batch = "resnet50", samples.photos(224, rows)
    else:
        batch = WORKLOADS[name].load(rows)
    data = {"x": batch.x, "y": batch.y, "sample_weight": batch.weights, "batch_size": rows}
    return {"model": keras_trainer.build(name, batch.x), **data}


def _measure(job: dict[str, Any], threads: int, steps: int) -> Measurement:
    """The shortest step after the first, since other work only ever adds time."""
    import keras
    import numpy as np

    import tahr

    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    tahr.fit(**job, epochs=steps + 1, threads=threads, callbacks=[clock], verbose=0)
    checksums = [zlib.crc32(weight.tobytes()) for weight in job["model"].get_weights()]
    return Measurement(float(np.diff(ends).min()), checksums)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: {DEFAULTS}")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--threads", type=int, help="measure this many against one")
    parser.add_argument("--steps", type=int, default=2, help="to time, for each measurement")
    args = parser.parse_args()
    if unknown := set(args.names) - {FULL_RESNET, *WORKLOADS}:
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    os.environ.update(KERAS_SETTINGS)
    import tahr

    for name in args.names or DEFAULTS:
        job = _job(name, args.batch_size)
        print(name, *re.findall("Predicted speed-up: .*", tahr.plan(**job)), sep="\n  ", flush=True)
        if not args.threads:
            continue
        one = _measure(job, 1, args.steps)
        many = _measure(_job(name, args.batch_size), args.threads, args.steps)
        if many.checksums != one.checksums:
            sys.exit(f"{name}: {args.threads} threads gave other bits than one")
        print(
            f"  Measured: {one.seconds / many.seconds:.2f} on {args.threads} threads "
            f"({one.seconds:.3f} s and {many.seconds:.3f} s a step), with the same bits",
            flush=True,
        )


if __name__ == "__main__":
    main()
