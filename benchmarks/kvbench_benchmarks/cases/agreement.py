"""Runs kvpress's catalogue in kvpress and in kvbench, on a fresh sample, and compares them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kvbench_launcher.system import SetupError

from ..support.program import Json, Kvbench
from .record import declare_sample, record_cases
from .reference import check_cases

WITH_RATIO = (
    "streaming_llm",
    "knorm",
    "keydiff",
    "snapkv",
    "tova",
    "observed_attention",
    "expected_attention",
    "lagkv(lag_size=64,cross_scoring=true)",
    "cap",
    "cur",
    "non_causal_attention",
    "pyramidkv(window_size=32,beta=4)",
    "adakv(snapkv)",
    "criticalkv(snapkv)",
    "critical_adakv(expected_attention(use_vnorm=false))",
    "chunkkv(snapkv)",
    "entropy_gated_chunkkv(keydiff,chunk_length=14)",
    "chunk(keydiff,chunk_length=256)",
    "block(keydiff)",
    "key_rerotation(snapkv)",
    "merging(keydiff,similarity_threshold=0.5,merge_fraction=0.75)",
    "composed(presses=[snapkv,think(key_channel_compression_ratio=0.5)])",
    "kvzip(chunk_size=256)",
    "kvzip(layerwise=true,kvzip_plus_normalization=true)",
    "kvcompose",
    "prefill_decoding(snapkv,decoding(keydiff,compression_interval=4,target_size=256))",
)
WITH_OWN_RATIO = (
    "none",
    "think(key_channel_compression_ratio=0.5)",
    "simlayerkv(lazy_threshold=0.5,n_recent=128)",
    "dms(keydiff,threshold=-0.75,sliding_window_size=64)",
    "dms(knorm,threshold=-16,sliding_window_size=16,decoding=true)",
    "decoding(keydiff,compression_interval=3,target_size=320)",
    "ratio_decoding(keydiff,compression_interval=4,target_compression_ratio=0.5)",
)
READING_THE_QUESTION = ("finch", "finch(chunk_length=256,rerotate_keys=false)")
# These must be spelled as kvbench prints them, since that text seeds their random draws.
DRAWING = ("random", "leverage", "cur(use_random_leverage=true)")
CAM = "cam(keydiff,compression_interval=4,target_size=320)"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--ratio", type=float, default=0.5)
    parser.add_argument("--new-tokens", type=int, default=16)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="presses with TEXT")
    parser.add_argument("--output", type=Path, help="keeps kvpress's outputs, for `reference`")
    declare_sample(parser, length=640)


def _catalogue(ratio: float, layers: int) -> list[Json]:
    by_layer = ",".join(str((1 + layer % 4) / 5) for layer in range(layers))
    own_ratio = (*WITH_OWN_RATIO, f"per_layer(keydiff,compression_ratios=[{by_layer}])")
    cases: list[Json] = [{"press": press} for press in WITH_RATIO]
    cases += [{"press": press, "ratio": None} for press in own_ratio]
    cases += [{"press": press, "protocol": "question_visible"} for press in READING_THE_QUESTION]
    cases += [{"press": press, "same_draws": {"press": press}} for press in DRAWING]
    cases += [
        {"press": "compactor", "same_draws": {"press": "leverage", "set_aside": 4}},
        {"press": CAM, "ratio": None, "same_draws": {"press": CAM}},
        {"press": "kvcompose(structured=false)", "note": "kvpress keeps the context's second copy"},
    ]
    return [{"ratio": ratio, "protocol": "question_hidden"} | case for case in cases]


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    probe, _ = kvbench.generate({"context": "A", "question": "", "answer_prefix": ""}, "none", 0, 1)
    cases = [
        case | {"max_new_tokens": options.new_tokens}
        for case in _catalogue(options.ratio, layers=len(probe["kept"]))
        if any(text in case["press"] for text in options.only)
    ]
    if not cases:
        raise SetupError(f"no press of the catalogue has {' or '.join(options.only)} in its call")
    reference = record_cases(options, cases)
    return check_cases(kvbench, reference, reference["cases"]) and not reference["peer_failures"]
