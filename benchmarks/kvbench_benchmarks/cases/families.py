"""Times prefill and decoding beside transformers, on random models of 1 GiB that are no Llamas."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median

from ..support import alone
from ..support.options import declare_repeats
from ..support.peer_environment import ask_peer
from ..support.program import Kvbench
from ..support.random_model import random_model
from ..support.targets import judge_speedup, spread

SHAPES = ["experts", "recurrent"]
DTYPES = ["float32", "bfloat16"]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--length", type=int, default=1024, help="tokens to prefill")
    parser.add_argument("--new-tokens", type=int, default=32)
    declare_repeats(parser)


def _compare(shape: str, dtype: str, options: Namespace) -> bool:
    kvbench = Kvbench(str(random_model(shape)), options.threads, dtype=dtype)
    kvbench.prepare()
    sample, config = alone.plain_text(options.length, options.new_tokens)
    config |= {"presses": ["none"]}
    (cell,) = alone.bench(kvbench, sample, config, ["none"], options.repeats, warm_up=1)
    ours = {
        "prefill": [options.length / seconds for seconds in alone.first_token_seconds(cell)],
        "decoding": alone.tokens_a_second(cell),
    }
    work = {key: getattr(options, key) for key in ("threads", "length", "new_tokens", "repeats")}
    work |= {"model": kvbench.model, "dtype": dtype, "text": sample["context"]}
    theirs, _ = ask_peer("transformers", Path(sys.executable), "plain_timing", work)
    print(f"{shape}, {kvbench}, {options.length} tokens and {options.new_tokens} new")
    met = []
    for phase, own in ours.items():
        print(f"  {phase}, kvbench: {spread(own, 'tokens/s')}")
        for setting, rates in theirs.items():
            print(f"  {phase}, transformers ({setting}): {spread(rates[phase], 'tokens/s')}")
        best = max(median(rates[phase]) for rates in theirs.values())
        met.append(judge_speedup(f"  {phase}, over transformers' best", median(own) / best, 1))
    return all(met)


def run(options: Namespace) -> bool:
    met = [_compare(shape, dtype, options) for shape in options.shapes for dtype in options.dtypes]
    return all(met)
