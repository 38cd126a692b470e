"""Holds every registered press to the rules, and the reference page to the declarations."""

import json
import re
import shutil
from pathlib import Path

import pytest
from artefacts import write_artefacts

ROOT = Path(__file__).resolve().parents[2]


def check(study, *words, status=0):
    common = "--check", "--model", study.model, "--threads", 1
    return study.kvbench("presses", *common, *words, status=status).stdout


def test_every_registered_press_keeps_the_rules(study):
    write_artefacts(study.folder / "learned")
    shutil.copytree(ROOT / "examples", study.folder / "examples")
    report = check(study)
    assert "skipped" not in report
    names = [press["name"] for press in json.loads(study.kvbench("presses", "--json").stdout)]
    assert re.findall(r"^\w+", report, re.MULTILINE) == names
    assert len(re.findall(r"^  (ok|waived) ", report, re.MULTILINE)) == 7 * len(names)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("tiny_qwen3_moe", {"hidden": 64, "group": 2}), ("tiny_qwen3_5", {})],
    ids=["experts", "recurrent layers"],
)
def test_every_press_keeps_the_rules_on_another_kind_of_model(study, name, shape):
    write_artefacts(study.folder / "learned", **shape)
    shutil.copytree(ROOT / "examples", study.folder / "examples")
    study.model = study.model.with_name(f"{name}.pt")
    report = check(study)
    assert "skipped" not in report
    assert "  ok " in report


@pytest.mark.parametrize(
    ("line", "status", "finding"),
    [
        ("return keys.sum(-1)", 0, "ok      short contexts"),
        ("assert keys.size(1) > 9; return keys.sum(-1)", 0, "ok      short contexts"),
        ("return keys.sum(-1) - keys[:, 9:10].sum(-1).max()", 1, "FAILED  short contexts"),
        ("return keys.sum(1)", 1, "mine.py:2: the scores have shape"),
        ("return keys + absent", 1, "mine.py:2: "),
    ],
)
def test_a_users_script_can_be_checked(study, line, status, finding):
    (study.folder / "mine.py").write_text("def score(keys):\n    " + line.replace("; ", "\n    "))
    assert finding in check(study, "mine.py", status=status)


@pytest.mark.parametrize(
    ("press", "other", "status", "finding"),
    [
        ("mine.py", "knorm", 0, "ok      same as knorm"),
        ("adakv(script(path=mine.py))", "adakv(knorm)", 0, "ok      same as adakv(knorm)"),
        ("mine.py", "adakv(knorm)", 1, "FAILED  same as adakv(knorm)"),
        ("h2o", "observed_attention", 1, "FAILED  same as observed_attention"),
        ("none", "none", 1, "neither press evicts anything"),
    ],
)
def test_a_port_is_compared_with_another_press(study, press, other, status, finding):
    (study.folder / "mine.py").write_text("def score(keys):\n    return -(keys * keys).sum(-1)")
    assert finding in check(study, press, "--same-as", other, status=status)


def test_the_first_difference_is_named(study):
    # Of 300 tokens, one keeps 0-3 and 154-299, and the other 0-1 and 152-299.
    report = check(study, "streaming_llm", "--same-as", "streaming_llm(n_sink=2)", status=1)
    assert "at ratio 0.5, once the context is compressed, in head 0 of layer 0" in report
    assert "only streaming_llm keeps: 2, 3 (2 of its 150 entries)" in report
    assert "only streaming_llm(n_sink=2) keeps: 152, 153 (2 of its 150 entries)" in report
    assert "98.67% of the entries" in report


@pytest.mark.parametrize(
    "words",
    [
        ["knorm", "--same-as=knorm"],
        ["--check", "--same-as=knorm"],
        ["--check", "knorm", "--same-as=think"],
        ["--check", "knorm", "--same-as=knrom"],
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(study, words):
    assert study.kvbench("presses", *words, status=2).stdout == ""


def test_the_guides_script_keeps_the_rules(study):
    (script,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/scripts.md").read_text(), re.DOTALL
    )
    (study.folder / "mine.py").write_text(script)
    assert check(study, "adakv(script(path=mine.py, power=2))").count("  ok ") == 7


def test_the_reference_page_is_current(study):
    page = (ROOT / "docs/press-reference.md").read_text()
    hint = "run ./kvbench presses --markdown > docs/press-reference.md"
    assert study.kvbench("presses", "--markdown").stdout == page, hint
