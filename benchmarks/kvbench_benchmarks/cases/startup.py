"""Times a new process up to the first token of a short prompt, in kvbench and in kvpress."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from statistics import median

from ..support.kvpress_environment import run_peer
from ..support.options import declare_dtype, declare_ours_only, declare_repeats
from ..support.program import DEFAULT_MODEL, Kvbench
from ..support.targets import judge_speedup, spread

SAMPLE = {
    "context": "The spare key is under the blue flower pot. The door is red. ",
    "question": "Where is the spare key?",
    "answer_prefix": "",
}
PRESS, RATIO = "knorm", 0.25
MIN_SPEEDUP = 5


def declare(parser: ArgumentParser) -> None:
    declare_repeats(parser)
    declare_dtype(parser)
    declare_ours_only(parser)


def _kvpress_seconds(options: Namespace) -> float:
    inputs = {"model": options.model or DEFAULT_MODEL, "sample": SAMPLE}
    inputs |= {"press": PRESS, "ratio": RATIO, "threads": options.threads, "dtype": options.dtype}
    began = time.time()
    return float(run_peer("first_token", inputs)[0]["time"]) - began


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    tools: dict[str, Callable[[], float]] = {
        "kvbench": lambda: kvbench.generate(SAMPLE, PRESS, RATIO, 1)[1].seconds
    }
    if not options.ours_only:
        tools["kvpress"] = lambda: _kvpress_seconds(options)
    for start in tools.values():
        start()  # installs, downloads, and fills the page cache
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that neither waits for the network
    seconds: dict[str, list[float]] = {name: [] for name in tools}
    for _ in range(options.repeats):
        for name, start in tools.items():
            seconds[name].append(start())
    print(f"A new process, to the first token, {kvbench}")
    for name, times in seconds.items():
        print(f"{name}: {spread(times, 's', 2)}")
    return options.ours_only or judge_speedup(
        "speed-up", median(seconds["kvpress"]) / median(seconds["kvbench"]), MIN_SPEEDUP
    )
