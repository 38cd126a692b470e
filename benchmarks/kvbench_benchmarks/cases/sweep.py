"""Times one sweep of presses and ratios in kvbench and in kvpress, on the same samples."""

import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from ..support.kvpress_environment import run_peer
from ..support.options import declare_dtype, declare_ours_only
from ..support.press_spec import parse_press
from ..support.process import Finished
from ..support.program import DEFAULT_MODEL, Json, Kvbench, read_lines, rows_task, sweep_seconds
from ..support.targets import gibibytes, judge, judge_speedup

PRESSES = [
    *("random", "streaming_llm", "knorm", "keydiff", "snapkv", "tova", "lagkv"),
    *("observed_attention", "expected_attention", "adakv(snapkv)"),
]
MIN_SPEEDUP = 30
MAX_PEAK_BYTES = 2.5 * 2**30
EAGER = "observed_attention"  # kvpress needs the whole attention matrix for it


class Answer(NamedTuple):
    press: str
    ratio: float | None  # None if the press has no use for one
    sample: int


@dataclass(frozen=True)
class Measured:
    sweep_seconds: float
    process_seconds: float
    peak_bytes: int
    predictions: dict[Answer, str]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--subtask", default="niah_single_2", help="of RULER")
    parser.add_argument("--length", type=int, default=4096, help="tokens of a sample")
    parser.add_argument("--contexts", type=int, default=1)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--presses", nargs="+", default=PRESSES, help="none is always added")
    parser.add_argument("--ratios", nargs="*", type=float, default=[0.25, 0.5, 0.75, 0.875])
    parser.add_argument(
        "--peer-every",
        type=int,
        default=1,
        metavar="N",
        help="kvpress gives only every Nth answer of each press, and its time is scaled up",
    )
    declare_dtype(parser)
    declare_ours_only(parser)


def _uses(press: str, name: str) -> bool:
    return name in parse_press(press).names()


def samples_for(kvbench: Kvbench, options: Namespace) -> list[Json]:
    samples = kvbench.ruler_samples(options.subtask, options.length, options.contexts)
    return [sample | {"max_new_tokens": options.new_tokens} for sample in samples]


def study_config(
    samples: list[Json], presses: list[str], ratios: list[float], scratch: Path
) -> Json:
    return {
        "tasks": [rows_task(samples, scratch / "samples.jsonl")],
        "presses": [{"name": press, "label": press} for press in presses],
        "compression_ratios": ratios,
    }


def measure_kvbench(
    kvbench: Kvbench, samples: list[Json], presses: list[str], options: Namespace
) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        config = study_config(samples, presses, options.ratios, Path(scratch))
        done = kvbench.run_study(config, folder, progress=False)
        seconds, records = sweep_seconds(folder), read_lines(folder / "predictions.jsonl")
    index_of = {sample["sample_id"]: index for index, sample in enumerate(samples)}
    predictions = {
        Answer(line["label"], line["compression_ratio"], index_of[line["sample_id"]]): line[
            "prediction"
        ]
        for line in records
    }
    return Measured(seconds, done.seconds, done.peak_bytes, predictions)


def answer_in_kvpress(
    answers: list[Answer],
    samples: list[Json],
    options: Namespace,
    device: str = "cpu",
    python: Path | None = None,
) -> tuple[list[Json], Finished]:
    inputs = {"model": options.model or DEFAULT_MODEL, "samples": samples, "answers": answers}
    inputs |= {key: getattr(options, key) for key in ("threads", "dtype", "new_tokens")}
    reply, done = run_peer("sweep", inputs | {"device": device}, python)
    return reply["answers"], done


def plan_answers(options: Namespace) -> dict[Answer, float]:
    """Maps each answer to time in kvpress to the number of answers that it stands for.

    Presses that need eager attention come last, so that the others' peak memory can be read first.
    """
    weights: dict[Answer, float] = {}
    presses = ["none", *sorted(options.presses, key=lambda press: _uses(press, EAGER))]
    for number, press in enumerate(presses):
        ratios = [0.0] if press == "none" else options.ratios or [None]
        own = [Answer(press, r, index) for r in ratios for index in range(options.contexts)]
        # The presses start at different ratios, so that every ratio is timed.
        asked = own[number % min(options.peer_every, len(own)) :: options.peer_every]
        weights |= dict.fromkeys(asked, len(own) / len(asked))
    return weights


def measure_kvpress(
    samples: list[Json], options: Namespace, device: str = "cpu", python: Path | None = None
) -> tuple[Measured, Measured]:
    """Returns the figures of the whole sweep, and those without eager attention's cells."""
    weights = plan_answers(options)
    replies, done = answer_in_kvpress(list(weights), samples, options, device, python)
    results = dict(zip(weights, replies, strict=True))
    loading = done.seconds - sum(reply["seconds"] for reply in replies)

    def total(answers: list[Answer]) -> Measured:
        seconds = sum(weights[answer] * results[answer]["seconds"] for answer in answers)
        predictions = {answer: results[answer]["prediction"] for answer in answers}
        return Measured(seconds, loading + seconds, results[answers[-1]]["peak_bytes"], predictions)

    return total(list(results)), total([one for one in results if not _uses(one.press, EAGER)])


def print_table(title: str, ours: Measured, theirs: Measured) -> None:
    print(f"\n{title:32}{'kvbench':>12}{'kvpress':>12}{'ratio':>8}")
    for subject, a, b, show in (
        ("time, loading excluded", ours.sweep_seconds, theirs.sweep_seconds, "{:.1f} s".format),
        (
            "time of the whole process",
            ours.process_seconds,
            theirs.process_seconds,
            "{:.1f} s".format,
        ),
        ("peak resident memory", ours.peak_bytes, theirs.peak_bytes, gibibytes),
    ):
        print(f"  {subject:30}{show(a):>12}{show(b):>12}{b / a:>8.1f}")


def _print_agreement(ours: Measured, theirs: Measured) -> None:
    compared = [answer for answer in theirs.predictions if not _uses(answer.press, "random")]
    differing = [a for a in compared if ours.predictions[a] != theirs.predictions[a]]
    equal = len(compared) - len(differing)
    print(f"\n{equal} of {len(compared)} predictions are equal (random apart)")
    for answer in differing:
        texts = ours.predictions[answer], theirs.predictions[answer]
        same = len(commonprefix(texts))
        print(
            f"  {answer.press} at {answer.ratio}, sample {answer.sample}, after {same} characters"
        )
        for tool, text in zip(("kvbench", "kvpress"), texts, strict=True):
            print(f"    {tool} {text[same : same + 60]!r}")


def compare(options: Namespace) -> tuple[Measured, Measured | None]:
    """Measures and prints both tools, or only ours."""
    options.presses = [press for press in dict.fromkeys(options.presses) if press != "none"]
    plain_presses = [press for press in options.presses if not _uses(press, EAGER)]
    kvbench = Kvbench.prepared(options)
    samples = samples_for(kvbench, options)
    ours = measure_kvbench(kvbench, samples, options.presses, options)
    print(
        f"{options.contexts} of {options.subtask} at {options.length} tokens, "
        f"{len(ours.predictions) // options.contexts} cells, {options.new_tokens} new, {kvbench}\n"
        f"kvbench: {ours.sweep_seconds:.2f} s, {gibibytes(ours.peak_bytes)}",
        flush=True,
    )
    if options.ours_only:
        return ours, None
    theirs, theirs_plain = measure_kvpress(samples, options)
    if (asked := len(theirs.predictions)) < len(ours.predictions):
        print(f"kvpress's times are scaled up from {asked} of {len(ours.predictions)} answers")
    print_table("all presses", ours, theirs)
    if plain_presses and plain_presses != options.presses:
        ours_plain = measure_kvbench(kvbench, samples, plain_presses, options)
        print_table(f"without {EAGER}", ours_plain, theirs_plain)
    _print_agreement(ours, theirs)
    return ours, theirs


def run(options: Namespace) -> bool:
    ours, theirs = compare(options)
    fast = theirs is None or judge_speedup(
        "speed-up", theirs.sweep_seconds / ours.sweep_seconds, MIN_SPEEDUP
    )
    peak, limit = gibibytes(ours.peak_bytes), gibibytes(MAX_PEAK_BYTES)
    return judge("peak memory", peak, f"under {limit}", ours.peak_bytes < MAX_PEAK_BYTES) and fast
