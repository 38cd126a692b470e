"""Measures the tokens a second of presses that evict while decoding, each run alone."""

from argparse import ArgumentParser, Namespace
from statistics import median

from kvbench_launcher.system import say

from .program import Kvbench
from .targets import judge

PRESSES = [
    "h2o",
    "cold_cache(strategy=recent_global)",
    "cold_cache(strategy=l2)",
    "cold_cache(strategy=heavy_hitter)",
]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=7680, help="tokens of the sample")
    parser.add_argument("--ratio", type=float, default=0.875)
    parser.add_argument("--presses", nargs="+", default=PRESSES)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")


def _summary(rates: list[float]) -> str:
    return f"{median(rates):.1f} tokens/s ({min(rates):.1f} to {max(rates):.1f})"


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    (sample,) = kvbench.ruler_samples("niah_single_2", options.length, 1)
    rates: dict[str, list[float]] = {press: [] for press in ["none", *options.presses]}
    # In turns, so that a slow spell of the machine falls on all presses.
    for repeat in range(options.repeats):
        for press, measured in rates.items():
            say(f"round {repeat + 1} of {options.repeats}: {press}")
            cell = press, options.ratio, options.new_tokens
            answer, _ = kvbench.generate(sample, *cell, "--ignore-eos")
            measured.append((len(answer["token_ids"]) - 1) / answer["decode_seconds"])

    full = rates.pop("none")
    print(f"At {options.length} tokens, ratio {options.ratio}, float32\nnone: {_summary(full)}")
    met = [
        judge(press, _summary(own), f"over {median(full):.1f}", median(own) > median(full))
        for press, own in rates.items()
    ]
    return all(met)
