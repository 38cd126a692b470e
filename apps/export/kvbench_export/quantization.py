"""Which quantised format a model's files declare. Needs no torch, like folder.py."""

import json
from dataclasses import dataclass
from typing import Any

from .errors import ModelError

# For each quant_method, the values that a key may have. None also stands for a missing key.
_IMPLEMENTED: dict[str, dict[str, tuple[object, ...]]] = {
    "fp8": {"fmt": ("e4m3", None)},
    "modelopt": {"quant_algo": ("fp8",)},
    "awq": {
        "bits": (4, None),
        "version": ("gemm", None),
        "format": ("gemm", None),
        "zero_point": (True, None),
        "backend": ("auto", "autoawq", None),
    },
    "mxfp4": {},
}
_CACHE_KEYS = ("kv_cache_quant_algo", "kv_cache_scheme")


@dataclass(frozen=True)
class Quantization:
    format: str  # "fp8", "awq" or "mxfp4"
    # The rows and columns that share a scale. For AWQ, only the columns. Empty for a whole matrix.
    block: tuple[int, ...] = ()


def parse_quantization(settings: Any, file: str) -> Quantization:
    """Reads a quantization_config, and refuses what is not implemented."""
    if not isinstance(settings, dict):
        raise ModelError(f"the quantisation settings in {file} are not a JSON object")

    def refusal(key: str, advice: str) -> ModelError:
        value = json.dumps(settings.get(key))
        return ModelError(f"{file} sets {key} to {value}, which is not supported; {advice}")

    def setting(key: str) -> Any:
        value = settings.get(key)
        return value.lower() if isinstance(value, str) else value

    method = setting("quant_method")
    if method not in list(_IMPLEMENTED):
        raise refusal("quant_method", f"it may be {', '.join(_IMPLEMENTED)}")
    for key, values in _IMPLEMENTED[method].items():
        if setting(key) not in values:
            raise refusal(key, f"it may be {json.dumps(values[0])}")
    for key in _CACHE_KEYS:
        if setting(key) not in (None, "none"):
            raise refusal(key, "to run with an unquantised cache, set it to null in a local copy")

    key, length = ("group_size", 1) if method == "awq" else ("weight_block_size", 2)
    block = [settings.get(key, 128)] if method == "awq" else settings.get(key)
    if block in (None, [-1]):
        block = []
    elif not isinstance(block, list) or len(block) != length:
        raise refusal(key, "it must be two positive integers")
    if not all(type(size) is int and size > 0 for size in block):
        raise refusal(key, "sizes must be positive integers")
    return Quantization("fp8" if method == "modelopt" else method, tuple(block))
