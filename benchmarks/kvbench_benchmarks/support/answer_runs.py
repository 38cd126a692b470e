"""Studies of short prompts, whose cost is that of their answers."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from .program import Json, Kvbench, rows_task, sweep_seconds
from .random_model import random_model

SAMPLING = {"temperature": 1.0, "top_p": 0.95}


def on_random_model(shape: str, options: Namespace) -> Kvbench:
    kvbench = Kvbench(str(random_model(shape)), options.threads)
    kvbench.prepare()
    return kvbench


def rows_of(lengths: Sequence[int], question: str = "Go on.") -> list[Json]:
    """One row with a context of its own for each length of answer."""
    story = "Story {} is about a miller who lived by a river, and had three sons and a cat. "
    common = {"question": question, "answer": "cat"}
    return [
        common | {"context": 4 * story.format(index), "max_new_tokens": length}
        for index, length in enumerate(lengths)
    ]


def answer(kvbench: Kvbench, rows: list[Json], config: Json) -> tuple[float, int]:
    """Returns the seconds of a study without loading the model, and its peak resident bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        task = rows_task(rows, Path(scratch, "rows.jsonl"))
        done = kvbench.run_study({"tasks": [task]} | config, folder, progress=False)
        return sweep_seconds(folder), done.peak_bytes
