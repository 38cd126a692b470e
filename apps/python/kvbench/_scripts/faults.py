"""Turns an exception into a traceback for the terminal, and one line for the record."""

import dis
import sys
import traceback
from pathlib import Path
from types import TracebackType

from .layer import EngineError
from .sources import is_installed

_OUR_FOLDER = str(Path(__file__).parent)
_LONGEST_CAUSE = 600
_shown: set[str] = set()


class ScriptError(Exception):
    """A fault that we have found in a script. Its message is complete."""


def forget() -> None:
    _shown.clear()


def _script_frames(error: BaseException) -> list[TracebackType]:
    frames = []
    entry = error.__traceback__
    while entry is not None:
        file = entry.tb_frame.f_code.co_filename
        if not file.startswith((_OUR_FOLDER, "<frozen")) and not file.endswith("/contextlib.py"):
            frames.append(entry)
        entry = entry.tb_next
    return frames


def _is_deliberate(entry: TracebackType) -> bool:
    """Whether the frame ended in a `raise` or an `assert` of its own."""
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _summary(error: BaseException, frames: list[TracebackType]) -> str:
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {error.msg} ({kind})"
    cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
    if not frames:
        return cause if isinstance(error, ScriptError) else f"{cause} ({kind})"
    # The user's innermost line. If the whole method is installed, its innermost outside torch.
    files = [(entry, entry.tb_frame.f_code.co_filename) for entry in frames]
    own = [entry for entry, file in files if not is_installed(file)]
    last = (own or [entry for entry, file in files if "/torch/" not in file] or frames)[-1]
    place = f"{last.tb_frame.f_code.co_filename}:{last.tb_lineno}"
    if isinstance(error, ScriptError):
        return f"{place}: {cause}"
    # `presses --check` takes "Error:" for a deliberate refusal of the context.
    return f"{place}: {kind}: {cause}" if _is_deliberate(last) else f"{place}: {cause} ({kind})"


def report(error: BaseException) -> str:
    """Gives "file:line: cause". The first fault at each line also prints its traceback."""
    frames = _script_frames(error)
    summary = _summary(error, frames)
    place = summary.partition(": ")[0]
    if not isinstance(error, ScriptError | EngineError | AssertionError) and place not in _shown:
        _shown.add(place)
        start = frames[0] if frames else None
        ours = None if isinstance(error, SyntaxError) else error.__traceback__
        traceback.print_exception(type(error), error, start or ours, file=sys.stderr)
    return summary
