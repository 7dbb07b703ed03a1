"""Imports a framework once, and forks a new process for each contestant that uses it.

usage: fork_server.py SOCKET TRAINER [MODULE...]

SOCKET is a listening descriptor, and TRAINER a module with run(task, samples, clock). When its
input closes, the server ends its process group. No framework may start threads as it is imported.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from importlib import import_module
from types import ModuleType

import samples
from turns import Clock, Line, Task


def _compete(trainer: ModuleType, line: Line) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        task = Task(**line.receive())
        rows = samples.load(task.data)
        trainer.run(task, rows, Clock(line))
    except EOFError:
        pass  # The race is over.
    except Exception:
        line.send({"error": traceback.format_exc()})
    finally:
        os._exit(0)


def main() -> None:
    os.setpgrp()
    listener = socket.socket(fileno=int(sys.argv[1]))
    sys.dont_write_bytecode = False  # Or each contestant would compile what is imported late.
    trainer, *_ = map(import_module, sys.argv[2:])
    gc.freeze()  # A collection in a contestant would copy every page that holds an object.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                _compete(trainer, Line(connection))
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
