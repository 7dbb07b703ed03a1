"""Runs one peer on one workload until it is killed, and prints a line after each pass."""

import argparse
from typing import Any

import numpy as np

from workloads import WORKLOADS

PEERS = ("keras", "torch", "torch-graph")


def _make_runner(args: argparse.Namespace) -> Any:
    with np.load(args.data) as data:
        work = data["x"], data["y"], WORKLOADS[args.workload].batch_size
    # An environment may hold only one of the frameworks.
    if args.peer == "keras":
        import keras_peer

        return keras_peer.Runner(args.workload, *work)
    import torch_peer

    kind = torch_peer.GraphRunner if args.peer == "torch-graph" else torch_peer.Runner
    return kind(args.model, *work, args.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("task", choices=["train", "predict"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("model", help="the workload's .keras file, which PyTorch's twin follows")
    parser.add_argument("data", help="an .npz with x and y")
    parser.add_argument("device", help="PyTorch's; Keras takes its own from the environment")
    args = parser.parse_args()

    runner = _make_runner(args)
    while True:
        getattr(runner, args.task)()
        print(f"parameters {runner.parameters}", flush=True)


if __name__ == "__main__":
    main()
