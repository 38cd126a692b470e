import json
import random
import resource
import signal

import pytest

LONG = {"rows": 100, "compression_ratios": [0.25, 0.75]}
LONG_LINES = 500


@pytest.fixture(scope="module")
def unbroken(make_study):
    study = make_study()
    study.write(**LONG)
    table = study.run().stdout
    assert len({cell["score"] for cell in study.results()["cells"]}) > 1
    return table, study.answers()


def finish_and_compare(study, unbroken):
    kept = study.whole_lines()
    assert len(kept) < LONG_LINES
    table = study.run().stdout
    assert study.whole_lines()[: len(kept)] == kept
    assert len(study.lines()) == LONG_LINES
    assert (table, study.answers()) == unbroken
    assert study.results()["complete"]


def test_killed_runs_lose_and_repeat_nothing(study, unbroken):
    study.write(**LONG)
    kept = []
    for lines in [0, *sorted(random.Random(3).sample(range(1, LONG_LINES // 2), 5))]:
        with study.running(until_lines=lines):
            pass
        assert study.whole_lines()[: len(kept)] == kept
        kept = study.whole_lines()
    assert not study.results()["complete"]
    finish_and_compare(study, unbroken)


def test_a_line_torn_by_a_kill_is_made_again(study, unbroken):
    study.write(**LONG)
    with study.running(until_lines=20):
        pass
    study.record.write_bytes(b"\n".join(study.whole_lines())[:-100])
    finish_and_compare(study, unbroken)


def test_a_record_that_cannot_grow_fails_the_run_and_resumes(study, unbroken):
    study.write(**LONG)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    assert "predictions.jsonl" in study.run(status=3, preexec_fn=limit_files).stderr
    finish_and_compare(study, unbroken)


def test_ctrl_c_saves_and_exits_130(study, unbroken):
    study.write(**LONG)
    with study.running(until_lines=5) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    results = study.results()
    assert not results["complete"]
    assert sum(cell["samples"] for cell in results["cells"]) == len(study.lines())
    finish_and_compare(study, unbroken)


def test_a_second_run_on_one_folder_is_refused(study):
    study.write(**LONG)
    with study.running(until_lines=1) as process:
        process.send_signal(signal.SIGSTOP)
        first = study.whole_lines()[0]
        for words in ([], ["--fresh"]):
            assert "another run" in study.run(*words, status=2).stderr
        assert study.whole_lines()[0] == first


def test_only_what_is_missing_runs(study):
    study.write(rows=3)
    study.run("--set", "tasks.0.samples=2")
    first = study.whole_lines()
    assert len(first) == 2 * 3

    study.run("--set", "presses.2=tova")
    assert study.whole_lines()[:6] == first
    assert len(study.lines()) == len(study.answers()) == 3 * 4

    # The timing adds up over runs, so it would show weights that were loaded.
    timing = study.results()["timing"]
    assert timing["answers"] == 12
    assert timing["load_seconds"] > 0
    assert timing["sweep_seconds"] > 0
    (study.folder / "study.json").write_text(json.dumps(study.results()["config"]))
    study.run()
    assert study.results()["timing"] == timing
    assert len(study.lines()) == 12


def test_a_diagnostic_that_is_added_is_measured(study):
    study.write(rows=1)
    study.run()
    study.run("--set", "diagnostics=kl")
    assert study.answers()["rows-0", "knorm@0.5", "question_hidden", 0]["metrics"]["kl"] > 0


def test_a_changed_fingerprint_stops_the_run_until_it_is_fresh(study):
    study.write(rows=1)
    study.run()
    record = study.record.read_bytes()
    results = study.results()

    study.write(rows=[study.row(seed=99)], seed=1)
    error = study.run(status=2).stderr
    assert "predictions.jsonl: the prompt's tokens and the seed changed" in error
    assert (study.record.read_bytes(), study.results()) == (record, results)

    study.run("--fresh")
    assert (study.folder / "out/previous-1/predictions.jsonl").read_bytes() == record
    assert len(study.lines()) == 3


def test_lines_of_another_build_are_reused_with_a_warning(study):
    study.write(rows=1)
    study.run()
    lines = [line | {"build": "0.0.1"} for line in study.lines()]
    study.record.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert "warning: 3 answers were made by another build" in study.run().stderr
    assert study.lines() == lines


def test_a_cell_that_fails_is_recorded_and_retried(study):
    study.write(rows=[study.row(0, words=2), study.row(1, words=200)], presses=["snapkv"])
    assert "1 of the answers failed" in study.run(status=3).stderr
    failed = study.answers()["rows-0", "snapkv@0.5", "question_hidden", 0]
    assert failed["status"] == "error"
    assert "window_size" in failed["error"]
    assert failed.get("score") is None
    cell = study.results()["cells"][1]
    assert (cell["samples"], cell["errors"]) == (1, 1)

    study.run(status=3)
    assert study.lines()[4:] == [failed]
