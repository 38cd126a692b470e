"""Times cells alone, through `kvbench bench`."""

import json
import tempfile
from pathlib import Path

from kvbench_launcher.system import ROOT

from .program import Json, Kvbench, rows_task

BEFORE_DECODING = ("prefill", "scoring", "compaction", "question")


def prose(tokens: int) -> str:
    """A text of more than that many tokens."""
    return (ROOT / "datasets/prose/thoreau_walden.txt").read_text()[: 8 * tokens]


def bench(
    kvbench: Kvbench,
    sample: Json,
    config: Json,
    cells: list[str],
    repeats: int = 1,
    warm_up: int = 0,
) -> list[Json]:
    """Runs `kvbench bench` on the sample, and returns the `cells` of its output."""
    with tempfile.TemporaryDirectory() as scratch:
        task = rows_task([sample], Path(scratch, "sample.jsonl"))
        file = kvbench.write_config(config | {"tasks": [task]}, Path(scratch, "bench"))
        flags = [f"--repeats={repeats}", f"--warm-up={warm_up}", *(f"--cell={c}" for c in cells)]
        return list(
            json.loads(kvbench.call("bench", "--json", "--config", file, *flags).output)["cells"]
        )


def plain_text(tokens: int, new_tokens: int) -> tuple[Json, Json]:
    """Returns a sample and a config that prefill exactly that many tokens, with no question."""
    sample = {
        "context": prose(tokens),
        "question": "",
        "answer": ["-"],
        "max_new_tokens": new_tokens,
    }
    config = {"max_context_length": tokens, "truncation": "end", "protocol": "whole_prompt"}
    return sample, config | {"chat_template": False}


def first_token_seconds(cell: Json) -> list[float]:
    phases = (cell[f"{phase}_seconds"] for phase in BEFORE_DECODING)
    return [sum(run) for run in zip(*(times["samples"] for times in phases if times), strict=True)]


def tokens_a_second(cell: Json) -> list[float]:
    return [1 / seconds for seconds in cell["token_seconds"]["samples"]]
