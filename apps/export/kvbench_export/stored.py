"""Tensors that are known by their type and shape, and are read only when they are needed."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from .errors import ModelError, blame

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
FLOAT_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


@dataclass(frozen=True)
class Stored:
    dtype: str  # as safetensors names it
    shape: list[int]
    load: Callable[[], Tensor]


Tensors = dict[str, Stored]


def text_model_name(stored: str) -> str:
    """A multimodal checkpoint holds the text model under one of two prefixes."""
    return re.sub(r"^(model\.)?language_model\.", r"\1", stored)


def _view_of_file(path: Path, name: str) -> Tensor:
    """Each view has a mapping of its own, so its pages are freed with it."""
    with safe_open(path, "pt") as file:
        tensor: Tensor = file.get_tensor(name)
    return tensor


def list_tensors(folder: Path, file_name: str) -> Tensors:
    path = folder / file_name
    if not path.is_file():
        raise ModelError(f"the weight file {file_name} is missing")
    with blame(f"{file_name} is truncated or damaged"), safe_open(path, "pt") as file:
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
        return {
            name: Stored(part.get_dtype(), part.get_shape(), partial(_view_of_file, path, name))
            for name, part in slices.items()
        }


def take(
    tensors: Tensors, name: str, types: Collection[str], shape: list[int] | None = None
) -> Stored:
    """Removes a tensor and returns it. It must have one of those types, and that shape."""
    if name not in tensors:
        raise ModelError(f"the weights lack the tensor {name}")
    stored = tensors.pop(name)
    if stored.dtype not in types:
        raise ModelError(f"the tensor {name} has the unsupported type {stored.dtype}")
    if shape is not None and stored.shape != shape:
        raise ModelError(
            f"the tensor {name} has the shape {stored.shape}, but config.json implies {shape}"
        )
    return stored
