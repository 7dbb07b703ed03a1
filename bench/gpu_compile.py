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
from case import KERAS_SETTINGS
from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parents[1]
CPU_PLUGIN = ".venv/lib/*/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
PJRT_HEADER = ".cache/tf-keras/lib/*/site-packages/tensorflow/include/xla/pjrt/c/pjrt_c_api.h"


def _job(name: str, depth: int) -> Any:
    import keras_peer
    from modern_models import JOBS, Job

    if name in JOBS:
        return JOBS[name](depth)
    samples = WORKLOADS[name].load(WORKLOADS[name].batch_size)
    return Job(keras_peer.build(name, samples.x), samples.x, samples.y)


def _compile(job: Any, precision: str | None) -> None:
    import tahr

    options = {"sample_weight": job.sample_weight, "device": "cuda", "precision": precision}
    try:
        tahr.fit(job.model, job.x, job.y, job.batch_size, verbose=0, **options)
    except tahr.Error as error:
        if h100.CANNOT_RUN not in str(error):
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument(
        "--depth", type=int, default=sys.maxsize, help="a transformer's most blocks"
    )
    parser.add_argument("--precision", help="as for tahr.fit")
    args = parser.parse_args()
    os.environ.update(KERAS_SETTINGS)
    from modern_models import JOBS

    known = [*WORKLOADS, *JOBS]
    if unknown := set(args.names) - set(known):
        parser.error(f"unknown: {', '.join(unknown)}. The workloads are {', '.join(known)}")
    nvidia = h100.nvidia_packages()
    if not nvidia:
        sys.exit("needs NVIDIA's plug-in in .cache/cuda, which is only for x86-64")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        plugin, header = (next(ROOT.glob(pattern)) for pattern in (CPU_PLUGIN, PJRT_HEADER))
        os.environ.update(h100.install(folder, nvidia, plugin, header))
        ctypes.CDLL(str(folder / "driver/libcuda.so.1"))  # It is too late for LD_LIBRARY_PATH.
        print("| Workload | Launches | Kernels | Memory, MB | Seconds to compile |")
        print("|---|--:|--:|--:|--:|")
        for name in args.names or known:
            job = _job(name, args.depth)
            start = time.process_time()
            _compile(job, args.precision)
            seconds = time.process_time() - start
            step = h100.take_compiled(folder)
            figures = f"{step.launches:,} | {step.kernels:,} | {step.bytes / 1e6:,.0f}"
            print(f"| `{name}` | {figures} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
