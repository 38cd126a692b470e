"""Times a sweep of a press that evicts during long answers, in kvbench and in kvpress."""

from argparse import ArgumentParser, Namespace

from ..support.targets import judge_speedup
from . import sweep

PRESSES = [
    f"decoding(knorm, compression_interval=64, target_size={size})" for size in (64, 128, 256, 384)
]
MIN_SPEEDUP = 10


def declare(parser: ArgumentParser) -> None:
    sweep.declare(parser)
    parser.set_defaults(presses=PRESSES, ratios=[], contexts=8, length=512, new_tokens=512)


def run(options: Namespace) -> bool:
    ours, theirs = sweep.compare(options)
    return theirs is None or judge_speedup(
        "speed-up", theirs.sweep_seconds / ours.sweep_seconds, MIN_SPEEDUP
    )
