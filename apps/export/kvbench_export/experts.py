"""A layer's experts, as two stacks of matrices. No shape depends on which experts are chosen.

T is the number of rows, D the model's width, E the number of experts, and k how many a row takes.
"""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from .parts import frozen
from .reference import Reference

# With more rows the experts run as grouped GEMMs. On most GPUs those read their offsets on the
# host, so they cannot be part of a CUDA graph.
CAPTURABLE_ROWS = 256


def _gate_first(stack: Tensor) -> Tensor:
    """Reorders [E, gate and up in turns, ...] as [E, all of gate and then all of up, ...]."""
    return torch.cat([stack[:, 0::2], stack[:, 1::2]], 1)


def _batched_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor | None
) -> Tensor:
    """[n, rows, in] -> [n, rows, out], by the n experts that are listed, or else by all."""
    if experts is not None:
        weight = weight.index_select(0, experts)
        if bias is not None:
            bias = bias.index_select(0, experts)
    outputs = torch.bmm(inputs, weight.transpose(1, 2))
    return outputs if bias is None else outputs.add_(bias.unsqueeze(1))


def _grouped_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, experts: Tensor) -> Tensor:
    """[rows, in] -> [rows, out]. `experts` has each row's expert, and is sorted."""
    every = torch.arange(weight.size(0), device=experts.device)
    ends = torch.searchsorted(experts, every, out_int32=True, right=True)
    outputs = torch._grouped_mm(inputs, weight.transpose(1, 2), ends)
    return outputs if bias is None else outputs.add_(bias.index_select(0, experts))


class Experts(nn.Module):
    """On a CPU, lib/model/cpu_operators.cpp replaces `mix_experts` and reads these attributes."""

    capturable_rows: Final[int]

    def __init__(self, model: Reference, name: str) -> None:
        super().__init__()
        self.capturable_rows = CAPTURABLE_ROWS
        # Only gpt-oss has a limit. It also has biases, and stores its matrices transposed.
        self.gate_limit = float(getattr(model.module(name), "limit", 0))
        read, mapped = model.checkpoint.read, model.checkpoint.mapped
        gate_up, down = f"{name}.gate_up_proj", f"{name}.down_proj"
        if self.gate_limit:
            self.gate_up_weight = frozen(_gate_first(mapped(gate_up).mT).contiguous())
            self.down_weight = frozen(mapped(down).mT.clone(memory_format=torch.contiguous_format))
        else:
            self.gate_up_weight, self.down_weight = frozen(read(gate_up)), frozen(read(down))
        has_bias = model.has(f"{down}_bias")
        self.gate_up_bias = frozen(_gate_first(mapped(f"{gate_up}_bias"))) if has_bias else None
        self.down_bias = frozen(read(f"{down}_bias")) if has_bias else None

    @torch.jit.export
    def mix_experts(self, hidden: Tensor, choices: Tensor, shares: Tensor) -> Tensor:
        """[T, D], int64 [T, k] and float32 [T, k] -> the experts' weighted sum [T, D]."""
        if hidden.is_cpu or hidden.size(0) > self.capturable_rows:
            outputs = self.by_groups(hidden, choices)
        elif 3 * choices.numel() < self.down_weight.size(0):
            # A copied weight crosses the memory bus three times.
            outputs = self.by_copies(hidden, choices)
        else:
            outputs = self.by_all(hidden, choices)
        return outputs.mul(shares.unsqueeze(2)).sum(1).type_as(hidden)

    def by_groups(self, hidden: Tensor, choices: Tensor) -> Tensor:
        """-> [T, k, D]. Each expert runs on the rows that chose it."""
        experts, order = choices.flatten().sort(stable=True)
        inputs = hidden.index_select(0, order.div(choices.size(1), rounding_mode="floor"))
        inner = self.gate(_grouped_linear(inputs, self.gate_up_weight, self.gate_up_bias, experts))
        outputs = _grouped_linear(inner, self.down_weight, self.down_bias, experts)
        return torch.unflatten(outputs.index_select(0, order.argsort()), 0, choices.size())

    def by_copies(self, hidden: Tensor, choices: Tensor) -> Tensor:
        """-> [T, k, D]. Each choice gets a copy of its expert's weights."""
        inputs = hidden.unsqueeze(1).expand(-1, choices.size(1), -1).flatten(0, 1).unsqueeze(1)
        outputs = self.batched(inputs, choices.flatten())
        return torch.unflatten(outputs.squeeze(1), 0, choices.size())

    def by_all(self, hidden: Tensor, choices: Tensor) -> Tensor:
        """-> [T, k, D]. Every expert runs on every row."""
        outputs = self.batched(hidden.expand(self.down_weight.size(0), -1, -1), None)
        return outputs.transpose(0, 1).gather(
            1, choices.unsqueeze(2).expand(-1, -1, hidden.size(1))
        )

    def batched(self, inputs: Tensor, experts: Tensor | None) -> Tensor:
        inner = self.gate(_batched_linear(inputs, self.gate_up_weight, self.gate_up_bias, experts))
        return _batched_linear(inner, self.down_weight, self.down_bias, experts)

    def gate(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        limit = self.gate_limit
        if limit == 0:
            return silu(gate).mul_(up)
        gate = gate.clamp(max=limit)
        return gate.mul(1.702).sigmoid_().mul_(gate).mul_(up.clamp(-limit, limit).add_(1))
