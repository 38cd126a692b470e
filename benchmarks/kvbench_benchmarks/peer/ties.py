"""Finds the ties and random draws in what a press does, by watching its calls of torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

TIE = 5e-7  # relative: a few units in the last place of a float32
DRAWS = {
    "bernoulli",
    "multinomial",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
}


def contrary_top(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, bool]:
    """Returns top-k indices that, among ties at the boundary, prefer those that topk leaves out.

    It also returns whether there were any such ties.
    """
    scores = (input if largest else -input).double()
    best, chosen = scores.topk(k, dim)
    if k == 0:
        return chosen, False
    cut = best.narrow(dim, k - 1, 1)
    tied = torch.isclose(scores, cut, rtol=TIE, atol=0)
    left_out = torch.ones_like(tied).scatter(dim, chosen, False)
    rank = torch.where(tied, left_out.long(), torch.where(scores > cut, 2, -1))
    contrary = rank.topk(k, dim).indices
    order = scores.gather(dim, contrary).argsort(dim=dim, descending=True)
    return contrary.gather(dim, order), bool((tied & left_out).any())


class Watch(TorchFunctionMode):
    """Calls `on_tie` for each tie at a top-k boundary, and with `contrary` breaks it the other way.

    `draw`, if given, replaces torch's random draws. It gets the function's name and its result,
    or for bernoulli its probabilities.
    """

    def __init__(
        self,
        on_tie: Callable[[], None],
        contrary: bool,
        draw: Callable[[str, torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.drew = False
        self._on_tie = on_tie
        self._contrary = contrary
        self._draw = draw

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        if name in DRAWS and self._draw:
            return self._draw(name, args[0] if name == "bernoulli" else result)
        self.drew |= name in DRAWS
        if name == "topk":
            indices, tied = contrary_top(*args, **kwargs)
            if tied:
                self._on_tie()
            if tied and self._contrary:
                result.indices.copy_(indices)
        return result
