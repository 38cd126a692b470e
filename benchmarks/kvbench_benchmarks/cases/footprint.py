"""Measures the resident memory of every press on a long context, to show that none is quadratic."""

import json
from argparse import ArgumentParser, Namespace

from ..support.program import Kvbench
from ..support.random_model import random_model
from ..support.targets import judge

# These presses work in chunks by default. Their worst case is one chunk for the whole context.
UNTILED = ("non_causal_attention(chunk_size={0})", "kvzip(chunk_size={0})")
# These forms take another path than the examples of their presses do.
VARIANTS = ("chunked(snapkv)", "defensivekv(scope=model)", "triattention(scope=layer)")
PER_LAYER = "per_layer(keydiff, [0.25, 0.75])"  # for the random model's two layers


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=32768)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="presses with TEXT")


def _presses(kvbench: Kvbench, length: int) -> list[str]:
    """Returns each press's example, except those that read a file made for another model."""
    entries = json.loads(kvbench.call("presses", "--json").output)
    examples = {entry["name"]: entry["example"] for entry in entries} | {"per_layer": PER_LAYER}
    untiled = [press.format(length) for press in UNTILED]
    return [*(press for press in examples.values() if "/" not in press), *untiled, *VARIANTS]


def run(options: Namespace) -> bool:
    kvbench = Kvbench(str(random_model("tiny")), options.threads)
    kvbench.prepare()
    (sample,) = kvbench.ruler_samples("niah_single_2", options.length, 1)

    def peak(press: str) -> int:
        flags = "--ignore-eos", "--protocol", "question_visible"
        return kvbench.generate(sample, press, 0.5, 8, *flags)[1].peak_bytes

    base = peak("none")
    # The limit is one byte per pair of tokens: a quarter of one head's float32 attention matrix.
    most = options.length**2
    print(f"A random model at {options.length} tokens; none takes {base >> 20} MiB", flush=True)
    met = []
    for press in _presses(kvbench, options.length):
        if any(text in press for text in options.only):
            more = peak(press) - base
            met.append(judge(press, f"{more >> 20:+} MiB", f"under {most >> 20}", more < most))
    return bool(met) and all(met)
