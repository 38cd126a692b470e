"""Times one press alone on one sample, in kvbench and in kvpress."""

from argparse import ArgumentParser, Namespace
from statistics import median

from ..support import alone
from ..support.options import declare_dtype, declare_ours_only, declare_repeats
from ..support.program import Kvbench
from ..support.targets import judge_speedup, spread
from .sweep import Answer, answer_in_kvpress, samples_for

MIN_SPEEDUP = 1.4


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--press", default="snapkv", help="as kvbench spells it in a cell's id")
    parser.add_argument("--ratio", type=float, default=0.5)
    parser.add_argument("--length", type=int, default=4096, help="tokens of the sample")
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.set_defaults(subtask="niah_single_2", contexts=1)
    declare_repeats(parser)
    declare_dtype(parser)
    declare_ours_only(parser)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    (sample,) = samples_for(kvbench, options)
    config = {"presses": [options.press], "compression_ratios": [options.ratio]}
    name = f"{options.press}@{options.ratio}"
    (cell,) = alone.bench(kvbench, sample, config, [name], options.repeats)
    ours = [
        first + (options.new_tokens - 1) / rate
        for first, rate in zip(
            alone.first_token_seconds(cell), alone.tokens_a_second(cell), strict=True
        )
    ]
    print(f"{name} alone, {options.length} tokens, {options.new_tokens} new, {kvbench}")
    for phase in (*alone.BEFORE_DECODING, "token"):
        if times := cell[f"{phase}_seconds"]:
            print(f"  {phase:12}{1000 * times['median']:9.1f} ms")
    print(f"kvbench: {spread(ours, 's', 2)}", flush=True)
    if options.ours_only:
        return True
    asked = [Answer(options.press, options.ratio, 0)] * options.repeats
    theirs = [reply["seconds"] for reply in answer_in_kvpress(asked, [sample], options)[0]]
    print(f"kvpress: {spread(theirs, 's', 2)}")
    return judge_speedup("speed-up", median(theirs) / median(ours), MIN_SPEEDUP)
