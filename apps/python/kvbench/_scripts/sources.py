"""Finds the modules of the user's that a script imports, without running any of them."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        str(Path(__file__).parents[1]),
    ]
    return tuple(f"{folder}/" for folder in folders)


def is_installed(file: str) -> bool:
    """False for the user's own code, which includes a package that is installed as editable."""
    is_packaged = "/site-packages/" in file or "/dist-packages/" in file
    return is_packaged or file.startswith((*_installed_folders(), "<frozen"))


def digest_of(files: Iterable[Path]) -> str:
    """A hash of their content, wherever they lie. It is empty if there are none."""
    digests = sorted({_file_digest(file, file.stat().st_ctime_ns) for file in files})
    return hashlib.sha256("".join(digests).encode()).hexdigest() if digests else ""


@cache
def _file_digest(file: Path, _changed: int) -> str:
    with file.open("rb") as content:
        return file.name + hashlib.file_digest(content, "sha256").hexdigest()


def find_modules(name: str, path: list[str]) -> Iterator[ModuleSpec]:
    """The packages on the way to a module, and the module, as far as they exist."""
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names:
        return
    # An editable install may bring a finder of its own.
    others = (finder.find_spec(parts[0], None) for finder in sys.meta_path)
    spec = PathFinder.find_spec(parts[0], path) or next(filter(None, others), None)
    for count in range(2, len(parts) + 2):
        if spec is None:
            return
        yield spec
        if count > len(parts) or spec.submodule_search_locations is None:
            return
        # A short name keeps a namespace package from looking for its parent in sys.modules.
        spec = PathFinder.find_spec(parts[count - 1], list(spec.submodule_search_locations))
        if spec is not None:
            spec.name = ".".join(parts[:count])


def _imported_names(source: str | bytes, package: str) -> Iterator[str]:
    """Includes the imports inside functions. Python itself reports a file that does not parse."""
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
    except (SyntaxError, ValueError, ImportError, RecursionError, MemoryError):
        return


def own_modules(source: str, path: list[str]) -> dict[str, Path | None]:
    """The user's modules that the source imports at any depth. A namespace package has no file."""
    found: dict[str, Path | None] = {}
    waiting = list(_imported_names(source, ""))
    while waiting:
        for spec in find_modules(waiting.pop(), path):
            if is_installed(
                spec.origin or f"{next(iter(spec.submodule_search_locations or ['']))}/"
            ):
                break
            if spec.name in found:
                continue
            file = found[spec.name] = (
                Path(spec.origin) if spec.origin and spec.has_location else None
            )
            if file is not None and file.suffix == ".py":
                waiting += _imported_names(file.read_bytes(), spec.parent or "")
    return found
