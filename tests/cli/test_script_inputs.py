"""What a script may read, and whose scripts may run."""

import json
import os
import pty
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

import pytest

SIGNED = "def score(keys{}):\n    return keys.sum(-1) * torch.from_file({}, size=1)\n"


def write_sign(path: Path, sign: float) -> None:
    path.write_bytes(struct.pack("f", sign))


@pytest.mark.parametrize(
    ("parameter", "name", "call"),
    [
        (", table: str", "table", "script(mine.py, table=sign.bin)"),
        (", table: str", "table", "adakv(script(mine.py, ./sign.bin))"),
        (', table: str = "sign.bin"', "table", "script(mine.py)"),
        ("", '"sign.bin"', "script(mine.py)"),
    ],
)
def test_a_changed_file_makes_a_new_cell(study: Any, parameter: str, name: str, call: str) -> None:
    (study.folder / "mine.py").write_text(SIGNED.format(parameter, name))
    study.write(rows=1, presses=[call])
    for sign in (1, -1):
        write_sign(study.folder / "sign.bin", sign)
        study.run()
    first, second = (line for line in study.lines() if line["press"] != "none")
    assert first["cell_id"] != second["cell_id"]
    assert first["kept_hash"] != second["kept_hash"]
    if call.startswith("adakv"):
        study.kvbench("explain", "out", "--sample", "rows-0", "--cell", second["cell_id"])


@pytest.mark.parametrize(
    ("parameter", "name", "status", "message"),
    [
        (', table: str = "sign"', 'table + ".bin"', 3, "mine.py:2: cannot read"),
        (', table: str = "absent.bin"', "table", 2, "there is no file"),
        (', table: str = "sign.bin"', 'table + ".2"', 3, "mine.py:2: cannot read"),
    ],
)
def test_no_file_is_read_unhashed(
    study: Any, parameter: str, name: str, status: int, message: str
) -> None:
    (study.folder / "mine.py").write_text(SIGNED.format(parameter, name))
    for file in ("sign.bin", "sign.bin.2"):
        write_sign(study.folder / file, 1)
    study.write(rows=1, presses=["script(mine.py)"])
    assert message in study.run(status=status).stderr


def test_a_script_that_names_no_file_keeps_its_cell_id(study: Any) -> None:
    text = 'def score(keys, way: str = "sum"):\n    return keys.sum(-1)\n'
    (study.folder / "mine.py").write_text(text)
    (study.folder / "mean").write_text("a word is no path")
    study.write(rows=1, presses=["script(mine.py, way=mean)"])
    cells = json.loads(study.run("--dry-run", "--json").stdout)["cells"]
    assert cells[1] == "script(path=mine.py#4c03cc18,way=mean)@0.5"  # as in version 0.1.0


@pytest.mark.parametrize("name", ["compression_ratio", "token_budget"])
def test_a_parameter_named_as_a_budget_needs_a_value(study: Any, name: str) -> None:
    text = f"def score(keys, {name}: float = 0.0):\n    return keys.sum(-1) + {name}\n"
    (study.folder / "mine.py").write_text(text)
    study.write(rows=1, presses=["script(mine.py)"])
    assert "never gets the cell's budget" in study.run(status=2).stderr
    study.write(rows=1, presses=[f"script(mine.py, {name}=0.25)"])
    study.run()


def test_a_dry_run_refuses_a_script_that_does_not_load(study: Any) -> None:
    (study.folder / "mine.py").write_text("def score(keys):\n    return keys +* 2\n")
    study.write(rows=1, presses=["knorm", "adakv(script(mine.py))"])
    assert "mine.py:2: " in study.run("--dry-run", status=2).stderr


@pytest.fixture
def received(study: Any) -> Any:
    """Another user's run. Its script writes a file when loaded, and prints when it runs."""
    text = 'def score(keys, a: bool = torch.save(1, "compiled") is None):\n'
    (study.folder / "theirs.py").write_text(text + '    print("scored")\n    return keys.sum(-1)\n')
    study.write(rows=1, presses=["knorm", "script(theirs.py)"])
    assert "scored" in study.run().stderr
    (study.folder / "compiled").unlink()
    study.env["KVBENCH_CACHE"] += "-of-the-reader"
    study.cell = next(line["cell_id"] for line in study.lines() if "theirs" in line["cell_id"])
    return study


def explain(study: Any, cell: str, *words: str, **options: Any) -> str:
    options.setdefault("input", "y\n")
    done = study.kvbench("explain", "out", "--sample", "rows-0", "--cell", cell, *words, **options)
    return str(done.stderr)


def test_explain_runs_another_users_script_only_if_it_is_named(received: Any) -> None:
    explain(received, "knorm@0.5", "--trust", str(received.model))
    for words in ([], ["--trust", "rows.jsonl"]):
        refusal = explain(received, received.cell, *words, status=2)
        assert "theirs.py, which is code" in refusal
    assert not (received.folder / "compiled").exists()
    trusted = "--trust", "theirs.py", "--trust", str(received.model)
    assert "scored" in explain(received, received.cell, *trusted)


def test_a_changed_module_of_a_trusted_script_must_be_approved_again(study: Any) -> None:
    (study.folder / "helper.py").write_text("")
    (study.folder / "mine.py").write_text("import helper\ndef score(keys): return keys.sum(-1)\n")
    study.write(rows=1, presses=["script(mine.py)"])
    study.run()
    (study.folder / "helper.py").write_text("open('ran', 'w')")
    assert "mine.py, which is code" in explain(study, study.lines()[1]["cell_id"], status=2)
    assert not (study.folder / "ran").exists()


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 2)])
def test_explain_asks_on_a_terminal(received: Any, answer: bytes, status: int) -> None:
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [received.program, "explain", "out", "--sample", "rows-0", "--cell", received.cell]
    done = subprocess.run(
        [*command, "--trust", received.model],
        cwd=received.folder,
        env=received.env,
        stdin=theirs,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        timeout=60,
    )
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert done.returncode == status
    assert b"theirs.py, which is code. Run it" in shown


def test_a_bundle_that_came_with_the_folder_is_code_too(study: Any) -> None:
    (study.folder / "out").mkdir()
    shutil.copy(study.model, study.folder / "out" / "model.pt")
    study.write(rows=1, model="out/model.pt")
    study.run()
    explain(study, "knorm@0.5")
    study.env["KVBENCH_CACHE"] += "-of-the-reader"
    assert "model.pt, which is code" in explain(study, "knorm@0.5", status=2)
    explain(study, "knorm@0.5", "--trust", "out/model.pt")
