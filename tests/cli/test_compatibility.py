"""What earlier releases stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

RELEASES = sorted(file.parent for file in Path(__file__).parents[1].glob("compatibility/*/*.pt"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def stored(request, study):
    shutil.copytree(request.param, study.folder, dirs_exist_ok=True)
    (study.folder / "results").rename(study.record.parent)
    return study


def test_the_first_release_is_among_them():
    assert RELEASES[0].name == "0.1.0"


def test_the_results_give_their_scores_and_times(stored):
    table = json.loads(stored.kvbench("table", "out", "--format=json").stdout)
    shown = {(row["task"], row["press"]): row for row in table["rows"]}
    cells = stored.results()["cells"]
    assert len(shown) == len(cells)
    for cell in cells:
        row = shown[cell["task"], cell["press"]]
        assert (row["label"], row["samples"]) == (cell["label"], cell["samples"])
        assert row["score"] == pytest.approx(cell["score"])
    for cell in json.loads((stored.folder / "out/bench.json").read_text())["cells"]:
        seconds = shown[cell["task"], cell["press"]]["prefill_seconds"]
        assert seconds == pytest.approx(cell["prefill_seconds"]["median"])


def test_the_results_can_be_shown_by_a_parameter(stored):
    words = "table", "out", "--task=jsonl", "--press=h2o", "--format=markdown", "--no-intervals"
    table = stored.kvbench(*words, "--columns=param:group").stdout
    row = next(line for line in table.splitlines() if "| h2o |" in line)
    scores = {
        cell["press"]: cell["score"]
        for cell in stored.results()["cells"]
        if cell["task"] == "jsonl"
    }
    assert "| group=mean | group=max |" in table
    shown = [float(field.strip(" *†")) for field in row.split("|")[-3:-1]]
    assert shown == pytest.approx([scores["h2o"], scores["h2o(group=max)"]], abs=0.05)


def test_the_config_finds_its_study_done(stored):
    record = stored.record.read_bytes()
    fields = stored.results()["cells"][0].keys()
    stored.run("--output=out")
    assert stored.record.read_bytes() == record
    assert stored.results()["complete"]
    assert stored.results()["cells"][0].keys() >= fields
    assert stored.results()["cells"][2]["params"]["press.window_size"] == 8


def test_the_bundle_gives_the_same_answers_in_the_same_fields(stored):
    def key(line):
        return line["task"], line["sample_id"], line["cell_id"], line.get("turn", 0)

    before = {key(line): line for line in stored.lines()}
    stored.run("--output=out", "--fresh")
    assert len(stored.lines()) == len(before)
    for line in stored.lines():
        old = before[key(line)]
        assert line.keys() >= old.keys()
        if line["press"] == "knorm":
            continue  # a repeated token's keys tie in the first layer, so rounding decides
        assert (line["prediction"], line["kept_hash"]) == (old["prediction"], old["kept_hash"])
        assert line["score"] == pytest.approx(old["score"], rel=1e-4)
