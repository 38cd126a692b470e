"""Compares the learned presses with kvpress's, on random artefacts in the published layouts."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..support.program import Kvbench
from .record import declare_sample, record_cases
from .reference import check_cases

# Each case has a press with {} in place of its file argument, the name of that argument, the
# file, and whether the press takes a ratio.
CASES = (
    ("qfilter({})", "path", "qfilter", True),
    ("expected_attention_stats({})", "stats_folder", "expected_attention_stats", True),
    ("kvzap(model_type=linear,{})", "path", "kvzap", True),
    ("adakv(kvzap({}))", "path", "kvzap_mlp", True),
    ("dms(kvzap({}),threshold=0,sliding_window_size=8,decoding=true)", "path", "kvzap_mlp", False),
    ("fastkvzip({})", "path", "gates.pt", True),
    ("fastkvzip(layerwise=true,{})", "path", "gates.pt", True),
    ("duo_attention(head_compression_ratio=0.5,{})", "path", "duo_attention", False),
    ("lukv({})", "path", "curves.npy", True),
)
FITTED = ("qfilter", "expected_attention_stats", "kvzap", "duo_attention")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--ratio", type=float, default=0.5)
    parser.add_argument("--new-tokens", type=int, default=16)
    parser.add_argument(
        "--calibrated", action="store_true", help="has kvpress read what `calibrate` fits instead"
    )
    parser.set_defaults(output=None)
    declare_sample(parser, length=640)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    with tempfile.TemporaryDirectory() as folder:
        for press in FITTED if options.calibrated else ():
            machine = "--model", kvbench.model, "--threads", str(kvbench.threads)
            text = "--samples", "2", "--tokens", "512"
            kvbench.call("calibrate", press, *machine, *text, "--output", Path(folder, press))
        cases = [
            {
                "press": call.format(""),
                "own_call": call.format(f"{parameter}={str(Path(folder, file))!r}"),
                "ratio": options.ratio if takes_ratio else None,
                "protocol": "question_hidden",
                "max_new_tokens": options.new_tokens,
            }
            for call, parameter, file, takes_ratio in CASES
            if file in FITTED or not options.calibrated
        ]
        reference = record_cases(options, cases, "artefacts", folder=folder, seed=options.seed)
        own = [case | {"press": case["own_call"]} for case in reference["cases"]]
        return check_cases(kvbench, reference, own) and not reference["peer_failures"]
