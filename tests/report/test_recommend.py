"""The commands on a study of dialogues under byte budgets."""

import json
from xml.etree import ElementTree

import pytest
from runs import write_dialogues


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return write_dialogues(tmp_path_factory.mktemp("chat"), {"snapkv": 0.1, "random": 1.0})


@pytest.mark.parametrize("cap", ["0.25", "25%", "12MiB"])
def test_the_sturdier_press_is_recommended(kvbench, chat, cap):
    given = json.loads(kvbench("recommend", chat, "--max-bytes", cap, "--json").stdout)
    assert (given["best"], given["tied"], given["more_samples"]) == ("snapkv@0.25bytes", [], 0)


def test_few_samples_cannot_tell(kvbench, tmp_path):
    folder = write_dialogues(tmp_path, {"snapkv": 0.1, "random": 1.0}, samples=3)
    assert "the data cannot tell" in kvbench("recommend", folder, "--max-loss", 5).stdout


def test_a_wrong_goal_is_refused(kvbench, chat):
    assert "No cell fits" in kvbench("recommend", chat, "--max-bytes", "1KiB", status=1).stdout
    assert "with its unit" in kvbench("recommend", chat, "--max-bytes", 4096, status=2).stderr
    for words in ([], ["--max-bytes", 0.5, "--max-loss", 1]):
        assert "give one of" in kvbench("recommend", chat, *words, status=2).stderr


def test_a_turn_and_a_byte_budget_can_be_selected(kvbench, chat):
    words = "--turn", 3, "--byte-budget", "50%", "--format", "json"
    rows = json.loads(kvbench("table", chat, *words).stdout)["rows"]
    lines = [json.loads(line) for line in (chat / "predictions.jsonl").read_text().splitlines()]
    assert [row["byte_budget"] for row in rows] == [None, 0.5, 0.5]
    for row in rows:
        keys = ("press", "turn", "byte_budget")
        own = [line["score"] for line in lines if all(line[key] == row[key] for key in keys)]
        assert row["score"] == pytest.approx(sum(own) / 40)


def test_the_page_shows_the_turns_the_frontier_and_the_advice(kvbench, chat, tmp_path):
    kvbench("report", chat, "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Recommended: snapkv@0.25bytes" in page
    for section, word in [("by-turn", "turn"), ("by-cache-size", "frontier")]:
        start = page.index("<svg", page.index(f'<section id="{section}">'))
        figure = ElementTree.fromstring(page[start : page.index("</figure>", start)])
        assert word in figure.itertext()
