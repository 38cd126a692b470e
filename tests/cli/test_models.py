"""What the commands do with a model's end tokens and unused settings, and with files in the way."""

import json
import shutil
import zipfile

import pytest
from scripted_model import CHAT_TEMPLATE, make

BIAS = "model.layers.0.self_attn.q_proj.bias"
SHORT = {"context": "It is on shelf 12.", "question": " Where?", "answer": "12"}
LONG = SHORT | {"context": SHORT["context"] * 6}


@pytest.fixture(scope="module")
def tuned(make_study):
    """A model whose configs omit its end token, and ask for several things that are not done."""
    study = make_study()
    spec = {
        "says": ["12", "<|end|>", " Who asks?", "</s>"],
        "chat_template": CHAT_TEMPLATE,
        "generation_eos": "</s>",
        "spare_tensors": {BIAS: [64]},
    }
    folder = make(spec, study.folder / "model")
    for name, keys in {
        "generation_config.json": {"repetition_penalty": 1.05, "do_sample": True},
        "config.json": {"dual_chunk_attention_config": {"original_max_position_embeddings": 100}},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | keys))
    assert BIAS in study.kvbench("export", "model", "--output", "tuned.pt").stderr
    return study


def test_an_answer_ends_with_its_turn(tuned):
    tuned.write([SHORT], model="model", presses="none")
    tuned.run("--fresh")
    (line,) = tuned.lines()
    assert (line["prediction"], line["finish_reason"]) == ("12", "eos")


def test_what_is_not_used_is_named_whenever_the_model_runs(tuned):
    tuned.write([SHORT | {"sample_id": "a"}], model="tuned.pt", presses="knorm")
    (tuned.folder / "context.txt").write_text(SHORT["context"])
    for command in (
        "run --config study.json --fresh",
        "run --config study.json --dry-run",
        "bench --config study.json --repeats 1",
        "explain out --sample a --cell knorm@0.5",
        "generate --model tuned.pt --context-file context.txt --question Where?",
    ):
        printed = tuned.kvbench(*command.split()).stderr
        for name in (BIAS, "repetition_penalty=1.05", "do_sample=true"):
            assert printed.count(name) == 1, command
        assert "dual_chunk" not in printed
    for command in (
        "calibrate qfilter --samples 1 --tokens 32 --output fit",
        "presses --check knorm",
    ):
        assert BIAS in tuned.kvbench(*command.split(), "--model", "tuned.pt").stderr


def test_a_warning_follows_the_runs_length_and_sampling(tuned):
    tuned.write([SHORT, LONG], model="tuned.pt", presses="none", sampling={"temperature": 0.5})
    tuned.run("--fresh")
    warnings = " ".join(tuned.results()["warnings"])
    assert "beyond 100 positions" in warnings
    assert "repetition_penalty" in warnings
    assert "do_sample" not in warnings


def test_generate_gives_the_bytes_of_a_recurrent_state(study):
    (study.folder / "context.txt").write_text(SHORT["context"])
    model = study.model.with_name("tiny_qwen3_5.pt")
    words = ["--model", model, "--context-file", "context.txt", "--max-new-tokens", 1, "--json"]
    # Each of 4 layers has 6 matrices of 8 x 20 floats, and the last 3 inputs of 152 channels.
    expected = 4 * (6 * 8 * 20 + 3 * 152) * 4
    assert json.loads(study.kvbench("generate", *words).stdout)["state_bytes"] == expected


def test_generate_prints_only_what_the_model_wrote(study):
    make(
        {"says": ["Let me look.", "<|end|>"], "chat_template": CHAT_TEMPLATE + "<think>"},
        study.folder / "thinker",
    )
    (study.folder / "context.txt").write_text(SHORT["context"])
    words = ["--model", "thinker", "--context-file", "context.txt", "--question", "Where?"]
    assert study.kvbench("generate", *words).stdout == "Let me look.\n"


def test_a_hub_model_is_exported_again_from_its_commit(study):
    """A script stands in for Python, and a copy of the exporter for its next release."""
    commit = "ab" * 20
    with (
        zipfile.ZipFile(study.model) as original,
        zipfile.ZipFile(study.folder / "from_hub.pt", "w") as copy,
    ):
        for member in original.namelist():
            content = original.read(member)
            if member.endswith("manifest.json"):
                content = json.dumps(json.loads(content) | {"revision": commit})
            copy.writestr(member, content)
    python = study.folder / "python"
    python.write_text('#!/bin/sh\necho "$*" >> calls\ncp from_hub.pt "${3#--output=}"\n')
    python.chmod(0o700)
    study.env["KVBENCH_PYTHON"] = str(python)
    study.write(rows=1, model="team/model")
    study.run()
    record = study.record.read_bytes()
    # The first release left the exporter out of the name.
    (bundle,) = study.folder.glob("cache/models/*.pt")
    bundle.rename(bundle.with_name(bundle.name.rsplit(".", 2)[0] + ".pt"))
    assert "since the exporter has changed" in study.run().stderr
    assert study.record.read_bytes() == record
    assert list(study.folder.glob("cache/models/*.pt")) == [bundle]
    _, again = (study.folder / "calls").read_text().splitlines()
    assert again.endswith(f"--again --revision={commit} -- team/model")


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("model.pt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.gguf", "GGUF\x03", "a GGUF model"),
        ("model.safetensors", "\x02{}", "name its folder"),
    ],
)
def test_a_model_that_is_no_bundle_is_called_by_its_name(study, name, content, advice):
    (study.folder / name).write_text(content)
    study.write(model=name)
    assert advice in study.run(status=2).stderr


def test_a_large_bundle_is_checked_again_when_it_changes(study):
    bundle = shutil.copy(study.model, study.folder / "large.pt")
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("bundle/padding", bytes(64 << 20))
    (study.folder / "text").write_text("a")
    command = ["tokenize", "--model", bundle, "--file", "text"]
    study.kvbench(*command)
    assert len(list(study.folder.glob("cache/checked/*"))) == 1
    with bundle.open("r+b") as file:
        file.seek(32 << 20)
        file.write(b"\1")
    assert "a checksum does not match" in study.kvbench(*command, status=2).stderr


def test_dataset_replaces_only_what_it_wrote(study):
    study.write(rows=2)
    file = study.folder / "samples.jsonl"
    command = ["dataset", "--config", "study.json", "--output", file]
    study.kvbench(*command)
    own = file.read_text()
    row = json.dumps(SHORT, separators=(",", ":")) + "\n"
    for theirs in ("notes", row, own + row):
        file.write_text(theirs)
        assert "is not a file of samples" in study.kvbench(*command, status=2).stderr
        assert file.read_text() == theirs
    study.kvbench(*command, "--force")
    assert file.read_text() == own
    for replaceable in ("", own * 2):
        file.write_text(replaceable)
        study.kvbench(*command)
        assert file.read_text() == own
    assert study.kvbench(*command[:-1], "/dev/stdout").stdout == own
