"""Presses that are objects of a Python session, such as a function in a notebook.

They have no file, so a cell's id holds a hash of their code and of all the values that it uses.
"""

import dis
import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from functools import cached_property, partial
from importlib.util import resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy
import torch

from .signatures import PARTS, constructor_parameters, names_in
from .sources import is_installed, own_modules

PREFIX = "python:"
registered: dict[str, Any] = {}  # by the `path` that stands for each


def forget() -> None:
    registered.clear()


def has_parts(value: Any) -> bool:
    """Whether it is a class that is a method, or an instance of one."""
    kind = value if isinstance(value, type) else type(value)
    return any(inspect.isfunction(getattr(kind, name, None)) for name in (*PARTS, "compress"))


def is_press(value: Any) -> bool:
    return isinstance(value, type | FunctionType | MethodType | partial) or has_parts(value)


def as_script(value: Any) -> dict[str, Any]:
    """The press object of a config that stands for it."""
    if isinstance(value, partial) and not value.args:
        return as_script(value.func) | value.keywords
    name = getattr(value, "__name__", type(value).__name__).strip("<>")
    path = f"{PREFIX}{hashlib.sha256(b''.join(_Content().of(value))).hexdigest()}/{name}"
    registered[path] = value
    press = {"name": "script", "path": path}
    if has_parts(value) and not isinstance(value, type):
        press |= {item.name: getattr(value, item.name) for item in constructor_parameters(value)}
    return press


def _is_users(value: Any) -> bool:
    """Whether a module, class or function is the user's. A notebook's have no file."""
    if isinstance(value, FunctionType):
        return not is_installed(value.__code__.co_filename)
    module = inspect.getmodule(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return file is not None and not is_installed(file)


class _Content:
    """Spells a value as bytes that do not depend on the session, or on where its code stands."""

    def __init__(self) -> None:
        # Each value's number, and the value itself, so that no id is used twice.
        self._seen: dict[int, tuple[int, Any]] = {}

    def of(self, value: Any) -> Iterator[bytes]:
        yield type(value).__name__.encode()
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            yield repr(value).encode()
        elif isinstance(value, torch.Tensor):
            yield from self.of((str(value.dtype), list(value.shape)))
            flat = value.detach().cpu().contiguous().flatten().view(torch.uint8)
            yield hashlib.sha256(flat.numpy().data).digest()
        elif isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
            yield from self.of((str(value.dtype), value.shape))
            yield hashlib.sha256(value.tobytes()).digest()
        elif id(value) in self._seen:
            yield f"#{self._seen[id(value)][0]}".encode()
        else:
            # Whether equal tuples and code are one object depends on how they were compiled.
            if not isinstance(value, tuple | frozenset | CodeType):
                self._seen[id(value)] = len(self._seen), value
            for part in self._parts(value):
                yield from self.of(part)
        yield b";"

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, FunctionType) and _is_users(value):
            return _function_parts(value)
        if isinstance(value, type) and _is_users(value):
            members = sorted(vars(value).items())
            own = [x for x in members if inspect.isroutine(x[1]) or not x[0].startswith("__")]
            return [value.__bases__, own]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, type):
            return [value.__module__, value.__qualname__]
        if inspect.isroutine(value) or hasattr(type(value), "__wrapped__"):
            return [getattr(value, x, None) for x in ("__module__", "__qualname__", "__wrapped__")]
        try:
            state = value.__reduce_ex__(4)
        except Exception:  # It is something like an open file, which has no content to compare.
            return []
        return [list(part) if isinstance(part, Iterator) else part for part in state]


def _function_parts(function: FunctionType) -> list[Any]:
    names = sorted(names_in(function.__code__))
    closure = inspect.getclosurevars(function).nonlocals
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += closure.values()
    used += _imported_by(function.__code__, function.__globals__.get("__package__") or "")
    for value in used:  # The list grows, so that `package.module.function` is followed.
        if isinstance(value, ModuleType) and _is_users(value):
            members = [vars(value)[name] for name in names if name in vars(value)]
            used += [x for x in members if not any(x is other for other in used)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), used]


def _imported_by(code: CodeType, package: str) -> Iterator[ModuleType]:
    """The user's modules that a function of that package imports in its body."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            module = resolve_name("." * level.argval + step.argval, package)
            for name in (module, *(f"{module}.{member}" for member in members.argval or ())):
                if name in own_modules(f"import {name}", sys.path):
                    yield importlib.import_module(name)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imported_by(inner, package)
