"""Measures the perplexity of h2o(positions=slot) beyond the model's last position."""

import math
import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kvbench_launcher.system import ROOT, SetupError

from ..support.program import Json, Kvbench, read_lines
from ..support.targets import judge

PRESS = "h2o(positions=slot)"
TEXT = ROOT / "datasets/prose/emerson_essays.txt"
STRIDE = 64


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=8192, help="the model's positions")
    parser.add_argument("--budget", type=int, default=512)
    parser.add_argument("--windows", type=int, default=16, help=f"of {STRIDE} scored tokens each")


def _loss(records: list[Json], subtask: str, press: str, scored: int) -> float:
    """The negative log-likelihood of all samples, which have `scored` tokens each."""
    own = [r for r in records if (r["subtask"], r["press"]) == (subtask, press)]
    if not own:
        raise SetupError(f"kvbench gave no record of {press} on {subtask}")
    return sum(scored * math.log(record["score"]) for record in own)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    beyond, budget = options.windows * STRIDE, options.budget
    # Two streams start at the same place, so the difference of their losses is the loss on the
    # tokens beyond the model's limit.
    lengths = {"within": options.limit - budget, "beyond": options.limit - budget + beyond}
    stream = {"name": "perplexity", "context_lengths": [budget], "offset": budget, "samples": 1}
    # In a fresh window, a scored token sees on average as many tokens as the budget holds.
    fresh: Json = {
        "name": "perplexity",
        "path": str(TEXT),
        "context_lengths": [budget - STRIDE // 2],
    }
    fresh |= {"offset": options.limit - 1, "stride": STRIDE, "continuation": STRIDE + 1}
    with tempfile.TemporaryDirectory() as scratch:
        streams = [
            stream
            | {"path": str(shutil.copy(TEXT, f"{scratch}/{name}.txt")), "continuation": count}
            for name, count in lengths.items()
        ]
        studies: dict[str, Json] = {
            "streams": {"tasks": streams, "presses": [PRESS], "token_budgets": [budget]},
            "fresh": {"tasks": [fresh | {"samples": options.windows}], "presses": ["none"]},
        }
        records = []
        for name, config in studies.items():
            kvbench.run_study(config, Path(scratch, name))
            records += read_lines(Path(scratch, name, "predictions.jsonl"))

    within, longer = (_loss(records, name, PRESS, n - 1) for name, n in lengths.items())
    streamed = math.exp((longer - within) / beyond)
    window = math.exp(_loss(records, TEXT.stem, "none", STRIDE) / beyond)
    print(f"Perplexity of the {beyond} tokens after position {options.limit}")
    print(f"fresh windows of {budget}: {window:.2f}")
    excess = streamed / window - 1
    figure = f"{streamed:.2f}, {excess:+.1%}"
    return judge(f"{PRESS} with {budget} entries", figure, "within 10%", abs(excess) <= 0.1)
