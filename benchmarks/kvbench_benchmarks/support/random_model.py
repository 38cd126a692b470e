"""A Llama with seeded random weights, as a Hugging Face folder. Needs no network."""

import json
from multiprocessing import get_context
from pathlib import Path

from kvbench_launcher.system import ROOT, SetupError, cache_dir, make_once

SHAPES = {  # layers, hidden, intermediate, query heads, KV heads, vocabulary
    "8b": (32, 4096, 14336, 32, 8, 128256),  # Llama 3.1 8B's
    "5gib": (26, 2560, 8192, 20, 4, 128256),
    "135m": (30, 576, 1536, 9, 3, 49152),  # SmolLM2-135M's
    "tiny": (2, 256, 512, 4, 2, 9000),
}
TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def _write_tokenizer(folder: Path) -> None:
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


def _write_model(folder: Path, shape: str) -> None:
    import torch
    import transformers
    from safetensors.torch import save_file

    layers, hidden, intermediate, query_heads, kv_heads, vocabulary = SHAPES[shape]
    config = transformers.LlamaConfig.from_dict(
        {
            "architectures": ["LlamaForCausalLM"],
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
    )
    config.save_pretrained(folder)
    _write_tokenizer(folder)
    with torch.device("meta"):
        outline = transformers.LlamaForCausalLM(config).state_dict()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    files = {name: f"{index}.safetensors" for index, name in enumerate(outline)}
    for name, file in files.items():
        weight = torch.ones(outline[name].shape, dtype=torch.bfloat16, device=device)
        if weight.dim() == 2:
            weight.normal_(std=0.02)
        save_file({name: weight.cpu()}, folder / file, {"format": "pt"})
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
    folder = cache_dir() / "benchmarks" / f"random-llama-{shape}"
    return make_once(folder, lambda empty: write_random_model(empty, shape))
