"""The architectures that can be exported, and how each differs from Llama.

What transformers' own model shows is not listed here: biases, QK norms, experts, RoPE's scaling.
"""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

from .errors import ModelError


@dataclass(frozen=True)
class Family:
    # Llama's norms round to the model's type and then apply their weight. "early" ones apply it
    # before they round, and so do those that add one to it.
    norm: Literal["plain", "early", "adds_one"] = "plain"
    # The names of a layer's norms, before and after its attention and its MLP.
    attention_norm: str | None = "input_layernorm"
    output_norm: str | None = None
    mlp_norm: str | None = "post_attention_layernorm"
    down_norm: str | None = None
    one_window: bool = False  # sliding_window applies to all layers, whatever their layer_types
    presses_windows: bool = True
    interleaved_rope: bool = False  # RoPE rotates neighbouring channels together
    scales_embedding: bool = False
    recurrent: bool = False  # some layers are gated delta-nets, and attention's output has a gate
    activation_key: str = "hidden_act"
    # Config keys that are implemented only with this value, or when they are null.
    fixed: tuple[tuple[str, object], ...] = ()


_GEMMA3 = Family(
    norm="adds_one",
    output_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    down_norm="post_feedforward_layernorm",
    presses_windows=False,
    scales_embedding=True,
    activation_key="hidden_activation",
    fixed=(
        ("attn_logit_softcapping", 0),
        ("final_logit_softcapping", 0),
        ("use_bidirectional_attention", False),
    ),
)
_OLMO2 = Family(
    norm="early",
    attention_norm=None,
    output_norm="post_attention_layernorm",
    mlp_norm=None,
    down_norm="post_feedforward_layernorm",
    fixed=(("clip_qkv", None),),
)
_QWEN3_5 = Family(
    norm="adds_one",
    recurrent=True,
    fixed=(("hidden_act", "silu"), ("attn_output_gate", True), ("mamba_ssm_dtype", "float32")),
)
FAMILIES = {
    "llama": Family(),
    "mistral": Family(one_window=True),
    "ministral": Family(presses_windows=False),
    "mixtral": Family(one_window=True, fixed=(("hidden_act", "silu"),)),
    "qwen2": Family(),
    "qwen3": Family(),
    "qwen3_moe": Family(one_window=True, fixed=(("hidden_act", "silu"),)),
    "qwen3_next": _QWEN3_5,
    "qwen3_5": _QWEN3_5,
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5,
    "phi3": Family(one_window=True),
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "gpt_oss": Family(
        norm="early", presses_windows=False, fixed=(("hidden_act", "silu"), ("swiglu_limit", 7))
    ),
    "glm": Family(interleaved_rope=True),
    "glm4": Family(
        interleaved_rope=True,
        output_norm="post_self_attn_layernorm",
        down_norm="post_mlp_layernorm",
    ),
    "olmo2": _OLMO2,
    "olmo3": replace(_OLMO2, presses_windows=False),
    "smollm3": Family(),
}


def model_type_of(config: dict[str, Any]) -> str:
    """Returns the type as transformers reads it, and refuses one that is not in FAMILIES."""
    model_type = config.get("model_type")
    if model_type == "mistral" and "layer_types" in config:
        return "ministral"
    if isinstance(model_type, str) and model_type in FAMILIES:
        return model_type
    if model_type == "chatglm":
        detail = (
            ", since it needs its publisher's own code; name the repository that ends in -hf,"
            " such as zai-org/glm-4-9b-chat-hf"
        )
    elif config.get("kv_lora_rank"):
        detail = ", since it has latent attention (kv_lora_rank)"
    elif model_type == "gemma2":
        detail = ", since Gemma 2 caps its attention logits (attn_logit_softcapping)"
    else:
        detail = f" (model_type may be {', '.join(FAMILIES)})"
    raise ModelError(f"the architecture {json.dumps(model_type)} is not supported{detail}")
