"""What a script gets from the engine during one call, and how its tensors go back.

A tensor crosses as an address. Python allocates each input and the engine fills it, so a script
holds only copies, which it may change or keep.
"""

import ctypes
import json
from typing import Any

import torch
from torch import Tensor

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)


class EngineError(Exception):
    """The engine failed. It knows why, and reports that itself."""


class Engine:
    def __init__(self, callback: int) -> None:
        self._callback = _CALLBACK(callback)

    def ask(self, op: str, **fields: Any) -> Any:
        reply = self._callback(json.dumps({"op": op, **fields}).encode())
        if reply is None:
            raise EngineError
        return json.loads(reply)


def _place_of(tensor: Tensor) -> dict[str, Any]:
    return {
        "address": tensor.data_ptr(),
        "shape": tensor.shape,
        "strides": tensor.stride(),
        "dtype": str(tensor.dtype).removeprefix("torch."),
    }


class Layer:
    def __init__(self, engine: Engine, request: dict[str, Any]) -> None:
        self._engine = engine
        self.device = torch.device(request["device"])
        self.index: int = request["layer"]
        self.layers: int = request["layers"]
        # [heads, tokens], or for select_layers [layers, heads, tokens]
        self.shape = tuple(request["shape"])

    def value(self, name: str) -> Any:
        return self._engine.ask("value", name=name)

    def tensor(self, name: str) -> Tensor:
        found = self._engine.ask("tensor", name=name)
        # The engine's layout is kept, since it decides the order in which sums are rounded.
        order = sorted(range(len(found["shape"])), key=lambda axis: -found["strides"][axis])
        dtype = getattr(torch, found["dtype"])
        tensor = torch.empty_permuted(found["shape"], order, dtype=dtype, device=self.device)
        self._engine.ask("fill", **_place_of(tensor))
        return tensor

    def give(self, tensor: Tensor) -> None:
        """Adds a tensor to the call's results."""
        tensor = tensor.detach().to(self.device).resolve_neg()
        self._engine.ask("result", **_place_of(tensor))
