"""Reads off a function's arguments which inputs it wants, and which parameters it has."""

import dataclasses
import difflib
import dis
import inspect
import math
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType, NoneType, UnionType
from typing import Any

from .faults import ScriptError

_BUDGET = ("budget", "ratio")
_PLACE = ("layer", "layers")
_ENTRIES = ("keys", "values", "positions")
_ROWS = ("queries", "raw_queries", "hidden", "query_positions", "sink_logits")
LAYER_INPUTS = (*_ENTRIES, *_ROWS, "raw_keys", "column_sums", "output_projection", "token_ids")
# The functions that a method may have, and the inputs that each may name.
PARTS = {
    "score": (*LAYER_INPUTS, *_PLACE, *_BUDGET),
    "select": (*LAYER_INPUTS, *_PLACE, *_BUDGET, "scores"),
    "select_layers": ("layers", *_BUDGET, "scores"),
    "initial_state": (*LAYER_INPUTS, *_PLACE, *_BUDGET, "scores"),
    "evict": (*_ENTRIES, *_ROWS, *_PLACE, *_BUDGET, "weights", "state"),
    "edit": (*LAYER_INPUTS, *_PLACE, *_BUDGET, "scores", "kept"),
}
_RESERVED = ("path", "name", "label", "press", "base_press", "sweep")
_KINDS = {bool: "bool", int: "int", float: "float", str: "str", Path: "path"}
_SEQUENCES = (list, tuple, Sequence)
EMPTY = inspect.Parameter.empty


def names_in(code: CodeType, *, attributes: bool = True) -> set[str]:
    """The global names that the code and its inner functions use, by default with attributes."""
    steps = dis.get_instructions(code)
    own = code.co_names if attributes else [x.argval for x in steps if x.opname == "LOAD_GLOBAL"]
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return set(own).union(*(names_in(item, attributes=attributes) for item in inner))


def code_of(function: Any) -> CodeType:
    code: CodeType = inspect.unwrap(getattr(function, "__func__", function)).__code__
    return code


def is_read(function: Any, argument: str) -> bool:
    code = code_of(function)
    loads = [step.argval for step in dis.get_instructions(code) if "LOAD_FAST" in step.opname]
    names = {name for load in loads for name in (load if isinstance(load, tuple) else [load])}
    return argument in names or argument in code.co_cellvars or "locals" in code.co_names


def first_line(function: Any) -> str:
    return f"{code_of(function).co_filename}:{code_of(function).co_firstlineno}"


def last_line(function: Any) -> str:
    """Where a wrong result is reported: the start of the function's last `return`."""
    code = code_of(function)
    steps = (step for step in dis.get_instructions(code) if step.opname.startswith("RETURN_"))
    lines = [step.positions.lineno or 0 for step in steps if step.positions]
    return f"{code.co_filename}:{max(lines, default=code.co_firstlineno)}"


def suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), 1)
    return f'; did you mean "{near[0]}"?' if near else "."


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # one of _KINDS, or "any" for a list or a value of unknown type
    default: Any
    choices: tuple[str, ...] = ()

    def declaration(self) -> dict[str, Any]:
        default = None if self.default is EMPTY else self.default
        if isinstance(default, Path) or (isinstance(default, float) and not math.isfinite(default)):
            default = str(default)
        return {**vars(self), "default": default, "required": self.default is EMPTY}

    def from_json(self, value: Any) -> Any:
        if value is not None and self.kind == "path":
            return Path(value)
        is_tuple = isinstance(value, list) and isinstance(self.default, tuple)
        return tuple(value) if is_tuple else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_plain(item) and item not in (math.inf, -math.inf) for item in value)
    return value is None or isinstance(value, (*_KINDS,))


def annotation_of(argument: inspect.Parameter, function: Any) -> Any:
    annotation = argument.annotation
    if isinstance(annotation, str):
        names = getattr(inspect.unwrap(function), "__globals__", {})
        with suppress(Exception):  # The name may exist only for a type checker.
            return eval(annotation, names)
        return EMPTY
    return annotation


def parameter_of(argument: inspect.Parameter, function: Any) -> Parameter | None:
    """None if a config cannot give the argument a value, as it cannot give a tensor."""
    annotation, default = annotation_of(argument, function), argument.default
    if default is not EMPTY and not _is_plain(default):
        return None
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        options = [option for option in typing.get_args(annotation) if option is not NoneType]
        annotation = options[0] if len(options) == 1 else Any
    if typing.get_origin(annotation) is typing.Literal:
        choices = typing.get_args(annotation)
        if all(isinstance(choice, str) for choice in choices):
            return Parameter(argument.name, "str", default, choices)
        annotation = Any
    if annotation is EMPTY and default is not EMPTY:
        # Without a type, `power=1` must also take 0.5, so a number is passed on as it is given.
        annotation = next((x for x in (bool, float, str, Path) if isinstance(default, x)), Any)
    if annotation is int and isinstance(default, float):
        annotation = float
    if annotation in _KINDS and (default is EMPTY or default is None or _fits(default, annotation)):
        return Parameter(argument.name, _KINDS[annotation], default)
    is_list = (typing.get_origin(annotation) or annotation) in _SEQUENCES
    is_any = is_list or annotation is Any or annotation in _KINDS
    return Parameter(argument.name, "any", default) if is_any else None


def _fits(value: Any, kind: type) -> bool:
    others: dict[type, type] = {float: int, Path: str}
    is_flag = isinstance(value, bool)
    return isinstance(value, (kind, others.get(kind, kind))) and is_flag == (kind is bool)


def named_arguments(function: Callable[..., Any]) -> list[inspect.Parameter]:
    arguments = inspect.signature(function).parameters.values()
    return [x for x in arguments if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]


def refuse_reserved(parameter: Parameter, place: str) -> Parameter:
    if parameter.name in _RESERVED:
        raise ScriptError(f"{place}: a parameter cannot be called {parameter.name}")
    return parameter


def constructor_parameters(press: Any) -> list[Parameter]:
    """Those of a class. Of an instance, only those whose plain values it holds by the same name."""
    kind: Any = press if isinstance(press, type) else type(press)
    parameters = []
    for argument in named_arguments(kind):
        parameter = parameter_of(argument, kind.__init__)
        if argument.name == "compression_ratio" or argument.name.startswith("_"):
            continue
        if press is not kind:
            if parameter is None or not _is_plain([getattr(press, argument.name, EMPTY)]):
                continue
        elif parameter is None and argument.default is EMPTY:
            raise ScriptError(
                f"{kind.__name__} needs the argument {argument.name}, which a config cannot give; "
                f"make an instance in a script, as in `mine = {kind.__name__}(...)`, and name that"
            )
        if parameter is not None and (argument.default is EMPTY or parameter.name not in _RESERVED):
            parameters.append(refuse_reserved(parameter, kind.__name__))
    return parameters
