"""The config and the tokenizer of each tiny model."""

import json

import tiny_tokenizers
import torch
import transformers

CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Trims its content, adds a system turn and can think.
HEADERS = (
    "{{ bos_token }}<|role|>system<|/role|>\n\nBe brief.<|turn_end|>"
    "{% for message in messages %}"
    "<|role|>{{ message.role }}<|/role|>\n\n{{ message.content | trim }}<|turn_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|role|>assistant<|/role|>\n\n"
    "{% if enable_thinking %}<think>{% endif %}{% endif %}"
)

# Closes the thought at once, unless thinking is on.
THINKING_CHATML = CHATML + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
INST = "{{ bos_token }}[INST] {{ messages[0].content }}[/INST]"
PHI = "<|user|>\n{{ messages[0].content }}<|end|>\n<|assistant|>\n{{ '' }}"
GEMMA = (
    "{{ bos_token }}<start_of_turn>user\n{{ messages[0].content | trim }}<end_of_turn>\n"
    "<start_of_turn>model\n{{ '' }}"
)


def saver(make_tokenizer, template, bos, eos):
    return lambda folder: transformers.TokenizersBackend(
        tokenizer_object=make_tokenizer(), bos_token=bos, eos_token=eos, chat_template=template
    ).save_pretrained(folder)


def save_sentencepiece(folder):
    (folder / "tokenizer.model").write_bytes(tiny_tokenizers.sentencepiece_model())
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def long_rope(pairs, switch):
    """The tests' passes end at 100, 131 and then each token, to 150."""
    return {
        "original_max_position_embeddings": switch,
        "rope_parameters": {
            "rope_type": "longrope",
            "short_factor": [1 + pair / 10 for pair in range(pairs)],
            "long_factor": [1.5 + pair * 3 for pair in range(pairs)],
            "original_max_position_embeddings": switch,
        },
    }


SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GEMMA3 = SMALL | {
    # As in the published models, every sixth layer is full, and windowed ones come last.
    "num_hidden_layers": 14,
    "layer_types": [
        "sliding_attention" if layer % 6 < 5 else "full_attention" for layer in range(14)
    ],
    "sliding_window": 16,
    "head_dim": 32,
    "query_pre_attn_scalar": 24,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    },
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 16,
    "patch_size": 1,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "out_hidden_size": 96,
    "patch_size": 1,
}
YARN = {"rope_type": "yarn", "factor": 64.0, "original_max_position_embeddings": 64}
EXPERTS = SMALL | {"num_experts_per_tok": 3}
FULL_LAST = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
RECURRENT = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 20,
}
SHARED_EXPERT = {
    "num_experts": 6,
    "moe_intermediate_size": 40,
    "shared_expert_intermediate_size": 24,
}
MODELS = {
    "tiny": {
        "save_tokenizer": saver(tiny_tokenizers.smollm, CHATML, "<|im_start|>", "<|im_end|>"),
        "config": {
            "hidden_size": 96,
            "num_hidden_layers": 4,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
        },
    },
    "tiny_llama3": {
        "save_tokenizer": saver(tiny_tokenizers.llama3, HEADERS, "<|begin|>", "<|turn_end|>"),
        "dtype": torch.bfloat16,
        "shard_size": "200KB",
        "config": {
            "hidden_size": 80,
            "num_hidden_layers": 3,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "attention_bias": True,
            "mlp_bias": True,
            "bos_token_id": 0,
            "eos_token_id": [1, 4],
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 500000.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
    },
    "tiny_spm": {
        "save_tokenizer": save_sentencepiece,
        "dtype": torch.float16,
        "config": {"hidden_size": 72, "num_hidden_layers": 2, "num_attention_heads": 3},
    },
    "tiny_mistral": {
        "type": "mistral",
        "save_tokenizer": saver(tiny_tokenizers.mistral, INST, "<s>", "</s>"),
        "config": SMALL | {"sliding_window": 48},
    },
    "tiny_mistral_nemo": {
        "type": "mistral",
        "save_tokenizer": saver(tiny_tokenizers.mistral_nemo, INST, "<s>", "</s>"),
        "config": SMALL | {"sliding_window": None, "head_dim": 32},
    },
    "tiny_qwen2": {
        "type": "qwen2",
        "save_tokenizer": saver(tiny_tokenizers.qwen, CHATML, None, "<|im_end|>"),
        "config": SMALL
        | {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
    },
    "tiny_qwen3": {
        "type": "qwen3",
        "save_tokenizer": saver(tiny_tokenizers.qwen, THINKING_CHATML, None, "<|im_end|>"),
        "config": SMALL | {"head_dim": 32, "tie_word_embeddings": True, "rope_parameters": YARN},
    },
    "tiny_phi3": {
        "type": "phi3",
        "save_tokenizer": saver(tiny_tokenizers.phi3, PHI, "<s>", "</s>"),
        "config": SMALL | long_rope(8, switch=120) | {"sliding_window": 90},
    },
    "tiny_phi4": {
        "type": "phi3",
        "save_tokenizer": saver(tiny_tokenizers.phi4, PHI, "<|endoftext|>", "<|end|>"),
        "config": SMALL | long_rope(6, switch=140) | {"partial_rotary_factor": 0.75},
    },
    "tiny_gemma3": {
        "type": "gemma3_text",
        "save_tokenizer": saver(tiny_tokenizers.gemma, GEMMA, "<s>", "<end_of_turn>"),
        "config": GEMMA3,
    },
    "tiny_gemma3_vision": {
        "type": "gemma3_text",
        "vision": VISION,
        "save_tokenizer": saver(tiny_tokenizers.gemma, GEMMA, "<s>", "<end_of_turn>"),
        "dtype": torch.bfloat16,
        "shard_size": "200KB",
        "config": GEMMA3,
    },
    "tiny_qwen3_moe": {
        "type": "qwen3_moe",
        "save_tokenizer": saver(tiny_tokenizers.qwen, THINKING_CHATML, None, "<|im_end|>"),
        "config": EXPERTS
        | {
            "num_hidden_layers": 4,
            "mlp_only_layers": [1],
            "num_experts": 12,
            "moe_intermediate_size": 40,
            "norm_topk_prob": True,
        },
    },
    "tiny_mixtral": {
        "type": "mixtral",
        "save_tokenizer": saver(tiny_tokenizers.mistral, INST, "<s>", "</s>"),
        "dtype": torch.bfloat16,
        "config": EXPERTS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    },
    # Its attention layers have the shape of tiny's, so that the same learned presses fit it.
    "tiny_qwen3_5": {
        "type": "qwen3_5_text",
        "vision": QWEN_VISION,
        "save_tokenizer": saver(tiny_tokenizers.qwen, THINKING_CHATML, None, "<|im_end|>"),
        "dtype": torch.bfloat16,
        "config": SMALL
        | RECURRENT
        | {
            "hidden_size": 96,
            "num_attention_heads": 6,
            "num_hidden_layers": 8,
            "layer_types": [
                "full_attention" if layer in (2, 4, 5, 7) else "linear_attention"
                for layer in range(8)
            ],
        },
    },
    "tiny_qwen3_5_moe": {
        "type": "qwen3_5_moe_text",
        "save_tokenizer": saver(tiny_tokenizers.qwen, THINKING_CHATML, None, "<|im_end|>"),
        "config": EXPERTS | RECURRENT | SHARED_EXPERT,
    },
    "tiny_qwen3_next": {
        "type": "qwen3_next",
        "save_tokenizer": saver(tiny_tokenizers.qwen, CHATML, None, "<|im_end|>"),
        "config": EXPERTS | RECURRENT | SHARED_EXPERT | {"attention_bias": True},
    },
    "tiny_gpt_oss": {
        "type": "gpt_oss",
        "save_tokenizer": saver(tiny_tokenizers.qwen, CHATML, None, "<|im_end|>"),
        "config": EXPERTS
        | {
            "num_hidden_layers": 4,
            "num_local_experts": 8,
            "intermediate_size": 32,
            "head_dim": 16,
            "sliding_window": 24,
            "rope_parameters": YARN | {"truncate": False},
        },
    },
    **{
        f"tiny_{kind}": {
            "type": kind,
            "save_tokenizer": saver(tiny_tokenizers.qwen, CHATML, None, "<|im_end|>"),
            "config": SMALL | config,
        }
        for kind, config in {
            "ministral": {"head_dim": 16} | FULL_LAST,
            "glm": {"head_dim": 16},
            "glm4": {"head_dim": 16},
            "olmo2": {},
            "olmo3": FULL_LAST | {"rope_scaling": YARN},
            "smollm3": {"no_rope_layers": [0, 1]},
        }.items()
    },
}
