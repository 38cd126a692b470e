"""A script with those of kvpress's presses that need more than their class's name."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import kvpress
import torch

sys.path.append(str(Path(__file__).parents[2]))

from kvbench_benchmarks.peer.draws import Draws

critical_snapkv = kvpress.CriticalKVPress(kvpress.SnapKVPress())
adakv_keydiff = kvpress.AdaKVPress(kvpress.KeyDiffPress(), alpha_safeguard=0.5)


def _with_our_draws(kind: Any, press: str, function: str, set_aside: int = 0) -> type:
    """The class, but torch.FUNCTION gives it the numbers that the built-in press draws."""

    @dataclass
    class SameDraws(kind):  # type: ignore[misc]
        context: Path | None = None

        def score(self, module: Any, hidden_states: torch.Tensor, *others: Any) -> Any:
            assert self.context is not None
            ids = list(map(int, self.context.read_text().split()))
            draws = Draws(ids, press, set_aside)

            def draw(*shape: int, **_: Any) -> torch.Tensor:
                return draws.instead_of(function, torch.empty(shape), module.layer_idx, len(ids))

            with patch(f"torch.{function}", draw):
                return super().score(module, hidden_states, *others)

    return SameDraws


Random = _with_our_draws(kvpress.RandomPress, "random", "rand")
Leverage = _with_our_draws(kvpress.LeverageScorePress, "leverage", "randn")
Compactor = _with_our_draws(kvpress.CompactorPress, "leverage", "randn", set_aside=4)
