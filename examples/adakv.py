"""Shares a layer's budget among its heads by their scores, as the press adakv does.

It has no function `score`, so it wraps a press: script(path=adakv.py, press=snapkv).
"""

import torch
from torch import Tensor


def best(scores: Tensor, count: int) -> Tensor:
    return scores.argsort(descending=True, stable=True)[..., :count]


def select(scores: Tensor, budget: int, alpha_safeguard: float = 0.2) -> Tensor:
    guaranteed = best(scores, max(1, int(budget * alpha_safeguard)))
    contest = scores.scatter(1, guaranteed, torch.inf).flatten()
    kept = torch.zeros_like(contest, dtype=torch.bool)
    kept[best(contest, len(scores) * budget)] = True
    return kept.view_as(scores)
