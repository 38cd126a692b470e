"""Times answers that are drawn with top_p 0.95 beside greedy ones."""

from argparse import ArgumentParser, Namespace
from statistics import median

from ..support.answer_runs import SAMPLING, answer, on_random_model, rows_of
from ..support.options import declare_repeats
from ..support.program import Json, Kvbench
from ..support.targets import judge, spread

# With the uncompressed cell these are 25, and no two of them keep the same entries.
MANY_CELLS = {
    "presses": ["knorm", "keydiff", "streaming_llm", "random"],
    "compression_ratios": [0.1, 0.25, 0.4, 0.55, 0.7, 0.85],
}


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--new-tokens", type=int, default=64, help="one cell gets four times that")
    declare_repeats(parser)


def _compare(
    name: str, kvbench: Kvbench, cells: Json, tokens: int, repeats: int, most: float
) -> bool:
    greedy, drawn = [], []
    for _ in range(repeats):
        greedy.append(answer(kvbench, rows_of([tokens]), cells)[0])
        drawn.append(answer(kvbench, rows_of([tokens]), cells | {"sampling": SAMPLING})[0])
    print(f"{name}, {kvbench}: greedy {spread(greedy, 's', 2)}, drawn {spread(drawn, 's', 2)}")
    ratio = median(drawn) / median(greedy)
    return judge(name, f"{ratio:.2f} times as long", f"at most {most}", ratio <= most)


def run(options: Namespace) -> bool:
    tokens, repeats = options.new_tokens, options.repeats
    many = _compare("25 cells", Kvbench.prepared(options), MANY_CELLS, tokens, repeats, 1.15)
    wide = on_random_model("wide", options)
    return _compare("one cell with 151,936 ids", wide, {}, 4 * tokens, repeats, 1.5) and many
