"""Measures how time and memory grow with samples, cells and the length of the context."""

import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from statistics import mean

from ..support.options import declare_dtype
from ..support.program import Json, Kvbench, read_lines, sweep_seconds
from ..support.random_model import random_model
from ..support.targets import gibibytes, judge

SCORERS = ["knorm", "snapkv", "observed_attention", "expected_attention", "adakv(snapkv)"]
SHORT_RUNS = 3
MOST_TIME_FACTOR = 10.5
MOST_MEMORY_FACTOR = 1.1
MEMORY_LIMIT = 256 * 2**20
MOST_SLOPE_FACTOR = 1.25  # quadratic growth would give 4


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--of", nargs="+", choices=list(CHECKS), default=list(CHECKS))
    parser.add_argument("--length", type=int, default=512, help="for samples and cells")
    parser.add_argument("--samples", type=int, default=2, help="the smaller count")
    parser.add_argument("--cells", type=int, default=8, help="the smaller count")
    parser.add_argument("--long-length", type=int, default=32768, help="on a random model")
    declare_dtype(parser)


def _study(
    kvbench: Kvbench, config: Json, length: int, samples: int = 1
) -> tuple[float, int, list[Json]]:
    """Runs a study, and returns its seconds without loading, peak resident bytes and records."""
    task: Json = {"name": "ruler", "subtasks": ["niah_single_1"], "context_lengths": [length]}
    task |= {"samples": samples, "max_new_tokens": 8, "ignore_eos": True}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        done = kvbench.run_study(config | {"tasks": [task]}, folder, progress=False)
        return sweep_seconds(folder), done.peak_bytes, read_lines(folder / "predictions.jsonl")


def _ratios(count: int) -> list[float]:
    return [round((index + 1) / (count + 1), 4) for index in range(count)]


def _of_samples(kvbench: Kvbench, options: Namespace) -> bool:
    # With fewer cells, more contexts would share a batch, which takes less time and more memory.
    config = {"presses": SCORERS, "compression_ratios": _ratios(8)}
    counts = options.samples, 10 * options.samples
    # Short runs come before and after the long one, since the machine's speed drifts.
    order = [counts[0]] * SHORT_RUNS + [counts[1]] + [counts[0]] * SHORT_RUNS
    runs = [_study(kvbench, config, options.length, count)[:2] for count in order]
    long, large = runs.pop(SHORT_RUNS)
    short, small = map(mean, zip(*runs, strict=True))
    subject = f"{counts[1]} samples against {counts[0]}"
    time = f"{long:.1f} s against {short:.1f} s, {long / short:.2f} times"
    memory = f"{gibibytes(large)} against {gibibytes(small)}, {large / small:.2f} times"
    quick = judge(subject, time, f"at most {MOST_TIME_FACTOR}", long <= MOST_TIME_FACTOR * short)
    target = f"at most {MOST_MEMORY_FACTOR}"
    return judge(subject, memory, target, large <= MOST_MEMORY_FACTOR * small) and quick


def _of_cells(kvbench: Kvbench, options: Namespace) -> bool:
    base = _study(kvbench, {}, options.length)[1]
    met = []
    for count in (options.cells, 10 * options.cells):
        # Each cell of this press owns its cache.
        config: Json = {"presses": ["h2o"], "compression_ratios": _ratios(count)}
        config["engine"] = {"memory_limit": f"{MEMORY_LIMIT >> 20}MiB"}
        _, peak, records = _study(kvbench, config, options.length)
        caches = gibibytes(sum(line["final_cache_bytes"] for line in records))
        figure = f"{gibibytes(peak - base)} more than none alone"
        target = f"the memory_limit, {gibibytes(MEMORY_LIMIT)}"
        subject = f"{count} cells, with caches of {caches} in all"
        met.append(judge(subject, figure, target, peak - base <= MEMORY_LIMIT))
    return all(met)


def _of_length(kvbench: Kvbench, options: Namespace) -> bool:
    kvbench = replace(kvbench, model=str(random_model("tiny")))
    kvbench.prepare()
    config = {"presses": SCORERS, "compression_ratios": [0.5]}
    lengths = [options.long_length // part for part in (16, 4, 1)]
    peaks = [_study(kvbench, config, length)[1] for length in lengths]
    for length, peak in zip(lengths, peaks, strict=True):
        print(f"a random model at {length} tokens: {gibibytes(peak)}")
    middle, long = ((peaks[i] - peaks[0]) / (lengths[i] - lengths[0]) for i in (1, 2))
    subject = f"bytes a token, up to {lengths[2]} against up to {lengths[1]}"
    target = f"at most {MOST_SLOPE_FACTOR} times"
    return judge(
        subject, f"{long:,.0f} against {middle:,.0f}", target, long <= MOST_SLOPE_FACTOR * middle
    )


CHECKS = {"samples": _of_samples, "cells": _of_cells, "length": _of_length}


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    print(kvbench, flush=True)
    met = [CHECKS[name](kvbench, options) for name in options.of]
    return all(met)
