"""Compares logits with transformers' and kept sets with kvpress's, for each architecture."""

import json
from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path

from kvbench_launcher.system import ROOT, SetupError

from ..support.kvpress_environment import run_peer
from ..support.program import Json, Kvbench
from ..support.targets import judge
from ..support.tiny_models import declare_tiny, tiny_models

# The tiny models' windows end within 90 tokens, and LongRoPE switches at 120 or 140. The short
# context passes the switch while decoding, and the long one in its prefill.
CONTEXT_CHARACTERS = (200, 900)
NEW_TOKENS = 80
RATIOS = (0.25, 0.75)
TOLERANCE = 1e-4
# kvpress fails on the other families, or scores them on wrong queries. The tests compare those with
# transformers alone.
PEER_FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "phi3", "gemma3", "gemma3_text")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--presses", nargs="+", default=["snapkv(window_size=16)", "expected_attention"]
    )
    parser.add_argument("--offset", type=int, default=20_000, help="of the contexts in Walden")
    declare_tiny(parser)


def _own_cases(folder: Path, options: Namespace) -> list[Json]:
    kvbench = Kvbench(f"{folder}.pt", options.threads)
    prose = (ROOT / "datasets/prose/thoreau_walden.txt").read_text("utf-8")[options.offset :]
    cells = [("none", 0.0), *product(options.presses, RATIOS)]
    cases = []
    for (press, ratio), characters in product(cells, CONTEXT_CHARACTERS):
        sample = {"context": prose[:characters], "question": "Why?", "answer_prefix": ""}
        new_tokens = NEW_TOKENS if press == "none" else 1
        answer, _ = kvbench.generate(sample, press, ratio, new_tokens, "--ignore-eos")
        cases.append(answer | {"model": str(folder), "press": press, "ratio": ratio})
    return cases


def _judge_logits(subject: str, pairs: list[tuple[Json, Json]]) -> bool:
    errors = [
        abs(logit - reply[step][token])
        for case, reply in pairs
        for step in ("first_logits", "last_logits")
        for token, logit in case[step]
    ]
    met = all(error <= TOLERANCE for error in errors)
    return judge(subject, f"logits differ by {max(errors):.1e}", f"{TOLERANCE:.0e}", met)


def _judge_kept(subject: str, pairs: list[tuple[Json, Json]]) -> bool:
    heads = [
        own == peer
        for case, reply in pairs
        for layers in zip(case["kept"], reply["kept"], strict=True)
        for own, peer in zip(*layers, strict=True)
    ]
    return judge(subject, f"{sum(heads)} of {len(heads)} kept sets equal", "all", all(heads))


def run(options: Namespace) -> bool:
    folders = [
        folder
        for folder in tiny_models(options)
        if json.loads((folder / "config.json").read_text())["model_type"] in PEER_FAMILIES
    ]
    if not folders:
        raise SetupError(f"kvpress supports no tiny model that matches {options.tiny}")
    cases = [case for folder in folders for case in _own_cases(folder, options)]
    reply, _ = run_peer("architectures", {"threads": options.threads, "cases": cases})
    groups: dict[tuple[str, str], list[tuple[Json, Json]]] = {}
    for pair in zip(cases, reply["cases"], strict=True):
        groups.setdefault((Path(pair[0]["model"]).name, pair[0]["press"]), []).append(pair)
    met = []
    for (model, press), pairs in groups.items():
        lengths = dict.fromkeys(str(case["context_tokens"]) for case, _ in pairs)
        subject = f"{model}, {press}, {' and '.join(lengths)} tokens"
        if lack := pairs[0][1].get("unsupported"):
            print(f"{subject}: not compared, since {lack}")
        else:
            met.append((_judge_logits if press == "none" else _judge_kept)(subject, pairs))
    return all(met)
