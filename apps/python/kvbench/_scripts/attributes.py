"""Keeps a class from carrying a value from one budget or sample to another in an attribute.

One instance serves them all and their calls are interleaved, so such a value would silently make
a cell depend on the others. An attribute that is assigned only once is a cache, and may be read.
"""

from typing import Any

from .faults import ScriptError

_MOST_LAYERS = 256
_ADVICE = {
    "evict": "keep it in the input `state`, or work it out from `positions`",
    "edit": "work it out from the inputs of edit",
}
_ADVICE_AT_PREFILL = "keep it in a dict by `budget`, or write select_layers"


def _is_same(old: Any, new: Any) -> bool:
    is_plain = isinstance(old, int | float | str) and type(old) is type(new)
    return old is new or (is_plain and old == new)


def _items_of(value: Any) -> dict[Any, Any]:
    """A copy of a dict or list that is short enough to hold something for each layer."""
    if not isinstance(value, dict | list) or len(value) > _MOST_LAYERS:
        return {}
    return dict(value if isinstance(value, dict) else enumerate(value))


class Attributes:
    def __init__(self, instance: Any) -> None:
        self._values: dict[str, Any] = {}  # the last that a call has assigned to each
        self._owners: dict[str, object] = {}  # who has last assigned those that vary
        self._part = ""
        self._owner: object = None
        self._items: dict[str, tuple[Any, dict[Any, Any]]] = {}  # as this call has found them
        kind: Any = type(instance)

        def read(member: Any, name: str) -> Any:
            self._check(name)
            value = kind.__getattribute__(member, name)
            if self._part == "evict" and name not in self._items and (items := _items_of(value)):
                self._items[name] = value, items
            return value

        def write(member: Any, name: str, value: Any) -> None:
            kind.__setattr__(member, name, value)
            if name in self._owners or not _is_same(self._values.get(name, value), value):
                self._owners[name] = self._owner
            self._values[name] = value

        members = {"__getattribute__": read, "__setattr__": write, "__slots__": ()}
        watcher = type(kind)(kind.__name__, (kind,), members | {"__module__": kind.__module__})
        object.__setattr__(instance, "__class__", watcher)

    def _check(self, name: str) -> None:
        owner = self._owners.get(name, self._owner)
        # What a shared `score` has assigned holds for all budgets, until the prefill ends.
        if owner == self._owner or (owner is None and self._part not in _ADVICE):
            return
        advice = _ADVICE.get(self._part, _ADVICE_AT_PREFILL)
        raise ScriptError(
            f"{self._part} reads self.{name}, which a call for another budget or sample may have "
            f"assigned, since they share one instance; {advice}"
        )

    def begin(self, part: str, budget: object) -> None:
        """Announces a call. `budget` is None if the call serves all budgets."""
        # The layers of one cell are edited in a row, but `evict` takes turns between sequences.
        # Replacing an item, as in self.steps[layer] += 1, counts as assigning the attribute.
        for name, (value, old) in self._items.items():
            if any(
                not _is_same(old[key], x)
                for key, x in _items_of(value).items()
                if old.get(key) is not None
            ):
                self._owners[name] = self._owner
        self._items.clear()
        self._part = part
        self._owner = {"evict": object(), "edit": part, "select_layers": object()}.get(part, budget)
