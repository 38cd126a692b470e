"""Times one sweep of presses and ratios in kvbench and in kvpress, on the same samples."""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path

from .kvpress_environment import run_peer
from .press_spec import parse_press
from .program import DEFAULT_MODEL, Json, Kvbench, read_lines
from .targets import gibibytes, judge

STANDARD = {
    "model": None,
    "threads": 2,
    "subtask": "niah_single_2",
    "length": 4096,
    "new_tokens": 32,
    "dtype": "float32",
    "ratios": [0.25, 0.5, 0.75, 0.875],
    "presses": [
        *("random", "streaming_llm", "knorm", "keydiff", "snapkv", "tova", "lagkv"),
        *("observed_attention", "expected_attention", "adakv(snapkv)"),
    ],
}
MIN_SPEEDUP = 15
MAX_PEAK_BYTES = 2.5 * 2**30
EAGER = "observed_attention"  # kvpress needs the whole attention matrix for it

Cell = tuple[str, float]  # press and ratio


@dataclass(frozen=True)
class Measured:
    sweep_seconds: float
    process_seconds: float
    peak_bytes: int
    predictions: dict[Cell, list[str]]  # by context


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--subtask", help="of RULER")
    parser.add_argument("--length", type=int, help="tokens of a sample")
    parser.add_argument("--contexts", type=int, default=1)
    parser.add_argument("--new-tokens", type=int)
    parser.add_argument("--presses", nargs="+", help="the uncompressed cell is always added")
    parser.add_argument("--ratios", nargs="+", type=float)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    parser.set_defaults(**STANDARD)


def _uses(press: str, name: str) -> bool:
    return name in parse_press(press).names()


def samples_for(kvbench: Kvbench, options: Namespace) -> list[Json]:
    samples = kvbench.ruler_samples(options.subtask, options.length, options.contexts)
    return [sample | {"max_new_tokens": options.new_tokens} for sample in samples]


def measure_kvbench(
    kvbench: Kvbench, samples: list[Json], presses: list[str], options: Namespace
) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        rows, folder = Path(scratch, "samples.jsonl"), Path(scratch, "study")
        rows.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        task: Json = {"name": "jsonl", "path": str(rows), "metric": "string_match_all"}
        task |= {"max_new_tokens": options.new_tokens, "ignore_eos": True}
        config = {"tasks": [task], "dtype": options.dtype, "compression_ratios": options.ratios}
        labelled = [{"name": press, "label": press} for press in presses]
        done = kvbench.run_study(config | {"presses": labelled}, folder)
        timing = json.loads((folder / "results.json").read_text())["timing"]
        records = read_lines(folder / "predictions.jsonl")
    predictions: dict[Cell, list[str]] = {}
    order = [sample["sample_id"] for sample in samples]
    for record in sorted(records, key=lambda record: order.index(record["sample_id"])):
        cell = record["label"] or record["press"], record["compression_ratio"]
        predictions.setdefault(cell, []).append(record["prediction"])
    return Measured(timing["sweep_seconds"], done.seconds, done.peak_bytes, predictions)


def measure_kvpress(
    samples: list[Json], options: Namespace, device: str = "cpu", python: Path | None = None
) -> tuple[Measured, Measured]:
    """The whole sweep, and its part before the cells that need eager attention."""
    presses = sorted(options.presses, key=lambda press: _uses(press, EAGER))
    cells = [("none", 0.0), *((press, ratio) for press in presses for ratio in options.ratios)]
    request = {"model": options.model or DEFAULT_MODEL, "samples": samples, "cells": cells}
    request |= {key: getattr(options, key) for key in ("threads", "dtype", "new_tokens")}
    reply, done = run_peer("sweep", request | {"device": device}, python)
    results = dict(zip(cells, reply["cells"], strict=True))
    predictions = {cell: result["predictions"] for cell, result in results.items()}
    plain = [result for (press, _), result in results.items() if not _uses(press, EAGER)]
    seconds = sum(result["seconds"] for result in results.values())
    eager_seconds = seconds - sum(result["seconds"] for result in plain)
    return (
        Measured(seconds, done.seconds, done.peak_bytes, predictions),
        Measured(
            seconds - eager_seconds, done.seconds - eager_seconds, plain[-1]["peak_bytes"], {}
        ),
    )


def print_table(title: str, ours: Measured, theirs: Measured) -> None:
    print(f"\n{title:32}{'kvbench':>12}{'kvpress':>12}{'ratio':>8}")
    for subject, a, b, show in (
        ("time, loading excluded", ours.sweep_seconds, theirs.sweep_seconds, "{:.1f} s".format),
        (
            "time of the whole process",
            ours.process_seconds,
            theirs.process_seconds,
            "{:.1f} s".format,
        ),
        ("peak resident memory", ours.peak_bytes, theirs.peak_bytes, gibibytes),
    ):
        print(f"  {subject:30}{show(a):>12}{show(b):>12}{b / a:>8.1f}")


def _print_agreement(ours: Measured, theirs: Measured) -> None:
    pairs = [
        (cell, a, b)
        for cell, predictions in theirs.predictions.items()
        if not _uses(cell[0], "random")
        for a, b in zip(ours.predictions[cell], predictions, strict=True)
    ]
    differing = [(cell, a, b) for cell, a, b in pairs if a != b]
    print(f"\n{len(pairs) - len(differing)} of {len(pairs)} predictions are equal (random apart)")
    for (press, ratio), a, b in differing:
        print(f"  {press} at {ratio}\n    kvbench {a!r}\n    kvpress {b!r}")


def run(options: Namespace) -> bool:
    options.presses = [press for press in dict.fromkeys(options.presses) if press != "none"]
    plain_presses = [press for press in options.presses if not _uses(press, EAGER)]
    kvbench = Kvbench.prepared(options)
    samples = samples_for(kvbench, options)
    ours = measure_kvbench(kvbench, samples, options.presses, options)
    theirs, theirs_plain = measure_kvpress(samples, options)

    print(
        f"{options.contexts} of {options.subtask} at {options.length} tokens, "
        f"{len(theirs.predictions)} cells, {options.new_tokens} new tokens, {options.dtype}, "
        f"{options.threads} threads"
    )
    print_table("all presses", ours, theirs)
    if plain_presses and plain_presses != options.presses:
        ours_plain = measure_kvbench(kvbench, samples, plain_presses, options)
        print_table(f"without {EAGER}", ours_plain, theirs_plain)
    _print_agreement(ours, theirs)
    if any(getattr(options, key) != value for key, value in STANDARD.items()):
        return True  # the targets are set for the standard sweep only
    speedup = theirs.sweep_seconds / ours.sweep_seconds
    fast = judge("speed-up", f"{speedup:.1f}", f"at least {MIN_SPEEDUP}", speedup >= MIN_SPEEDUP)
    peak, limit = gibibytes(ours.peak_bytes), gibibytes(MAX_PEAK_BYTES)
    return judge("peak memory", peak, f"under {limit}", ours.peak_bytes < MAX_PEAK_BYTES) and fast
