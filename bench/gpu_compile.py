"""Compiles each workload's training step for an H100, which needs no GPU, and runs nothing.

Prints what XLA plans for a step: the host's launches, the GPU's kernels, and its memory. A step
that does not compile ends the run with XLA's message. Start it with `./dev gpu-compile`.
"""

import argparse
import ctypes
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h100
from contestants import KERAS_SETTINGS, ROOT, cpu_plugin
from workloads import WORKLOADS, Workload

PJRT_HEADER = ".cache/peers/lib/*/site-packages/tensorflow/include/xla/pjrt/c/pjrt_c_api.h"


def _compile(workload: Workload, depth: int, precision: str | None) -> float:
    """The seconds that it took."""
    import keras_trainer
    import tahr

    batch = workload.load(workload.batch_size)
    model = keras_trainer.build(workload.name, batch.x, depth)
    options: dict[str, Any] = {
        "sample_weight": batch.weights,
        "device": "cuda",
        "precision": precision,
    }
    start = time.process_time()
    try:
        tahr.fit(model, batch.x, batch.y, workload.batch_size, verbose=0, **options)
    except tahr.Error as error:
        if h100.CANNOT_RUN not in str(error):
            raise
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument(
        "--depth", type=int, default=sys.maxsize, help="a transformer's most blocks"
    )
    parser.add_argument("--precision", help="as for tahr.fit")
    args = parser.parse_args()
    os.environ.update(KERAS_SETTINGS)
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"unknown: {', '.join(unknown)}. The workloads are {', '.join(WORKLOADS)}")
    nvidia = h100.nvidia_packages()
    if not nvidia:
        sys.exit("needs NVIDIA's plug-in in .cache/cuda, which is only for x86-64")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.update(h100.install(folder, nvidia, cpu_plugin(), next(ROOT.glob(PJRT_HEADER))))
        ctypes.CDLL(str(folder / "driver/libcuda.so.1"))  # It is too late for LD_LIBRARY_PATH.
        print("| Workload | Launches | Kernels | Memory, MB | Seconds to compile |")
        print("|---|--:|--:|--:|--:|")
        for name in args.names or WORKLOADS:
            seconds = _compile(WORKLOADS[name], args.depth, args.precision)
            step = h100.take_compiled(folder)
            figures = f"{step.launches:,} | {step.kernels:,} | {step.bytes / 1e6:,.0f}"
            print(f"| `{name}` | {figures} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
