"""Llama in stages, for TorchScript. The caller owns RoPE, attention and the cache."""

from typing import Any, Final

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .checkpoint import Checkpoint
from .errors import ModelError
from .reference import EMBEDDING, HEAD


def _frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def _rms_norm(hidden: Tensor, weight: Tensor, width: int, epsilon: float) -> Tensor:
    # rms_norm works in float32. The weight is applied after its rounding, as in transformers.
    return torch.rms_norm(hidden, [width], None, epsilon).mul_(weight)


class Layer(nn.Module):
    width: Final[int]
    query_heads: Final[int]
    kv_heads: Final[int]
    head_dim: Final[int]
    epsilon: Final[float]

    def __init__(self, config: Any, checkpoint: Checkpoint, index: int) -> None:
        super().__init__()
        self.width = config.hidden_size
        self.query_heads = config.num_attention_heads
        self.kv_heads = config.num_key_value_heads
        self.head_dim = config.head_dim
        self.epsilon = float(config.rms_norm_eps)

        def fused(kind: str, parts: list[str]) -> nn.Parameter:
            names = [f"model.layers.{index}.{part}.{kind}" for part in parts]
            return _frozen(checkpoint.read(*names))

        qkv = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
        output = ["self_attn.o_proj"]
        gate_up = ["mlp.gate_proj", "mlp.up_proj"]
        down = ["mlp.down_proj"]
        self.attention_norm = fused("weight", ["input_layernorm"])
        self.qkv_weight = fused("weight", qkv)
        self.qkv_bias = fused("bias", qkv) if config.attention_bias else None
        self.output_weight = fused("weight", output)
        self.output_bias = fused("bias", output) if config.attention_bias else None
        self.mlp_norm = fused("weight", ["post_attention_layernorm"])
        self.gate_up_weight = fused("weight", gate_up)
        self.gate_up_bias = fused("bias", gate_up) if config.mlp_bias else None
        self.down_weight = fused("weight", down)
        self.down_bias = fused("bias", down) if config.mlp_bias else None

    @torch.jit.export
    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """[T, D] -> the normed input, and q, k, v as [T, heads, head_dim] before RoPE."""
        normed = _rms_norm(hidden, self.attention_norm, self.width, self.epsilon)
        qkv = linear(normed, self.qkv_weight, self.qkv_bias)
        heads = torch.unflatten(qkv, 1, [-1, self.head_dim])
        q, k, v = heads.split_with_sizes([self.query_heads, self.kv_heads, self.kv_heads], 1)
        return normed, q, k, v

    @torch.jit.export
    def finish(self, hidden: Tensor, attention: Tensor) -> Tensor:
        """[T, D] and [T, query_heads * head_dim] -> [T, D]. Changes neither argument."""
        hidden = linear(attention, self.output_weight, self.output_bias).add_(hidden)
        normed = _rms_norm(hidden, self.mlp_norm, self.width, self.epsilon)
        gate, up = linear(normed, self.gate_up_weight, self.gate_up_bias).chunk(2, 1)
        gated = nn.functional.silu(gate).mul_(up)
        return linear(gated, self.down_weight, self.down_bias).add_(hidden)

    @torch.jit.export
    def output_projection(self) -> Tensor:
        return self.output_weight


class Llama(nn.Module):
    width: Final[int]
    epsilon: Final[float]

    def __init__(self, config: Any, checkpoint: Checkpoint, *, tied: bool) -> None:
        super().__init__()
        if config.hidden_act not in ("silu", "swish"):
            raise ModelError(f'the activation "{config.hidden_act}" is not supported')
        self.width = config.hidden_size
        self.epsilon = float(config.rms_norm_eps)
        # The largest tensors are read first: a read briefly takes twice its size.
        embedding = checkpoint.read(EMBEDDING)
        self.embedding = _frozen(embedding)
        self.head_weight = _frozen(embedding if tied else checkpoint.read(HEAD))
        self.final_norm = _frozen(checkpoint.read("model.norm.weight"))
        self.layers = nn.ModuleList(
            Layer(config, checkpoint, index) for index in range(config.num_hidden_layers)
        )

    @torch.jit.export
    def embed(self, ids: Tensor) -> Tensor:
        return self.embedding.index_select(0, ids)

    @torch.jit.export
    def logits(self, hidden: Tensor) -> Tensor:
        normed = _rms_norm(hidden, self.final_norm, self.width, self.epsilon)
        return linear(normed, self.head_weight)
