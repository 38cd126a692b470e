"""The comparison with recorded outputs must accept rounding and nothing more."""

import pytest

from kvbench_benchmarks.support.comparison import compare, from_mask, to_mask
from kvbench_benchmarks.support.press_spec import parse_press

REFERENCE = {"context_ids": [1, 2, 3, 4, 5, 6, 7, 8], "question_ids": [9]}
# Two layers of two heads, which keep 0-3, 4-7, the even and the odd positions.
CASE = {
    "kept": [["0f", "f0"], ["55", "aa"]],
    "first_logits": [[7, 3.0], [8, 2.0], [9, 1.0]],
    "last_logits": [[2, 5.0], [3, 4.0], [4, 3.0]],
    "token_ids": [7, 2],
    "text": "seven",
    "min_margin": 1.0,
}
OUTPUT = {
    **REFERENCE,
    **CASE,
    "kept": [[[0, 1, 2, 3], [4, 5, 6, 7]], [[0, 2, 4, 6], [1, 3, 5, 7]]],
    "final_counts": [[6, 6], [6, 6]],
}
ONE_SWAP = [[[0, 1, 2, 4], [4, 5, 6, 7]], [[0, 2, 4, 6], [1, 3, 5, 7]]]
TWO_HEADS = [[[0, 1, 2, 4], [3, 5, 6, 7]], [[0, 2, 4, 6], [1, 3, 5, 7]]]
THREE_HEADS = [[[0, 1, 2, 4], [3, 5, 6, 7]], [[0, 2, 4, 7], [1, 3, 5, 7]]]
TWO_IN_A_HEAD = [[[0, 1, 4, 5], [4, 5, 6, 7]], [[0, 2, 4, 6], [1, 3, 5, 7]]]
ONE_MOVED = [[[0, 1, 2], [3, 4, 5, 6, 7]], [[0, 2, 4, 6], [1, 3, 5, 7]]]
RAGGED = {"kept": [["03", "fc"], ["55", "aa"]]}
DECODES = {"final_lengths": [6, 6]}
RANDOM = {"tie_free": False, "random": True}
TOLERANT = {"first_tolerance": 0.01, "last_tolerance": 0.2}


def tied(*layers):
    return {"tie_free": False, "tied_layers": list(layers)}


def shifted(key, by):
    return {key: [[token, logit + by] for token, logit in CASE[key]]}


def faults(case, output):
    mismatches = compare(REFERENCE, CASE | case, OUTPUT | output).mismatches
    return sorted({mismatch.split(":")[0] for mismatch in mismatches})


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ({}, {}),
        ({}, shifted("first_logits", 0.0009)),
        ({}, {"first_logits": [[7, 3.0], [8, 2.0], [5, 1.0005]]}),
        ({}, {"kept": TWO_HEADS} | shifted("first_logits", 0.04)),
        (RAGGED, {"kept": ONE_MOVED}),
        ({"min_margin": 0.001}, {"token_ids": [8, 2]}),
        ({"min_margin": 0.09}, {"kept": ONE_SWAP, "token_ids": [8, 2]}),
        (tied(0), {"kept": TWO_IN_A_HEAD, "token_ids": [8]} | shifted("first_logits", 1)),
        (RANDOM, {"kept": THREE_HEADS} | shifted("first_logits", 1)),
        (DECODES, shifted("last_logits", 0.04)),
        (DECODES | tied(0), shifted("last_logits", 1)),
        ({"note": "compare kept only"}, shifted("first_logits", 1)),
        ({"question_ids": [10]}, {"question_ids": [10]}),
        (TOLERANT, shifted("first_logits", 0.009) | shifted("last_logits", 0.19)),
        (TOLERANT | {"min_margin": 0.39}, {"token_ids": [7, 3]}),
        ({"payload_bytes": 1000}, {"cache_bytes": 1100}),
        ({"read_bytes": 10000}, {"read_bytes": 9991}),
    ],
)
def test_accepts(case, output):
    assert faults(case, output) == []


@pytest.mark.parametrize(
    ("case", "output", "subject"),
    [
        ({}, {"context_ids": [1, 2, 3, 4, 5, 6, 7]}, "prompt"),
        ({}, {"question_ids": [10]}, "prompt"),
        ({}, {"kept": THREE_HEADS}, "kept"),
        ({}, {"kept": TWO_IN_A_HEAD}, "kept"),
        ({}, {"kept": ONE_MOVED}, "kept"),
        ({}, {"kept": OUTPUT["kept"][:1]}, "kept"),
        (RAGGED, {"kept": [[[0, 1], [2, 3, 4, 5, 6]], OUTPUT["kept"][1]]}, "kept"),
        (tied(1), {"kept": TWO_IN_A_HEAD}, "kept"),
        (tied(0), {"kept": ONE_MOVED}, "kept"),
        (RANDOM, {"kept": ONE_MOVED}, "kept counts"),
        ({"note": "compare kept only"}, {"kept": THREE_HEADS}, "kept"),
        ({}, shifted("first_logits", 0.002), "first logits"),
        ({}, {"kept": ONE_SWAP} | shifted("first_logits", 0.06), "first logits"),
        ({}, {"first_logits": [[5, 3.0], [8, 2.0], [9, 1.0]]}, "first logits"),
        ({}, {"first_logits": [[7, None], [8, 2.0], [9, 1.0]]}, "first logits"),
        ({}, shifted("first_logits", float("nan")), "first logits"),
        (tied(0), shifted("first_logits", 0.002), "first logits"),
        (DECODES | RANDOM, shifted("first_logits", 0.002), "first logits"),
        ({}, shifted("last_logits", -0.002), "last logits"),
        (DECODES, shifted("last_logits", 0.06), "last logits"),
        ({}, {"token_ids": [7, 3]}, "answer"),
        ({}, {"token_ids": [7]}, "answer"),
        ({}, {"text": " seven"}, "text"),
        (DECODES, {"final_counts": [[6, 6], [6, 7]]}, "final lengths"),
        (DECODES | {"final_counts": [[6, 6], [5, 7]]}, {}, "final lengths"),
        (TOLERANT, shifted("first_logits", 0.011), "first logits"),
        (TOLERANT, shifted("last_logits", 0.21), "last logits"),
        (TOLERANT | tied(), {"kept": ONE_SWAP} | shifted("first_logits", 0.06), "first logits"),
        ({"payload_bytes": 1000}, {"cache_bytes": 999}, "cache bytes"),
        ({"payload_bytes": 1000}, {"cache_bytes": 1101}, "cache bytes"),
        ({"read_bytes": 10000}, {"read_bytes": 10011}, "read bytes"),
        ({"read_bytes": 10000}, {}, "read bytes"),
    ],
)
def test_refuses(case, output, subject):
    assert faults(case, output) == [subject]


def test_a_case_without_a_kept_set_must_keep_everything():
    case = {key: value for key, value in CASE.items() if key != "kept"}
    assert compare(REFERENCE, case, OUTPUT | {"kept": [[list(range(8))]]}).mismatches == []
    assert compare(REFERENCE, case, OUTPUT | {"kept": [[list(range(7))]]}).mismatches != []


def test_a_mask_counts_bits_from_the_low_end_of_the_first_byte():
    assert to_mask([0, 3, 9], 17) == "090200"
    assert from_mask("090200") == {0, 3, 9}


def test_the_presses_of_a_call_are_told_from_its_other_words():
    assert parse_press("cold_prompt(strategy=l2)").names() == {"cold_prompt"}
    nested = "composed(presses=[adakv(snapkv), think], compression_ratios=[0.5], flag=true)"
    assert parse_press(nested).names() == {"composed", "adakv", "snapkv", "think"}
    assert parse_press(nested).keywords["flag"] is True
