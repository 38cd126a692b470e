"""Tiny random models, made by transformers and exported by the real exporter."""

import json

import tiny_tokenizers
import torch
import transformers

from kvbench_export.bundle import export
from kvbench_export.folder import Source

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


def save_smollm_tokenizer(folder):
    transformers.TokenizersBackend(
        tokenizer_object=tiny_tokenizers.smollm(),
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        chat_template=CHATML,
    ).save_pretrained(folder)


def save_llama3_tokenizer(folder):
    transformers.TokenizersBackend(
        tokenizer_object=tiny_tokenizers.llama3(),
        bos_token="<|begin|>",
        eos_token="<|turn_end|>",
        chat_template=HEADERS,
    ).save_pretrained(folder)


def save_sentencepiece(folder):
    (folder / "tokenizer.model").write_bytes(tiny_tokenizers.sentencepiece_model())
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


MODELS = {
    "tiny": {
        "save_tokenizer": save_smollm_tokenizer,
        "config": {
            "hidden_size": 96,
            "num_hidden_layers": 4,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
        },
    },
    "tiny_llama3": {
        "save_tokenizer": save_llama3_tokenizer,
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
}


def random_model(**settings):
    config = transformers.LlamaConfig(
        vocab_size=tiny_tokenizers.VOCAB_SIZE,
        intermediate_size=136,
        max_position_embeddings=4096,
        **settings,
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.7, 1.3)
            elif "bias" in name:
                weight.normal_(std=0.2)
            else:
                # Attention logits spread by about 2, so that it matters which entries are kept.
                gain = 1.4 if "q_proj" in name or "k_proj" in name else 1.0
                weight.normal_(std=gain * weight.shape[1] ** -0.5)
    return model


def expected_logits(folder):
    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    generator = torch.Generator().manual_seed(1)
    tokens = torch.randint(model.config.vocab_size, (150,), generator=generator)
    with torch.no_grad():
        logits = model(tokens[None]).logits[0, -20:]
    return {"tokens": tokens.tolist(), "logits": logits.tolist()}


def build(name, parent):
    transformers.logging.disable_progress_bar()
    recipe, folder = MODELS[name], parent / name
    model = random_model(**recipe["config"]).to(recipe.get("dtype", torch.float32))
    model.save_pretrained(folder, max_shard_size=recipe.get("shard_size", "1GB"))
    recipe["save_tokenizer"](folder)
    export(Source(folder, name), parent / f"{name}.pt")
    (parent / f"{name}.expected.json").write_text(json.dumps(expected_logits(folder)))
