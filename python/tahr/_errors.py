"""The exceptions that Tahr raises."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Error(RuntimeError):
    """A run failed."""

    __module__ = "tahr"


class InputError(Error, ValueError):
    """A file, an argument or the data is wrong."""

    __module__ = "tahr"

    causes: Sequence[str] = ()  # If the message lists several.
    is_on_every_process = False  # If not, the other processes must be told to stop.


class ShapeError(InputError):
    """Labels, sample weights or a mask do not have the shape that the model's output asks for."""


class UnsupportedError(InputError, NotImplementedError):
    """Tahr cannot train, run or export this model. `problems` has one line for each cause."""

    __module__ = "tahr"

    is_on_every_process = True
    action = "train"
    has_begun = False  # Whether steps were taken before the cause was met.

    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        lines = "".join(f"\n- {line}" for line in self.problems)
        return f"Tahr cannot {self.action} this model:{lines}"


@contextmanager
def having_begun() -> Iterator[None]:
    """Keras cannot take over from a refusal in it: batches are used up, or weights changed."""
    try:
        yield
    except UnsupportedError as error:
        error.has_begun = True
        raise


@contextmanager
def refusing_to(action: str, problems: Sequence[str]) -> Iterator[None]:
    """Raises the problems that are known beforehand, or the body's, as those of that action."""
    try:
        if problems:
            raise UnsupportedError(problems)
        yield
    except UnsupportedError as error:
        error.action = action
        raise
