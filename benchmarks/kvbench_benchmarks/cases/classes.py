"""Runs kvpress's own scorer classes as scripts, and compares them with the built-in presses."""

import math
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kvbench_launcher.system import ROOT

from ..support.program import Json, Kvbench, read_lines, rows_task
from ..support.targets import judge
from .reference import read_reference

INSTANCES = ROOT / "benchmarks/kvbench_benchmarks/peer/instances.py"
RATIOS = (0.25, 0.5, 0.75)
MOST_SWAPS = 2  # Rounding may swap two nearly equal scores at the cut, as `reference` allows.
# The built-in press, and the arguments of the script that must keep the same entries.
PLAIN = {
    "knorm": "entry=KnormPress",
    "keydiff": "entry=KeyDiffPress",
    "streaming_llm": "entry=StreamingLLMPress",
    "snapkv": "entry=SnapKVPress",
    "snapkv(window_size=32,kernel_size=7)": "entry=SnapKVPress,window_size=32,kernel_size=7",
    "tova": "entry=TOVAPress",
    "expected_attention": "entry=ExpectedAttentionPress",
    "cap": "entry=CapPress",
    "lagkv(lag_size=64)": "entry=LagKVPress,lag_size=64",
    "lagkv(lag_size=64,cross_scoring=true)": "entry=LagKVPress,lag_size=64,cross_scoring=true",
    "cur": "entry=CURPress",
    "non_causal_attention": "entry=NonCausalAttnPress",
    "compactor(blending=0)": "entry=CompactorPress,blending=0",
}
DRAWING = {"random": "Random", "leverage": "Leverage", "compactor": "Compactor"}


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="recorded outputs, whose sample is used")


def _pairs(context_ids: Path) -> dict[str, str]:
    ours = f"script(path='{INSTANCES}',entry="
    pairs = {press: f"script(path=kvpress,{arguments})" for press, arguments in PLAIN.items()}
    pairs["criticalkv(snapkv)"] = ours + "critical_snapkv)"
    pairs |= {press: f"{ours}{name},context='{context_ids}')" for press, name in DRAWING.items()}
    pairs |= {f"adakv({press})": f"adakv({script})" for press, script in pairs.items()}
    # These two select in their own `compress`, so they are no scorers for adakv.
    pairs["pyramidkv"] = "script(path=kvpress,entry=PyramidKVPress)"
    pairs["adakv(keydiff,alpha_safeguard=0.5)"] = ours + "adakv_keydiff)"
    return pairs


def _moved_entries(kvbench: Kvbench, sample: Json, presses: tuple[str, str], ratio: float) -> int:
    one, other = (kvbench.generate(sample, press, ratio, 1)[0]["kept"] for press in presses)
    heads = zip(*([head for layer in kept for head in layer] for kept in (one, other)), strict=True)
    return math.ceil(sum(len(set(ours) ^ set(theirs)) for ours, theirs in heads) / 2)


def run(options: Namespace) -> bool:
    reference = read_reference(options.file)
    kvbench = Kvbench.prepared(options, reference["model"])
    sample = {key: reference[key] for key in ("context", "question", "answer_prefix")}
    with tempfile.TemporaryDirectory() as scratch:
        folder, context_ids = Path(scratch, "study"), Path(scratch, "context.txt")
        context_ids.write_text(" ".join(map(str, reference["context_ids"])))
        pairs = _pairs(context_ids)
        presses = [{"name": x, "label": f"class {press}"} for press, x in pairs.items()]
        presses += [{"name": press, "label": press} for press in pairs]
        task = rows_task([sample | {"answer": "-", "max_new_tokens": 1}], Path(scratch, "a.jsonl"))
        kvbench.run_study(
            {"tasks": [task], "presses": presses, "compression_ratios": RATIOS}, folder
        )
        lines = read_lines(folder / "predictions.jsonl")
        kept = {(line["label"], line["compression_ratio"]): line["kept_hash"] for line in lines}
        swaps: list[int] = []  # of each cell that differs
        for press, script in pairs.items():
            differing = [x for x in RATIOS if kept[press, x] != kept[f"class {press}", x]]
            moved = {x: _moved_entries(kvbench, sample, (press, script), x) for x in differing}
            swaps += moved.values()
            notes = ", ".join(f"{count} swapped at ratio {x}" for x, count in moved.items())
            print(f"{press}: {notes or 'the same'}", flush=True)
    cells = len(pairs) * len(RATIOS)
    print(f"{cells - len(swaps)} of {cells} cells keep exactly the same entries")
    most = max(swaps, default=0)
    return judge(
        "entries swapped in a cell", f"at most {most}", str(MOST_SWAPS), most <= MOST_SWAPS
    )
