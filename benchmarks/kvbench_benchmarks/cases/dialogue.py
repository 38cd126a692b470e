"""Times the standard sweep on a dialogue, beside one run for each of its turns."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..support.options import declare_dtype
from ..support.program import Json, Kvbench, read_lines, sweep_seconds
from ..support.targets import judge
from .sweep import PRESSES, study_config

MOST_SHARE = 1 / 3


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=4096, help="tokens of the context")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--new-tokens", type=int, default=8, help="of each answer")
    parser.add_argument("--presses", nargs="+", default=PRESSES, help="none is always added")
    parser.add_argument("--ratios", nargs="*", type=float, default=[0.25, 0.5, 0.75, 0.875])
    parser.add_argument(
        "--without-history",
        action="store_true",
        help="each separate run has only its own question, so it does less and answers otherwise",
    )
    declare_dtype(parser)


def _time(kvbench: Kvbench, row: Json, options: Namespace) -> tuple[float, int]:
    """Returns the seconds of a run on one row, without loading the model, and its answers."""
    with tempfile.TemporaryDirectory() as scratch:
        config = study_config([row], options.presses, options.ratios, Path(scratch))
        folder = Path(scratch, "study")
        kvbench.run_study(config, folder, progress=False)
        return sweep_seconds(folder), len(read_lines(folder / "predictions.jsonl"))


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    (sample,) = kvbench.ruler_samples("niah_single_2", options.length, 1)
    turns = [
        {"question": f"\nWhat is digit {turn + 1} of the special magic number?", "answer": "7"}
        for turn in range(options.turns)
    ]
    context = {"context": sample["context"], "max_new_tokens": options.new_tokens}
    together, answers = _time(kvbench, context | {"turns": turns}, options)
    print(f"{answers} answers in {options.turns} turns, {options.length} tokens, {kvbench}")
    print(f"as a dialogue: {together:.1f} s", flush=True)
    apart = 0.0
    for index, turn in enumerate(turns):
        # A turn with a reply and no answer is part of the prompt, and has no record.
        history = [
            {"question": earlier["question"], "reply": earlier["answer"], "max_new_tokens": 1}
            for earlier in ([] if options.without_history else turns[:index])
        ]
        apart += _time(kvbench, context | {"turns": [*history, turn]}, options)[0]
    print(f"as {options.turns} runs: {apart:.1f} s")
    share = together / apart
    return judge("share of the time", f"{share:.2f}", "at most a third", share <= MOST_SHARE)
