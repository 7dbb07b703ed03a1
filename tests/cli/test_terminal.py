"""The progress bar."""

import contextlib
import os
import pty
import re
import subprocess
import termios

import pytest

DURATION = r"[\d.]+(us|ms|s)"
EPOCH_LINE = (
    rf"Epoch \d/2 - 7 steps - {DURATION} - {DURATION}/step - loss: \d\.\d{{4}} - accuracy: .*"
)


def on_terminal(command, folder, columns):
    """What the command writes to standard error when that is a terminal."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    shown = b""
    with subprocess.Popen(
        command, cwd=folder, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the other side has closed.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert process.returncode == 0
    return shown.decode()


@pytest.mark.parametrize("columns", [30, 80, 200])
def test_a_terminal_gets_a_bar_that_fits_it(tahr, recipe, tmp_path, columns):
    command = [tahr, "train", recipe, "--epochs", "2", "--batch-size", "10"]
    lines = on_terminal(command, tmp_path, columns).split("\r\n")
    for line in lines[:2]:
        *bars, kept = line.split("\r\x1b[K")
        assert re.fullmatch(EPOCH_LINE, kept)
        assert bars[0].startswith("Epoch") and " 1/7 [" in bars[0]
        assert max(map(len, bars)) < columns
        if columns >= 80:
            assert re.search(
                rf"7/7 \[=+\] +0s left +{DURATION}/step - loss: .* - accuracy: ", bars[-1]
            )


def test_a_file_gets_one_line_an_epoch(tahr, recipe):
    result = tahr("train", recipe, "--epochs", 2, "--batch-size", 10)
    *epochs, last = result.stderr.splitlines()
    assert [bool(re.fullmatch(EPOCH_LINE, line)) for line in epochs] == [True, True]
    assert last.startswith("Saved runs/small-")
    assert result.stdout == ""
