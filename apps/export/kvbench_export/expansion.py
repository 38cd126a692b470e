"""Expands quantised weights. Each is computed in float32 when it is read, and then rounded once."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding

from .errors import ModelError
from .quantization import Quantization
from .stored import EMBEDDING, FLOAT_TYPES, Stored, Tensors, take

# What a server needs to round activations or the cache. kvbench rounds neither.
_SERVERS_SCALES = (".input_scale", ".activation_scale", ".k_scale", ".v_scale", ".kv_scale")
_AWQ_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]
_FP4_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_MXFP4_BLOCK = 32


def _nibbles(packed: Tensor) -> Tensor:
    """[..., n] -> uint8 [..., n, nibbles of an element], counted from the low end."""
    octets = packed.view(torch.uint8)
    return torch.stack([octets & 15, octets >> 4], -1).view(*packed.shape, -1)


def _fp8(codes: Stored, scales: Stored, block: tuple[int, ...], dtype: str) -> Tensor:
    weight, factors = codes.load().float(), scales.load().float()
    for dim, size in zip((-2, -1), block, strict=False):
        factors = factors.repeat_interleave(size, dim).narrow(dim, 0, weight.size(dim))
    return weight.mul_(factors).to(FLOAT_TYPES[dtype])


def _awq(codes: Stored, zeros: Stored, scales: Stored, dtype: str) -> Tensor:
    groups, outputs = scales.shape
    weight, offsets = (
        _nibbles(part.load())[..., _AWQ_NIBBLE_OF_COLUMN].reshape(groups, -1, outputs).float()
        for part in (codes, zeros)
    )
    weight.sub_(offsets).mul_(scales.load().unsqueeze(1))
    return weight.flatten(0, 1).to(FLOAT_TYPES[dtype]).T


def _mxfp4(blocks: Stored, scales: Stored) -> Tensor:
    values = torch.tensor([*_FP4_SIZES, *(-size for size in _FP4_SIZES)])
    pairs = values[_nibbles(torch.arange(256, dtype=torch.uint8)).long()]
    stack = torch.empty(*blocks.shape, 2, dtype=torch.bfloat16)
    for expert, octets, exponents in zip(stack, blocks.load(), scales.load(), strict=True):
        factors = exponents.float().sub_(127).exp2_()[..., None, None]
        expert.copy_(embedding(octets.int(), pairs).mul_(factors))
    return stack.flatten(2).mT


def _require_dims(name: str, stored: Stored, dims: tuple[int, ...]) -> None:
    if len(stored.shape) not in dims:
        raise ModelError(f"the tensor {name} has the unsupported shape {stored.shape}")


def _expand_fp8(tensors: Tensors, block: tuple[int, ...], dtype: str) -> Tensors:
    expanded = {}
    for name in [name for name, stored in tensors.items() if stored.dtype == "F8_E4M3"]:
        codes = tensors.pop(name)
        _require_dims(name, codes, (2, 3))
        # In spite of its name, a scale_inv multiplies too.
        scale = f"{name}_scale" if f"{name}_scale" in tensors else f"{name}_scale_inv"
        if block:
            counts = [-(-size // side) for size, side in zip(codes.shape[-2:], block, strict=True)]
            scales = take(tensors, scale, FLOAT_TYPES, codes.shape[:-2] + counts)
        elif math.prod((scales := take(tensors, scale, FLOAT_TYPES)).shape) != 1:
            raise ModelError(f"the tensor {scale} has several scales, but no weight_block_size")
        expanded[name] = Stored(dtype, codes.shape, partial(_fp8, codes, scales, block, dtype))
    for name in [name for name in tensors if name.endswith(_SERVERS_SCALES)]:
        del tensors[name]
    return expanded


def _expand_awq(tensors: Tensors, block: tuple[int, ...], dtype: str) -> Tensors:
    expanded = {}
    for part in [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]:
        codes = take(tensors, f"{part}.qweight", ["I32"])
        _require_dims(f"{part}.qweight", codes, (2,))
        inputs, words = codes.shape
        groups, rest = divmod(inputs, block[0]) if block else (1, 0)
        if rest:
            raise ModelError(f"group_size does not divide the {inputs} inputs of {part}")
        zeros = take(tensors, f"{part}.qzeros", ["I32"], [groups, words])
        scales = take(tensors, f"{part}.scales", FLOAT_TYPES, [groups, 8 * words])
        load = partial(_awq, codes, zeros, scales, dtype)
        expanded[f"{part}.weight"] = Stored(dtype, [8 * words, inputs], load)
    return expanded


def _expand_mxfp4(tensors: Tensors) -> Tensors:
    expanded = {}
    for stack in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
        scales = take(tensors, f"{stack}_scales", ["U8"])
        _require_dims(f"{stack}_scales", scales, (3,))
        blocks = take(tensors, f"{stack}_blocks", ["U8"], [*scales.shape, _MXFP4_BLOCK // 2])
        experts, outputs, count = scales.shape
        shape = [experts, count * _MXFP4_BLOCK, outputs]
        expanded[stack] = Stored("BF16", shape, partial(_mxfp4, blocks, scales))
    return expanded


def expand(tensors: Tensors, quantization: Quantization) -> bool:
    """Replaces codes and scales by weights. Returns whether there were any."""
    # The embedding is not quantised, so it has the type that the weights had.
    tensors[EMBEDDING] = plain = take(tensors, EMBEDDING, FLOAT_TYPES)
    if quantization.format == "mxfp4":
        expanded = _expand_mxfp4(tensors)
    elif quantization.format == "awq":
        expanded = _expand_awq(tensors, quantization.block, plain.dtype)
    else:
        expanded = _expand_fp8(tensors, quantization.block, plain.dtype)
    tensors |= expanded
    return bool(expanded)
