"""Finds the method in a script: its functions, or a class, or an instance of one."""

import inspect
from typing import Any

from .faults import ScriptError
from .objects import has_parts
from .script import Script
from .signatures import PARTS, code_of, names_in, suggestion
from .sources import is_installed

Functions = dict[str, Any]  # by the part that each is


def _is_function(value: Any) -> bool:
    is_python = callable(value) and inspect.isfunction(inspect.unwrap(value))
    return not isinstance(value, type) and (is_python or inspect.ismethod(value))


def _part_functions(names: dict[str, Any]) -> Functions:
    """A function that `score` calls is its helper, even if it has the name of a part."""
    own = {
        name: value
        for name, value in names.items()
        if _is_function(value) and not is_installed(code_of(value).co_filename)
    }
    helpers = ["score"] if "score" in own else []
    for helper in helpers:
        called = names_in(code_of(own[helper]), attributes=False)
        helpers += (called & own.keys()) - set(helpers)
    return {name: own[name] for name in PARTS if name in own and name not in helpers[1:]}


def _named(script: Script, entry: str) -> Any:
    if entry not in script.names:
        known = (name for name in script.names if not name.startswith("__"))
        raise ScriptError(f"{script.path} has no {entry}{suggestion(entry, known)}")
    value = script.names[entry]
    if has_parts(value):
        return value
    if _is_function(value):
        return {entry if entry in PARTS else "score": value}
    raise ScriptError(
        f"{script.path}: {entry} is neither a function nor a class with one of {', '.join(PARTS)}"
    )


def find_entry(script: Script, entry: str | None) -> Any:
    """Gives Functions, a class or an instance. It never picks one of several."""
    if entry is not None or len(script.names) == 1:
        return _named(script, entry or next(iter(script.names)))
    public = {name: x for name, x in script.names.items() if not name.startswith("_")}
    here = script.names.get("__name__")
    presses = {name: x for name, x in public.items() if has_parts(x)}
    own = [name for name, x in presses.items() if not isinstance(x, type) or x.__module__ == here]
    # An instance stands for its class.
    own = [name for name in own if not any(type(presses[x]) is presses[name] for x in own)]
    if functions := _part_functions(public):
        if not own:
            return functions
        own = [*functions, *own]
    defined = [name for name, x in public.items() if _is_function(x) and x.__module__ == here]
    candidates = own or list(presses) or defined
    if len(candidates) == 1:
        return _named(script, candidates[0])
    if not candidates:
        raise ScriptError(f"{script.path}:1: there is no function score, and no class that has one")
    raise ScriptError(
        f"{script.path} has several methods, so name one, as in entry={candidates[0]}: "
        + ", ".join(candidates)
    )
