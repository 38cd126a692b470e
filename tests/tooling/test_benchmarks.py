"""The arithmetic that the benchmarks' figures rest on."""

from argparse import Namespace

from kvbench_benchmarks.cases.gpu import warm_seconds
from kvbench_benchmarks.cases.sweep import Answer, plan_answers
from kvbench_benchmarks.support.model_files import LlamaShape


def test_only_needed_work_counts_towards_the_peak():
    shape = LlamaShape(2, 4, 10, 2, 1, 2, 100, 64, 1e-5, 1e4, "bfloat16")
    # A token through a layer: 16 + 16 for queries and output, 8 + 8 for keys and values, 120 for
    # the MLP. Three tokens make 6 pairs in each of 2 heads, with two dot products of width 2.
    assert shape.prefill_flops(3) == 2 * (3 * 168 + 6 * 2 * 2 * 2 + 3 * 16)
    assert shape.bytes_read_for_a_token(3, "float32") == 2 * (2 * 168 + 400) + 4 * 2 * 3 * 4


def test_the_answers_that_kvpress_gives_stand_for_the_whole_sweep():
    sweep = {"presses": ["observed_attention", "knorm"], "ratios": [0.1, 0.2, 0.3], "contexts": 1}
    assert list(plan_answers(Namespace(**sweep, peer_every=1)).values()) == [1] * 7
    assert list(plan_answers(Namespace(**sweep, peer_every=2)).items()) == [
        (Answer("none", 0, 0), 1),
        (Answer("knorm", 0.2, 0), 3),
        (Answer("observed_attention", 0.1, 0), 1.5),
        (Answer("observed_attention", 0.3, 0), 1.5),
    ]


def test_the_first_context_on_a_gpu_is_not_timed():
    # Two cells and three contexts, of which the first ends after 10 s and the last after 13 s.
    assert warm_seconds([9, 10, 11, 11, 12.5, 13], cells=2) == 1.5
