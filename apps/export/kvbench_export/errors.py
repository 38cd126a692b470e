"""Faults that are explained to the user in one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class ModelError(Exception):
    """The model is missing, damaged or unsupported. The message follows the model's name."""


class OutputError(Exception):
    """The model was fine, and its bundle could not be written."""


def one_line(error: BaseException) -> str:
    longest = 300
    return " ".join(str(error).split())[:longest] or type(error).__name__


@contextmanager
def blame(cause: str) -> Iterator[None]:
    """Reports a library's failure on the user's file, whichever of its many types it raises."""
    try:
        yield
    except (ModelError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"{cause}: {one_line(error)}") from error
