"""Measures the decoding speed of presses that evict while decoding, each run alone."""

from argparse import ArgumentParser, Namespace
from statistics import median

from kvbench_launcher.system import say

from ..support.options import declare_dtype, declare_repeats
from ..support.program import Kvbench
from ..support.targets import judge, spread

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
    declare_repeats(parser)
    declare_dtype(parser)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    (sample,) = kvbench.ruler_samples("niah_single_2", options.length, 1)
    rates: dict[str, list[float]] = {press: [] for press in ["none", *options.presses]}
    # The runs alternate, so that a slow period of the machine affects all presses.
    for repeat in range(options.repeats):
        for press, measured in rates.items():
            say(f"round {repeat + 1} of {options.repeats}: {press}")
            cell = press, options.ratio, options.new_tokens
            answer, _ = kvbench.generate(sample, *cell, "--ignore-eos")
            measured.append((len(answer["token_ids"]) - 1) / answer["decode_seconds"])

    full = rates.pop("none")
    print(f"At {options.length} tokens, ratio {options.ratio}, {kvbench}")
    print(f"none: {spread(full, 'tokens/s')}")
    met = [
        judge(
            press, spread(own, "tokens/s"), f"over {median(full):.1f}", median(own) > median(full)
        )
        for press, own in rates.items()
    ]
    return all(met)
