"""Measures the cache bytes and resident memory of presses run alone."""

from argparse import ArgumentParser, Namespace

from ..support.program import Json, Kvbench
from ..support.targets import gibibytes, judge

NEW_TOKENS = 32


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=4096, help="for the shares of cache bytes")
    parser.add_argument("--long-length", type=int, default=7680, help="for the peaks")


def _cache_share(
    kvbench: Kvbench, sample: Json, press: str, ratio: float | None, most: float
) -> bool:
    answer, _ = kvbench.generate(sample, press, ratio, 1)
    held, full = answer["cache_bytes"], answer["full_cache_bytes"]
    subject = press + ("" if ratio is None else f" at {ratio}") + ", cache bytes"
    figure = f"{held:,} of {full:,}, {held / full:.2%}"
    return judge(subject, figure, f"at most {most:.0%}", held / full <= most)


def _payloads(plain: Json) -> dict[str, int]:
    """The bytes of the codes and factors alone, by the formulas of docs/formats.md."""
    layers, heads, tokens = len(plain["kept"]), len(plain["kept"][0]), len(plain["context_ids"])
    entries = layers * heads * tokens
    width = plain["full_cache_bytes"] // (8 * entries)
    columns = [min(4, layers - first) * heads * width for first in range(0, layers, 4)]
    return {
        "quantize(scheme=q4_0)": entries * 2 * 18 * width // 32,
        "quantize(scheme=turboquant, bits=3)": entries * (2 * 3 * width // 8 + 6),
        "xkv(rank_k=48, rank_v=72)": sum(4 * (48 + 72) * (tokens + count) for count in columns),
    }


def _near_payloads(kvbench: Kvbench, sample: Json) -> list[bool]:
    met = []
    for press, payload in _payloads(kvbench.generate(sample, "none", None, 1)[0]).items():
        held = kvbench.generate(sample, press, None, 1)[0]["cache_bytes"]
        figure = f"{held:,} against {payload:,}, {held / payload - 1:+.1%}"
        is_near = payload <= held <= 1.1 * payload
        met.append(judge(f"{press}, cache bytes against payload", figure, "at most +10%", is_near))
    return met


def _streamed_attention(kvbench: Kvbench, sample: Json) -> bool:
    observed, knorm = (
        kvbench.generate(sample, press, 0.5, NEW_TOKENS, "--ignore-eos")[1].peak_bytes
        for press in ("observed_attention", "knorm")
    )
    figure = f"{gibibytes(observed)} against {gibibytes(knorm)}, {observed / knorm - 1:+.1%}"
    subject = "observed_attention against knorm, peak resident"
    return judge(subject, figure, "under +10%", observed < 1.1 * knorm)


def _chunked_prefill(kvbench: Kvbench, sample: Json) -> bool:
    press = "lagkv_stream(prefill=chunked)"
    answer, _ = kvbench.generate(sample, press, None, NEW_TOKENS, "--ignore-eos")
    peak, final = answer["peak_cache_bytes"], answer["final_cache_bytes"]
    figure = f"{peak:,} against {final:,}, {peak / final - 1:+.1%}"
    subject = f"{press}, peak against final cache bytes"
    return judge(subject, figure, "at most +15%", peak <= 1.15 * final)


def _peak_share(kvbench: Kvbench, sample: Json, press: str, ratio: float, most: float) -> bool:
    answer, done = kvbench.generate(sample, press, ratio, NEW_TOKENS, "--ignore-eos")
    peak, full = answer["peak_cache_bytes"], answer["full_cache_bytes"]
    figure = f"{peak:,} of {full:,}, {peak / full:.2%}; {gibibytes(done.peak_bytes)} resident"
    subject = f"{press} at {ratio}, peak cache bytes"
    return judge(subject, figure, f"under {most:.0%}", peak / full < most)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    print(f"At {options.length} tokens, float32", flush=True)
    (sample,) = kvbench.ruler_samples("niah_single_2", options.length, 1)
    met = [
        _cache_share(kvbench, sample, "adakv(snapkv)", 0.75, most=0.27),
        _cache_share(kvbench, sample, "think(0.5)", None, most=0.76),
        _cache_share(kvbench, sample, "quantize(bits=4)", None, most=0.20),
        *_near_payloads(kvbench, sample),
    ]
    print(f"At {options.long_length} tokens", flush=True)
    (sample,) = kvbench.ruler_samples("niah_single_2", options.long_length, 1)
    for press in ("chunked(keydiff)", "keydiff"):
        met.append(_peak_share(kvbench, sample, press, 0.875, most=0.25))
    return all([*met, _streamed_attention(kvbench, sample), _chunked_prefill(kvbench, sample)])
