"""Every supported architecture in stages, for TorchScript. The caller owns RoPE and attention.

A part that transformers' model lacks is None. TorchScript settles tests of None and of Final
attributes when it compiles, so a bundle holds only its own architecture's operations.
"""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .feed_forward import FeedForward
from .parts import Norm, frozen, fused, layer_norm
from .recurrent import RecurrentLayer
from .reference import Reference
from .stored import EMBEDDING, HEAD


def _separate_pairs(qkv: Tensor, heads: int, head_dim: int, pairs: int) -> None:
    """In the first `heads` heads, moves the rows 2c and 2c + 1 to c and c + pairs."""
    rotated = torch.unflatten(qkv, 0, (-1, head_dim))[:heads, : 2 * pairs]
    rotated.copy_(torch.cat([rotated[:, 0::2], rotated[:, 1::2]], 1))


def _separate_gates(qkv: Tensor, heads: int, head_dim: int) -> tuple[nn.Parameter, nn.Parameter]:
    """Each query head's rows are followed by those of its gate. Returns q, k, v and the gates."""
    queries, gates = torch.unflatten(qkv[: 2 * heads * head_dim], 0, (heads, 2, -1)).unbind(1)
    rest = qkv[2 * heads * head_dim :]
    return frozen(torch.cat([*queries, rest])), frozen(torch.cat([*gates]))


class Layer(nn.Module):
    query_heads: Final[int]
    kv_heads: Final[int]
    head_dim: Final[int]
    norms_across_heads: Final[bool]

    def __init__(self, model: Reference, index: int) -> None:
        super().__init__()
        self.query_heads = model.config.num_attention_heads
        self.kv_heads = model.config.num_key_value_heads
        self.head_dim = model.head_dim
        attention = f"model.layers.{index}.self_attn"
        self.attention_norm = layer_norm(model, index, model.family.attention_norm)
        self.qkv_weight, self.qkv_bias = fused(
            model, attention, "qkv_proj", "q_proj", "k_proj", "v_proj"
        )
        if model.family.interleaved_rope:
            pairs = len(model.layers[index]["rope"]["frequencies"])
            for rows in (self.qkv_weight, self.qkv_bias):
                if rows is not None:
                    _separate_pairs(rows, self.query_heads + self.kv_heads, self.head_dim, pairs)
        gate_weight = gate_bias = None
        if model.family.recurrent:
            shape = self.query_heads, self.head_dim
            self.qkv_weight, gate_weight = _separate_gates(self.qkv_weight, *shape)
            if self.qkv_bias is not None:
                self.qkv_bias, gate_bias = _separate_gates(self.qkv_bias, *shape)
        self.gate_weight, self.gate_bias = gate_weight, gate_bias
        self.query_norm = layer_norm(model, index, "self_attn.q_norm")
        self.key_norm = layer_norm(model, index, "self_attn.k_norm")
        self.norms_across_heads = (
            self.query_norm is not None and self.query_norm.width > self.head_dim
        )
        self.output_weight, self.output_bias = fused(model, attention, "o_proj")
        self.output_norm = layer_norm(model, index, model.family.output_norm)
        self.feed_forward = FeedForward(model, index)

    @torch.jit.export
    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """[T, D] -> the normed input, and q, k, v as [T, heads, head_dim] before RoPE."""
        normed = hidden
        if self.attention_norm is not None:
            normed = self.attention_norm(hidden)
        qkv = linear(normed, self.qkv_weight, self.qkv_bias)
        heads = torch.unflatten(qkv, 1, [-1, self.head_dim])
        q, k, v = heads.split_with_sizes([self.query_heads, self.kv_heads, self.kv_heads], 1)
        if self.query_norm is not None and self.key_norm is not None:
            if self.norms_across_heads:
                q = self.query_norm(q.flatten(1)).view_as(q)
                k = self.key_norm(k.flatten(1)).view_as(k)
            else:
                q, k = self.query_norm(q), self.key_norm(k)
        return normed, q, k, v

    @torch.jit.export
    def finish(self, hidden: Tensor, attention: Tensor) -> Tensor:
        """[T, D] and [T, query_heads * head_dim] -> [T, D]. Changes neither argument."""
        if self.gate_weight is not None and self.attention_norm is not None:
            gate = linear(self.attention_norm(hidden), self.gate_weight, self.gate_bias)
            attention = gate.sigmoid_().mul_(attention)
        output = linear(attention, self.output_weight, self.output_bias)
        if self.output_norm is not None:
            output = self.output_norm(output)
        return self.feed_forward.forward(output.add_(hidden))

    @torch.jit.export
    def output_projection(self) -> Tensor:
        return self.output_weight


class Decoder(nn.Module):
    def __init__(self, model: Reference) -> None:
        super().__init__()
        # The largest tensors are read first: a read briefly takes twice its size.
        embedding = model.checkpoint.read(EMBEDDING)
        self.embedding = frozen(embedding)
        self.head_weight = frozen(embedding if model.tied else model.checkpoint.read(HEAD))
        # A tensor, so that it is rounded to the model's type, as in transformers.
        scale = model.embedding_scale
        self.embedding_scale = None if scale is None else frozen(scale)
        self.final_norm = Norm(model, "model.norm")
        self.layers = nn.ModuleList(Layer(model, index) for index in model.attention_indices)
        self.recurrent_layers = nn.ModuleList(
            RecurrentLayer(model, index) for index in model.recurrent_indices
        )

    @torch.jit.export
    def embed(self, ids: Tensor) -> Tensor:
        hidden = self.embedding.index_select(0, ids)
        if self.embedding_scale is not None:
            hidden.mul_(self.embedding_scale)
        return hidden

    @torch.jit.export
    def logits(self, hidden: Tensor) -> Tensor:
        return linear(self.final_norm(hidden), self.head_weight)
