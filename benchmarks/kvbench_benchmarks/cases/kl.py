"""Measures the memory that the diagnostic kl adds, on a random model with 151,936 ids."""

from argparse import ArgumentParser, Namespace

from ..support.answer_runs import answer, on_random_model, rows_of
from ..support.targets import gibibytes, judge

MOST_BYTES = 2**28


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--samples", type=int, default=16)
    parser.add_argument("--new-tokens", type=int, default=64)


def run(options: Namespace) -> bool:
    kvbench = on_random_model("wide", options)
    rows = rows_of([options.new_tokens] * options.samples)
    cells = {"presses": ["knorm"], "compression_ratios": [0.5]}
    plain = answer(kvbench, rows, cells)[1]
    measuring = answer(kvbench, rows, cells | {"diagnostics": ["kl"]})[1]
    print(f"peak resident memory: {gibibytes(plain)}, and with kl {gibibytes(measuring)}")
    added = measuring - plain
    return judge("kl adds", gibibytes(added), f"under {gibibytes(MOST_BYTES)}", added < MOST_BYTES)
