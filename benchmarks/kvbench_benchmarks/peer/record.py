"""Runs cases through kvpress, and describes each in the format that `reference` reads."""

import sys
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch

from ..support.comparison import to_mask
from ..support.press_spec import PressSpec, parse_press
from ..support.program import Json
from .draws import Draws
from .driver import answer, load_pipeline, prompt_ids
from .exchange import serve
from .observer import Observer
from .ties import Watch

DECODE_TIME = {"cam", "decoding", "prefill_decoding", "ratio_decoding"}


@dataclass(frozen=True)
class Trace:
    text: str
    seen: Observer
    drew: bool
    ties: set[tuple[bool, int]]  # whether while decoding, and the layer


def _trace(pipeline: Any, sample: Json, spec: PressSpec, case: Json, contrary: bool) -> Trace:
    seen = Observer(pipeline)
    ties: set[tuple[bool, int]] = set()

    def draw(function: str, like: torch.Tensor) -> torch.Tensor:
        draws = Draws(sample["context_ids"], **case["same_draws"])
        return draws.instead_of(function, like, seen.layer, seen.next_position)

    same_draws = draw if "same_draws" in case else None
    watch = Watch(lambda: ties.add((seen.decoding, seen.layer)), contrary, same_draws)
    torch.manual_seed(42)
    with seen.attached(), watch:
        text = answer(
            pipeline, sample, spec, case["ratio"], 1 if contrary else case["max_new_tokens"]
        )
    return Trace(text, seen, watch.drew, ties)


def _tied_layers(
    pipeline: Any, sample: Json, spec: PressSpec, case: Json, first: Trace
) -> list[int]:
    """A tie at prefill counts only if breaking it the other way changes what is kept."""
    layers = {layer for decoding, layer in first.ties if decoding}
    if any(not decoding for decoding, _ in first.ties):
        other = _trace(pipeline, sample, spec, case, contrary=True).seen.kept
        layers |= {index for index, kept in enumerate(first.seen.kept) if kept != other[index]}
    return sorted(layers)


def _best(logits: torch.Tensor) -> list[tuple[int, float]]:
    values, tokens = logits.topk(10)
    return [(t, round(v, 5)) for t, v in zip(tokens.tolist(), values.tolist(), strict=True)]


def _record_case(pipeline: Any, sample: Json, case: Json) -> Json:
    visible = case["protocol"] == "question_visible"
    spec = parse_press(case["press"])
    if visible:
        joined = {"context": sample["context"] + sample["question"], "question": ""}
        sample = sample | joined | {"question_start": len(sample["context"])}
    prompt = prompt_ids(pipeline, sample, spec)
    sample = sample | prompt
    trace = _trace(pipeline, sample, spec, case, contrary=False)
    tied_layers = _tied_layers(pipeline, sample, spec, case, trace)
    seen, length = trace.seen, len(prompt["context_ids"])
    best = [_best(logits) for logits in seen.logits]
    decodes = spec.name in DECODE_TIME or spec.keywords.get("decoding", False)
    return {
        **case,
        **(prompt if visible else {}),
        "text": trace.text,
        "token_ids": [int(logits.argmax()) for logits in seen.logits],
        "first_logits": best[0],
        "last_logits": best[-1],
        "min_margin": round(min(step[0][1] - step[1][1] for step in best), 5),
        "final_lengths": seen.final_lengths if decodes else None,
        "final_counts": seen.final_counts if decodes else None,
        "tie_free": not (tied_layers or trace.drew),
        "tied_layers": tied_layers,
        "random": trace.drew,
        "kept": [[to_mask(head, length) for head in layer] for layer in seen.kept],
    }


def record(inputs: Json) -> Json:
    pipeline = load_pipeline(inputs["model"], "float32", inputs["threads"])
    sample = inputs["sample"]
    cases, failures = [], []
    for case in inputs["cases"]:
        print(f"kvpress: {case['press']} at {case['ratio']}", file=sys.stderr)
        try:
            cases.append(_record_case(pipeline, sample, case))
        except Exception as error:  # kvpress refuses input with errors of any type
            failures.append(case | {"error": f"{type(error).__name__}: {error}"})
    source = {"model": inputs["model"], "peer": f"kvpress {version('kvpress')}"}
    outputs = {"peer_failures": failures, "cases": cases}
    return {**source, **sample, **prompt_ids(pipeline, sample, parse_press("none")), **outputs}


if __name__ == "__main__":
    serve(record)
