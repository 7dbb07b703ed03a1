"""What the processes of a job tell each other. All of them must make each call."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from . import _native
from ._errors import InputError

T = TypeVar("T")


class _Script:
    """This process's place in its script, as the others need to know it."""

    fits = 0  # The calls of fit that are under way.
    patience: _native.Busy | None = None  # This is entered whenever no fit is under way.


def gathered(own: T, call: str = "fit") -> list[T]:
    """Every process's value, by rank. `call` names what the script has called."""
    if _native.size() == 1:
        return [own]
    calls, values = zip(
        *map(pickle.loads, _native.all_gather(pickle.dumps((call, own)))), strict=True
    )
    for rank, other in enumerate(calls):
        if other != calls[0]:
            with on_every_process():
                raise InputError(
                    f"rank 0 has called {calls[0]} where rank {rank} has called {other}; all the "
                    "processes must make these calls, in the same order"
                )
    return list(values)


def is_fitting() -> bool:
    return _Script.fits > 0


def be_patient_outside_fit() -> None:
    """From now on the others wait for as long as this process runs the script's own code."""
    if _Script.patience is None:
        _Script.patience = _native.Busy()
        _set_patience()


def _set_patience() -> None:
    if _Script.patience is not None:
        _Script.patience.__exit__(None) if is_fitting() else _Script.patience.__enter__()


@contextmanager
def on_every_process() -> Iterator[None]:
    """A context for errors that all the processes raise alike: none waits, so the job can go on."""
    try:
        yield
    except InputError as error:
        error.is_on_every_process = True
        raise


def check_same_data(name: str, summaries: Sequence[Any]) -> None:
    for rank, summary in enumerate(summaries):
        if summary != summaries[0]:
            with on_every_process():
                raise InputError(
                    f"the processes were given different things: {name} is {summaries[0]} on rank "
                    f"0, and {summary} on rank {rank}. Give them all the same rows, with any "
                    "shuffling seeded alike, or pass sharded=True if each has its own part of them"
                )


@contextmanager
def stopping_the_others() -> Iterator[None]:
    """The context of a call of fit."""
    _Script.fits += 1
    _set_patience()
    try:
        yield
    except BaseException as error:
        if _native.size() > 1 and not getattr(error, "is_on_every_process", False):
            _native.announce_failure(f"{type(error).__name__}: {error}")
        raise
    finally:
        _Script.fits -= 1
        _set_patience()
