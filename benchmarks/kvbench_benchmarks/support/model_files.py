"""The published files of a Llama model, and what they say of its cost."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kvbench_launcher.system import SetupError


def model_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["config.json", "*.safetensors"]))


@dataclass(frozen=True)
class LlamaShape:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    context_limit: int
    norm_epsilon: float
    rope_base: float
    published_dtype: str

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = json.loads((folder / "config.json").read_text())
        rope = config.get("rope_parameters") or config.get("rope_scaling") or config
        kind = rope.get("rope_type", rope.get("type", "default"))
        if config["model_type"] != "llama" or kind != "default":
            raise SetupError(f"{folder}: only a Llama with plain RoPE is converted for llama.cpp")
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        return cls(
            config["num_hidden_layers"],
            hidden,
            config["intermediate_size"],
            heads,
            config.get("num_key_value_heads", heads),
            config.get("head_dim") or hidden // heads,
            config["vocab_size"],
            config["max_position_embeddings"],
            config["rms_norm_eps"],
            rope.get("rope_theta", 10000),
            config.get("dtype") or config.get("torch_dtype", "float32"),
        )

    def _kv_weights(self) -> int:
        return 2 * self.hidden * self.kv_heads * self.head_dim

    def _layer_weights(self) -> int:
        query_and_output = 2 * self.hidden * self.heads * self.head_dim
        return query_and_output + self._kv_weights() + 3 * self.hidden * self.intermediate

    def prefill_flops(self, tokens: int) -> int:
        """Counts only needed work: causal attention, and in the last layer only keys and values."""
        attention = self.heads * self.head_dim * tokens * (tokens + 1)  # both GEMMs
        layer = tokens * self._layer_weights() + attention
        return 2 * ((self.layers - 1) * layer + tokens * self._kv_weights())

    def bytes_read_for_a_token(self, depth: int, dtype: str) -> int:
        """Weights that are published in bfloat16 count two bytes, even in a float32 model."""
        weights = self.layers * self._layer_weights() + self.hidden * self.vocabulary
        cache = self.layers * 2 * self.kv_heads * self.head_dim * depth
        weight_bytes = 2 if "bfloat16" in (dtype, self.published_dtype) else 4
        return weights * weight_bytes + cache * (2 if dtype == "bfloat16" else 4)
