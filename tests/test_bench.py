"""The benchmark runs, and the manual shows its saved results."""

import json
import subprocess
import sys

import report


def test_the_manual_shows_the_saved_results(repository):
    pages = report.pages(report.load(repository), repository)
    assert len(pages) == 2
    assert [page.name for page, text in pages.items() if page.read_text() != text] == []


def test_tahr_races_keras(repository, bin_folder):
    # The program, since a build with sanitizers has no package that Python could load.
    command = [
        sys.executable,
        repository / "bench/run.py",
        "tabular",
        "--tahr",
        bin_folder / "tahr",
    ]
    command += ["--peers=keras-jax", "--rounds=2", "--seconds=0", "--json"]
    result = json.loads(subprocess.check_output(command))
    assert list(result["rates"]) == list(result["megabytes"]) == ["tahr", "keras-jax"]
    assert len(result["ratios"]) == 2
    assert min(*result["ratios"], *result["megabytes"].values()) > 0
