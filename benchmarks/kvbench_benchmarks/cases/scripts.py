"""Sweeps knorm and snapkv as built-in presses and as the scripts in examples/, in turn."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from kvbench_launcher.system import ROOT

from ..support.options import declare_dtype, declare_repeats
from ..support.program import Json, Kvbench, read_lines, rows_task, sweep_seconds
from ..support.targets import judge, spread
from .sweep import samples_for

PRESSES = ("knorm", "snapkv")
RATIOS = (0.25, 0.5, 0.75, 0.875)
MOST_ADDED = 0.05
COUNTING = """
def score(keys, layer: int, layers: int):
    with open(__file__.removesuffix("py") + "log", "a") as log:
        print(layer, layers, file=log)
    return keys.sum(-1)
"""


class Swept(NamedTuple):
    seconds: float
    other_seconds: float  # the rest of the process, which includes starting Python
    kept: dict[tuple[str, float], str]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=4096, help="tokens of the sample")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.set_defaults(subtask="niah_single_2", contexts=1)
    declare_repeats(parser, default=5)
    declare_dtype(parser)


def _sweep(kvbench: Kvbench, samples: list[Json], presses: list[str]) -> Swept:
    labelled = [{"name": x, "label": name} for x, name in zip(presses, PRESSES, strict=False)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        task = rows_task(samples, Path(scratch, "samples.jsonl"))
        config = {"tasks": [task], "presses": labelled, "compression_ratios": RATIOS}
        done = kvbench.run_study(config, folder, progress=False)
        lines = [x for x in read_lines(folder / "predictions.jsonl") if x["label"] in PRESSES]
        kept = {(x["label"], x["compression_ratio"]): x["kept_hash"] for x in lines}
        return Swept(sweep_seconds(folder), done.seconds - sweep_seconds(folder), kept)


def _is_called_once_a_layer(kvbench: Kvbench) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "counts.py")
        script.write_text(COUNTING)
        sample = {"context": "One two three four five six.", "question": "?", "answer": "-"}
        _sweep(kvbench, [sample | {"max_new_tokens": 1}], [f"script('{script}')"])
        calls = [line.split() for line in script.with_suffix(".log").read_text().splitlines()]
    layers = len({layer for layer, _ in calls})
    figure = f"{len(calls)} for {calls[0][1]} layers and {len(RATIOS)} ratios"
    return judge("calls of a scorer", figure, "one a layer", len(calls) == layers)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    samples = samples_for(kvbench, options)
    ways = {
        "built in": list(PRESSES),
        "scripts": [f"script('{ROOT / 'examples' / name}.py')" for name in PRESSES],
    }
    runs: dict[str, list[Swept]] = {way: [] for way in ways}
    for repeat in range(options.repeats):
        # Each goes first in turn, so that a drift of the machine's speed favours neither.
        for way in sorted(ways, reverse=repeat % 2 == 1):
            runs[way].append(_sweep(kvbench, samples, ways[way]))
    print(f"{options.length} tokens, {options.new_tokens} new, {kvbench}")
    for way, swept in runs.items():
        sweep, rest = [x.seconds for x in swept], [x.other_seconds for x in swept]
        print(f"{way}: sweep {spread(sweep, 's', 2)}, start and exit {spread(rest, 's', 2)}")
    pairs = list(zip(*runs.values(), strict=True))
    cells = len(PRESSES) * len(RATIOS)
    equal = min(len(ours.kept.items() & theirs.kept.items()) for ours, theirs in pairs)
    added = median(scripts.seconds / built_in.seconds - 1 for built_in, scripts in pairs)
    verdicts = [
        judge("cells that keep the same sets", f"{equal} of {cells}", "all", equal == cells),
        judge(
            "time added to the sweep", f"{added:.1%}", f"under {MOST_ADDED:.0%}", added < MOST_ADDED
        ),
        _is_called_once_a_layer(kvbench),
    ]
    return all(verdicts)
