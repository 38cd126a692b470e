"""Loads what `path` names: a file, an installed module, or an object of this Python session."""

import ast
import importlib
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from . import objects, torchscript
from .faults import ScriptError
from .file_reads import FileReads
from .sources import digest_of, find_modules, is_installed, own_modules

_numbers = count()
_loaded: dict[tuple[str, str | None], "Script"] = {}


def forget() -> None:
    _loaded.clear()


class Script:
    """Each script has its own copies of the user's modules, so two may each have a `utils`."""

    def __init__(self, path: str, folder: Path | None) -> None:
        self.path = path
        self.names: dict[str, Any] = {}
        self.is_torchscript = False
        self.literal_files: list[str] = []
        self.reads = FileReads(path, folder or Path.cwd())
        # The folder comes last, so that a file such as random.py cannot break a library.
        self._search_path = sys.path + ([str(folder)] if folder else [])
        self._files: dict[str, Path | None] = {}
        self._modules: dict[str, ModuleType] = {}
        self.digest = ""  # of all that decides its behaviour, besides its own text

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Python sees this script's search path and its modules."""
        outer_path, sys.path = sys.path, self._search_path
        outer = {name: sys.modules.pop(name) for name in self._files if name in sys.modules}
        sys.modules.update(self._modules)
        # Python trusts bytecode even if its source was edited again within the same second.
        writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            sys.dont_write_bytecode = writes_none
            self._modules = {x: sys.modules.pop(x) for x in self._files if x in sys.modules}
            sys.modules.update(outer)
            sys.path = outer_path

    @contextmanager
    def _loading(self, source: str) -> Iterator[None]:
        importlib.invalidate_caches()
        self._files = own_modules(source, self._search_path)
        with self.importing(), self.reads.watched(loading=True):
            before = set(sys.modules)
            yield
            # The script may have changed sys.path, or have imported a module by a computed name.
            self._files |= own_modules(source, sys.path)
            for name in set(sys.modules) - before:
                file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
                if file and file != self.path and not is_installed(file) and Path(file).is_file():
                    self._files[name] = Path(file)
        self.digest = self.present_digest()

    def module_files(self) -> set[Path]:
        return {Path(os.path.abspath(file)) for file in self._files.values() if file}

    def present_digest(self) -> str:
        return digest_of([*filter(None, self._files.values()), *self.reads.noted])

    def run_file(self, text: str) -> None:
        tree = ast.parse(text, self.path)
        torchscript.drop_jit_decorators(tree)
        self.is_torchscript = torchscript.is_torchscript(tree)
        self.literal_files = torchscript.literal_files(tree)
        # Tracebacks show the text that runs, even after the file has been edited.
        linecache.cache[self.path] = (len(text), None, text.splitlines(True), self.path)
        module = ModuleType(f"kvbench_script_{next(_numbers)}")
        sys.modules[module.__name__] = module
        self.names = vars(module)
        self.names.update(torchscript.FREE_NAMES, __file__=self.path)
        with self._loading(text):
            exec(compile(tree, self.path, "exec", dont_inherit=True), self.names)
        if self.is_torchscript:
            torchscript.add_operators(self.names)

    def import_module(self) -> None:
        with self._loading(f"import {self.path}"):
            self.names = vars(importlib.import_module(self.path))


def _module_file(name: str) -> str:
    if name.startswith(objects.PREFIX):
        raise ScriptError(
            f"{Path(name).name} was an object of a Python session, and only kvbench.run in such a "
            "session can run it; for the command line, put it into a file"
        )
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts):
        raise ScriptError(f"{name}: no such file")
    specs = list(find_modules(name, sys.path))
    if len(specs) < len(parts) or specs[-1].origin is None:
        raise ScriptError(f"{name}: no such file or module; `kvbench pip install` adds a package")
    return specs[-1].origin


def find(path: str, text: str | None) -> dict[str, str]:
    """The file that a user would have to trust, and a hash of the modules that it imports."""
    if path in objects.registered:
        return {"file": "", "imports": ""}
    if text is None:
        return {"file": _module_file(path), "imports": ""}
    modules = own_modules(text, [*sys.path, str(Path(path).parent)])
    return {"file": path, "imports": digest_of(filter(None, modules.values()))}


def load(path: str, text: str | None) -> Script:
    """`text` is None if `path` is no file. All presses that name a script share one load of it."""
    known = _loaded.get((path, text))
    if known is not None and known.digest == known.present_digest():
        return known
    script = Script(path, None if text is None else Path(path).parent)
    if path in objects.registered:
        script.names = {Path(path).name: objects.registered[path]}
    elif text is None:
        _module_file(path)
        script.import_module()
    else:
        script.run_file(text)
    _loaded[path, text] = script
    return script
