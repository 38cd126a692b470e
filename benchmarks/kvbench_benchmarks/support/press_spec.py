"""Reads a press written as a call, such as adakv(snapkv(window_size=32))."""

import ast
from dataclasses import dataclass
from typing import Any

from kvbench_launcher.system import SetupError


@dataclass(frozen=True)
class PressSpec:
    name: str
    positional: list[Any]
    keywords: dict[str, Any]

    def inner(self) -> list["PressSpec"]:
        """The presses among the arguments, in order."""
        values = [*self.positional, *self.keywords.values()]
        flat = [
            item for value in values for item in (value if isinstance(value, list) else [value])
        ]
        return [item for item in flat if isinstance(item, PressSpec)]

    def names(self) -> set[str]:
        return {self.name}.union(*(press.names() for press in self.inner()))


def _value(node: ast.expr, words_are_presses: bool) -> Any:
    match node:
        case ast.List(items):
            return [_value(item, words_are_presses) for item in items]
        case ast.Name("true" | "false" as truth):
            return truth == "true"
        case ast.Name() | ast.Attribute():
            word = ast.unparse(node)
            return PressSpec(word, [], {}) if words_are_presses else word
        case ast.Call(function, positional, keywords):
            named = {str(keyword.arg): keyword.value for keyword in keywords}
            return PressSpec(
                ast.unparse(function),
                [_value(argument, True) for argument in positional],
                {key: _value(v, key.endswith(("press", "presses"))) for key, v in named.items()},
            )
    return ast.literal_eval(node)


def parse_press(text: str) -> PressSpec:
    try:
        press = _value(ast.parse(text.strip(), mode="eval").body, True)
    except (SyntaxError, ValueError):
        press = None
    if not isinstance(press, PressSpec):
        raise SetupError(f"{text!r} is not a press such as adakv(snapkv(window_size=32))")
    return press
