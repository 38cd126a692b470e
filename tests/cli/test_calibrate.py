"""Each fit, against the same estimate from transformers' tensors by another method."""

import json
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from traced import CHAT_HEAD, HIDDEN, LAYERS, WIDTH, encode, kvzip_scores, rotate, trace

TOKENS = 100
TEXT = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz   .,", k=600))


def calibrate(study, press, *words, status=0):
    (study.folder / "text.txt").write_text(TEXT)
    common = "--model", study.model, "--threads", 1, "--output", "lab's fit"
    return study.kvbench("calibrate", press, *common, *words, status=status)


def fitted(study, press):
    """The folder, after a run of the printed call."""
    done = calibrate(study, press, "--file", "text.txt", "--samples", 2, "--tokens", TOKENS)
    study.write(rows=1, presses=[done.stdout.strip()])
    study.run()
    return study.folder / "lab's fit"


@pytest.fixture(scope="module")
def samples():
    text = encode(TEXT)
    return [encode(CHAT_HEAD) + text[start : start + TOKENS] for start in (0, len(text) // 2)]


@pytest.fixture(scope="module")
def layers(samples):
    """By layer, then sample."""
    return list(zip(*map(trace, samples), strict=True))


def test_a_filter_is_minus_the_queries_first_singular_vector(study, layers):
    filters = load_file(fitted(study, "qfilter") / "model.safetensors")["q_filters"]
    for found, texts in zip(filters, layers, strict=True):
        queries = torch.cat([text.queries for text in texts], 2).double()
        direction = torch.linalg.svd(queries, full_matrices=False).Vh[:, :, 0]
        side = torch.einsum("hgtd,hgd->hg", queries, direction).sign()
        expected = -(direction * side[..., None]).mean(1)
        torch.testing.assert_close(found, expected.float(), atol=1e-3, rtol=0)


def test_query_statistics_pool_all_but_the_sinks(study, layers):
    found = load_file(fitted(study, "expected_attention_stats") / "model.safetensors")
    for index, texts in enumerate(layers):
        heads = torch.cat([text.raw_queries[:, :, 4:] for text in texts], 2).flatten(0, 1)
        covariances = torch.stack([head.T.cov() for head in heads])
        torch.testing.assert_close(found["query_mean"][index], heads.mean(1), atol=1e-4, rtol=0)
        torch.testing.assert_close(found["query_cov"][index], covariances, atol=1e-4, rtol=0)


def test_head_scores_say_how_far_back_the_mean_query_looks(study, layers):
    def score(text):
        positions = torch.arange(500)
        keys = rotate(text.raw_keys.mean(1, keepdim=True).expand(-1, 500, -1), positions)
        queries = rotate(text.raw_queries.mean(2, keepdim=True), positions[-1:])[:, :, 0]
        weights = (queries @ keys.mT / WIDTH**0.5).softmax(-1)
        return (weights * (500 - positions) / 500).sum(-1).mean(1)

    folder = fitted(study, "duo_attention")
    expected = [torch.stack([score(text) for text in texts]).mean(0) for texts in layers]
    found = np.loadtxt(folder / "full_attention_heads.tsv", delimiter="\t")
    np.testing.assert_allclose(found, torch.stack(expected), atol=1e-5)
    assert json.loads((folder / "config.json").read_text()) == {
        "sink_size": 128,
        "recent_size": 256,
    }


def test_linear_kvzap_is_a_ridge_regression_on_kvzip_plus(study, samples, layers):
    found = load_file(fitted(study, "kvzap") / "model.safetensors")
    targets = torch.cat([kvzip_scores(ids, plus=True)[..., -TOKENS:] for ids in samples], 2).log()
    for index in range(LAYERS):
        hidden = torch.cat([text.hidden[-TOKENS:] for text in layers[index]])
        # Each further row holds one weight to 0; the last column is the bias.
        rows = torch.cat(
            [torch.nn.functional.pad(hidden, (0, 1), value=1), torch.eye(HIDDEN, HIDDEN + 1)]
        )
        wanted = torch.nn.functional.pad(targets[index], (0, HIDDEN)).T
        expected = torch.linalg.lstsq(rows.double(), wanted.double()).solution.T.float()
        weight, bias = found[f"layers.{index}.weight"], found[f"layers.{index}.bias"]
        torch.testing.assert_close(torch.column_stack([weight, bias]), expected, atol=1e-3, rtol=0)


def test_query_centres_are_written_in_both_formats(study, layers):
    folder = fitted(study, "triattention")
    found = load_file(folder / "model.safetensors")
    by_head = torch.load(folder / "stats.pt", weights_only=True)["stats"]
    for index, texts in enumerate(layers):
        heads = torch.cat([text.raw_queries for text in texts], 2).flatten(0, 1)
        numbers = torch.complex(*heads.chunk(2, -1))
        parts = numbers.real, numbers.imag, numbers.abs()
        for name, part in zip(("q_mean_real", "q_mean_imag", "q_abs_mean"), parts, strict=True):
            torch.testing.assert_close(found[name][index], part.mean(1), atol=1e-4, rtol=0)
            assert by_head[f"layer{index:02}_head05"][name].equal(found[name][index, 5])


def test_bad_requests_are_refused_and_nothing_is_overwritten(study):
    for words, message in {
        ("--tokens", 5000): "the model has room for",
        ("--file", "text.txt"): "the text has",
        ("--file", "absent.txt"): "absent.txt",
    }.items():
        assert message in calibrate(study, "qfilter", *words, status=2).stderr
    assert "qfilter" in calibrate(study, "lukv", status=2).stderr
    calibrate(study, "qfilter", "--samples", 1, "--tokens", 32)
    first = (study.folder / "lab's fit/model.safetensors").read_bytes()
    assert "already" in calibrate(study, "kvzap", status=2).stderr
    assert (study.folder / "lab's fit/model.safetensors").read_bytes() == first
