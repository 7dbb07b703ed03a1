"""python -m tahr SCRIPT [ARGUMENT...]: runs a Keras script, unchanged, under tahr.enable()."""

import os
import runpy
import sys
from typing import Any

from . import enable, rank
from ._aliases import Aliases


def _report_once(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """An error that the processes have found together is printed by the first."""
    if not (vars(error).get("is_on_every_process") and rank() > 0):
        sys.__excepthook__(kind, error, trace)


def main() -> None:
    usage = "usage: python -m tahr (SCRIPT | -m MODULE) [ARGUMENT...]"
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(usage)
        return
    is_module = sys.argv[1:2] == ["-m"]
    del sys.argv[: 1 + is_module]
    if not sys.argv or not (is_module or os.path.exists(sys.argv[0])):
        missing = f"tahr: {sys.argv[0]}: no such script\n" if sys.argv else ""
        print(missing + usage, file=sys.stderr)
        sys.exit(2)
    enable()
    sys.excepthook = _report_once
    sys.meta_path.insert(0, Aliases())
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):  # Python 3.10 lacks it.
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


if __name__ == "__main__":
    main()
