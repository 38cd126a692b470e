"""Times decoding on a compressed long context and on an uncompressed one of the same size."""

from argparse import ArgumentParser, Namespace
from statistics import median

from kvbench_launcher.system import say

from ..support import alone
from ..support.options import declare_dtype, declare_repeats
from ..support.program import Kvbench
from ..support.targets import judge, spread

PRESSES = ["knorm", "adakv(snapkv)", "layer_budget(snapkv)"]
MOST_SLOWDOWN = 0.1


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=7680, help="tokens of the long context")
    parser.add_argument("--ratio", type=float, default=0.875)
    parser.add_argument("--presses", nargs="+", default=PRESSES, help="as in a cell's id")
    parser.add_argument("--new-tokens", type=int, default=128)
    declare_repeats(parser)
    declare_dtype(parser)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    kept = int(options.length * (1 - options.ratio))

    def rate(press: str, tokens: int) -> float:
        sample, config = alone.plain_text(tokens, options.new_tokens)
        config |= {"presses": [press], "compression_ratios": [options.ratio]}
        name = press if press == "none" else f"{press}@{options.ratio}"
        return alone.tokens_a_second(alone.bench(kvbench, sample, config, [name])[0])[0]

    plain: list[float] = []
    pressed: dict[str, list[float]] = {press: [] for press in options.presses}
    # The runs alternate, so that a slow period of the machine affects both sides.
    for repeat in range(options.repeats):
        for press, rates in pressed.items():
            say(f"round {repeat + 1} of {options.repeats}: {press}")
            rates.append(rate(press, options.length))
            plain.append(rate("none", kept))

    print(f"{options.length} tokens at ratio {options.ratio}, {kvbench}")
    print(f"none at {kept} tokens: {spread(plain, 'tokens/s')}")
    met = []
    for press, rates in pressed.items():
        slowdown = median(plain) / median(rates) - 1
        figure = f"{spread(rates, 'tokens/s')}, {slowdown:+.1%} time a token"
        met.append(judge(press, figure, f"at most +{MOST_SLOWDOWN:.0%}", slowdown <= MOST_SLOWDOWN))
    return all(met)
