"""Times transformers' prefill and greedy decoding, in a bare loop without generate()."""

import time
from typing import Any

import torch
import transformers

from ..support.program import Json
from .exchange import serve

# Its third implementation, batched_mm, copies an expert's weights for every token.
_EXPERTS = ("grouped_mm", "eager")


def _rates(model: Any, ids: torch.Tensor, new_tokens: int) -> tuple[float, float]:
    """The tokens a second of the prefill, and of the steps after it."""
    length, cache, ends = ids.numel(), None, [time.perf_counter()]
    for _ in range(new_tokens):
        output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = output.logits.argmax(-1), output.past_key_values
        ends.append(time.perf_counter())
    return length / (ends[1] - ends[0]), (new_tokens - 1) / (ends[-1] - ends[1])


@torch.inference_mode()
def reply(inputs: Json) -> Json:
    torch.set_num_threads(inputs["threads"])
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = inputs["model"]
    tokenizer = transformers.TokenizersBackend.from_pretrained(folder)
    ids = torch.tensor([tokenizer.encode(inputs["text"])[: inputs["length"]]])
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, inputs["dtype"]), attn_implementation="sdpa"
    )
    timed = {}
    for experts in _EXPERTS if getattr(model.config, "num_experts", 0) else [""]:
        if experts:
            model.set_experts_implementation(experts)
        _rates(model, ids, 2)
        runs = [_rates(model, ids, inputs["new_tokens"]) for _ in range(inputs["repeats"])]
        prefill, decoding = zip(*runs, strict=True)
        timed[f"{experts} experts" if experts else "sdpa"] = {
            "prefill": prefill,
            "decoding": decoding,
        }
    return timed


if __name__ == "__main__":
    serve(reply)
