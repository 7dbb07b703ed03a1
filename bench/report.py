"""The saved results, and the tables, headline and chart that the manual makes of them."""

import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from experiments import GROWTH, Result
from workloads import WORKLOADS

RESULTS, CHART = "bench/results.json", "docs/speed.svg"
COLUMNS = {
    "tahr": "Tahr",
    "keras-tf": "Keras on TensorFlow",
    "keras-jax": "Keras on JAX",
    "torch": "PyTorch",
}
_FRAMEWORKS = {"keras": "Keras", "tensorflow": "TensorFlow", "jax": "JAX", "torch": "PyTorch"}
_INSTRUCTIONS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


@dataclass
class Results:
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    against_peers: dict[str, Result] = field(default_factory=dict)
    variants: dict[str, Result] = field(default_factory=dict)


def load(root: Path) -> Results:
    return Results(**json.loads((root / RESULTS).read_text()))


def describe_machine() -> str:
    text = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"(?m)^(.*?)\s*: (.*)$", text))
    flags = (facts.get("flags") or facts.get("Features", "")).split()
    details = [f"family {facts['cpu family']}"] if "cpu family" in facts else []
    details += [name for flag, name in _INSTRUCTIONS.items() if flag in flags][:1]
    cores = f"{len(os.sched_getaffinity(0))} {'virtual ' * ('hypervisor' in flags)}cores"
    return f"{cores} of {facts.get('model name', platform.machine())} ({', '.join(details)})"


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 3 else 2}f}"


def _table(headings: Sequence[str], texts: int, rows: Iterable[Sequence[str]]) -> str:
    """The first `texts` columns are words, and the rest numbers."""
    rule = "|" + "---|" * texts + "--:|" * (len(headings) - texts)
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([first, rule, *rest])


def _in_order(results: dict[str, Result]) -> list[tuple[str, Result]]:
    return [(name, results[name]) for name in WORKLOADS if name in results]


def _ratios(results: Results) -> dict[str, float]:
    """From the weakest up."""
    ratios = {name: median(result["ratios"]) for name, result in results.against_peers.items()}
    return dict(sorted(ratios.items(), key=lambda pair: pair[1]))


def _headline(results: Results) -> str:
    ratios = _ratios(results)
    weakest, strongest = min(ratios, key=ratios.__getitem__), max(ratios, key=ratios.__getitem__)
    return (
        f"On {len(ratios)} models, Tahr trains at {_number(ratios[weakest])} to "
        f"{_number(ratios[strongest])} times the speed of the fastest of Keras on TensorFlow, "
        f"Keras on JAX and PyTorch, with a median of {_number(median(ratios.values()))}.\n"
        f"The weakest is `{weakest}` ({WORKLOADS[weakest].description}). These figures are from "
        f"`./dev bench` on {results.machine};\n"
        "[Performance](docs/performance.md) has the method and every rate.\n\n"
        f'<img src="{CHART}" width="640" alt="A bar for each model: Tahr\'s speed as a multiple of '
        "the fastest peer's\">"
    )


def _machine(results: Results) -> str:
    versions = [f"{_FRAMEWORKS[name]} {version}" for name, version in results.versions.items()]
    return f"The machine has {results.machine}. The versions are {', '.join(sorted(versions))}."


def _speed(results: Results) -> str:
    def row(name: str, result: Result) -> list[str]:
        workload, ratios = WORKLOADS[name], result["ratios"]
        cells = [f"`{name}`", workload.description, result["data"], str(workload.batch_size)]
        cells += [_number(result["rates"].get(label)) for label in COLUMNS]
        spread = f"{_number(min(ratios))} to {_number(max(ratios))}" if len(ratios) > 1 else ""
        return [*cells, f"**{_number(median(ratios))}**", spread]

    headings = ["Workload", "Model", "Data", "Batch", *COLUMNS.values(), "Ratio", "Range"]
    return _table(headings, 3, (row(*pair) for pair in _in_order(results.against_peers)))


def _memory(results: Results) -> str:
    def row(name: str, result: Result) -> list[str]:
        sizes = result["megabytes"]
        return [f"`{name}`", *(f"{sizes[label]:,}" if label in sizes else "" for label in COLUMNS)]

    rows = (row(*pair) for pair in _in_order(results.against_peers))
    return _table(["Workload", *COLUMNS.values()], 1, rows)


def _variants(results: Results) -> str:
    def growth(result: Result, label: str, rows: int) -> str:
        if label not in result["against"]:
            return ""
        memory = result["megabytes"][label] / result["megabytes"]["tahr"]
        return f"{_number(rows / result['against'][label])}, {_number(memory)}"

    def row(name: str, result: Result) -> list[str]:
        against = result["against"]
        return [
            f"`{name}`",
            _number(1 / against.get("threads=1", 1)),
            growth(result, "batch", GROWTH),
            growth(result, "length", 1),
            _number(against.get("program")),
            str(result["megabytes"].get("program", "")),
        ]

    headings = ["Workload", "Speed-up over one thread"]
    headings += [f"Growth of time, memory with {GROWTH}x the batch", f"With {GROWTH}x the length"]
    headings += ["Speed of `tahr train` over `tahr.fit`", "Peak MB of `tahr train`"]
    return _table(headings, 1, (row(*pair) for pair in _in_order(results.variants)))


_SECTIONS = {
    "README.md": {"headline": _headline},
    "docs/performance.md": {
        "machine": _machine,
        "speed": _speed,
        "memory": _memory,
        "variants": _variants,
    },
}


def pages(results: Results, root: Path) -> dict[Path, str]:
    """The text of each page, with the results between its markers."""
    texts = {}
    for page, sections in _SECTIONS.items():
        text = (root / page).read_text()
        for name, write in sections.items():
            begin, end = f"<!-- bench: {name} -->", "<!-- bench: end -->"
            before, _, rest = text.partition(begin)
            if end not in rest:
                raise SystemExit(f"bench: {page} lacks {begin}, or the {end} after it")
            text = f"{before}{begin}\n\n{write(results)}\n\n{rest[rest.index(end) :]}"
        texts[root / page] = text
    return texts


def _draw(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ratios = _ratios(results)
    figure = Figure((8, 0.9 + 0.22 * len(ratios)), layout="constrained")
    axes = figure.add_subplot()
    colours = ["#2a6f97" if ratio >= 1 else "#bc4749" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), color=colours)
    axes.bar_label(bars, [_number(ratio) for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.set_xlabel("Tahr's training speed, as a multiple of the fastest peer's (dashed)")
    axes.margins(x=0.06, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    # The same results give the same file, whose words stay text.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tahr"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def publish(results: Results, root: Path) -> None:
    (root / RESULTS).write_text(json.dumps(asdict(results), indent=1) + "\n")
    if results.against_peers:
        for path, text in pages(results, root).items():
            path.write_text(text)
        _draw(results, root / CHART)
