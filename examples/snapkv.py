"""Keeps the stretches that the last tokens attend to most, as the press snapkv does."""

import math

import torch
from torch import Tensor


def score(
    queries: Tensor,
    keys: Tensor,
    positions: Tensor,
    query_positions: Tensor,
    sink_logits: Tensor,
    window_size: int = 64,
    kernel_size: int = 5,
) -> Tensor:
    heads, tokens, width = keys.shape
    assert tokens > window_size, "the context must be longer than window_size"
    window = queries[:, :, -window_size:]  # while decoding there may be fewer
    rows = window.size(2)
    logits = (window.flatten(1, 2) @ keys.mT).div_(math.sqrt(width)).view(heads, -1, rows, tokens)
    future = positions[:, None, None, -rows:] > query_positions[-rows:, None]
    logits[..., -rows:].masked_fill_(future, -math.inf)
    weights = logits.softmax(-1)
    if sink_logits.isfinite().any():  # In gpt-oss a learned logit takes a share of each row.
        weights *= (logits.logsumexp(-1) - sink_logits[..., None]).sigmoid()[..., None]
    votes = weights.mean(2)[..., :-window_size]
    smooth = torch.avg_pool1d(votes, [kernel_size], [1], [kernel_size // 2]).mean(1)
    return torch.cat([smooth, keys.new_full([heads, window_size], math.inf)], 1)
