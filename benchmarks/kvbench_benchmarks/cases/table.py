"""Times `table` and `report` on a synthetic predictions file of a million records."""

import itertools
import json
import random
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..support.program import DEFAULT_MODEL, Json, Kvbench
from ..support.targets import gibibytes, judge

SUBTASKS = [f"subtask_{number}" for number in range(13)]
LENGTHS = [4096, 16384]
RATIOS = [0.25, 0.5, 0.75, 0.875]
CELLS = [("none", 0.0), *itertools.product([f"press_{number}" for number in range(19)], RATIOS)]
LAYERS, HEADS = 30, 3
TOKEN_BYTES = 46080
DESCRIPTION = {
    **dict.fromkeys(("answer_prefix", "answers", "classes", "context"), "#0123abcd"),
    **dict.fromkeys(("evidence", "metrics", "question"), "#0123abcd"),
    "dtype": "float32",
    "ignore_eos": "false",
    "max_new_tokens": "128",
    "seed": "42",
    "sampling.temperature": "0.0",
    "sampling.top_k": "0",
    "sampling.top_p": "1.0",
    "scorer_revision": "2",
    "stop": "[]",
    "stop_ids": "[2]",
}


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--samples", type=int, default=500, help="of each of the 2,002 cells")


def _template(subtask: str, length: int, press: str, ratio: float, draws: random.Random) -> str:
    """Returns a record with every field that a run writes, and % placeholders for the sample."""
    held = round((1 - ratio) * length * TOKEN_BYTES)
    spread = min(ratio, 1 - ratio)
    shares = [round(1 - ratio + draws.uniform(-spread, spread), 4) for _ in range(LAYERS * HEADS)]
    line: Json = {
        "format_version": 1,
        "model": DEFAULT_MODEL,
        "task": "ruler",
        "subtask": subtask,
        "variant": "kvpress",
        "context_length": length,
        "protocol": "question_hidden",
        "cell_id": f"{press}@{ratio}",
        "press": press,
        "label": press,
        "compression_ratio": ratio,
        "token_budget": None,
        "metric": "string_match",
        "higher_is_better": True,
        "context_id": "%s",
        "sample_id": "%s",
        "repeat": 0,
        "prompt_hash": "%016x",
        "fingerprint": "%016x",
        "build": "0.2.0+0123456789ab",
        "description": DESCRIPTION,
        "status": "ok",
        "error": None,
        "prediction": " %d. It is mentioned in the provided text.",
        "answers": ["%d"],
        "score": "%r",
        "scored_tokens": 0,
        "finish_reason": "eos",
        "kept_hash": "%016x",
        "warnings": [],
        "measured_ratio": ratio,
        "context_tokens": length,
        "truncated_tokens": 0,
        "new_tokens": 16,
        "cache_bytes": held,
        "peak_cache_bytes": held,
        "final_cache_bytes": held,
        "full_cache_bytes": length * TOKEN_BYTES,
        "metrics": {"cache_heads": HEADS, "depth": "%r", "kl": "%r", "kept_share": shares},
    }
    return json.dumps(line, separators=(",", ":")).replace('"%r"', "%r") + "\n"


def _write_predictions(file: Path, samples: int) -> None:
    draws = random.Random(0)
    with file.open("w") as predictions:
        for subtask, length in itertools.product(SUBTASKS, LENGTHS):
            cells = [(_template(subtask, length, *cell, draws), cell[1]) for cell in CELLS]
            for sample in range(samples):
                name, prompt = f"ruler/{subtask}/{length}/{sample}", draws.getrandbits(64)
                answer, depth = draws.randrange(10**6, 10**7), 100 * draws.random()
                for template, ratio in cells:
                    kept, luck = draws.getrandbits(64), draws.random()
                    said, score = (answer, 100.0) if luck > 0.1 + 0.7 * ratio else (0, 0.0)
                    outcome = (said, answer, score, kept, depth, ratio * luck)
                    predictions.write(template % (name, name, prompt, kept ^ prompt, *outcome))


def run(options: Namespace) -> bool:
    Kvbench.call("--version", progress=True)  # builds, if need be
    with tempfile.TemporaryDirectory() as scratch:
        predictions, page = Path(scratch, "predictions.jsonl"), Path(scratch, "report.html")
        _write_predictions(predictions, options.samples)
        lines = len(SUBTASKS) * len(LENGTHS) * len(CELLS) * options.samples
        print(f"{lines:,} lines, {gibibytes(predictions.stat().st_size)}", flush=True)
        table = Kvbench.call("table", scratch)
        report = Kvbench.call("report", scratch, "--output", page)
        size = page.stat().st_size
    print(f"report: {report.seconds:.1f} s, {gibibytes(report.peak_bytes)}")
    return all(
        [
            judge("table, time", f"{table.seconds:.1f} s", "under 10 s", table.seconds < 10),
            judge(
                "table, peak resident",
                gibibytes(table.peak_bytes),
                "under 1 GiB",
                table.peak_bytes < 2**30,
            ),
            judge("page", f"{size / 1e6:.1f} MB", "under 10 MB", size < 1e7),
        ]
    )
