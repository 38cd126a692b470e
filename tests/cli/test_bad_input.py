import json

import pytest

RULER = {"name": "ruler", "subtasks": "niah_single_1", "samples": 1}
JSONL = {"name": "jsonl", "path": "rows.jsonl"}


def refusal(study):
    """The one line of a run that was refused before it made anything."""
    done = study.run(status=2)
    assert done.stdout == ""
    assert not (study.folder / "out").exists()
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("keys", "parts"),
    [
        ({"preses": []}, ['unknown key "preses"', 'mean "presses"']),
        ({"presses": ["knorm", "snapk"]}, ["presses[1]", 'mean "snapkv"']),
        ({"presses": "snapkv(window=8)"}, ["presses[0]", 'mean "window_size"']),
        ({"tasks": "rule"}, ["tasks[0]", 'mean "ruler"']),
        ({"compression_ratios": 1}, ["compression_ratios", "below 1, got 1"]),
        ({"compression_ratios": -0.1}, ["compression_ratios", "got -0.1"]),
        ({"tasks": JSONL | {"max_new_tokens": 0}}, ["tasks[0]", "max_new_tokens", "got 0"]),
        ({"tasks": JSONL | {"samples": 4}}, ["tasks[0]", "samples is 4", "only 3"]),
        ({"device": "tpu"}, ["device", "tpu"]),
        ({"device": [0, 1]}, ["device", 'a list such as ["cuda:0", "cuda:1"]']),
        ({"device": ["cpu", "cuda:0"]}, ["each of several devices must be cuda:N"]),
    ],
)
def test_a_bad_config_is_refused_before_the_model_is_looked_for(study, keys, parts):
    study.write(model="./missing.pt", **keys)
    line = refusal(study)
    assert line.startswith("error: study.json: ")
    assert all(part in line for part in parts), line


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"context": "a", "question"', "rows.jsonl:4:"),
        (b'{"context": "\xff", "question": "q", "answer": "a"}', "UTF-8"),
        (rb'{"context": "\ud800", "question": "q", "answer": "a"}', "surrogate"),
    ],
)
def test_a_bad_row_is_named(study, line, cause):
    study.write(model="./missing.pt")
    with (study.folder / "rows.jsonl").open("ab") as rows:
        rows.write(line)
    message = refusal(study)
    assert "rows.jsonl:4:" in message
    assert cause in message


def test_broken_json_is_named_by_line(study):
    (study.folder / "study.json").write_text('{\n  "model": "a"\n  "tasks": []\n}')
    assert refusal(study).startswith("error: study.json:3:")


def test_a_ruler_length_that_is_too_short_names_the_least_that_fits(study):
    study.write(tasks=RULER | {"context_lengths": 64}, presses=[])
    least = max(int(word) for word in refusal(study).replace(",", " ").split() if word.isdigit())
    dataset = ["dataset", "--config", "study.json", "--output", "ruler.jsonl", "--set"]
    study.kvbench(*dataset, f"tasks.context_lengths={least - 1}", status=2)
    study.kvbench(*dataset, f"tasks.context_lengths={least}")


def test_a_length_beyond_the_models_limit_is_refused(study):
    study.write(tasks=RULER | {"context_lengths": 8192})
    line = refusal(study)
    assert "8192" in line
    assert "4096" in line

    study.write(rows=[study.row(0), study.row(1, words=5000)])
    assert "sample rows-1" in refusal(study)
    assert "limit is 4096" in study.generate("word " * 5000, status=2)


def test_a_press_that_does_not_suit_the_model_is_refused(study):
    study.write(presses=["knorm", "lagkv_stream(skip_layers=[9])"])
    line = refusal(study)
    assert all(part in line for part in ("presses[1]", "9", "4")), line


def test_a_press_that_reads_the_question_is_refused_where_that_is_hidden(study):
    study.write(presses=["knorm", "finch"], protocol=["question_visible", "question_hidden"])
    line = refusal(study)
    assert all(part in line for part in ("presses[1]", "finch", "question_hidden")), line


def test_a_missing_or_truncated_model_gets_one_message(study):
    study.write(model="./missing.pt")
    assert "missing.pt" in refusal(study)

    whole = study.model.read_bytes()
    (study.folder / "half.pt").write_bytes(whole[: len(whole) // 2])
    study.write(model="half.pt")
    assert "half.pt" in refusal(study)


def test_an_unsupported_model_leaves_no_file(study):
    folder = study.folder / "gpt2"
    folder.mkdir()
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    (folder / "config.json").write_text(json.dumps(config))
    error = study.kvbench("export", "gpt2", "--output", "gpt2.pt", status=2).stderr
    assert "llama" in error.lower()
    assert "Traceback" not in error
    assert not list(study.folder.glob("*gpt2.pt*"))


@pytest.mark.parametrize("name", ["study.json", "rows.jsonl", "predictions.jsonl"])
def test_dataset_replaces_neither_its_inputs_nor_a_record(study, name):
    study.write()
    (study.folder / "predictions.jsonl").write_text("a record")
    before = (study.folder / name).read_bytes()
    study.kvbench("dataset", "--config", "study.json", "--output", f"./{name}", status=2)
    assert (study.folder / name).read_bytes() == before


def test_bad_input_moves_no_results_aside(study):
    study.write(rows=1)
    study.run()
    study.write(rows=[study.row(0, words=5000)])
    study.run("--fresh", status=2)
    assert len(study.lines()) == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["runn"], 'did you mean "run"'),
        (["run"], "--config is required"),
        (["run", "--confg", "a"], 'did you mean "--config"'),
        (["presses", "kvgrad"], "left out: it needs a backward pass"),
        (["presses", "kvpress.snapk"], 'did you mean "kvpress.snapkv"'),
        (["presses", "\x1b[2J"], r"\u001b[2J"),
    ],
)
def test_bad_usage(study, words, cause):
    assert cause in study.kvbench(*words, status=2).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--press", "knorm"], "needs --ratio or --token-budget"),
        (["--press", "knorm", "--ratio", "0,5"], '--ratio must be a number, got "0,5"'),
        (["--press", "knorm", "--ratio", "0.5", "--token-budget", "8"], "not both"),
        (["--max-new-tokens", "0"], "--max-new-tokens must be at least 1, got 0"),
        (["--question", "\udcff"], "UTF-8"),
    ],
)
def test_bad_options_of_generate(study, words, cause):
    assert cause in study.generate("text", *words, status=2)
