"""Times Tahr beside Keras on TensorFlow, Keras on JAX and PyTorch, in float32 on every core.

Rates are samples a second, and `ratio` is Tahr's to the fastest peer's. Rates drift between runs,
so compare ratios. docs/performance.md has the method.

Data comes from mnist/, imdb/ and photos/ in $TAHR_DATA. Without them, Debian's Fashion-MNIST or
seeded synthetic data stands in. Each result says which, because zeros and padding affect speed.

examples:
  ./dev bench                          every workload against every peer
  ./dev bench --publish                the same, into the manual's tables and chart
  ./dev bench --publish --resume       only what the saved results lack
  ./dev bench --publish bert lstm      these again, keeping the others
  ./dev bench cnn128 lstm --isa avx2   with every contestant held to AVX2
  ./dev bench mlp --peers none         Tahr alone
  ./dev bench mlp --device cuda        on one GPU, against Keras on JAX and PyTorch there
  ./dev bench lstm --write models      models/lstm.keras and models/lstm.npz, for profiling
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import report
from contestants import (
    BUILT_TAHR,
    ISA_SETTINGS,
    ROOT,
    BenchError,
    Servers,
    Setup,
    builder_settings,
    cpu_plugin,
)
from experiments import Experiments, Result
from workloads import WORKLOADS, Workload

Trial = tuple[str, Workload]  # With the name of a method of Experiments.

PEERS = {"cpu": ("keras-tf", "keras-jax", "torch"), "cuda": ("keras-jax", "torch", "torch-graph")}
PUBLISHED_VARIANTS = "cnn128", "lstm", "mlp"
MOST_STEPS = 400  # More would only fill the memory with rows.


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default all: {', '.join(WORKLOADS)}")
    add("--publish", action="store_true", help=f"save to {report.RESULTS}, and rewrite the manual")
    add("--resume", action="store_true", help="with --publish, skip what is saved")
    add(
        "--peers",
        metavar="LIST",
        help="keras-tf, keras-jax, torch and torch-graph (a CUDA graph) with commas between, or "
        "none; default each that the device runs",
    )
    add("--isa", choices=ISA_SETTINGS, default="native", help="the widest instruction set to use")
    add(
        "--device",
        default="cpu",
        metavar="NAME",
        help="cuda, tpu, pjrt:PLUGIN.so, or pjrt for XLA's CPU plug-in",
    )
    add(
        "--longer",
        type=int,
        default=1,
        metavar="N",
        help=f"multiply the steps in an epoch by N, up to {MOST_STEPS}",
    )
    add("--rounds", type=int, default=3, metavar="N", help="turns for each contestant; default 3")
    add("--seconds", type=float, default=0.5, metavar="S", help="shortest turn; default 0.5")
    add("--json", action="store_true", help="print a line of JSON for each workload")
    add("--tahr", metavar="PATH", help="time this program's `train`, in place of tahr.fit")
    add("--torch-python", metavar="PATH", help="a Python with PyTorch and NumPy")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--predict", action="store_true", help="time prediction instead of training")
    add(
        "--variants",
        action="store_true",
        help="time Tahr against itself: on fewer threads, on the command line, and with ten times "
        "the batch and the sequence length",
    )
    add("--write", type=Path, metavar="DIR", help="only write each NAME.keras and NAME.npz there")
    return parser


def _choose_peers(args: argparse.Namespace, parser: argparse.ArgumentParser) -> list[str]:
    runnable = PEERS.get(args.device, ("keras-jax",))
    if args.peers is None:
        return [peer for peer in runnable if args.torch_python or not peer.startswith("torch")]
    peers = [name for name in args.peers.split(",") if name not in ("", "none")]
    if not set(peers) <= set(runnable):
        parser.error(f"on this device, the peers are {', '.join(runnable)}")
    return peers


def _parse_arguments() -> argparse.Namespace:
    parser = _make_parser()
    args = parser.parse_intermixed_args()
    for name in set(args.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload '{name}'; there are {', '.join(WORKLOADS)}")
    args.peers = _choose_peers(args, parser)
    if min(args.rounds, args.longer) < 1 or not 0 <= args.seconds < math.inf:
        parser.error(
            "--rounds and --longer must be at least 1, and --seconds finite and at least 0"
        )
    for program in filter(None, (args.tahr, args.torch_python)):
        if not shutil.which(program):
            parser.error(f"{program} is not a program that can be run")
    if args.tahr and (args.predict or args.variants):
        parser.error("--predict and --variants time the Python package, so --tahr does not apply")
    if args.resume and not args.publish:
        parser.error("--resume goes with --publish")
    others = "device", "isa", "longer", "predict", "tahr", "write"
    is_plain = all(getattr(args, name) == parser.get_default(name) for name in others)
    if args.publish and not (is_plain and set(args.peers) == set(PEERS["cpu"])):
        parser.error(f"--publish needs every peer, and takes none of --{', --'.join(others)}")
    if args.device == "pjrt":
        args.device = f"pjrt:{cpu_plugin()}"
    return args


def _workloads(args: argparse.Namespace) -> list[Workload]:
    """The command line and its files serve only plain stacks of layers."""
    needs_files = args.tahr or args.write
    chosen = [WORKLOADS[name] for name in args.workloads]
    if needs_files and (others := [w.name for w in chosen if not w.is_stack]):
        sys.exit(f"bench: --tahr and --write do not serve {', '.join(others)}")
    chosen = chosen or [w for w in WORKLOADS.values() if w.is_stack or not needs_files]
    return [replace(w, steps=max(w.steps, min(w.steps * args.longer, MOST_STEPS))) for w in chosen]


def _write(workloads: list[Workload], folder: Path) -> None:
    os.environ.update(builder_settings())
    import keras_trainer

    folder.mkdir(parents=True, exist_ok=True)
    for workload in workloads:
        samples = workload.load(workload.rows)
        samples.save(folder / f"{workload.name}.npz")
        keras_trainer.build(workload.name, samples.x).save(folder / f"{workload.name}.keras")
        print(workload.name, workload.batch_size)


def _describe(name: str, result: Result) -> str:
    cells = [f"{name:<12}{result['data']:<14}"]
    if "ratios" in result:
        cells.append(f"ratio {median(result['ratios']):5.2f}")
    for label, rate in result["rates"].items():
        cells.append(f"{label} {rate:,.1f}/s {result['megabytes'][label]:,} MB")
    return "  ".join(cells)


def _saved_results(args: argparse.Namespace) -> report.Results:
    """Those that this run adds to. Figures from two machines are never mixed."""
    fresh = report.Results(report.describe_machine())
    if not (args.resume or args.workloads or args.variants) or not (ROOT / report.RESULTS).exists():
        return fresh
    saved = report.load(ROOT)
    if saved.machine != fresh.machine:
        sys.exit(
            f"bench: the saved results are from {saved.machine}; start anew with --publish alone"
        )
    return saved


def _trials(args: argparse.Namespace, saved: report.Results | None) -> list[Trial]:
    trials: list[Trial] = []
    for workload in _workloads(args):
        is_published = workload.name in PUBLISHED_VARIANTS
        if not args.variants:
            trials.append(("against_peers", workload))
        if (args.variants and (args.workloads or is_published)) or (args.publish and is_published):
            trials.append(("variants", workload))
    if args.resume:
        return [(kind, w) for kind, w in trials if w.name not in getattr(saved, kind)]
    return trials


def _measure(args: argparse.Namespace) -> None:
    saved = _saved_results(args) if args.publish else None
    trials, failed = _trials(args, saved), []
    setup = Setup(
        device=args.device,
        isa=args.isa,
        torch_python=args.torch_python or sys.executable,
        program=args.tahr or str(BUILT_TAHR),
        uses_package=not args.tahr,
        uses_hub=any(workload.uses_hub for _, workload in trials),
    )
    with tempfile.TemporaryDirectory() as folder, Servers(setup, Path(folder)) as servers:
        servers.start(["tahr"] if args.variants else ["tahr", *args.peers])
        experiments = Experiments(servers, args.peers, args.rounds, args.seconds, args.predict)
        for kind, workload in trials:
            start = time.monotonic()
            try:
                result = getattr(experiments, kind)(workload)
            except BenchError as error:
                print(f"bench: on {workload.name}, {error}", file=sys.stderr)
                failed.append(workload.name)
                continue
            text = f"{_describe(workload.name, result)}  (took {time.monotonic() - start:.0f} s)"
            print(
                json.dumps({"workload": workload.name} | result) if args.json else text, flush=True
            )
            if saved:
                getattr(saved, kind)[workload.name] = result
                saved.versions |= experiments.versions
                report.publish(saved, ROOT)
    if failed:
        sys.exit(f"bench: failed: {', '.join(failed)}")


def main() -> None:
    args = _parse_arguments()
    if args.write:
        _write(_workloads(args), args.write)
    else:
        _measure(args)


if __name__ == "__main__":
    main()
