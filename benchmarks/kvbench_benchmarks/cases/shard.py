"""Times a shard of one context, in a study of 6,500 samples and in one of 65."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median

from ..support.options import declare_dtype, declare_repeats
from ..support.program import Json, Kvbench, read_lines, rows_task
from ..support.targets import judge, spread

SIZES = (65, 6500)
MOST_FACTOR = 1.5
# RULER's qa_2 has too few questions for the larger study, so five subtasks stand for the thirteen.
SUBTASKS = ["niah_single_2", "niah_multikey_2", "vt", "cwe", "fwe"]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=4096, help="tokens of each context")
    parser.add_argument(
        "--rows", action="store_true", help="reads the samples from a file, which each shard scans"
    )
    declare_repeats(parser)
    declare_dtype(parser)


def _task(kvbench: Kvbench, samples: int, options: Namespace, file: Path) -> Json:
    if not options.rows:
        task = {"name": "ruler", "subtasks": SUBTASKS, "context_lengths": options.length}
        return task | {"samples": samples // len(SUBTASKS)}
    (row,) = kvbench.ruler_samples(SUBTASKS[0], options.length, 1)
    columns = {key: row[key] for key in ("question", "answer_prefix", "answer")}
    rows = [columns | {"context": f"{number}. {row['context']}"} for number in range(samples)]
    return rows_task(rows, file)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    seconds: dict[int, list[float]] = {size: [] for size in SIZES}
    with tempfile.TemporaryDirectory() as scratch:
        configs = {}
        for size in SIZES:
            task = _task(kvbench, size, options, Path(scratch, f"{size}.jsonl"))
            config = {"tasks": [task | {"max_new_tokens": 8, "ignore_eos": True}]}
            configs[size] = kvbench.write_config(config, Path(scratch, str(size)))
        for _ in range(options.repeats):
            for size, file in configs.items():
                done = kvbench.call("run", "--config", file, f"--shard=1/{size}", "--fresh")
                seconds[size].append(done.seconds)
                (_,) = read_lines(Path(scratch, f"{size}/shard-1-of-{size}/predictions.jsonl"))
    print(f"A whole process that answers one context of {options.length} tokens, {kvbench}")
    for size, times in seconds.items():
        print(f"in a study of {size} samples: {spread(times, 's', 2)}")
    small, large = map(median, seconds.values())
    figure = f"{large / small:.2f} times as long"
    return judge("the larger", figure, f"at most {MOST_FACTOR}", large <= MOST_FACTOR * small)
