"""Compares the estimates of `run --dry-run` with real runs of several kinds of study."""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..support.options import declare_dtype
from ..support.program import Json, Kvbench
from ..support.targets import gibibytes, judge

MOST_ERROR = 0.3
SCORERS = ["random", "knorm", "keydiff", "snapkv", "tova", "expected_attention", "adakv(snapkv)"]


def _study(
    lengths: list[int], samples: int, new_tokens: int, *presses: str, **keys: object
) -> Json:
    task: Json = {"name": "ruler", "subtasks": ["niah_single_2"], "context_lengths": lengths}
    task |= {"samples": samples, "max_new_tokens": new_tokens, "ignore_eos": keys.pop("full", True)}
    return {"tasks": [task], "presses": presses, "compression_ratios": [0.5]} | keys


SHAPES = {
    "many_cells": _study([1024], 6, 16, *SCORERS, compression_ratios=[0.2, 0.4, 0.6, 0.8, 0.9]),
    "long_contexts": _study([1024, 6144], 2, 16, "snapkv", "observed_attention"),
    "long_answers": _study([512], 4, 256, "h2o", "decoding(knorm, compression_interval=64)"),
    "early_ends": _study(
        [384], 48, 128, "keydiff", compression_ratios=[0.1, 0.2, 0.3, 0.4, 0.5], full=False
    ),
    "alone": _study(
        [1024], 3, 16, "knorm", "lagkv_stream(prefill=chunked)", engine={"share": False}
    ),
    "diagnostics": _study([512], 6, 24, "snapkv", "h2o", diagnostics=["kl"]),
}


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    declare_dtype(parser)


def _check(kvbench: Kvbench, shape: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        file = kvbench.write_config(SHAPES[shape], Path(scratch, "study"))
        dry = kvbench.call("run", "--config", file, "--dry-run", "--json")
        real = kvbench.call("run", "--config", file)
    estimate = json.loads(dry.output)
    print(f"{shape}: the dry run took {dry.seconds:.1f} s")
    met = []
    for subject, guess, truth, show in (
        ("time", estimate["seconds"], real.seconds, "{:.1f} s".format),
        ("memory", estimate["peak_resident_bytes"], real.peak_bytes, gibibytes),
    ):
        error = guess / truth - 1
        figure = f"{show(guess)} for {show(truth)}, {error:+.0%}"
        met.append(
            judge(f"  {subject}", figure, f"within {MOST_ERROR:.0%}", abs(error) <= MOST_ERROR)
        )
    return all(met)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    print(kvbench, flush=True)
    met = [_check(kvbench, shape) for shape in options.shapes]
    return all(met)
