"""Writes results folders in the documented format, without the code under test."""

import itertools
import json
import random

# Each text, and how a person should see it.
HOSTILE = {
    "<script>console.error(1)</script>": "<script>console.error(1)</script>",
    "</text></svg><img src=x>": "</text></svg><img src=x>",
    "_a_ & 5% $x^2$ #1 &amp;": "_a_ & 5% $x^2$ #1 &amp;",
    r"a|b \| \end{table} ~": r"a|b \| \end{table} ~",
    "\"q\", 'r' `s` --t": "\"q\", 'r' `s` --t",
    "[x](y) *z* ![i](j)": "[x](y) *z* ![i](j)",
    "=SUM(1)": "=SUM(1)",
    "two\nlines\x1b[0m": r"two\nlines\u001b[0m",
    "caf\udce9 é 中": "caf\ufffd é 中",  # the byte E9 alone
}
FULL_BYTES = 46080  # of a token
LAYERS, HEADS = 30, 3


def write_run(
    folder,
    fragility,
    ratios=(0.5,),
    lengths=(1024,),
    protocols=("question_hidden",),
    subtasks=("niah_single_1", "niah_multikey_1"),
    samples=20,
    model="a/model",
    wrong="I do not know.",
    complete=True,
):
    """A press of fragility f at ratio r loses about f * r of the answers that none has."""
    cells = [("none", 0), ("no_context", None), *itertools.product(fragility, ratios)]
    lines = []
    for subtask, length, protocol, sample, (press, ratio) in itertools.product(
        subtasks, lengths, protocols, range(samples), cells
    ):
        name = f"{subtask}/{length}/{sample}"
        evicted = 0.99 if ratio is None else ratio
        risk = fragility.get(press, 1) * evicted * (0.5 if protocol == "question_visible" else 1)
        draws = random.Random(ascii([name, press]))
        right = sample % 10 > 0 and draws.random() >= risk
        spread = min(evicted, 1 - evicted) if press.startswith("adakv") else 0
        heads = random.Random(0)
        shares = [1 - evicted + heads.uniform(-spread, spread) for _ in range(LAYERS * HEADS)]
        metrics = {"depth": sample % 5 * 25, "kl": risk * draws.random(), "cache_heads": HEADS}
        line = {
            "format_version": 1,
            "model": model,
            "task": "ruler",
            "subtask": subtask,
            "variant": "kvpress",
            "context_length": length,
            "protocol": protocol,
            "cell_id": f"{press}@{ratio}",
            "press": press,
            "compression_ratio": ratio,
            "metric": "string_match",
            "sample_id": name,
            "status": "ok",
            "prediction": "42" if right else wrong,
            "answers": ["42"],
            "score": 100 * right,
            "measured_ratio": evicted,
            "cache_bytes": round((1 - evicted) * length * FULL_BYTES),
            "metrics": metrics | {"kept_share": shares},
        }
        lines.append(json.dumps(line, ensure_ascii=False) + "\n")
    folder.mkdir(exist_ok=True)
    (folder / "predictions.jsonl").write_bytes("".join(lines).encode(errors="surrogateescape"))
    summary = {"format_version": 1, "complete": complete, "cells": []}
    (folder / "results.json").write_text(json.dumps(summary))
    return folder


def write_dialogues(folder, fragility, budgets=(0.5, 0.25), samples=40):
    """Five turns under byte budgets, in which a press loses more with every turn."""
    cells = [("none", None), *itertools.product(fragility, budgets)]
    lines = []
    for sample, turn, (press, budget) in itertools.product(range(samples), range(5), cells):
        share = budget or 1
        risk = fragility.get(press, 0) * (1 - share) * (0.6 + 0.15 * turn)
        line = {
            "format_version": 1,
            "model": "a/model",
            "task": "chat",
            "subtask": "chat",
            "protocol": "question_hidden",
            "cell_id": f"{press}@{budget}bytes" if budget else press,
            "press": press,
            "byte_budget": budget,
            "metric": "string_match",
            "sample_id": f"chat/{sample}",
            "turn": turn,
            "status": "ok",
            "score": 100 * (random.Random(ascii([sample, turn, press])).random() >= risk),
            "measured_ratio": 1 - share,
            "cache_bytes": round(share * 1024 * FULL_BYTES),
            "full_cache_bytes": 1024 * FULL_BYTES,
        }
        lines.append(json.dumps(line) + "\n")
    (folder / "predictions.jsonl").write_text("".join(lines))
    summary = {"format_version": 1, "complete": True, "cells": []}
    (folder / "results.json").write_text(json.dumps(summary))
    return folder
