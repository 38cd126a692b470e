"""Calls kvbench's shared library from a Python program. The other side is lib/api/python.cpp."""

import ctypes
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

_ERRORS = {"input": ValueError, "run": RuntimeError, "interrupt": KeyboardInterrupt}


def library_file() -> Path:
    if chosen := os.environ.get("KVBENCH_LIBRARY"):
        return Path(chosen)
    # An installed package lies in PREFIX/share/kvbench/apps/python.
    name = "libkvbench.dylib" if sys.platform == "darwin" else "libkvbench.so"
    file = (Path(__file__).resolve().parent / "../../../../../lib" / name).resolve()
    if not file.exists():
        raise ImportError(f"there is no {file}; start Python with `kvbench python`")
    return file


def program_file() -> Path:
    """The program lies beside the library in a build folder, and in bin/ once it is installed."""
    folder = library_file().parent
    return folder / "kvbench" if (folder / "kvbench").is_file() else folder.parent / "bin/kvbench"


@cache
def _entry_point() -> Any:
    import torch  # noqa: F401 (It loads the libraries that libtorch needs.)

    function = ctypes.CDLL(library_file()).kvbench_python_call
    function.argtypes, function.restype = [ctypes.c_char_p], ctypes.c_char_p
    return function


def call(request: dict[str, Any]) -> Any:
    reply = json.loads(_entry_point()(json.dumps(request, allow_nan=False).encode()))
    if "error" in reply:
        raise _ERRORS[reply["kind"]](reply["error"])
    return reply["value"]


def address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value
