"""Loads the pipeline of kvpress, and makes its presses from our spelling."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kvpress
import torch
import transformers

from ..press_spec import PressSpec
from ..program import Json

# Other classes are named as we name the press, but for case, underscores and "Press".
CLASS_NAMES = {
    "leverage": "LeverageScorePress",
    "non_causal_attention": "NonCausalAttnPress",
    "per_layer": "PerLayerCompressionPress",
    "ratio_decoding": "CompressionRatioDecodingPress",
}


def load_pipeline(model: str, dtype: str, threads: int, device: str = "cpu") -> Any:
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.pipeline(
        "kv-press-text-generation", model=model, device=device, dtype=dtype
    )


def make_press(spec: PressSpec, ratio: float | None) -> Any:
    """kvpress keeps the ratio in the innermost press; of several, the first gets it."""
    if spec.name == "none":
        return None
    classes = {name.lower(): value for name, value in vars(kvpress).items()}
    class_name = CLASS_NAMES.get(spec.name, spec.name.replace("_", "") + "press").lower()
    if class_name not in classes:
        raise ValueError(f"kvpress has no press {spec.name}")
    inner = spec.inner()

    def argument(value: Any) -> Any:
        if isinstance(value, PressSpec):
            return make_press(value, ratio if value is inner[0] else None)
        return [argument(item) for item in value] if isinstance(value, list) else value

    keywords = {key: argument(value) for key, value in spec.keywords.items()}
    if ratio is not None and not inner:
        keywords["compression_ratio"] = ratio
    return classes[class_name](*argument(spec.positional), **keywords)


def answer(
    pipeline: Any, sample: Json, spec: PressSpec, ratio: float | None, new_tokens: int
) -> str:
    needs_matrix = "observed_attention" in spec.names()
    pipeline.model.set_attn_implementation("eager" if needs_matrix else "sdpa")
    reply = pipeline(
        sample["context"],
        question=sample["question"],
        answer_prefix=sample["answer_prefix"],
        press=make_press(spec, ratio),
        max_new_tokens=new_tokens,
    )
    return str(reply["answer"])


def serve(handle: Callable[[Json], Json]) -> None:
    """Reads the request from the first argument's file, and writes the reply to the second's."""
    request, reply = map(Path, sys.argv[1:])
    reply.write_text(json.dumps(handle(json.loads(request.read_text()))))
