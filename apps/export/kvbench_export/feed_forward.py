"""The second half of a layer: an MLP or a mixture of experts, with its norms and its residual."""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, silu

from .experts import Experts
from .parts import fused, layer_norm
from .reference import Reference


class Mlp(nn.Module):
    uses_gelu: Final[bool]

    def __init__(self, model: Reference, name: str) -> None:
        super().__init__()
        self.uses_gelu = model.uses_gelu
        self.gate_up_weight, self.gate_up_bias = fused(
            model, name, "gate_up_proj", "gate_proj", "up_proj"
        )
        self.down_weight, self.down_bias = fused(model, name, "down_proj")

    def forward(self, hidden: Tensor) -> Tensor:
        gate, up = linear(hidden, self.gate_up_weight, self.gate_up_bias).chunk(2, -1)
        gate = gelu(gate, approximate="tanh") if self.uses_gelu else silu(gate)
        return linear(gate.mul_(up), self.down_weight, self.down_bias)


class SharedExpert(nn.Module):
    """An MLP that every token goes through, behind a sigmoid gate."""

    def __init__(self, model: Reference, name: str) -> None:
        super().__init__()
        self.mlp = Mlp(model, f"{name}.shared_expert")
        self.gate_weight, self.gate_bias = fused(model, name, "shared_expert_gate")

    def forward(self, hidden: Tensor) -> Tensor:
        gate = linear(hidden, self.gate_weight, self.gate_bias).float()
        # The last bit of ATen's own sigmoid depends on a row's place in its batch.
        gate = gate.neg().exp_().add_(1).reciprocal_()
        return self.mlp.forward(hidden).mul_(gate)


class Mixture(nn.Module):
    """A router, and the experts that it chooses from."""

    chosen: Final[int]
    normalizes: Final[bool]

    def __init__(self, model: Reference, name: str) -> None:
        super().__init__()
        self.chosen = model.config.num_experts_per_tok
        router = "gate" if model.has(f"{name}.gate.weight") else "router"
        self.normalizes = bool(getattr(model.module(f"{name}.{router}"), "norm_topk_prob", True))
        self.router_weight, self.router_bias = fused(model, name, router)
        self.experts = Experts(model, f"{name}.experts")
        shares_one = model.has(f"{name}.shared_expert_gate.weight")
        self.shared = SharedExpert(model, name) if shares_one else None

    def forward(self, hidden: Tensor) -> Tensor:
        logits = linear(hidden, self.router_weight, self.router_bias).float()
        if self.normalizes:
            best, choices = torch.topk(logits, self.chosen)
            shares = best.softmax(-1)
        else:
            shares, choices = torch.topk(logits.softmax(-1), self.chosen)
        output = self.experts.mix_experts(hidden, choices, shares)
        if self.shared is not None:
            output = output.add_(self.shared(hidden))
        return output


class FeedForward(nn.Module):
    def __init__(self, model: Reference, index: int) -> None:
        super().__init__()
        name = f"model.layers.{index}.mlp"
        self.mlp_norm = layer_norm(model, index, model.family.mlp_norm)
        has_experts = model.has(f"{name}.experts.down_proj")
        self.mlp = Mixture(model, name) if has_experts else Mlp(model, name)
        self.down_norm = layer_norm(model, index, model.family.down_norm)

    def forward(self, hidden: Tensor) -> Tensor:
        """[T, D] -> [T, D]. Does not change its argument."""
        normed = hidden
        if self.mlp_norm is not None:
            normed = self.mlp_norm(hidden)
        down: Tensor = self.mlp(normed)
        if self.down_norm is not None:
            down = self.down_norm(down)
        return down.add_(hidden)
