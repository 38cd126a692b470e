"""Times kvzip at four ratios on one sample, in kvbench and in kvpress."""

from argparse import ArgumentParser, Namespace

from ..support.options import declare_dtype, declare_ours_only
from ..support.program import Kvbench
from ..support.targets import gibibytes, judge_speedup
from .sweep import Answer, answer_in_kvpress, measure_kvbench, samples_for

MIN_SPEEDUP = 5


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=1024, help="tokens of the sample")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.set_defaults(subtask="niah_single_2", contexts=1, ratios=[0.25, 0.5, 0.75, 0.875])
    declare_dtype(parser)
    declare_ours_only(parser)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    samples = samples_for(kvbench, options)
    ours = measure_kvbench(kvbench, samples, ["kvzip"], options)
    print(f"{options.length} tokens, {options.new_tokens} new, {kvbench}")
    print(f"kvbench: {ours.sweep_seconds:.1f} s, {gibibytes(ours.peak_bytes)}", flush=True)
    if options.ours_only:
        return True
    # kvbench's time includes the uncompressed cell, which kvpress does not run.
    asked = [Answer("kvzip", ratio, 0) for ratio in options.ratios]
    replies, done = answer_in_kvpress(asked, samples, options)
    seconds = sum(reply["seconds"] for reply in replies)
    pairs = zip(asked, replies, strict=True)
    equal = sum(ours.predictions[answer] == reply["prediction"] for answer, reply in pairs)
    print(f"kvpress: {seconds:.1f} s, {gibibytes(done.peak_bytes)}")
    print(f"{equal} of {len(asked)} predictions are equal")
    return judge_speedup("speed-up", seconds / ours.sweep_seconds, MIN_SPEEDUP)
