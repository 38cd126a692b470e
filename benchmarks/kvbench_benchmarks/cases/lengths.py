"""Times answers of 50 to 2,000 tokens beside as many of equal length and the same total."""

import random
from argparse import ArgumentParser, Namespace
from statistics import median

from ..support.answer_runs import answer, rows_of
from ..support.options import declare_repeats
from ..support.program import Kvbench
from ..support.random_model import SHAPES, random_model
from ..support.targets import judge, spread

SHORTEST, LONGEST = 50, 2000
MOST_RATIO = 1.2


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--answers", type=int, default=64)
    parser.add_argument(
        "--shape", choices=SHAPES, default="small", help="of the random model, without --model"
    )
    declare_repeats(parser)


def run(options: Namespace) -> bool:
    is_chosen = options.model or options.bundle
    kvbench = Kvbench.prepared(options, "" if is_chosen else str(random_model(options.shape)))
    count = options.answers
    step = (LONGEST - SHORTEST) / (count - 1)
    lengths = [round(SHORTEST + index * step) for index in range(count)]
    random.Random(0).shuffle(lengths)
    equal, mixed = [], []
    for _ in range(options.repeats):
        equal.append(answer(kvbench, rows_of([round(sum(lengths) / count)] * count), {})[0])
        mixed.append(answer(kvbench, rows_of(lengths), {})[0])
    print(f"{count} answers, {sum(lengths)} tokens, {kvbench}")
    print(f"equal lengths: {spread(equal, 's', 2)}; mixed lengths: {spread(mixed, 's', 2)}")
    ratio = median(mixed) / median(equal)
    return judge(
        "mixed lengths", f"{ratio:.2f} times as long", f"at most {MOST_RATIO}", ratio <= MOST_RATIO
    )
