"""Runs a study inside this process."""

import ctypes
import json
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _library
from ._results import Results

_LISTENER = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class _Display:
    """Shows the engine's notes and its progress on standard error."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: Any = None

    def hear(self, text: bytes) -> None:
        from tqdm import tqdm

        event = json.loads(text)
        if not self._shown:
            return
        if "note" in event:
            tqdm.write(event["note"], file=sys.stderr)
            return
        if self._bar is None:
            self._bar = tqdm(total=event["total"], unit=" answers")
        self._bar.set_postfix_str(event["remark"], refresh=bool(event["remark"]))
        self._bar.update(event["done"] - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _as_json(value: Any, in_presses: bool = False) -> Any:
    """Spells paths, ranges and NumPy's values as JSON, and turns Python presses into scripts."""
    from ._scripts.objects import as_script, is_press

    if isinstance(value, Mapping):
        given = dict(value)
        if in_presses and is_press(given.get("name")):
            given = as_script(given["name"]) | {k: v for k, v in given.items() if k != "name"}
        return {key: _as_json(x, in_presses or key == "presses") for key, x in given.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if in_presses and is_press(value):
        return _as_json(as_script(value))
    if isinstance(value, list | tuple | range):
        return [_as_json(item, in_presses) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    output: str | os.PathLike[str] | None = None,
    settings: Sequence[str] = (),
    fresh: bool = False,
    progress: bool = True,
) -> Results:
    """Runs or resumes a study, as `kvbench run` does.

    `config` is a config's file, or a dict of the same keys whose `presses` may also hold functions,
    classes and their instances. `settings` are those of --set, such as "tasks.0.samples=2".

    Bad input raises ValueError, and a run that cannot go on RuntimeError. Answers that fail give a
    warning. Ctrl-C saves all finished answers, and then raises KeyboardInterrupt.
    """
    from ._scripts import server

    display = _Display(progress)
    listener = _LISTENER(display.hear)
    try:
        with server.hosting():
            reply = _library.call(
                {
                    "op": "run",
                    "config": _as_json(config),
                    "output": os.fspath(output or ""),
                    "settings": [settings] if isinstance(settings, str) else list(settings),
                    "fresh": fresh,
                    "listener": _library.address_of(listener),
                    "serve": _library.address_of(server.serve),
                    "interrupt": _library.address_of(ctypes.pythonapi.PyErr_SetInterrupt),
                }
            )
    finally:
        display.close()
    for warning in reply["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    if reply["errors"]:
        message = f"{reply['errors']} of the answers failed; the next run retries them"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Results(Path(reply["folder"]).absolute())
