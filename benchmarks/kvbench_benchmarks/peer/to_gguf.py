"""Writes a Llama's weights as a GGUF file. It has no tokenizer, since it is given token ids."""

from pathlib import Path
from typing import Any

import gguf
import torch
from safetensors.torch import load_file

from ..support.model_files import LlamaShape
from ..support.program import Json
from .exchange import serve


def _describe(writer: Any, shape: LlamaShape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.intermediate)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(shape.context_limit)
    writer.add_layer_norm_rms_eps(shape.norm_epsilon)
    writer.add_rope_dimension_count(shape.head_dim)
    writer.add_rope_freq_base(shape.rope_base)
    writer.add_tokenizer_model("none")


def _with_pairs_adjacent(weight: torch.Tensor, head_dim: int) -> torch.Tensor:
    """RoPE turns channel i with i + head_dim / 2 in transformers, and with i + 1 in llama.cpp."""
    return torch.unflatten(weight, 0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def _write(folder: Path, dtype: str, target: str) -> None:
    shape = LlamaShape.read(folder)
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, shape)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    for file in sorted(folder.glob("*.safetensors")):
        for name, weight in load_file(file).items():
            if ".q_proj." in name or ".k_proj." in name:
                weight = _with_pairs_adjacent(weight, shape.head_dim)
            # llama.cpp wants the weights of norms in float32.
            is_narrow = dtype == "bfloat16" and weight.dim() == 2
            data = weight.bfloat16().view(torch.uint8) if is_narrow else weight.float()
            writer.add_tensor(
                names.get_name(name, try_suffixes=(".weight", ".bias")),
                data.numpy(),
                raw_dtype=gguf.GGMLQuantizationType.BF16 if is_narrow else None,
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(inputs: Json) -> Json:
    for dtype, target in inputs["files"].items():
        _write(Path(inputs["folder"]), dtype, target)
    return {}


if __name__ == "__main__":
    serve(convert)
