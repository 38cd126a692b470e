"""Times decoding alone with coded caches and a sparse reader, and llama.cpp with its own codes."""

from argparse import ArgumentParser, Namespace
from statistics import median

from ..support import alone
from ..support.model_files import model_folder
from ..support.options import declare_ours_only, declare_repeats
from ..support.program import DEFAULT_MODEL, Kvbench
from ..support.targets import judge, spread
from .llama import measure_llama

PRESSES = ["quantize(scheme=q8_0)", "quantize(scheme=q4_0)", "quest"]
LLAMA_CACHES = ("float32", "float16", "q8_0", "q4_0")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=7680, help="tokens to prefill")
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--presses", nargs="+", default=PRESSES)
    parser.add_argument("--ratio", type=float, default=0.875, help="for presses that take a budget")
    parser.set_defaults(dtype="float32")
    declare_repeats(parser)
    declare_ours_only(parser)


def _print_llama(kvbench: Kvbench, options: Namespace) -> None:
    folder = model_folder(options.model or DEFAULT_MODEL)
    for one in measure_llama(kvbench, folder, options, LLAMA_CACHES):
        print(f"llama.cpp with a {one['cache']} cache: {spread(one['decode'], 'tokens/s')}")


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    sample, config = alone.plain_text(options.length, options.new_tokens)
    config |= {"presses": options.presses, "compression_ratios": [options.ratio]}
    cells = alone.bench(kvbench, sample, config, [], options.repeats)
    rates = {cell["cell_id"]: alone.tokens_a_second(cell) for cell in cells}
    full = rates.pop("none")
    print(f"{options.length} tokens, {options.new_tokens} new, {kvbench}")
    print(f"none: {spread(full, 'tokens/s')}")
    met = [
        judge(name, spread(own, "tokens/s"), f"over {median(full):.1f}", median(own) > median(full))
        for name, own in rates.items()
    ]
    if not options.ours_only:
        _print_llama(kvbench, options)
    return all(met)
