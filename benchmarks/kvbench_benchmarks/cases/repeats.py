"""Times 16 short answers to one long question, beside a single answer."""

from argparse import ArgumentParser, Namespace

from ..support.answer_runs import SAMPLING, answer, rows_of
from ..support.program import Kvbench

REPEATS = 16


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--new-tokens", type=int, default=8)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    rows = rows_of([options.new_tokens], 50 * "What did the miller leave to his sons? ")
    once, many = (
        answer(kvbench, rows, {"sampling": SAMPLING | {"repeats": repeats}})[0]
        for repeats in (1, REPEATS)
    )
    print(f"{kvbench}: one answer {once:.2f} s, {REPEATS} answers {many:.2f} s")
    return True
