"""The random numbers that kvbench draws for a press, so that kvpress can be given the same."""

import math

import numpy as np
import torch

STUDY_SEED = 42  # the default of `kvbench generate`


def _hash(*fields: int | bytes | list[int]) -> int:
    """As lib/base/hash.h: FNV-1a, with each text and list preceded by its length."""
    state = 0xCBF29CE484222325
    for field in fields:
        data = (field if isinstance(field, int) else len(field)).to_bytes(8, "little")
        if not isinstance(field, int):
            data += field if isinstance(field, bytes) else np.array(field, "<i4").tobytes()
        for byte in data:
            state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


def _uniform(seed: int, count: int) -> torch.Tensor:
    """As lib/base/random.h: SplitMix64."""
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return torch.from_numpy((bits >> np.uint64(11)) * 2.0**-53)


class Draws:
    """The draws of `press`, spelled as kvbench prints it, without the last `set_aside` tokens."""

    def __init__(self, context_ids: list[int], press: str, set_aside: int = 0) -> None:
        self._context = _hash(STUDY_SEED, context_ids)
        self._press = press.encode()
        self._set_aside = set_aside

    def instead_of(
        self, function: str, like: torch.Tensor, layer: int, next_position: int
    ) -> torch.Tensor:
        """Replaces the result of torch.FUNCTION. For bernoulli, `like` holds the probabilities."""
        seed = _hash(self._context, self._press, layer, next_position - self._set_aside)
        draws = _uniform(seed, like.numel()).view(like.shape)
        match function:
            case "rand":
                return draws.to(like)
            case "randn":
                return ((2 * draws - 1 + 2.0**-53).erfinv() * math.sqrt(2)).to(like)
            case "bernoulli":
                return (draws < like).to(like)
        raise ValueError(f"no press of kvbench draws as torch.{function} does")
