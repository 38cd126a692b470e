"""Computes transformers' logits and kvpress's kept sets for given token ids."""

from functools import cache, partial
from typing import Any

import torch
import transformers

from ..support.press_spec import parse_press
from ..support.program import Json
from .driver import make_press
from .exchange import serve
from .observer import trace_positions


@cache
def _load(folder: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def _logits(model: Any, case: Json) -> Json:
    """Runs the passes that kvpress does: the context, the question, then each answer token."""
    held = transformers.DynamicCache()
    passes = [case["context_ids"], case["question_ids"], *([id] for id in case["token_ids"][:-1])]
    steps = [model(torch.tensor([ids]), past_key_values=held).logits[0, -1] for ids in passes]
    return {"first_logits": steps[1].tolist(), "last_logits": steps[-1].tolist()}


def _keys(model: Any, ids: list[int]) -> list[torch.Tensor]:
    held = transformers.DynamicCache()
    model.model(input_ids=torch.tensor([ids]), past_key_values=held)
    return [layer.keys[0] for layer in held.layers]


def _name_gemmas_rope(model: Any) -> None:
    """kvpress asks for RoPE without the kind of layer, which Gemma 3 needs in transformers 5."""
    decoder = model.model.language_model
    for layer in decoder.layers:
        kind = layer.self_attn.layer_type
        layer.self_attn.rotary_emb = None
        vars(layer.self_attn)["rotary_emb"] = partial(decoder.rotary_emb, layer_type=kind)


def _kept(model: Any, case: Json) -> Json:
    if model.config.model_type == "gemma3_text":
        return {"unsupported": "kvpress spares windowed layers only in the multimodal class"}
    if model.config.get_text_config().rope_parameters.get("partial_rotary_factor", 1) < 1:
        return {"unsupported": "kvpress turns whole heads, and fails on a partial rotary width"}
    full = _keys(model, case["context_ids"])
    with make_press(parse_press(case["press"]), case["ratio"])(model):
        if model.config.model_type == "gemma3":
            _name_gemmas_rope(model)
        kept = _keys(model, case["context_ids"])
    layers = zip(full, kept, strict=True)
    return {"kept": [list(map(trace_positions, *layer)) for layer in layers]}


@torch.inference_mode()
def reply(inputs: Json) -> Json:
    torch.set_num_threads(inputs["threads"])
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return {
        "cases": [
            (_logits if case["press"] == "none" else _kept)(_load(case["model"]), case)
            for case in inputs["cases"]
        ]
    }


if __name__ == "__main__":
    serve(reply)
