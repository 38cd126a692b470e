"""The gated delta-net of Qwen3.5 and Qwen3-Next, in stages.

The caller owns all that spans tokens: the convolution, the delta rule and their state.
"""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu, softplus

from .feed_forward import FeedForward
from .parts import Norm, frozen
from .reference import Reference


def _input_weight(model: Reference, name: str) -> Tensor:
    """The rows for all queries, keys, values, gates, rates and decays, in that order."""
    if not model.has(f"{name}.in_proj_qkvz.weight"):
        parts = ("qkv", "z", "b", "a")
        return model.checkpoint.read(*(f"{name}.in_proj_{part}.weight" for part in parts))
    # Qwen3-Next orders its rows by key head.
    config = model.config
    heads = config.linear_num_key_heads
    group = config.linear_num_value_heads // heads
    keys, values = config.linear_key_head_dim, group * config.linear_value_head_dim
    rows: list[Tensor] = []
    for part, sizes in (("qkvz", [keys, keys, values, values]), ("ba", [group, group])):
        weight = model.checkpoint.mapped(f"{name}.in_proj_{part}.weight")
        by_head = torch.unflatten(weight, 0, (heads, -1))
        rows += (piece.flatten(0, 1) for piece in by_head.split_with_sizes(sizes, 1))
    return torch.cat(rows)


class RecurrentLayer(nn.Module):
    channels: Final[int]
    heads: Final[int]
    value_dim: Final[int]
    epsilon: Final[float]

    def __init__(self, model: Reference, index: int) -> None:
        super().__init__()
        name, read = f"model.layers.{index}.linear_attn", model.checkpoint.read
        self.heads = model.config.linear_num_value_heads
        self.value_dim = model.config.linear_value_head_dim
        self.epsilon = float(model.config.rms_norm_eps)
        self.input_norm = Norm(model, f"model.layers.{index}.input_layernorm")
        self.input_weight = frozen(_input_weight(model, name))
        self.filters = frozen(read(f"{name}.conv1d.weight").squeeze(1).t().contiguous())
        self.channels = self.filters.size(1)
        # It is no parameter, so that it stays in float32 when the weights are cast.
        self.decay_factors = -read(f"{name}.A_log").float().exp()
        self.decay_bias = frozen(read(f"{name}.dt_bias"))
        self.norm_weight = frozen(read(f"{name}.norm.weight"))
        self.output_weight = frozen(read(f"{name}.out_proj.weight"))
        self.feed_forward = FeedForward(model, index)

    @torch.jit.export
    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """[T, D] -> the convolution's inputs, the log decays, the rates, the gates, the filters."""
        sizes = [self.channels, self.heads * self.value_dim, self.heads, self.heads]
        projected = linear(self.input_norm(hidden), self.input_weight)
        inputs, gates, rates, decays = projected.split_with_sizes(sizes, 1)
        log_decays = softplus(decays.float() + self.decay_bias).mul_(self.decay_factors)
        gates = torch.unflatten(gates, 1, [self.heads, self.value_dim])
        return inputs, log_decays, rates.sigmoid().float(), gates, self.filters

    @torch.jit.export
    def finish(self, hidden: Tensor, mixed: Tensor, gates: Tensor) -> Tensor:
        """[T, D], and twice [T, heads, value_dim] -> [T, D]. Changes no argument."""
        normed = torch.rms_norm(mixed, [self.value_dim], None, self.epsilon).mul_(self.norm_weight)
        gated = normed.mul_(silu(gates.float())).flatten(1)
        return self.feed_forward.forward(linear(gated, self.output_weight).add_(hidden))
