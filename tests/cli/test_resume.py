import ctypes
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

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


def finish_and_compare(study, unbroken, may_be_done=False):
    kept = study.whole_lines() if study.record.exists() else []
    assert may_be_done or len(kept) < LONG_LINES
    table = study.run().stdout
    assert study.whole_lines()[: len(kept)] == kept
    assert len(study.lines()) == LONG_LINES
    assert (table, study.answers()) == unbroken
    assert study.results()["complete"]


def kill_at_random(study, draws, seconds):
    """Kills a run as it starts or once it has opened its folder. False if it ended first."""
    with study.start(stderr=subprocess.PIPE) as process:
        if draws.random() < 0.2:
            delay = draws.uniform(0, seconds["start"])
        else:
            assert b"answers are done" in next(line for line in process.stderr if b" of " in line)
            delay = draws.uniform(0, seconds["work"]) * draws.random() ** 2
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay)
        process.kill()
        assert process.wait() in (0, -signal.SIGKILL)
        return process.returncode != 0


def survive_kills(study, unbroken, seed, kills):
    """Gives the record's lengths at the kills. A study that ends is checked and begun again."""
    study.write(**LONG)
    began = time.monotonic()
    study.run()
    timing = study.results()["timing"]
    work = timing["load_seconds"] + timing["sweep_seconds"]
    seconds = {"work": work, "start": time.monotonic() - began - work}
    draws = random.Random(seed)
    lengths = []
    while len(lengths) < kills:
        shutil.rmtree(study.record.parent)
        kept = []
        while len(kept) < LONG_LINES and len(lengths) < kills:
            killed = kill_at_random(study, draws, seconds)
            lines = study.whole_lines() if study.record.exists() else []
            assert lines[: len(kept)] == kept
            kept = lines
            if (study.record.parent / "results.json").exists():
                assert not study.results()["complete"] or len(kept) == LONG_LINES
            lengths += [len(kept)] * killed
        finish_and_compare(study, unbroken, may_be_done=True)
    return lengths


def test_200_kills_lose_double_and_change_nothing(make_study, unbroken):
    studies = [make_study(), make_study()]
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(survive_kills, studies[seed], unbroken, seed, 100) for seed in (0, 1)]
    lengths = [length for run in runs for length in run.result()]
    assert len(lengths) == 200
    assert len(set(lengths)) > 10  # or the kills missed the work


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


def obey_permissions():
    """Takes from root the right to write anywhere."""
    if os.geteuid() == 0:
        drop_capability, override_permissions = 24, 1
        assert ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0) == 0


@pytest.mark.parametrize("locked", [".", "out", "out/predictions.jsonl"])
def test_a_read_only_place_is_named_and_the_next_run_carries_on(study, unbroken, locked):
    study.write(**LONG)
    if locked != ".":
        with study.running(until_lines=5):
            pass
    (study.folder / locked).chmod(0o555)
    error = study.run(status=2, preexec_fn=obey_permissions).stderr.splitlines()[-1]
    assert error.startswith("error: out")
    assert error.endswith("Permission denied")
    (study.folder / locked).chmod(0o755)
    finish_and_compare(study, unbroken)


def test_a_closed_pipe_costs_only_the_table(study, unbroken):
    study.write(**LONG)
    with study.start(stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read().endswith(b"error: standard output: Broken pipe\n")
        assert process.wait() == 3
    assert study.results()["complete"]
    finish_and_compare(study, unbroken, may_be_done=True)


def test_a_run_outlives_the_reader_of_its_progress(study, unbroken):
    study.write(**LONG)
    with study.start(stderr=subprocess.PIPE) as process:
        process.stderr.close()
        assert process.wait() == 0
    assert study.answers() == unbroken[1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_request_to_stop_saves_and_exits_130(study, unbroken, stop):
    study.write(**LONG)
    with study.running(until_lines=5, stderr=subprocess.PIPE) as process:
        process.send_signal(stop)
        assert process.stderr.read().endswith(b"carries on from here\ninterrupted\n")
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


def test_a_large_study_resumes_without_making_its_samples_again(study):
    rows = [study.row(seed, 220, max_new_tokens=1) for seed in range(501)]
    study.write(rows, presses=[], tasks=[{"name": "jsonl", "path": "rows.jsonl"}])
    making = "making and checking 501 contexts"
    assert making in study.run().stderr
    lines = study.lines()
    study.record.write_bytes(b"\n".join(study.whole_lines()[:-2]) + b"\n")
    assert making not in study.run().stderr
    assert [x["fingerprint"] for x in study.lines()] == [x["fingerprint"] for x in lines]

    cache = study.folder / "out/.samples"
    cache.write_bytes(cache.read_bytes().replace(b"rows-7", b"rows-8"))
    assert making in study.run().stderr

    # Stored records are still checked, and an edit of any row is still noticed.
    study.record.write_text(study.record.read_text().replace(lines[9]["prompt_hash"], "0" * 16))
    study.record.write_text(study.record.read_text().replace(lines[9]["fingerprint"], "0" * 56))
    error = study.run(status=2).stderr
    assert "sample rows-9" in error
    assert making not in error
    rows[5]["answer"] = "other"
    study.write(rows, presses=[], tasks=[{"name": "jsonl", "path": "rows.jsonl"}])
    assert "predictions.jsonl: the gold answers" in study.run(status=2).stderr
