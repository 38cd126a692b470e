"""Records what kvpress keeps and answers, as a file for `reference`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..support.kvpress_environment import run_peer
from ..support.press_spec import parse_press
from ..support.program import DEFAULT_MODEL, Json, Kvbench
from .reference import case_name


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--presses", nargs="+", required=True)
    parser.add_argument(
        "--ratios", nargs="+", type=float, default=[None], help="omit if the presses set their own"
    )
    protocols = ["question_hidden", "question_visible"]
    parser.add_argument("--protocol", choices=protocols, default=protocols[0])
    parser.add_argument("--new-tokens", type=int, default=16)
    declare_sample(parser, length=1024)


def declare_sample(parser: ArgumentParser, length: int) -> None:
    generated = parser.add_argument_group("a RULER sample")
    generated.add_argument("--subtask", default="niah_multikey_1")
    generated.add_argument("--length", type=int, default=length)
    generated.add_argument("--seed", type=int, default=42)
    own = parser.add_argument_group("or a sample of your own")
    own.add_argument("--context-file", type=Path, help="in UTF-8")
    own.add_argument("--question", default="")
    own.add_argument("--answer-prefix", default="")


def _sample(options: Namespace) -> Json:
    if options.context_file:
        context = options.context_file.read_text(encoding="utf-8-sig")
        return {
            "context": context,
            "question": options.question,
            "answer_prefix": options.answer_prefix,
        }
    kvbench = Kvbench.prepared(options)
    (row,) = kvbench.ruler_samples(options.subtask, options.length, 1, options.seed)
    return {key: row[key] for key in ("context", "question", "answer_prefix")}


def record_cases(options: Namespace, cases: list[Json], peer: str = "record", **more: Any) -> Json:
    """Runs the cases in kvpress and returns the recording, which also goes to --output if set."""
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
    inputs = {"model": options.model or DEFAULT_MODEL, "threads": options.threads}
    reference, _ = run_peer(peer, inputs | more | {"sample": _sample(options), "cases": cases})
    for failure in reference["peer_failures"]:
        print(f"not recorded: {case_name(failure)}: {failure['error']}")
    if options.output:
        options.output.write_text(json.dumps(reference, separators=(",", ":")) + "\n")
        print(f"{options.output}: {len(reference['cases'])} cases")
    return reference


def run(options: Namespace) -> bool:
    shared = {"protocol": options.protocol, "max_new_tokens": options.new_tokens}
    cases = [
        {"press": press, "ratio": ratio, **shared}
        for press in options.presses
        for ratio in ([0.0] if parse_press(press).name == "none" else options.ratios)
    ]
    return not record_cases(options, cases)["peer_failures"]
