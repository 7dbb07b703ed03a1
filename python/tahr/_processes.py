"""What the processes of a job tell each other. All of them must make each call."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from . import _native
from ._errors import InputError

T = TypeVar("T")


def gathered(own: T) -> list[T]:
    """Every process's value, by rank."""
    if _native.size() == 1:
        return [own]
    return [pickle.loads(data) for data in _native.all_gather(pickle.dumps(own))]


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
    try:
        yield
    except BaseException as error:
        if _native.size() > 1 and not getattr(error, "is_on_every_process", False):
            _native.announce_failure(f"{type(error).__name__}: {error}")
        raise
