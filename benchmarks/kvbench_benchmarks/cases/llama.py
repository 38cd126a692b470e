"""Times plain prefill and decoding in kvbench and in llama.cpp, beside this machine's limits."""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median

from ..support import alone
from ..support.llama_environment import run_llama
from ..support.model_files import LlamaShape, model_folder
from ..support.options import declare_dtype, declare_ours_only, declare_repeats
from ..support.program import DEFAULT_MODEL, Json, Kvbench
from ..support.targets import judge, judge_speedup, spread
from .limits import Limits, measure_limits

MIN_SPEEDUPS = {"prefill": 1.4, "decode": 1.0}
MIN_SHARE_OF_PEAK = 0.7
# The allowed error of the ten best logits. A wrong conversion to GGUF is off by several units.
MOST_LOGIT_ERROR = {"float32": 0.05, "bfloat16": 0.5}
CHECKED_CHARACTERS = 1500


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--length", type=int, default=4096, help="tokens to prefill")
    parser.add_argument("--new-tokens", type=int, default=64)
    declare_repeats(parser)
    declare_dtype(parser)
    declare_ours_only(parser)


def _measure_kvbench(kvbench: Kvbench, options: Namespace) -> dict[str, list[float]]:
    sample, config = alone.plain_text(options.length, options.new_tokens)
    (cell,) = alone.bench(kvbench, sample, config, ["none"], options.repeats)
    prefill = [cell["context_tokens"] / seconds for seconds in alone.first_token_seconds(cell)]
    return {"prefill": prefill, "decode": alone.tokens_a_second(cell)}


def _judge_limits(
    ours: dict[str, list[float]], limits: Limits, shape: LlamaShape, options: Namespace
) -> bool:
    """The machine's limits are the best of many rounds, so they are compared with our best run."""
    print(f"this machine: {limits}")
    depth = options.length + options.new_tokens // 2
    read = shape.bytes_read_for_a_token(depth, options.dtype) * max(ours["decode"])
    print(f"decoding reads {read / 1e9:.1f} GB/s, {read / limits.bytes:.0%} of the bandwidth")
    flops = shape.prefill_flops(options.length) / options.length * max(ours["prefill"])
    share = flops / limits.flops
    figure = f"{flops / 1e9:.0f} GFLOP/s, {share:.0%} of the float32 peak"
    if options.dtype != "float32":
        print(f"prefill: {figure}")
        return True
    return judge("prefill", figure, f"at least {MIN_SHARE_OF_PEAK:.0%}", share >= MIN_SHARE_OF_PEAK)


def measure_llama(
    kvbench: Kvbench, folder: Path, options: Namespace, caches: tuple[str, ...] = ()
) -> list[Json]:
    """Returns llama.cpp's speeds and errors of the logits, for each setting or type of cache."""
    check = {"context": alone.prose(CHECKED_CHARACTERS)[:CHECKED_CHARACTERS], "question": ""}
    ours, _ = kvbench.generate(check | {"answer_prefix": ""}, "none", None, 1)
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text.txt")
        text.write_text(alone.prose(options.length))
        ids = json.loads(kvbench.call("tokenize", "--model", kvbench.model, "--file", text).output)
        files = {
            dtype: str(Path(scratch, f"{dtype}.gguf")) for dtype in (options.dtype, "bfloat16")
        }
        run_llama("to_gguf", {"folder": str(folder), "files": files})
        inputs = {"files": files, "ids": ids[: options.length], "logits": ours["first_logits"]}
        inputs |= {"checked_ids": ours["context_ids"] + ours["question_ids"], "caches": caches}
        inputs |= {k: getattr(options, k) for k in ("threads", "dtype", "new_tokens", "repeats")}
        return list(run_llama("llama_timing", inputs)["settings"])


def _judge_llama(ours: dict[str, list[float]], settings: list[Json], dtype: str) -> bool:
    for one in settings:
        print(
            f"llama.cpp, {one['weights']} weights, {one['cache']} cache, "
            f"flash attention {'on' if one['flash'] else 'off'}, batch {one['batch']}:\n"
            f"  prefill {spread(one['prefill'], 'tokens/s', 0)}, "
            f"decode {spread(one['decode'], 'tokens/s')}"
        )
    settings = [one for one in settings if one["weights"] == dtype]
    error, most = max(one["logit_error"] for one in settings), MOST_LOGIT_ERROR[dtype]
    met = [judge("its logits differ from ours by", f"{error:.2g}", f"under {most}", error < most)]
    for phase, least in MIN_SPEEDUPS.items():
        for cache in (dtype, "float16"):
            best = max(median(one[phase]) for one in settings if one["cache"] == cache)
            subject = f"{phase} against its best with a {cache} cache"
            met.append(judge_speedup(subject, median(ours[phase]) / best, least))
    return all(met)


def run(options: Namespace) -> bool:
    kvbench = Kvbench.prepared(options)
    folder = model_folder(options.model or DEFAULT_MODEL)
    shape = LlamaShape.read(folder)
    settings = [] if options.ours_only else measure_llama(kvbench, folder, options)
    before = measure_limits(options.threads)
    ours = _measure_kvbench(kvbench, options)
    after = measure_limits(options.threads)
    limits = Limits(max(before.flops, after.flops), max(before.bytes, after.bytes))
    print(f"{options.length} tokens, {options.new_tokens} new, {kvbench}")
    prefill, decode = spread(ours["prefill"], "tokens/s", 0), spread(ours["decode"], "tokens/s")
    print(f"kvbench: prefill {prefill}, decode {decode}")
    met = options.ours_only or _judge_llama(ours, settings, options.dtype)
    return _judge_limits(ours, limits, shape, options) and met
