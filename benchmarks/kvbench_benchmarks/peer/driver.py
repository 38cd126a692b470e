"""Loads kvpress's pipeline, and makes its presses from kvbench's notation."""

from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import kvpress
import torch
import transformers

from ..support.press_spec import PressSpec
from ..support.program import Json

# The other classes have our name for the press, in camel case and followed by "Press".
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
    """kvpress keeps the ratio in the innermost press. If there are several, the first gets it."""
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


def prompt_ids(pipeline: Any, sample: Json, spec: PressSpec) -> Json:
    """For finch, the text is tokenised in two parts, since its delimiter is at `question_start`."""
    text = sample["context"]
    cut = sample["question_start"] if spec.name == "finch" else len(text)
    limit = pipeline.tokenizer.model_max_length
    ids = pipeline.preprocess(text[:cut], [sample["question"]], sample["answer_prefix"], limit)
    window = pipeline.tokenizer.encode(text[cut:], add_special_tokens=False)
    prompt = {
        "context_ids": ids["context_ids"][0].tolist() + window,
        "question_ids": ids["questions_ids"][0][0].tolist(),
    }
    return prompt | ({"question_tokens": len(window)} if window else {})


def _with_delimiter(pipeline: Any, sample: Json, finch: Any) -> Any:
    """Inserts finch's delimiter as an id that the prompt lacks. A new id would resize the model."""
    ids, cut = sample["context_ids"], -sample["question_tokens"]
    finch.delimiter_token_id = min(set(range(len(ids) + 1)) - set(ids))
    inputs = {
        "context_ids": torch.tensor([[*ids[:cut], finch.delimiter_token_id, *ids[cut:]]]),
        "questions_ids": [torch.tensor([sample["question_ids"]])],
    }
    return patch.object(pipeline, "preprocess", return_value=inputs)


def answer(
    pipeline: Any, sample: Json, spec: PressSpec, ratio: float | None, new_tokens: int
) -> str:
    """For finch, the sample also holds its prompt_ids."""
    needs_matrix = "observed_attention" in spec.names()
    pipeline.model.set_attn_implementation("eager" if needs_matrix else "sdpa")
    press = make_press(spec, ratio)
    with _with_delimiter(pipeline, sample, press) if spec.name == "finch" else nullcontext():
        reply = pipeline(
            sample["context"],
            question=sample["question"],
            answer_prefix=sample["answer_prefix"],
            press=press,
            max_new_tokens=new_tokens,
        )
    return str(reply["answer"])
