"""Gives a kvpress press the cell's budget as its `compression_ratio`, once it asks for that."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .layer import Layer


def base_named(press: Any, name: str) -> Any:
    """The class of kvpress by that name that the press derives from, or None."""
    kinds = (x for x in type(press).__mro__ if x.__module__.startswith("kvpress."))
    return next((kind for kind in kinds if kind.__name__ == name), None)


def _ratio_for(layer: Layer) -> float:
    """The ratio at which kvpress, which truncates, keeps exactly the cell's budget."""
    ratio: float = layer.value("ratio")
    tokens = layer.shape[1]
    while int(tokens * (1 - ratio)) == min(layer.value("budget"), tokens) - 1 > 0:
        ratio = max(0.0, math.nextafter(ratio - 2**-53, 0))
    return ratio


def _family(press: Any) -> list[Any]:
    """The press and those inside it, as far as they have a ratio."""
    found = [press] if hasattr(press, "compression_ratio") else []
    for member in found:
        inner = (x for x in getattr(member, "__dict__", {}).values() if base_named(x, "BasePress"))
        found += [x for x in inner if not any(x is other for other in found)]
    return found


class Instances:
    """One instance serves all budgets, and scores once for them all, until it reads its ratio.

    From then on each budget has a copy of its own, as in kvpress. The budgets' calls are
    interleaved, and a press may carry what it has found from one layer to the next.
    """

    def __init__(self, press: Any) -> None:
        self._press = press
        self._by_budget: dict[str, Any] = {}
        self._unasked: Layer | None = None  # the present call, until the ratio has been read
        self._watchers: dict[type, type] = {}

    def _watcher(self, kind: Any) -> type:
        """A subclass that sets the ratio just before it is first read."""

        def read(member: Any, name: str) -> Any:
            if name == "compression_ratio" and self._unasked is not None:
                layer, self._unasked = self._unasked, None
                self._by_budget[layer.value("cell")] = self._press
                self._press.compression_ratio = _ratio_for(layer)
            return kind.__getattribute__(member, name)

        if kind not in self._watchers:
            members = {"__getattribute__": read, "__module__": kind.__module__, "__slots__": ()}
            self._watchers[kind] = type(kind)(kind.__name__, (kind,), members)
        return self._watchers[kind]

    @contextmanager
    def for_call(self, layer: Layer) -> Iterator[Any]:
        if self._by_budget:
            cell = layer.value("cell")
            if cell not in self._by_budget:
                self._by_budget[cell] = copy.deepcopy(self._press)
            self._by_budget[cell].compression_ratio = _ratio_for(layer)
            yield self._by_budget[cell]
            return
        family = [(member, type(member)) for member in _family(self._press)]
        for member, kind in family:
            object.__setattr__(member, "__class__", self._watcher(kind))
        self._unasked = layer
        try:
            yield self._press
        finally:
            self._unasked = None
            for member, kind in family:
                object.__setattr__(member, "__class__", kind)
