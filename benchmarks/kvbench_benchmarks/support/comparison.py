"""Whether an output of `generate --json` agrees with a recorded case.

Rounding may swap two nearly equal scores at the top-k boundary, and tools break ties differently,
so how much can be compared depends on the kept sets. benchmarks/README.md lists the rules.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .program import Json

TIGHT = 1e-3  # on logits, if the caches are the same
LOOSE = 0.05  # if they may differ by a swap
MAX_SWAPPED_HEADS = 2
READ_BYTES_ERROR = 0.001
BOOKKEEPING = 0.1  # the share that a cache may add to the bytes of its codes

Kept = list[list[set[int]]]  # by layer and head


@dataclass
class Verdict:
    mismatches: list[str] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)

    def add(self, subject: str, mismatches: Iterable[str]) -> None:
        self.compared.append(subject)
        self.mismatches += [f"{subject}: {mismatch}" for mismatch in mismatches]


def to_mask(positions: Iterable[int], length: int) -> str:
    """Position j is bit j % 8 of byte j // 8."""
    return sum(1 << j for j in set(positions)).to_bytes((length + 7) // 8, "little").hex()


def from_mask(mask: str) -> set[int]:
    bits = int.from_bytes(bytes.fromhex(mask), "little")
    return {j for j in range(bits.bit_length()) if bits >> j & 1}


def _sequence_mismatches(expected: list[int], actual: list[int]) -> Iterator[str]:
    if expected != actual:
        pairs = zip(expected, actual, strict=False)
        at = next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(expected), len(actual)))
        yield f"from index {at}, expected {expected[at : at + 5]}, got {actual[at : at + 5]}"


def _counts_agree(expected: list[int], actual: list[int]) -> bool:
    """Where heads share a budget, a tie or a random draw can move entries between them."""
    if len(set(expected)) > 1:
        return sum(expected) == sum(actual)
    return expected == actual


def _kept_mismatches(expected: Kept, actual: Kept, open_layers: set[int]) -> Iterator[str]:
    """In `open_layers`, which have ties or random draws, only the counts are compared."""
    swaps = []
    for layer, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        counts = [len(head) for head in wanted], [len(head) for head in got]
        if not _counts_agree(*counts):
            yield f"layer {layer} should keep {counts[0]} entries, not {counts[1]}"
        elif layer not in open_layers:
            heads = enumerate(zip(wanted, got, strict=True))
            swaps += [(layer, head, a - b, b - a) for head, (a, b) in heads if a != b]
    sizes = [len(side) for _, _, *sides in swaps for side in sides]
    if len(swaps) > MAX_SWAPPED_HEADS or max(sizes, default=0) > 1:
        layer, head, missing, extra = max(swaps, key=lambda swap: len(swap[2] | swap[3]))
        yield (
            f"{len(swaps)} heads differ; layer {layer}, head {head} lacks {len(missing)} positions "
            f"{sorted(missing)[:5]} and has {len(extra)} others {sorted(extra)[:5]}"
        )


def _logit_mismatches(
    expected: list[tuple[int, float]], actual: list[tuple[int, float | None]], tolerance: float
) -> Iterator[str]:
    wanted = dict(expected)
    got = {token: logit for token, logit in actual if logit is not None}
    if len(got) != len(wanted):
        yield f"expected {len(wanted)} finite logits, got {len(got)}"
        return
    for token in wanted | got:
        # A token missing from one list must have been level with that list's last.
        a, b = wanted.get(token, min(wanted.values())), got.get(token, min(got.values()))
        if not abs(a - b) <= tolerance:
            yield f"token {token} should have {a:.5f}, not {b:.5f}"
            return


def _length_mismatches(case: Json, actual: list[list[int]], exact: bool) -> Iterator[str]:
    expected = case.get("final_counts") or [
        [length] * len(heads)
        for length, heads in zip(case["final_lengths"], case["kept"], strict=True)
    ]
    if len(expected) != len(actual):
        yield f"expected {len(expected)} layers, got {len(actual)}"
        return
    for layer, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        if wanted != got and (exact or not _counts_agree(wanted, got)):
            yield f"layer {layer} should end with {wanted} entries, not {got}"
            return


def _range_mismatches(actual: int | None, least: float, most: float) -> Iterator[str]:
    if actual is None or not least <= actual <= most:
        yield f"expected {least:.0f} to {most:.0f}, got {actual}"


def _compare_bytes(case: Json, actual: Json, verdict: Verdict) -> None:
    if payload := case.get("payload_bytes"):
        bounds = payload, payload * (1 + BOOKKEEPING)
        verdict.add("cache bytes", _range_mismatches(actual["cache_bytes"], *bounds))
    # What a step reads can depend on its token.
    if (read := case.get("read_bytes")) and case["token_ids"] == actual["token_ids"]:
        bounds = read * (1 - READ_BYTES_ERROR), read * (1 + READ_BYTES_ERROR)
        verdict.add("read bytes", _range_mismatches(actual.get("read_bytes"), *bounds))


def _expected_kept(case: Json, kept: Kept, tokens: int) -> Kept:
    """A case without `kept` evicts nothing."""
    if "kept" not in case:
        return [[set(range(tokens)) for _ in layer] for layer in kept]
    return [[from_mask(mask) for mask in layer] for layer in case["kept"]]


def _compare_answer(case: Json, actual: Json, tolerance: float, verdict: Verdict) -> None:
    # Swaps while decoding do not show in `kept`.
    tolerance = LOOSE if case.get("final_lengths") else tolerance
    tolerance = max(tolerance, case.get("last_tolerance", 0))
    same_tokens = case["token_ids"] == actual["token_ids"]
    if same_tokens or case["min_margin"] > 2 * tolerance:
        verdict.add("answer", _sequence_mismatches(case["token_ids"], actual["token_ids"]))
    if same_tokens:
        if case["text"] != actual["text"]:
            verdict.add("text", [f"expected {case['text']!r}, got {actual['text']!r}"])
        mismatches = _logit_mismatches(case["last_logits"], actual["last_logits"], tolerance)
        verdict.add("last logits", mismatches)


def compare(reference: Json, case: Json, actual: Json) -> Verdict:
    """`case` is one of the cases of `reference`, the content of a whole file."""
    verdict = Verdict()
    for key in ("context_ids", "question_ids"):
        verdict.add("prompt", _sequence_mismatches((reference | case)[key], actual[key]))

    kept = [[set(head) for head in layer] for layer in actual["kept"]]
    expected = _expected_kept(case, kept, len(actual["context_ids"]))
    shapes = [len(layer) for layer in expected], [len(layer) for layer in kept]
    if shapes[0] != shapes[1]:
        verdict.add("kept", [f"expected {shapes[0]} heads by layer, got {shapes[1]}"])
        return verdict
    open_layers = set(range(len(kept)) if case.get("random") else case.get("tied_layers", []))
    subject = "kept counts" if len(open_layers) == len(kept) and kept != expected else "kept"
    verdict.add(subject, _kept_mismatches(expected, kept, open_layers))
    if "note" in case:
        return verdict

    _compare_bytes(case, actual, verdict)
    # A case's own tolerances already allow for its ties.
    tie_free = case.get("tie_free", True) or "first_tolerance" in case
    decodes = bool(case.get("final_lengths"))
    tolerance = TIGHT if kept == expected else LOOSE
    if tie_free or kept == expected:
        first = max(tolerance, case.get("first_tolerance", 0))
        mismatches = _logit_mismatches(case["first_logits"], actual["first_logits"], first)
        verdict.add("first logits", mismatches)
        if "token_ids" in case and (tie_free or not decodes):
            _compare_answer(case, actual, tolerance, verdict)
    if decodes and len(case["token_ids"]) == len(actual["token_ids"]):
        verdict.add("final lengths", _length_mismatches(case, actual["final_counts"], tie_free))
    return verdict
