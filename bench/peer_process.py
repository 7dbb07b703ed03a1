"""Times one peer on one workload, in a process of its own, and prints a line of JSON."""

import argparse
import importlib
import itertools
import json

import numpy as np

from timing import seconds_per_pass
from workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["keras", "torch"])
    parser.add_argument("task", choices=["train", "predict"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("data", help="an .npz with x and y")
    parser.add_argument("seconds", type=float)
    args = parser.parse_args()

    workload = WORKLOADS[args.workload]
    # An environment may hold only one of the frameworks.
    peer = importlib.import_module(f"{args.peer}_peer")
    with np.load(args.data) as data:
        runner = peer.Runner(workload.model, data["x"], data["y"], workload.batch_size)
    task = getattr(runner, args.task)
    seconds = seconds_per_pass((task() for _ in itertools.count()), args.seconds)
    print(json.dumps({"seconds": seconds, "parameters": runner.parameters}))


if __name__ == "__main__":
    main()
