"""Runs a press that is written for kvpress, with the arguments that kvpress would give it."""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import signatures
from .attention import attention_module, model_of
from .faults import ScriptError
from .kvpress_ratio import Instances, base_named
from .layer import Layer

_ARGUMENTS = ("module", "hidden_states", "keys", "values", "attentions", "kwargs")
_NO_ATTENTIONS = (
    "needs `attentions`, the n × n attention weights, which kvbench never makes because they do "
    "not fit in memory at long contexts. Write a score function that takes `column_sums`, each "
    "key's weights summed over the queries, as the press observed_attention does. Or compute the "
    "last rows from `hidden_states`, as kvpress's SnapKVPress does when `attentions` is None"
)


def has_its_signature(function: Callable[..., Any]) -> bool:
    names = {
        x.name
        for x in signatures.named_arguments(function)
        if x.annotation not in (int, float, bool, str)
    }
    return bool(names & {"module", "hidden_states", "attentions"})


def is_press(press: Any) -> bool:
    score = getattr(press, "score", None)
    return base_named(press, "BasePress") is not None or (
        callable(score) and has_its_signature(score)
    )


def refuse_own_ratio(press: Any) -> None:
    if is_press(press) and getattr(press, "compression_ratio", None):
        raise ScriptError(
            f"this {type(press).__name__} has a compression_ratio, but a cell gets its budget from "
            'the config; leave it at 0, and give "compression_ratios"'
        )


def parts_of(press: Any) -> dict[str, Any]:
    kind, base, scorer = (
        type(press),
        base_named(press, "BasePress"),
        base_named(press, "ScorerPress"),
    )
    for hook in ("forward_hook", "__call__") if base else ():
        if getattr(kind, hook) is not getattr(base, hook):
            raise ScriptError(
                f"{kind.__name__} replaces {hook}, and so needs transformers' model and cache, "
                "which kvbench does not run. Use the built-in press if `kvbench presses` lists "
                "one, or write select, evict or edit"
            )
    if base is None or (scorer is not None and kind.compress is scorer.compress):
        return {"score": Score(press.score, press)}
    return {"select": Compress(press.compress, press)}


def prepare(part: Any, layer: Layer) -> None:
    """Calls post_init_from_model once. It may download and read files, as kvpress's own do."""
    if isinstance(part, Score) and not part.is_prepared:
        if hasattr(part.press, "post_init_from_model"):
            part.press.post_init_from_model(model_of(layer))
        part.is_prepared = True


def _needs_attentions(function: Any, name: str) -> bool:
    """Whether it computes with them, and has no branch for when they are None."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, SyntaxError):
        return False

    def is_in(node: ast.AST) -> bool:
        return any(isinstance(x, ast.Name) and x.id == name for x in ast.walk(node))

    branches = [x for x in nodes if isinstance(x, ast.If | ast.IfExp) and is_in(x.test)]
    if any(not isinstance(x, ast.If) or not isinstance(x.body[0], ast.Raise) for x in branches):
        return False
    uses = [x.value for x in nodes if isinstance(x, ast.Attribute | ast.Subscript)]
    return any(isinstance(x, ast.Name) and x.id == name for x in uses)


class Score:
    name = _method = "score"

    def __init__(self, function: Callable[..., Any], press: Any) -> None:
        self.function, self.press = function, press
        self.is_prepared = False
        self._instances = Instances(press)
        arguments = signatures.named_arguments(function)
        # kvpress passes a class's arguments by position. A function names those that it wants.
        own_names = [x.name for x in arguments]
        self._names = (
            dict(zip(_ARGUMENTS, own_names, strict=False))
            if press is not None
            else {name: name for name in _ARGUMENTS if name in own_names}
        )
        self.parameters = [] if press is not None else self._parameters(arguments)
        if "attentions" in self._names and _needs_attentions(function, self._names["attentions"]):
            raise ScriptError(
                f"{signatures.first_line(function)}: {self._title()} {_NO_ATTENTIONS}"
            )
        self._read = {
            name
            for name in _ARGUMENTS
            if (signatures.is_read(function, self._names[name]) if name in self._names else press)
        }
        self.inputs = ["hidden"] if self._read & {"hidden_states", "kwargs"} else []

    def _parameters(self, arguments: list[inspect.Parameter]) -> list[signatures.Parameter]:
        place = signatures.first_line(self.function)
        parameters = []
        for argument in (x for x in arguments if x.name not in _ARGUMENTS):
            if parameter := signatures.parameter_of(argument, self.function):
                parameters.append(signatures.refuse_reserved(parameter, place))
            elif argument.default is argument.empty:
                raise ScriptError(
                    f"{place}: a function in kvpress's style takes {', '.join(_ARGUMENTS)} and "
                    f"parameters, and {argument.name} is none of these. A method needs its class"
                )
        return parameters

    def _title(self) -> str:
        return "the function" if self.press is None else type(self.press).__name__

    def _arguments(self, layer: Layer) -> dict[str, Any]:
        """Those that the function never reads are not made."""
        arguments: dict[str, Any] = dict.fromkeys(_ARGUMENTS)
        for name in self._read & {"keys", "values"}:
            arguments[name] = layer.tensor(name).contiguous()[None]
        if self._read & {"module", "kwargs"}:
            arguments["module"] = attention_module(layer)
        if self.inputs:
            arguments["hidden_states"] = layer.tensor("hidden")[None]
        if "kwargs" in self._read:
            hidden, positions = arguments["hidden_states"], layer.tensor("hidden_positions")
            arguments["kwargs"] = {
                "hidden_states": hidden,
                "position_embeddings": arguments["module"].rotary_emb(hidden, positions[None]),
                "position_ids": positions[None],
                "cache_position": positions,
                "attention_mask": None,
            }
        return arguments

    def _run(self, layer: Layer, arguments: dict[str, Any], values: dict[str, Any]) -> Any:
        try:
            if self.press is None:
                return self.function(**{name: arguments[name] for name in self._names}, **values)
            with self._instances.for_call(layer) as press:
                return getattr(press, self._method)(*arguments.values())
        except (AssertionError, AttributeError, TypeError, ValueError) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            is_about_none = "NoneType" in str(error) or isinstance(error, AssertionError)
            if not (is_about_none and "attentions" in (last.line or "")):
                raise
            raise ScriptError(
                f"{last.filename}:{last.lineno}: {self._title()} {_NO_ATTENTIONS}"
            ) from None

    def call(self, layer: Layer, values: dict[str, Any]) -> Any:
        scores = self._run(layer, self._arguments(layer), values)
        if isinstance(scores, Tensor) and scores.shape != (1, *layer.shape):
            raise ScriptError(
                f"{signatures.last_line(self.function)}: the scores have shape {list(scores.shape)}"
                f", and must be [batch, heads, tokens] = {[1, *layer.shape]}"
            )
        return scores[0] if isinstance(scores, Tensor) else scores


class Compress(Score):
    """A press that selects in its own way. Its kept set is read off the entries it returns."""

    name, _method = "select", "compress"

    def __init__(self, function: Callable[..., Any], press: Any) -> None:
        super().__init__(function, press)
        self._read = set(_ARGUMENTS)
        has_ratio = (
            "compression_ratio" in dir(press)
            or "compression_ratio" in inspect.signature(type(press)).parameters
        )
        self.inputs = ["hidden", "ratio"] if has_ratio else ["hidden"]

    def call(self, layer: Layer, values: dict[str, Any]) -> Any:
        arguments = self._arguments(layer)
        whole, order = _marks(arguments["keys"], arguments["values"]).sort()
        marks = _marks(*self._run(layer, arguments, values))
        places = torch.searchsorted(whole, marks).clamp_max(whole.size(-1) - 1)
        if not whole.gather(1, places).equal(marks):
            raise ScriptError(
                f"{signatures.last_line(self.function)}: {self._title()} changes keys or values in "
                "compress, so kvbench cannot tell which it keeps; write select and edit"
            )
        kept = torch.zeros_like(whole, dtype=torch.bool).scatter_(1, order.gather(1, places), True)
        # kvpress's presses with a budget for each head mask entries, and remove none.
        if (masked := arguments["module"].masked_key_indices) is not None:
            kept[masked[1], order.gather(1, places)[masked[1], masked[2]]] = False
        return kept


def _marks(keys: Tensor, values: Tensor) -> Tensor:
    """int64 [heads, tokens]: a hash of each entry's bits. RoPE makes a head's entries distinct."""
    bits = torch.cat([keys[0], values[0]], -1).float().view(torch.int32).long()
    factors = torch.randint(2**62, bits.shape[-1:], generator=torch.Generator().manual_seed(0))
    return (bits * (factors.to(bits.device) * 2 + 1)).sum(-1)
