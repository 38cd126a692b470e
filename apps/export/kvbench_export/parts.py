"""What all kinds of layer are made of."""

from typing import Final

import torch
from torch import Tensor, nn

from .reference import Reference


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def fused(model: Reference, prefix: str, *parts: str) -> tuple[nn.Parameter, nn.Parameter | None]:
    """The joined weights and biases of those of the parts that the model has."""
    weights, biases = (
        [name for part in parts if model.has(name := f"{prefix}.{part}.{kind}")]
        for kind in ("weight", "bias")
    )
    read = model.checkpoint.read
    return frozen(read(*weights)), frozen(read(*biases)) if biases else None


class Norm(nn.Module):
    width: Final[int]
    epsilon: Final[float]
    rounds_first: Final[bool]
    adds_one: Final[bool]

    def __init__(self, model: Reference, name: str) -> None:
        super().__init__()
        self.weight = frozen(model.checkpoint.read(f"{name}.weight"))
        self.width = len(self.weight)
        self.epsilon = float(model.config.rms_norm_eps)
        self.rounds_first = model.family.norm == "plain"
        self.adds_one = model.family.norm == "adds_one"

    def forward(self, hidden: Tensor) -> Tensor:
        # rms_norm works in float32, and rounds its result to the type of its input.
        if self.rounds_first:
            return torch.rms_norm(hidden, [self.width], None, self.epsilon).mul_(self.weight)
        weight = self.weight.float()
        if self.adds_one:
            weight = weight.add(1)
        return torch.rms_norm(hidden.float(), [self.width], weight, self.epsilon).type_as(hidden)


def layer_norm(model: Reference, index: int, part: str | None) -> Norm | None:
    """The layer's norm of that name, if the model has one."""
    name = f"model.layers.{index}.{part}"
    return Norm(model, name) if model.has(f"{name}.weight") else None
