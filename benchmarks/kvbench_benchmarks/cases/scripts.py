"""Sweeps knorm and snapkv as built-in presses and as the scripts in examples/, in turn."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median

from kvbench_launcher.system import ROOT

from ..support.options import declare_dtype, declare_repeats
from ..support.program import Json, Kvbench, read_lines, rows_task
from ..support.targets import judge, spread
from .sweep import samples_for

PRESSES = ("knorm", "snapkv")
RATIOS = (0.25, 0.5, 0.75, 0.875)
MOST_ADDED = 0.05

KeptHashes = dict[tuple[str, float], str]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=4096, help="tokens of the sample")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.set_defaults(subtask="niah_single_2", contexts=1)
    declare_repeats(parser, default=5)
    declare_dtype(parser)


def _sweep(kvbench: Kvbench, samples: list[Json], as_scripts: bool) -> tuple[float, KeptHashes]:
    """The time is the whole process's, so it includes compiling the scripts."""
    presses = [
        {"name": "script", "path": str(ROOT / "examples" / f"{name}.py"), "label": name}
        if as_scripts
        else name
        for name in PRESSES
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        task = rows_task(samples, Path(scratch, "samples.jsonl"))
        config = {"tasks": [task], "presses": presses, "compression_ratios": RATIOS}
        done = kvbench.run_study(config, folder, progress=False)
        lines = [x for x in read_lines(folder / "predictions.jsonl") if x["label"] in PRESSES]
    return done.seconds, {(x["label"], x["compression_ratio"]): x["kept_hash"] for x in lines}


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    samples = samples_for(kvbench, options)
    seconds: dict[bool, list[float]] = {False: [], True: []}
    kept: dict[bool, KeptHashes] = {}
    for repeat in range(options.repeats):
        # Each goes first in turn, so that a drift of the machine's speed favours neither.
        for as_scripts in (False, True) if repeat % 2 == 0 else (True, False):
            taken, kept[as_scripts] = _sweep(kvbench, samples, as_scripts)
            seconds[as_scripts].append(taken)
    print(f"{options.length} tokens, {options.new_tokens} new, {kvbench}")
    print(f"built in: {spread(seconds[False], 's', 2)}\nscripts: {spread(seconds[True], 's', 2)}")
    cells = len(PRESSES) * len(RATIOS)
    equal = len(kept[False].items() & kept[True].items())
    same = judge("cells that keep the same sets", f"{equal} of {cells}", "all", equal == cells)
    added = median(b / a - 1 for a, b in zip(seconds[False], seconds[True], strict=True))
    return (
        judge("time added", f"{added:.1%}", f"under {MOST_ADDED:.0%}", added < MOST_ADDED) and same
    )
