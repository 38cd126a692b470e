"""One function of a method: the arguments that it gets, and the checks of what it returns."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from . import signatures
from .faults import ScriptError
from .layer import Layer
from .signatures import EMPTY, LAYER_INPUTS, PARTS, Parameter


class Part:
    def __init__(self, name: str, function: Callable[..., Any], is_torchscript: bool) -> None:
        self.name = name
        self.function = function
        self.inputs: list[str] = []
        self.parameters: list[Parameter] = []
        self._as_tensors: list[str] = []
        for argument in signatures.named_arguments(function):
            self._add(argument, is_torchscript and name == "score")

    def _add(self, argument: inspect.Parameter, is_torchscript: bool) -> None:
        name, place = argument.name, signatures.first_line(self.function)
        parameter = signatures.parameter_of(argument, self.function)
        kind = parameter.kind if parameter and argument.default is not None else None
        # `budget: int = 4` is a parameter, and `budget: int` is one only if it is given a value.
        if name in ("budget", "ratio") and parameter and is_torchscript:
            is_optional = argument.default is EMPTY
            self.parameters.append(
                Parameter(name, parameter.kind, None) if is_optional else parameter
            )
            self.inputs += [name] * is_optional
        elif name in PARTS[self.name]:
            if kind and name in LAYER_INPUTS:
                raise ScriptError(f"{place}: {name} is an input, and a tensor")
            if argument.default is not EMPTY and name in ("budget", "ratio"):
                raise ScriptError(f"{place}: {name} is the cell's, so it cannot have a default")
            self.inputs.append(name)
            if is_torchscript and name in ("layer", "layers") and parameter is None:
                self._as_tensors.append(name)
        elif parameter is not None:
            self.parameters.append(signatures.refuse_reserved(parameter, place))
        elif argument.default is EMPTY:
            raise ScriptError(
                f'{place}: {self.name} has no input "{name}"'
                f"{signatures.suggestion(name, PARTS[self.name])} Its inputs are "
                f"{', '.join(PARTS[self.name])}. A parameter needs a type or a default, as in "
                f"{name}: int = 4"
            )

    def _input(self, name: str, layer: Layer) -> Any:
        if name in ("layer", "layers"):
            number = layer.index if name == "layer" else layer.layers
            return torch.tensor(number) if name in self._as_tensors else number
        return layer.value(name) if name in ("budget", "ratio") else layer.tensor(name)

    def call(self, layer: Layer, values: dict[str, Any]) -> Any:
        given = {x.name: values[x.name] for x in self.parameters if x.name in values}
        inputs = {name: self._input(name, layer) for name in self.inputs if name not in given}
        return self.function(**inputs, **given)


class Result:
    """Checks what a part has returned, and gives it to the engine."""

    def __init__(self, part: Any, layer: Layer) -> None:
        self._part, self._layer = part, layer

    def give(self, result: Any) -> None:
        match self._part.name:
            case "score":
                scores = self._tensor(result, "the result")
                if scores.is_complex():
                    raise self._fault("the scores are complex numbers")
                self._layer.give(scores if scores.dtype == torch.float32 else scores.double())
            case "select" | "select_layers":
                self._layer.give(self._kept(result))
            case "initial_state":
                self._layer.give(self._by_entry(result, "the state"))
            case "evict" if "state" in self._part.inputs:
                kept, state = self._pair(result, "kept, state")
                self._layer.give(self._kept(kept, may_be_none=True))
                self._layer.give(self._by_entry(state, "the state"))
            case "evict":
                self._layer.give(self._kept(result, may_be_none=True))
            case "edit":
                for name, x in zip(
                    ("keys", "values"), self._pair(result, "keys, values"), strict=True
                ):
                    self._layer.give(self._by_entry(x, f"the {name}"))

    def _fault(self, cause: str) -> ScriptError:
        return ScriptError(f"{signatures.last_line(self._part.function)}: {cause}")

    def _pair(self, result: Any, wanted: str) -> tuple[Any, Any]:
        if not isinstance(result, tuple) or len(result) != 2:
            raise self._fault(f"{self._part.name} must end with `return {wanted}`")
        return result

    def _tensor(self, value: Any, what: str) -> Tensor:
        if isinstance(value, numpy.ndarray):
            return torch.from_numpy(value.copy()).to(self._layer.device)
        if not isinstance(value, Tensor):
            raise self._fault(f"{what} must be a tensor, and is {type(value).__name__}")
        return value

    def _by_entry(self, value: Any, what: str) -> Tensor:
        tensor = self._tensor(value, what)
        if tensor.shape[:2] != self._layer.shape:
            raise self._fault(
                f"the shape of {what} is {list(tensor.shape)}, and must start with "
                f"[heads, tokens] = {list(self._layer.shape)}"
            )
        if tensor.isnan().any():
            raise self._fault(f"there is a NaN in {what} of layer {self._layer.index}")
        return tensor.float()

    def _kept(self, value: Any, may_be_none: bool = False) -> Tensor:
        """Takes a mask, or the indices that topk gives. One row may stand for all heads."""
        shape = self._layer.shape
        if value is None and may_be_none:
            return torch.ones(shape, dtype=torch.bool, device=self._layer.device)
        kept = self._tensor(value, "what is kept")
        is_mask = kept.dtype == torch.bool
        if not is_mask and kept.dtype != torch.int64:
            raise self._fault(
                f"what is kept must be a bool mask or int64 indices, not {kept.dtype}"
            )
        fits = kept.dim() == 1 or (kept.dim() == len(shape) and kept.shape[:-1] == shape[:-1])
        if not fits or (is_mask and kept.size(-1) != shape[-1]):
            axes = "[layers, heads, tokens]" if len(shape) == 3 else "[heads, tokens]"
            raise self._fault(
                f"what is kept has shape {list(kept.shape)}, and must be {axes} = {list(shape)}"
            )
        kept = kept.expand(*shape[:-1], -1)
        if not is_mask:
            if ((kept < 0) | (kept >= shape[-1])).any():
                raise self._fault(f"an index lies outside the {shape[-1]} tokens")
            count = kept.size(-1)
            kept = kept.new_zeros(shape, dtype=torch.bool).scatter_(-1, kept, True)
            if (kept.sum(-1) != count).any():
                raise self._fault("an index occurs twice in one head; a mask must be of type bool")
        if not kept.any(-1).all():
            raise self._fault("a head keeps no entry, and attention needs at least one")
        return kept
