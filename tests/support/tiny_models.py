"""Tiny random models, made by transformers and exported by the real exporter."""

import copy
import itertools
import json

import tiny_tokenizers
import torch
import transformers
from tiny_recipes import MODELS

from kvbench_export.bundle import export
from kvbench_export.families import FAMILIES
from kvbench_export.folder import Source


def widen_routing_margins(model, experts):
    """Makes the routing depend on the token alone, so that no rounding can change it.

    The first channels hold evenly spaced levels in an order of the token's own. No layer writes to
    them, and each router reads them in an order of its own.
    """
    levels = torch.linspace(-1, 1, experts)
    for name, weight in model.named_parameters():
        if "embed_tokens" in name:
            weight[:, :experts] = levels[torch.rand(len(weight), experts).argsort()]
        elif name.endswith(("mlp.gate.weight", "router.weight")):
            weight.zero_()[torch.randperm(experts), torch.arange(experts)] = 3
        elif name.endswith("router.bias"):
            weight.uniform_(-0.03, 0.03)
        elif "post_attention_layernorm" in name:
            weight[:experts] = weight[0].item()
        elif name.endswith("experts.down_proj") and model.config.model_type != "gpt_oss":
            weight[:, :experts] = 0
        elif "experts.down_proj" in name:
            weight[..., :experts] = 0
        elif any(part in name for part in (".o_proj.", ".out_proj.", ".down_proj.")):
            weight[:experts] = 0


def random_model(recipe):
    sizes = {
        "vocab_size": tiny_tokenizers.VOCAB_SIZE,
        "intermediate_size": 136,
        "max_position_embeddings": 4096,
    }
    config = transformers.AutoConfig.for_model(
        recipe.get("type", "llama"), **sizes | copy.deepcopy(recipe["config"])
    )
    adds_one = FAMILIES[config.model_type].norm == "adds_one"
    kind = transformers.AutoModelForCausalLM
    if "vision" in recipe:
        whole, kind = recipe["type"].removesuffix("_text"), transformers.AutoModelForImageTextToText
        config = transformers.AutoConfig.for_model(
            whole, text_config=config.to_dict(), vision_config=dict(recipe["vision"])
        )
    torch.manual_seed(0)
    model = kind.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.7, 1.3).sub_(int(adds_one and "linear_attn" not in name))
            elif "A_log" in name:
                # Some heads remember the whole context, and others only a few tokens.
                weight.copy_(torch.linspace(-5, 0, len(weight)))
            elif "bias" in name:
                weight.normal_(std=0.2)
            elif "sinks" in name:
                weight.normal_(mean=3)
            elif "experts" in name and config.model_type == "gpt_oss":
                # Some gates and values pass the limit of 7.
                weight.normal_(std=0.5 if "gate_up" in name else 0.02)
            elif "experts" in name:
                weight.normal_(std=weight.shape[2] ** -0.5)
            else:
                # Attention logits spread by about 2, so that it matters which entries are kept.
                gain = 1.4 if "q_proj" in name or "k_proj" in name else 1.0
                weight.normal_(std=gain * weight.shape[1] ** -0.5)
        if experts := getattr(config.get_text_config(), "num_experts", 0):
            widen_routing_margins(model, experts)
    return model


def run_in_passes(model, tokens, context):
    """The context, a question that ends with token 130, and then one token at a time."""
    cache = transformers.DynamicCache(config=model.config)
    ends = sorted({0, context, *range(131, len(tokens) + 1)})
    passes = [tokens[None, begin:end] for begin, end in itertools.pairwise(ends)]
    logits = torch.cat([model(ids, past_key_values=cache).logits[0] for ids in passes])[130:]
    targets = torch.cat([tokens[131:], torch.tensor([0])])
    return {
        "context": context,
        "first_logits": logits[0].tolist(),
        "last_logits": logits[-1].tolist(),
        "loss": torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item(),
    }


def two_turns(model, tokens, second_question):
    """A context, a question and its greedy answer of five tokens, and then a second question."""
    cache = transformers.DynamicCache(config=model.config)

    def next_logits(ids):
        return model(torch.as_tensor(ids)[None], past_key_values=cache).logits[0, -1]

    next_logits(tokens[:100])
    logits, answer = next_logits(tokens[100:110]), []
    for _ in range(5):
        answer.append(logits.argmax().item())
        logits = next_logits(answer[-1:])
    return {
        "answer": answer,
        "second_question": second_question.tolist(),
        "logits": next_logits(second_question).tolist(),
    }


def snapkv_scores(model, context, window=8):
    """What the last queries give to each earlier key: [attention layer][KV head][key]."""
    heads = model.config.get_text_config().num_key_value_heads
    layers = model(context[None], output_attentions=True, use_cache=False).attentions
    weights = torch.cat(layers)[:, :, -window:, :-window].unflatten(1, (heads, -1))
    return {"window": window, "scores": weights.mean((2, 3)).tolist()}


def expected_logits(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    generator = torch.Generator().manual_seed(1)
    tokens = torch.randint(tiny_tokenizers.VOCAB_SIZE, (150,), generator=generator)
    with torch.no_grad():
        runs = [run_in_passes(model, tokens, context) for context in (100, 131)]
        turns = [two_turns(model, tokens, question) for question in (tokens[110:114], tokens[120:])]
        snapkv = snapkv_scores(model, tokens[:100])
    return {"tokens": tokens.tolist(), "runs": runs, "turns": turns, "snapkv": snapkv}


def build(name, parent):
    transformers.logging.disable_progress_bar()
    recipe, folder = MODELS[name], parent / name
    model = random_model(recipe).to(recipe.get("dtype", torch.float32))
    model.save_pretrained(folder, max_shard_size=recipe.get("shard_size", "1GB"))
    recipe["save_tokenizer"](folder)
    export(Source(folder, name), parent / f"{name}.pt")
    (parent / f"{name}.expected.json").write_text(json.dumps(expected_logits(folder)))
