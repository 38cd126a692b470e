"""Counts the host's work for a GPU at Llama 3.1 8B's shape, on a device that computes nothing."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from kvbench_launcher.build import Build
from kvbench_launcher.system import cache_dir, make_once

from ..support.options import declare_repeats
from ..support.process import measure
from ..support.program import Json
from ..support.targets import judge, spread
from ..support.weightless import write_weightless_bundle
from .sweep import PRESSES

SWEEP = ["none", *PRESSES]
# The presses, the context's length, and the most that each count may be.
CASES: list[tuple[list[str], int, dict[str, int]]] = [
    (SWEEP, 4096, {"waits": 100, "launches": 10_000}),
    (SWEEP, 32768, {"waits": 100}),
    (["quantize(knorm)"], 4096, {"launches": 20_000}),
]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--presses", nargs="+", help="counts these alone, with no targets")
    parser.add_argument("--length", type=int, default=4096, help="tokens, for --presses")
    parser.add_argument("--ratios", nargs="+", type=float, default=[0.25, 0.5, 0.75, 0.875])
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--operators", action="store_true", help="lists ATen's operators by calls")
    declare_repeats(parser)


def _count(program: Path, sweep: Json, targets: dict[str, int], lists_operators: bool) -> bool:
    done = measure(program.name, [program, json.dumps(sweep)], show_progress=True)
    contexts = json.loads(done.output)
    most = {
        name: max(context[name] for context in contexts)
        for name in ("waits", "launches", "captured", "graphs", "uploads")
    }
    subject = "the standard sweep" if sweep["presses"] == SWEEP else ", ".join(sweep["presses"])
    print(
        f"{subject} at {sweep['length']:,} tokens: {most['waits']:,} waits,"
        f" {most['launches']:,} launches of which {most['captured']:,} in captures,"
        f" {most['graphs']:,} launches of graphs, {most['uploads']:,} uploads,"
        f" {spread([context['seconds'] for context in contexts], 's', 3)} of processor time"
    )
    if lists_operators:
        for name, calls in Counter(contexts[0]["operators"]).most_common():
            print(f"{calls:10,} {name}")
    met = [
        judge(f"  {name}", f"{most[name]:,}", f"at most {limit:,}", most[name] <= limit)
        for name, limit in targets.items()
    ]
    return all(met)


def run(options: Namespace) -> bool:
    build = Build(Path(sys.prefix))
    build.update("benchmark_host")
    folder = make_once(
        cache_dir() / "benchmarks/weightless-llama-8b",
        lambda empty: write_weightless_bundle("8b", empty / "bundle.pt"),
    )
    common = {key: getattr(options, key) for key in ("ratios", "new_tokens", "repeats")}
    common["bundle"] = str(folder / "bundle.pt")
    cases = [(options.presses, options.length, {})] if options.presses else CASES
    met = [
        _count(
            build.folder / "benchmark_host",
            common | {"presses": presses, "length": length},
            targets,
            options.operators,
        )
        for presses, length, targets in cases
    ]
    return all(met)
