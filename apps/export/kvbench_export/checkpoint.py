"""A model's weights, under the names and in the shapes that transformers' model has."""

import hashlib
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .adapter import ADAPTER_WEIGHTS, read_adapter
from .expansion import expand
from .folder import Source, read_quantization, weight_files
from .merge import merge
from .stored import FLOAT_TYPES, Stored, Tensors, list_tensors, take, text_model_name

_MIXTRAL_PARTS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


def _usual_name(name: str) -> str:
    """Mixtral's files name the experts in a way of their own."""
    name = name.replace(".block_sparse_moe.", ".mlp.")
    return re.sub(r"(\.experts\.\d+\.)(w[123])\b", lambda m: m[1] + _MIXTRAL_PARTS[m[2]], name)


def _stack(matrices: list[Stored], shape: list[int]) -> Tensor:
    stack = torch.empty(len(matrices), *matrices[0].shape, dtype=FLOAT_TYPES[matrices[0].dtype])
    for place, matrix in zip(stack, matrices, strict=True):
        place.copy_(matrix.load())
    return stack.view(shape)


class Checkpoint:
    """Quantised weights appear expanded, and an adapter appears merged."""

    def __init__(self, source: Source, settings: dict[str, Any]) -> None:
        self._files: Tensors = {}
        for file in weight_files(source.folder):
            listed = list_tensors(source.folder, file)
            self._files |= {text_model_name(name): stored for name, stored in listed.items()}
        self._tensors = {_usual_name(name): stored for name, stored in self._files.items()}
        self.quantization = None
        declared = read_quantization(source.folder, settings)
        if declared and expand(self._tensors, declared):
            self.quantization = declared.format
        if source.adapter:
            adapter = read_adapter(source.adapter)
            changes = {
                _usual_name(text_model_name(name.removeprefix("base_model.model."))): stored
                for name, stored in list_tensors(source.adapter, ADAPTER_WEIGHTS).items()
            }
            merge(self._tensors, changes, adapter)
            # The digest takes these in too.
            self._files |= {f"adapter {adapter.scale} {name}": changes[name] for name in changes}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def names(self) -> list[str]:
        return sorted(self._tensors)

    def require(self, expected: Mapping[str, torch.Size]) -> None:
        """Makes sure that there are tensors of these names and shapes."""
        for name, shape in expected.items():
            if name not in self and re.search(r"\.experts\.(gate_up|down)_proj$", name):
                self._stack_experts(name, list(shape))
            self._tensors[name] = take(self._tensors, name, FLOAT_TYPES, list(shape))

    def read(self, *names: str) -> Tensor:
        """The tensors joined along their rows, in memory of their own."""
        return torch.cat([self.mapped(name) for name in names])

    def mapped(self, name: str) -> Tensor:
        """The tensor, which may be a view of its file."""
        return self._tensors[name].load()

    def digest(self) -> str:
        """Identifies the tensors, however they are sharded."""
        digest = hashlib.sha256()
        for name, stored in sorted(self._files.items()):
            tensor = stored.load()
            digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _stack_experts(self, name: str, shape: list[int]) -> None:
        """Most files hold matrices for each expert, where transformers holds two stacks."""
        prefix, _, stack = name.rpartition(".")
        parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        experts, rows, columns = shape
        each = [rows // len(parts), columns]
        matrices = [
            take(self._tensors, f"{prefix}.{expert}.{part}.weight", FLOAT_TYPES, each)
            for expert in range(experts)
            for part in parts
        ]
        self._tensors[name] = Stored(matrices[0].dtype, shape, partial(_stack, matrices, shape))
