"""A cell stops at the config's precision, at the same place however the study is run."""

import json
import math
import shutil

import pytest

PRECISION = 15
ROWS = 50
Z = 1.959963984540054


def write(study, **keys):
    """No answer is right on the subtask `hopeless`, and some are on `mixed`."""
    rows = [study.row(seed, 12, task="mixed", answer="p") for seed in range(ROWS)]
    rows += [row | {"task": "hopeless", "answer": "no such answer"} for row in rows[:30]]
    study.write(rows, **{"precision": PRECISION, "presses": ["knorm", "no_context"]} | keys)


def half_of_wilsons_interval(scores):
    count, share = len(scores), sum(scores) / len(scores) / 100
    return 100 * Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)


def counts(study):
    cells = study.results()["cells"]
    return {(cell["subtask"], cell["cell_id"]): cell["samples"] for cell in cells}


def predictions(study):
    return sorted((x["sample_id"], x["cell_id"], x["prediction"]) for x in study.lines())


@pytest.fixture(scope="module")
def stopped(make_study):
    study = make_study()
    write(study)
    study.done = study.run()
    return study


@pytest.fixture(scope="module")
def full(make_study):
    study = make_study()
    write(study, precision=None)
    study.run()
    return study


def test_a_cell_stops_at_the_first_round_that_is_precise_enough(stopped, full):
    answers, results = full.answers(), stopped.results()
    order = {listed["subtask"]: listed["ids"] for listed in results["samples"]}
    assert order["mixed"] != full.results()["samples"][0]["ids"]  # a file may be sorted
    expected = []
    for cell in results["cells"]:
        ids = order[cell["subtask"]]
        scores = [answers[name, cell["cell_id"], "question_hidden", 0]["score"] for name in ids]
        ends = range(10, len(ids), 10)
        stop = next((n for n in ends if half_of_wilsons_interval(scores[:n]) <= PRECISION), None)
        assert cell.get("stopped_after") == stop
        assert cell["samples"] == cell["planned_lines"] == len(ids[:stop])
        assert cell["score"] == pytest.approx(sum(scores[:stop]) / cell["samples"])
        expected += [(name, cell["cell_id"]) for name in ids[:stop]]
    assert [line[:2] for line in predictions(stopped)] == sorted(expected)
    assert len({count for (task, _), count in counts(stopped).items() if task == "mixed"}) > 1
    assert results["complete"]
    assert "n=" in stopped.done.stdout
    assert "!" not in stopped.done.stdout
    assert f"{len(expected)}/{len(expected)} answers" in stopped.done.stderr
    assert f"{len(expected)} of {len(expected)} answers are done" in stopped.run().stderr
    stopped.kvbench("compare", full.folder / "out", "out", "--max-drop=0")
    stopped.kvbench("compare", "out", full.folder / "out", "--max-drop=0")


def test_compare_fails_a_stopped_cell_that_took_other_samples(study, stopped):
    write(study)
    rows = (study.folder / "rows.jsonl").read_text().splitlines()
    (study.folder / "rows.jsonl").write_text("\n".join(rows[:-10]))  # This changes the shuffle.
    study.run()
    done = study.kvbench("compare", stopped.folder / "out", "out", "--max-drop=100", status=1)
    assert "samples missing" in done.stdout


def test_kills_and_other_batches_give_the_same_records(study, stopped):
    write(study, engine={"share": False})
    for lines in (7, 65):
        with study.running(lines):
            pass
    study.run("--set=engine.share=true", "--set=engine.memory_limit=64KiB")
    assert predictions(study) == predictions(stopped)
    assert counts(study) == counts(stopped)


def test_shards_give_the_records_of_one_run(study, stopped):
    write(study)
    shards = 3  # Two of them share the cells of the first subtask.
    for index in range(shards):
        presses = ["knorm", "no_context"][:: 1 if index == 0 else -1]
        study.run(f"--shard={index}/{shards}", f"--set=presses={json.dumps(presses)}")
        assert (study.folder / f"out/shard-{index}-of-{shards}/predictions.jsonl").stat().st_size
        if index == 0:
            assert "missing" in study.kvbench("merge", "out", status=1).stderr
    merged = study.kvbench("merge", "out")
    assert merged.stdout == stopped.done.stdout
    assert "doubled" not in merged.stderr
    assert predictions(study) == predictions(stopped)


def test_a_changed_precision_gives_what_a_fresh_run_would(study, stopped, full):
    shutil.copytree(full.folder, study.folder, dirs_exist_ok=True)
    write(study)
    assert "left out" in study.run().stderr
    assert study.lines() == full.lines()
    assert study.kvbench("table", "out").stdout == stopped.done.stdout

    study.run("--fresh", "--set=precision=40")
    assert set(counts(study).values()) == {10}
    estimate = json.loads(study.run("--dry-run", "--json").stdout)
    assert (estimate["stored_answers"], estimate["missing_answers"]) == (60, 2 * (ROWS - 10))
    assert "upper bounds" in estimate["warnings"][0]
    study.run()
    assert predictions(study) == predictions(stopped)


def test_a_failed_answer_is_tried_again_and_the_cell_judged_anew(study, stopped):
    shutil.copytree(stopped.folder, study.folder, dirs_exist_ok=True)
    lines = study.lines()
    lines[0] |= {"status": "error", "error": "out of memory"}
    study.record.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert study.run().stdout == stopped.done.stdout
    assert len(study.lines()) == len(lines) + 1


def test_depths_turns_and_repeats_are_taken_whole_and_a_perplexity_never_stops(study):
    short = {"max_new_tokens": 1}
    needle = {"name": "needle", "context_lengths": 320, "depths": [0, 30, 60, 100], "samples": 5}
    turns = [{"question": f" {word}?", "answer": "no such answer"} for word in ("Who", "Why")]
    study.write(
        [{"context": f"Shelf {number}.", "turns": turns} for number in range(12)],
        tasks=[
            needle | short,
            {"name": "jsonl", "path": "rows.jsonl"} | short,
            {"name": "perplexity", "context_lengths": 16, "continuation": 2, "samples": 12},
        ],
        presses=["knorm"],
        precision=PRECISION,
        sampling={"temperature": 1, "repeats": 2},
        diagnostics=["kl"],
    )
    assert "tasks[2]: its score is no percentage" in study.run().stderr
    shown = [(x["samples"], x["planned_lines"]) for x in study.results()["cells"][::2]]
    assert shown == [(12, 24), (10, 40), (12, 12)]
    needles = [x for x in study.lines() if x["task"] == "needle" and x["press"] == "knorm"]
    assert sorted(x["metrics"]["depth"] for x in needles) == sorted([0, 30, 60, 100] * 6)
    assert all("kl" in line["metrics"] for line in needles)
    assert "0 to do" in study.run("--dry-run", "--set=tasks.0.samples=50").stdout


@pytest.mark.parametrize("value", [0, 51])
def test_a_bad_precision_is_refused(study, value):
    study.write(precision=value)
    assert "precision must be" in study.run(status=2).stderr
