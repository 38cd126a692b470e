"""Reports the time at which kvpress has its first token, so that its slow exit does not count."""

import time

import torch

from ..support.press_spec import parse_press
from ..support.program import Json
from .driver import answer, load_pipeline
from .exchange import serve


def first_token(inputs: Json) -> Json:
    pipeline = load_pipeline(inputs["model"], inputs["dtype"], inputs["threads"])
    with torch.inference_mode():
        answer(pipeline, inputs["sample"], parse_press(inputs["press"]), inputs["ratio"], 1)
    return {"time": time.time()}


if __name__ == "__main__":
    serve(first_token)
