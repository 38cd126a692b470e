"""What scripts may rely on because they used to be compiled as TorchScript."""

import ast
import math
import typing
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

_MODULES = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "math": math}
_TYPES = ("Any", "Dict", "List", "Optional", "Tuple", "Union")
FREE_NAMES = _MODULES | {"Tensor": torch.Tensor} | {name: getattr(typing, name) for name in _TYPES}
_SUBMODULES = {
    "nn": "",
    "functional": "",
    "linalg": "linalg_",
    "fft": "fft_",
    "special": "special_",
}


def drop_jit_decorators(tree: ast.Module) -> None:
    """A compiled function would hide its arguments, and its lines from a debugger."""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            kept = (x for x in node.decorator_list if not ast.unparse(x).startswith("torch.jit."))
            node.decorator_list = list(kept)


def is_torchscript(tree: ast.Module) -> bool:
    """Whether the file holds only functions, among them `score`, that use only torch and math."""
    foreign, functions = set(), set()
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                if package not in ("torch", "math", "typing"):
                    foreign.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef):
            functions.add(node.name)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            return False
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return "score" in functions and not foreign & used


def _in_order_of_evaluation(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield from _in_order_of_evaluation(child)
    yield node


def literal_files(tree: ast.Module) -> list[str]:
    """The names that are written out for `from_file`, in the order that a cell's id has them."""
    texts: dict[str, str | None] = {}

    def text_of(node: ast.AST) -> str | None:
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name):
                return texts.get(name)
            case ast.BinOp(left, ast.Add(), right):
                start, end = text_of(left), text_of(right)
                return None if start is None or end is None else start + end
        return None

    files: list[str] = []
    for node in _in_order_of_evaluation(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                texts[name] = text_of(value)
            case ast.FunctionDef():
                texts.clear()
            case ast.Call(func=ast.Attribute(attr="from_file"), args=given, keywords=named):
                names = given[:1] + [item.value for item in named if item.arg == "filename"]
                files += filter(None, map(text_of, names))
    return files


class _WithOperators:
    """A module that also offers all of ATen's operators, with ATen's arguments."""

    def __init__(self, module: ModuleType, prefix: str = "") -> None:
        self._module, self._prefix = module, prefix

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._module, name, None)
        if isinstance(own, ModuleType):
            return _WithOperators(own, _SUBMODULES[name]) if name in _SUBMODULES else own
        if own is not None and (not callable(own) or isinstance(own, type)):
            return own
        operator = getattr(torch.ops.aten, self._prefix + name, None)
        if own is None and operator is None:
            others = (x for x in (torch, torch.nn.functional, math) if hasattr(x, name))
            return getattr(next(others, self._module), name)
        if own is None or operator is None:
            return own or operator
        return _either(own, operator, takes_tensors=self._module is not math)


def _either(own: Callable[..., Any], operator: Callable[..., Any], takes_tensors: bool) -> Any:
    def call(*arguments: Any, **options: Any) -> Any:
        if not takes_tensors and any(isinstance(x, torch.Tensor) for x in arguments):
            return operator(*arguments, **options)
        try:
            return own(*arguments, **options)
        except TypeError as error:
            try:
                return operator(*arguments, **options)
            except RuntimeError:
                raise error from None

    return call


def add_operators(names: dict[str, Any]) -> None:
    """Lets `torch`, `F` and `math` each stand for any of ATen's operators, as in torch.gelu."""
    for name, module in _MODULES.items():
        if names.get(name) is module:
            names[name] = _WithOperators(module)
