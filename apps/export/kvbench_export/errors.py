"""Faults that are explained to the user in one line."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO


class ModelError(Exception):
    """The model or data set is missing, damaged or unsupported. The message follows its name."""


class UnavailableError(ModelError):
    """The hub is out of reach, lacks what was named, or refuses to give it."""


class TransferError(ModelError):
    """The files did not arrive, for a reason that may be temporary."""


class OutputError(Exception):
    """The input was fine, and the output could not be written."""


def broke_off(cause: BaseException) -> TransferError:
    return TransferError(f"the download broke off, so run the command again: {one_line(cause)}")


def one_line(error: BaseException | str) -> str:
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


def exit_status(work: Callable[[], None], name: str, messages: TextIO) -> int:
    """Runs `work`. Returns 0 if it is done, 2 for bad input, 3 for a failure, 130 if stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        work()
    except ModelError as error:
        status, message = 3 if isinstance(error, TransferError) else 2, f"{name}: {error}"
    except OutputError as error:
        status, message = 3, str(error)
    except ModuleNotFoundError as error:
        status, message = 3, f"{name}: this needs the package {error.name} in {sys.executable}"
    except ImportError as error:
        cause = f"a package of {sys.executable} is too old or damaged: {one_line(error)}"
        status, message = 3, f"{name}: {cause}"
    except KeyboardInterrupt:
        status, message = 130, "interrupted"
    else:
        return 0
    print(message, file=messages)
    return status
