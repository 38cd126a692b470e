"""Runs and times each answer of a sweep in kvpress."""

import resource
import sys
import time

import torch

from ..support.press_spec import parse_press
from ..support.process import MAXRSS_UNIT
from ..support.program import Json
from .driver import answer, load_pipeline
from .exchange import serve

WARM_UP = {"context": "One, two, three. " * 20, "question": "And then?", "answer_prefix": ""}


def sweep(inputs: Json) -> Json:
    pipeline = load_pipeline(inputs["model"], inputs["dtype"], inputs["threads"], inputs["device"])
    pipeline.model.generation_config.eos_token_id = []
    results = []
    with torch.inference_mode():
        answer(pipeline, WARM_UP, parse_press("none"), None, 2)  # counts as loading
        for press, ratio, index in inputs["answers"]:
            sample, spec = inputs["samples"][index], parse_press(press)
            began = time.perf_counter()
            prediction = answer(pipeline, sample, spec, ratio, inputs["new_tokens"])
            seconds = time.perf_counter() - began
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT
            results.append({"prediction": prediction, "seconds": seconds, "peak_bytes": peak})
            print(f"kvpress: {press} at {ratio}, sample {index}: {seconds:.1f} s", file=sys.stderr)
    return {"answers": results}


if __name__ == "__main__":
    serve(sweep)
