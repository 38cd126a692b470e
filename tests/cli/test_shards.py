import json
import shutil
import signal

import pytest

STUDY = {"rows": 8, "protocol": ["question_hidden", "question_visible"]}
LINES = 8 * 2 * 3
LAUNCHER_VARIABLES = ("SLURM_", "OMPI_", "PMI_", "MPI_")


def run_shards(study, indices, count=3, *words):
    for index in indices:
        assert study.run("--shard", f"{index}/{count}", *words).stdout == ""


def lines_of(study, name):
    text = (study.folder / "out" / name / "predictions.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def whole(make_study):
    study = make_study()
    study.write(**STUDY)
    return study.run().stdout, study.answers(), study.results()


@pytest.fixture(scope="module")
def three_shards(make_study):
    study = make_study()
    study.write(**STUDY)
    run_shards(study, range(3))
    return study.folder


@pytest.fixture
def sharded(study, three_shards):
    shutil.copytree(three_shards, study.folder, dirs_exist_ok=True)
    return study


def test_merged_shards_equal_one_run(sharded, whole):
    contexts = [
        {line["context_id"] for line in lines_of(sharded, f"shard-{i}-of-3")} for i in range(3)
    ]
    assert [len(part) for part in contexts] == [3, 3, 2]
    assert len(set.union(*contexts)) == 8

    table, answers, results = whole
    for _ in range(2):  # the second adds nothing
        assert sharded.kvbench("merge", "out").stdout == table
        assert sharded.answers() == answers
        assert len(sharded.lines()) == LINES
    merged = sharded.results()
    assert (merged["complete"], merged["cells"]) == (True, results["cells"])
    assert merged["timing"]["answers"] == LINES
    assert [shard["index"] for shard in merged["provenance"]["shards"]] == [0, 1, 2]
    assert f"{LINES} of {LINES} answers are done" in sharded.run().stderr


def test_what_is_missing_or_unfinished_is_named_and_joins_later(sharded, whole):
    shutil.rmtree(sharded.folder / "out/shard-1-of-3")
    results = sharded.folder / "out/shard-2-of-3/results.json"
    results.write_text(json.dumps(json.loads(results.read_text()) | {"complete": False}))
    record = results.with_name("predictions.jsonl")
    record.write_bytes(record.read_bytes()[:-20])

    done = sharded.kvbench("merge", "out", status=1)
    assert "missing: shard-1-of-3" in done.stderr
    assert "unfinished: shard-2-of-3" in done.stderr
    assert "!" in done.stdout
    assert not sharded.results()["complete"]
    assert len(sharded.lines()) == (3 + 2) * 6 - 1

    run_shards(sharded, [1, 2])
    assert sharded.kvbench("merge", "out").stdout == whole[0]
    assert (len(sharded.lines()), sharded.answers()) == (LINES, whole[1])


def test_a_doubled_shard_is_named_and_counts_once(sharded, whole):
    shutil.copytree(sharded.folder / "out/shard-2-of-3", sharded.folder / "copy")
    done = sharded.kvbench("merge", "out", "out/shard-0-of-3", "copy", "--output", "out")
    assert "doubled: out/shard-2-of-3 and copy share 12 answers" in done.stderr
    assert done.stderr.count("doubled") == 1
    assert (len(sharded.lines()), done.stdout) == (LINES, whole[0])


@pytest.mark.parametrize(
    ("words", "difference"),
    [
        (["--shard=1/3", "--set=seed=1"], "seed"),
        (["--shard=1/3", "--set=presses.0=tova"], "cells"),
        (["--shard=1/3", "--set=tasks.0.max_new_tokens=3"], "tasks"),
        (["--shard=1/2"], "number of shards"),
    ],
)
def test_a_shard_of_another_study_is_refused(sharded, words, difference):
    sharded.run("--fresh", *words)
    error = sharded.kvbench("merge", "out", status=2).stderr
    assert "shard-1-of-" in error
    assert f"differ in {difference}" in error
    assert not sharded.record.exists()


def test_merging_over_other_results_needs_fresh(sharded, whole):
    sharded.run("--set", "seed=1")
    before = sharded.record.read_bytes()
    assert "made from something else" in sharded.kvbench("merge", "out", status=2).stderr
    assert sharded.record.read_bytes() == before
    assert sharded.kvbench("merge", "out", "--fresh").stdout == whole[0]
    assert (sharded.folder / "out/previous-1/predictions.jsonl").read_bytes() == before


def test_bad_merges(sharded):
    (sharded.folder / "empty").mkdir()
    for words, cause in [
        (["empty"], "empty: it is no shard"),
        (["absent"], "absent: No such file"),
        (["out/shard-0-of-3"], "this is a shard"),
        (["out/shard-0-of-3", "out/shard-1-of-3"], "need an --output"),
    ]:
        assert cause in sharded.kvbench("merge", *words, status=2).stderr
    (sharded.folder / "out/shard-1-of-3/shard.json").write_text('{"format_version": 1}')
    assert 'shard.json: "index" is missing' in sharded.kvbench("merge", "out", status=2).stderr


def test_a_shard_may_have_no_context(study):
    study.write(rows=1)
    run_shards(study, range(2), 2)
    assert lines_of(study, "shard-1-of-2") == []
    study.kvbench("merge", "out")
    assert len(study.lines()) == 3


def array(index, first, last, count, step=1):
    values = {"ID": index, "MIN": first, "MAX": last, "COUNT": count, "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in values.items()}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (array(3, 1, 4, 4), "shard-2-of-4"),
        (array(20, 10, 40, 4, step=10), "shard-1-of-4"),
        (array(0, 0, 1, 2) | {"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, "shard-0-of-2"),
        (array(1, 0, 1, 2) | {"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 4}, "shard-6-of-8"),
        ({"PMI_RANK": 1, "PMI_SIZE": 2}, "shard-1-of-2"),
        (
            {"OMPI_COMM_WORLD_RANK": 4, "OMPI_COMM_WORLD_SIZE": 6}
            | {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2},
            "shard-4-of-6",
        ),
        (array(3, 1, 7, 3), "not evenly spaced"),
        ({"PMI_RANK": "one", "PMI_SIZE": 2}, 'PMI_RANK is "one"'),
        (
            {"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 1}
            | {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2},
            "shard-5-of-8",
        ),
        ({"RANK": 1, "WORLD_SIZE": 2, "PMI_RANK": 3, "PMI_SIZE": 4}, "shard-3-of-4"),
        ({}, "no task of srun, mpirun or torchrun"),
    ],
)
def test_auto_reads_the_launchers_variables(study, variables, expected):
    study.write(rows=1)
    study.env = {k: v for k, v in study.env.items() if not k.startswith(LAUNCHER_VARIABLES)}
    study.env |= {name: str(value) for name, value in variables.items()}
    is_shard = expected.startswith("shard")
    assert expected in study.run("--shard", "auto", status=0 if is_shard else 2).stderr
    assert (study.folder / "out" / expected).exists() == is_shard


def test_bad_shards_and_devices_touch_nothing(study):
    study.write(rows=1)
    for words, cause in [
        (["--shard=3/3"], "count from 0"),
        (["--shard=0/0"], "no shard 0/0"),
        (["--shard=3"], "auto or I/N"),
        (["--shard=-1/2"], "auto or I/N"),
        (["--devices=cpu,gpu"], '--devices: device must be auto, cpu, cuda or cuda:N, got "gpu"'),
        (["--devices=cpu", "--shard=0/2"], "its own shards"),
    ]:
        assert cause in study.run(*words, status=2).stderr
    assert not (study.folder / "out").exists()


def test_a_dry_run_counts_its_own_shard(study):
    study.write(**STUDY)
    assert (
        json.loads(study.run("--shard=2/3", "--dry-run", "--json").stdout)["missing_answers"] == 12
    )


def test_devices_run_a_shard_each_and_merge(study, whole):
    study.write(**STUDY)
    assert study.run("--devices", "cpu, cpu").stdout == whole[0]
    assert study.answers() == whole[1]
    assert len(lines_of(study, "shard-1-of-2")) == LINES / 2


def test_devices_stop_with_their_parent_and_resume(study):
    study.write(rows=200)
    record, study.record = study.record, study.folder / "out/shard-1-of-2/predictions.jsonl"
    with study.running(1, "--devices=cpu,cpu") as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert not record.exists()
    study.run("--devices=cpu,cpu")  # would be refused if a child still held its folder
    study.record = record
    assert len(study.lines()) == len(study.answers()) == 600


def test_a_shard_makes_only_its_own_samples_but_knows_all_rows(study):
    rows = [study.row(0), study.row(1, words=5000), study.row(2), study.row(3)]
    study.write(rows)
    study.run("--shard=0/2")
    assert "sample rows-1" in study.run("--shard=1/2", status=2).stderr

    # This row belongs to the shard that ran first, and is not the first of its subtask.
    rows[1] = study.row(1)
    study.write(rows)
    study.run("--shard=0/2")
    rows[2]["question"] = " Why?"
    study.write(rows)
    study.run("--shard=1/2")
    assert "the prompt's tokens (question)" in study.kvbench("merge", "out", status=2).stderr
