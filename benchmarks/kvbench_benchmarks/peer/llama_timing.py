"""Times llama.cpp through its C interface, with each setting that may be its fastest."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llama_cpp as llama
import numpy
from gguf import GGMLQuantizationType
from llama_cpp._logger import set_verbose

from ..support.program import Json
from .exchange import serve

CACHE_TYPES = {
    "float32": GGMLQuantizationType.F32,
    "bfloat16": GGMLQuantizationType.BF16,
    "float16": GGMLQuantizationType.F16,
    "q8_0": GGMLQuantizationType.Q8_0,
    "q4_0": GGMLQuantizationType.Q4_0,
}
BATCHES = (128, 256, 512, 1024)
TRIAL_TOKENS = 1024  # on which the batch sizes are compared


class Session:
    """One sequence in a context of llama.cpp."""

    def __init__(self, model: Any, context: Any) -> None:
        self._context = context
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def keep(self, count: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(self._context), 0, count, -1)

    def feed(self, ids: list[int]) -> Any:
        """Runs the tokens through the model, and returns the logits after the last one."""
        tokens = (llama.llama_token * len(ids))(*ids)
        if status := llama.llama_decode(self._context, llama.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode ended with status {status}")
        logits = llama.llama_get_logits_ith(self._context, -1)
        return numpy.ctypeslib.as_array(logits, (self._vocabulary,))

    def prefill_rate(self, ids: list[int]) -> float:
        self.keep(0)
        began = time.perf_counter()
        self.feed(ids)
        return len(ids) / (time.perf_counter() - began)

    def decode_rate(self, prefilled: list[int], steps: int) -> float:
        self.keep(len(prefilled))
        token, began = prefilled[-1], time.perf_counter()
        for _ in range(steps):
            token = int(self.feed([token]).argmax())
        return steps / (time.perf_counter() - began)


@contextmanager
def open_session(model: Any, inputs: Json, setting: Json) -> Iterator[Session]:
    options = llama.llama_context_default_params()
    longest = max(len(inputs["ids"]) + inputs["new_tokens"], len(inputs["checked_ids"]))
    options.n_ctx = options.n_batch = longest
    options.n_ubatch = setting["batch"]
    options.n_threads = options.n_threads_batch = inputs["threads"]
    options.type_k = options.type_v = CACHE_TYPES[setting["cache"]]
    options.flash_attn_type = (
        llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        if setting["flash"]
        else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    )
    context = llama.llama_init_from_model(model, options)
    if not context:
        raise RuntimeError(f"llama.cpp refuses {setting}")
    try:
        yield Session(model, context)
    finally:
        llama.llama_free(context)


def _best_batch(model: Any, inputs: Json, flash: bool) -> int:
    def rate(batch: int) -> float:
        setting = {"flash": flash, "cache": "float16", "batch": batch}
        with open_session(model, inputs, setting) as session:
            session.feed(inputs["ids"][:8])  # warms up
            return session.prefill_rate(inputs["ids"][:TRIAL_TOKENS])

    return max(BATCHES, key=rate)


def _measure(model: Any, inputs: Json, setting: Json) -> Json:
    print(f"llama.cpp: {setting}", file=sys.stderr)
    ids, steps = inputs["ids"], inputs["new_tokens"] - 1
    with open_session(model, inputs, setting) as session:
        logits = session.feed(inputs["checked_ids"])  # which also warms up
        error = max(abs(float(logits[token]) - ours) for token, ours in inputs["logits"])
        prefill = [session.prefill_rate(ids)]
        decode = [session.decode_rate(ids, steps) for _ in range(inputs["repeats"])]
    return setting | {"logit_error": error, "prefill": prefill, "decode": decode}


def _load(file: str) -> Any:
    if model := llama.llama_model_load_from_file(file.encode(), llama.llama_model_default_params()):
        return model
    raise RuntimeError(f"llama.cpp cannot load {file}")


def _time_caches(inputs: Json) -> list[Json]:
    """Quantised values need flash attention. kvbench too reads bfloat16 weights as published."""
    model = _load(inputs["files"]["bfloat16"])
    setting = {"weights": "bfloat16", "flash": True, "batch": 512}
    return [_measure(model, inputs, setting | {"cache": cache}) for cache in inputs["caches"]]


def time_settings(inputs: Json) -> Json:
    set_verbose(False)
    llama.llama_backend_init()
    if inputs["caches"]:
        return {"settings": _time_caches(inputs)}
    dtype = inputs["dtype"]
    model = _load(inputs["files"][dtype])
    batches = {flash: _best_batch(model, inputs, flash) for flash in (True, False)}
    settings = []
    for cache in (dtype, "float16"):
        pair = [
            _measure(
                model, inputs, {"weights": dtype, "cache": cache, "flash": flash, "batch": batch}
            )
            for flash, batch in batches.items()
        ]
        # A prefill is slow, so only the faster one is repeated.
        best = max(pair, key=lambda setting: setting["prefill"])
        with open_session(model, inputs, best) as session:
            best["prefill"] += [
                session.prefill_rate(inputs["ids"]) for _ in range(inputs["repeats"] - 1)
            ]
        settings += pair
    if dtype != "bfloat16":
        # llama.cpp also decodes faster with bfloat16 weights, so that is measured too.
        best = max(settings, key=lambda setting: max(setting["decode"]))
        narrow = {key: best[key] for key in ("cache", "flash", "batch")} | {"weights": "bfloat16"}
        settings.append(_measure(_load(inputs["files"]["bfloat16"]), inputs, narrow))
    return {"settings": settings}


if __name__ == "__main__":
    serve(time_settings)
