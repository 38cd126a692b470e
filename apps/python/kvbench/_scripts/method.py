"""A script's method with its parameters, as the press `script` sees it."""

import copy
import inspect
import sys
from pathlib import Path
from typing import Any

from . import kvpress_parts, objects, signatures
from .attributes import Attributes
from .entry import find_entry
from .faults import ScriptError
from .layer import Layer
from .part import Part, Result
from .script import Script
from .signatures import PARTS, Parameter
from .sources import digest_of, is_installed


class Method:
    def __init__(self, script: Script, entry: str | None) -> None:
        self._script = script
        self._values: dict[str, Any] = {}
        self._parts: dict[str, Any] = {}
        self._attributes: Attributes | None = None
        score = script.names.get("score")
        # A script from before `entry` existed may have a parameter of that name.
        self._takes_entry = not (
            script.is_torchscript
            and callable(score)
            and "entry" in inspect.signature(score).parameters
        )
        self._entry = find_entry(script, entry if self._takes_entry else None)
        if isinstance(self._entry, dict):
            self._parts = {name: self._part(name, x) for name, x in self._entry.items()}
            self._parameters = self._shared_parameters()
        else:
            is_class = isinstance(self._entry, type)
            has_some = is_class or script.path in objects.registered
            self._parameters = signatures.constructor_parameters(self._entry) if has_some else []
            self._parts = self._parts_of(self._entry if not is_class else _blank(self._entry))
        self._check_parts()

    def _part(self, name: str, function: Any) -> Any:
        if name == "score" and kvpress_parts.has_its_signature(function):
            return kvpress_parts.Score(function, None)
        return Part(name, function, self._script.is_torchscript)

    def _parts_of(self, instance: Any) -> dict[str, Any]:
        if kvpress_parts.is_press(instance):
            return kvpress_parts.parts_of(instance)
        methods = {name: getattr(instance, name, None) for name in PARTS}
        parts = {name: Part(name, x, False) for name, x in methods.items() if inspect.isroutine(x)}
        for part in parts.values():
            for parameter in part.parameters:
                raise ScriptError(
                    f"{signatures.first_line(part.function)}: {parameter.name} is no input of "
                    f"{part.name}, and a class takes its parameters in its constructor"
                )
        return parts

    def _shared_parameters(self) -> list[Parameter]:
        parameters: dict[str, Parameter] = {}
        for part in self._parts.values():
            for parameter in part.parameters:
                if parameters.setdefault(parameter.name, parameter) != parameter:
                    raise ScriptError(
                        f"{signatures.first_line(part.function)}: {parameter.name} has another "
                        "type or default here than in an earlier function"
                    )
        return list(parameters.values())

    def _check_parts(self) -> None:
        def refuse(part: str, cause: str) -> ScriptError:
            return ScriptError(f"{signatures.first_line(self._parts[part].function)}: {cause}")

        if not self._parts:
            raise ScriptError(f"{self._script.path}: the class has none of {', '.join(PARTS)}")
        if {"select", "select_layers"} <= self._parts.keys():
            raise refuse("select_layers", "a method has either select or select_layers")
        if "select_layers" in self._parts and "scores" not in self._parts["select_layers"].inputs:
            raise refuse("select_layers", "select_layers must name the input scores")
        evict = self._parts.get("evict")
        if "initial_state" in self._parts and (evict is None or "state" not in evict.inputs):
            raise refuse("initial_state", "no function evict names the input state")

    def declaration(self) -> dict[str, Any]:
        return {
            "takes_entry": self._takes_entry,
            "is_class": not isinstance(self._entry, dict),
            "parameters": [parameter.declaration() for parameter in self._parameters],
            "parts": {
                name: {"inputs": part.inputs, "place": signatures.last_line(part.function)}
                for name, part in self._parts.items()
            },
            "literal_files": self._script.literal_files,
        }

    def configure(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given` holds the files that the engine has hashed, and the values off their defaults."""
        script = self._script
        self._reads = copy.copy(script.reads)
        self._reads.hashed = {Path(file).absolute().resolve() for file in given["files"]}
        self._reads.hashed |= {Path(file).absolute() for file in given["files"]}
        self._reads.noted = set(script.reads.noted)
        self._reads.modules = script.module_files()
        values = given["parameters"]
        self._values = {
            x.name: x.from_json(values[x.name]) for x in self._parameters if x.name in values
        }
        if not isinstance(self._entry, dict):
            with script.importing(), self._reads.watched(loading=True):
                before = set(sys.modules)
                instance = self._instance()
                self._forget_modules(set(sys.modules) - before)
                self._parts = self._parts_of(instance)
            if not kvpress_parts.is_press(instance):
                self._attributes = Attributes(instance)
        noted = self._reads.noted - script.reads.noted
        digest = script.digest + digest_of([*noted, *self._installed_files()])
        if script.path in objects.registered:
            digest += script.path
        return {"digest": digest, "warning": self._unread_warning()}

    def _forget_modules(self, names: set[str]) -> None:
        """A module that a constructor imports by a computed name is noted only when it runs."""
        for name in names:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and Path(file).absolute() in self._reads.noted - self._reads.modules:
                del sys.modules[name]

    def _instance(self) -> Any:
        if isinstance(self._entry, type):
            ratio = inspect.signature(self._entry).parameters.get("compression_ratio")
            needs_ratio = ratio is not None and ratio.default is ratio.empty
            return self._entry(
                **self._values, **({"compression_ratio": 0.0} if needs_ratio else {})
            )
        name = type(self._entry).__name__
        for parameter in self._parameters:
            value = self._values.get(parameter.name, parameter.default)
            if _spelled(value) != _spelled(getattr(self._entry, parameter.name)):
                raise ScriptError(
                    f"{parameter.name} of this {name} is already set; to set or sweep it, pass the "
                    "class and not an instance"
                )
        kvpress_parts.refuse_own_ratio(self._entry)
        return copy.deepcopy(self._entry)

    def _installed_files(self) -> list[Path]:
        """The installed files that the method is defined in, such as kvpress's snapkv_press.py."""
        if isinstance(self._entry, dict):
            functions = list(self._entry.values())
        else:
            kind = self._entry if isinstance(self._entry, type) else type(self._entry)
            functions = [x for base in kind.__mro__ for x in vars(base).values()]
        files = {signatures.code_of(x).co_filename for x in functions if inspect.isfunction(x)}
        return [
            Path(x) for x in files if "-packages/" in x and is_installed(x) and Path(x).is_file()
        ]

    def _unread_warning(self) -> str:
        unread = set(self._values) if isinstance(self._entry, dict) else set()
        for part in self._parts.values():
            unread -= {x.name for x in part.parameters if signatures.is_read(part.function, x.name)}
        name = Path(self._script.path).name
        return f"{name} never reads {', '.join(sorted(unread))}" if unread else ""

    def call(self, name: str, layer: Layer) -> None:
        part = self._parts[name]
        if self._attributes is not None:
            # Asking for the budget would have a `score` that does not take it called for each.
            is_shared = name == "score" and not {"budget", "ratio"} & set(part.inputs)
            has_cell = not is_shared and name in ("score", "select", "initial_state")
            self._attributes.begin(name, layer.value("cell") if has_cell else None)
        with self._script.importing():
            kvpress_parts.prepare(part, layer)
            with self._reads.watched(loading=False):
                result = part.call(layer, self._values)
        Result(part, layer).give(result)


def _spelled(value: Any) -> Any:
    """A value, apart from what changes on its way through a config."""
    if isinstance(value, list | tuple):
        return [_spelled(item) for item in value]
    return Path(value).absolute().resolve() if isinstance(value, str | Path) else value


def _blank(kind: type) -> Any:
    """An instance that no constructor has run on. It only shows which parts the class has."""
    return object.__new__(kind)
