"""Watches which files a script reads, since a cell's id must change when one of them does.

Files that are read while a script loads become part of the id. Later the id is fixed, so reading
any other file of the user's is refused. Only the script's folder and the working folder are
watched, because libraries read their caches and the system's files at any time.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import get_ident
from typing import Any

import torch

from .faults import ScriptError
from .sources import is_installed

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/", sys.prefix + "/")
_from_file = torch.from_file
_watching: dict[int, tuple["FileReads", bool]] = {}  # by thread


class FileReads:
    def __init__(self, script: str, folder: Path) -> None:
        self.script = script
        self._folders = (folder, Path.cwd())
        self._written: set[Path] = set()
        self.hashed: set[Path] = set()  # by the engine, as a parameter or a literal name
        self.noted: set[Path] = set()
        self.modules: set[Path] = set()  # those that the script's own hash covers

    @contextmanager
    def watched(self, *, loading: bool) -> Iterator[None]:
        _watching[get_ident()] = self, loading
        torch.from_file = _watched_from_file
        try:
            yield
        finally:
            torch.from_file = _from_file
            del _watching[get_ident()]

    def _is_users(self, file: Path) -> bool:
        if is_installed(str(file)):
            return False
        below = [file.relative_to(x) for x in self._folders if file.is_relative_to(x)]
        is_visible = any(not any(part.startswith(".") for part in x.parts) for x in below)
        return is_visible and not str(file).startswith(_SYSTEM_FOLDERS) and file.is_file()

    def opened(self, name: Any, flags: int, loading: bool, anywhere: bool = False) -> None:
        file = Path(os.path.abspath(os.fsdecode(name)))
        if flags & (os.O_WRONLY | os.O_CREAT):
            self._written.add(file)
        if any(file in known for known in (self._written, self.hashed, self.noted, self.modules)):
            return
        if not (file.is_file() if anywhere else self._is_users(file)):
            return
        if not loading:
            raise ScriptError(
                f"cannot read {file}, since the cell's id has no hash of it; give its path in a "
                "parameter, or read it at the top level of the script"
            )
        self.noted.add(file)


def _watched_from_file(filename: Any, *arguments: Any, **options: Any) -> torch.Tensor:
    """torch.from_file opens its file in C++, where Python's hook does not see it."""
    if watch := _watching.get(get_ident()):
        watch[0].opened(filename, os.O_RDONLY, watch[1], anywhere=True)
    return _from_file(os.fspath(filename), *arguments, **options)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (watch := _watching.get(get_ident())):
        name, _, flags = arguments
        # A traceback or a debugger opens source files too, so those count only once they run.
        if not isinstance(name, int) and not os.fsdecode(name).endswith((".py", ".pyc")):
            watch[0].opened(name, flags, watch[1])
    elif event == "exec" and (watch := _watching.get(get_ident())):
        code = arguments[0]
        if code.co_name == "<module>" and code.co_filename != watch[0].script:
            watch[0].opened(code.co_filename, os.O_RDONLY, watch[1])


sys.addaudithook(_audit)
