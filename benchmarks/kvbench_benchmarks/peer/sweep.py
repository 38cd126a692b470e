"""Runs and times each cell of a sweep in kvpress."""

import resource
import sys
import time

import torch

from ..press_spec import parse_press
from ..process import MAXRSS_UNIT
from ..program import Json
from .driver import answer, load_pipeline, serve

WARM_UP = {"context": "One, two, three. " * 20, "question": "And then?", "answer_prefix": ""}


def sweep(request: Json) -> Json:
    pipeline = load_pipeline(
        request["model"], request["dtype"], request["threads"], request["device"]
    )
    pipeline.model.generation_config.eos_token_id = []
    results = []
    with torch.inference_mode():
        answer(pipeline, WARM_UP, parse_press("none"), None, 2)  # counts as loading
        for press, ratio in request["cells"]:
            cell = parse_press(press), ratio, request["new_tokens"]
            began = time.perf_counter()
            predictions = [answer(pipeline, sample, *cell) for sample in request["samples"]]
            seconds = time.perf_counter() - began
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT
            results.append({"predictions": predictions, "seconds": seconds, "peak_bytes": peak})
            print(f"kvpress: {press} at {ratio}: {seconds:.1f} s", file=sys.stderr)
    return {"cells": results}


if __name__ == "__main__":
    serve(sweep)
