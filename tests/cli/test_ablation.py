"""`params` from the config to the table, and the names of a user's data."""

import csv
import io
import json

import pytest

SWEEP = {"name": "adakv", "press": {"name": "snapkv", "window_size": {"sweep": [16, 4]}}}


@pytest.fixture(scope="module")
def swept(make_study):
    study = make_study()
    study.write(presses=["no_context", "knorm", SWEEP, "composed(presses=[snapkv(8),think(0.5)])"])
    study.run()
    return study


def test_records_cells_and_rows_have_every_parameter(swept):
    expected = {
        "none": {},
        "no_context": {},
        "knorm": {},
        "composed(presses=[snapkv(window_size=8),think(key_channel_compression_ratio=0.5)])": {
            "presses.0": "snapkv(window_size=8)",
            "presses.0.window_size": 8,
            "presses.0.kernel_size": 5,
            "presses.1": "think(key_channel_compression_ratio=0.5)",
            "presses.1.key_channel_compression_ratio": 0.5,
            "presses.1.window_size": 32,
        },
    }
    for size in (4, 16):
        expected[f"adakv(snapkv(window_size={size}))"] = {
            "press": f"snapkv(window_size={size})",
            "press.window_size": size,
            "press.kernel_size": 5,
            "alpha_safeguard": 0.2,
        }
    rows = json.loads(swept.kvbench("table", "out", "--format=json").stdout)["rows"]
    for objects in (swept.lines(), swept.results()["cells"], rows):
        assert {one["press"]: one["params"] for one in objects} == expected
    flat = csv.DictReader(io.StringIO(swept.kvbench("table", "out", "--format=csv").stdout))
    assert {row["press"]: json.loads(row["params"]) for row in flat} == expected


def test_a_nested_parameter_gives_the_columns(swept):
    words = "table", "out", "--columns=param:window_size", "--format=markdown", "--no-intervals"
    assert (
        "param:snapkv.window_size, param:think.window_size"
        in swept.kvbench(*words, status=2).stderr
    )
    lines = swept.kvbench(*words, "--press=adakv", "--metric=new_tokens").stdout.splitlines()
    assert lines[2].endswith("| window_size=4 | window_size=16 |")
    assert [line.split(" | ")[1] for line in lines[4:7]] == ["none", "no_context", "adakv(snapkv)"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["table", "--columns=parm:a"], "param:NAME"),
        (["table", "--columns=task,ratio,model"], "one or two names"),
        (["table", "--rows=param:a,param:b,param:c,param:d"], "at most 3"),
        (["table", "--columns=param:kernel_sise", "--format=csv"], 'did you mean "kernel_size"'),
        (["table", "--label=tab:a"], "needs --format latex"),
        (["table", "--format=latex", r"--label=a}\input"], "only ASCII letters"),
        (["table", "--format=csv", "--caption=A"], "--caption applies only"),
        (
            ["plot", "--output=a.pdf", "--figure=kept", "--intervals=bars"],
            "--intervals applies only",
        ),
        (["plot", "--output=a.pdf", "--width=0"], "between 1 and 30"),
    ],
)
def test_wrong_options_are_refused(swept, words, cause):
    assert cause in swept.kvbench(*words, "out", status=2).stderr


def test_a_script_in_results_without_params_is_never_run(study):
    study.write(presses=["h2o(group=max)"], rows=1)
    study.run()
    (study.folder / "mine.py").write_text("open('ran', 'w')\ndef score(keys): return keys.sum(-1)")
    lines = [
        {key: value for key, value in line.items() if key != "params"} for line in study.lines()
    ]
    lines.append(lines[-1] | {"cell_id": "s", "press": "script(path=mine.py)", "label": "mine"})
    study.record.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (study.folder / "out/results.json").unlink()
    done = study.kvbench("table", "out", "--columns=param:group")
    assert "group=max" in done.stdout
    assert "do not give the parameters of script(path=mine.py)" in done.stderr
    assert not (study.folder / "ran").exists()


def test_a_users_data_is_titled_by_its_file(study):
    rows = [study.row(seed, task=task) for seed, task in enumerate(["easy", "hard"])]
    study.write(
        rows=rows, tasks=[{"name": "jsonl", "path": "contracts.jsonl", "max_new_tokens": 2}]
    )
    (study.folder / "rows.jsonl").rename(study.folder / "contracts.jsonl")
    for done in (study.run(), study.kvbench("table", "out")):
        assert ", contracts, question_hidden: " in done.stdout
        assert "jsonl" not in done.stdout
