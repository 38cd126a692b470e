"""A model with seeded random weights, as a Hugging Face folder. Needs no network."""

import json
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from kvbench_launcher.system import ROOT, SetupError, cache_dir, make_once

SHAPES = {  # layers, hidden, intermediate, query heads, KV heads, vocabulary
    "8b": (32, 4096, 14336, 32, 8, 128256),  # Llama 3.1 8B's
    "5gib": (26, 2560, 8192, 20, 4, 128256),
    "135m": (30, 576, 1536, 9, 3, 49152),  # SmolLM2-135M's
    "tiny": (2, 256, 512, 4, 2, 9000),
    "small": (2, 128, 384, 4, 1, 9000),  # as much cache for each weight as SmolLM2-135M has
    "wide": (2, 64, 128, 4, 2, 151936),  # Qwen3's vocabulary
    "experts": (5, 1024, 2048, 16, 2, 9000),
    "recurrent": (24, 1024, 3584, 8, 2, 9000),
    "experts_5gib": (6, 2048, 6144, 32, 4, 9000),
}
# As in Qwen3-30B-A3B, a token takes 8 of 128 experts.
_EXPERTS = {
    "model_type": "qwen3_moe",
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
# What the config of a shape that is no Llama has in addition.
SETTINGS: dict[str, dict[str, Any]] = {
    "experts": _EXPERTS | {"moe_intermediate_size": 256},
    # Three layers in four are gated delta-nets, with 16 heads of 128 x 128.
    "recurrent": {"model_type": "qwen3_5_text", "linear_num_value_heads": 16},
    "experts_5gib": _EXPERTS | {"moe_intermediate_size": 544},
}
TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def write_tokenizer(folder: Path) -> None:
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=8000,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train(sorted(map(str, (ROOT / "datasets/prose").glob("*.txt"))), trainer)
    transformers.TokenizersBackend(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)


def _as_published(name: str, weight: Any) -> dict[str, Any]:
    """Published files have matrices for each expert, where transformers has a stack."""
    layer, _, stack = name.partition(".experts.")
    if not stack:
        return {name: weight}
    parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
    return {
        f"{layer}.experts.{expert}.{part}.weight": matrix.clone()
        for expert, joined in enumerate(weight)
        for part, matrix in zip(parts, joined.chunk(len(parts)), strict=True)
    }


def config_of(shape: str) -> Any:
    import transformers

    layers, hidden, intermediate, query_heads, kv_heads, vocabulary = SHAPES[shape]
    return transformers.AutoConfig.for_model(
        **{
            "model_type": "llama",
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": intermediate,
            "num_attention_heads": query_heads,
            "num_key_value_heads": kv_heads,
            "vocab_size": vocabulary,
            "max_position_embeddings": 131072,
            "bos_token_id": 0,
            "eos_token_id": 1,
            "dtype": "bfloat16",
        }
        | SETTINGS.get(shape, {})
    )


def _write_model(folder: Path, shape: str) -> None:
    import torch
    import transformers
    from safetensors.torch import save_file

    config = config_of(shape)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    write_tokenizer(folder)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    files: dict[str, str] = {}
    for number, (name, outline) in enumerate(model.state_dict().items()):
        weight = torch.ones(outline.shape, dtype=torch.bfloat16, device=device)
        if weight.dim() > 1:
            weight.normal_(std=0.02)
        tensors = _as_published(name, weight.cpu())
        save_file(tensors, folder / f"{number}.safetensors", {"format": "pt"})
        files |= dict.fromkeys(tensors, f"{number}.safetensors")
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def write_random_model(folder: Path, shape: str) -> None:
    # A child process does this, so that ours never loads torch or holds GPU memory.
    writer = get_context("fork").Process(target=_write_model, args=(folder, shape))
    writer.start()
    writer.join()
    if writer.exitcode != 0:
        raise SetupError(f"cannot write a random model into {folder}")


def random_model(shape: str) -> Path:
    """Returns the model's folder in the cache, and writes it on first use."""
    family = SETTINGS.get(shape, {}).get("model_type", "llama")
    folder = cache_dir() / "benchmarks" / f"random-{family}-{shape}"
    return make_once(folder, lambda empty: write_random_model(empty, shape))
