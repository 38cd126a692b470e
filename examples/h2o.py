"""Keeps the newest tokens and those with the most attention so far, as the press h2o does."""

import torch
from torch import Tensor


def best(sums: Tensor, budget: int, recent_share: float) -> Tensor:
    scores = sums.sum(2)
    scores[:, scores.size(1) - int(budget * recent_share) :] = torch.inf
    return scores.argsort(descending=True, stable=True)[:, :budget]


def select(column_sums: Tensor, budget: int, recent_share: float = 0.5) -> Tensor:
    return best(column_sums.mT, budget, recent_share)


def initial_state(column_sums: Tensor) -> Tensor:
    return column_sums.mT  # [heads, tokens, query heads of the group]


def evict(
    state: Tensor, weights: Tensor, budget: int, recent_share: float = 0.5
) -> tuple[Tensor, Tensor]:
    state += weights.mT
    return best(state, budget, recent_share), state
