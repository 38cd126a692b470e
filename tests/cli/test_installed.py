"""What `cmake --install` gives, used from another folder and without the launcher's variables."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ["KVBENCH_BINARY"]).parent
CMAKE = os.environ.get("CMAKE", "cmake")
SCRIPT = """
def score(values):
    scores = values.abs().sum(-1)
    scores[:, :2] = torch.inf
    return scores
"""


def cmake(*words):
    done = subprocess.run([CMAKE, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    first = tmp_path_factory.mktemp("installed") / "first"
    cmake("--install", BUILD, "--prefix", first)
    return first.rename(first.with_name("moved here"))


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    build = tmp_path_factory.mktemp("examples")
    cmake("-S", prefix / "share/kvbench/examples/cpp", "-B", build, f"-Dkvbench_ROOT={prefix}")
    cmake("--build", build)
    return build


@pytest.fixture
def user(study, prefix):
    study.program = prefix / "bin/kvbench"
    for name in ("KVBENCH_HOME", "KVBENCH_PYTHON"):
        study.env.pop(name, None)
    return study


def test_only_the_stable_headers_are_installed(prefix):
    headers = {str(path.relative_to(prefix)) for path in prefix.rglob("*.h")}
    assert headers == {"include/kvbench/kvbench.h", "include/kvbench/press.h"}


def test_the_installed_configs_data_and_exporter_are_used(user, prefix):
    shutil.copy(
        prefix / "share/kvbench/configs/ruler.json", prefix / "share/kvbench/configs/x.json"
    )
    settings = [f"model={user.model.with_suffix('')}", "presses=knorm", "tasks.0.samples=1"]
    user.kvbench("run", "--config", "x.json", "--output=out", *(f"--set={s}" for s in settings))
    assert len(user.lines()) == 3 * 4


@pytest.mark.skipif("-fsanitize" in os.environ.get("CXXFLAGS", ""), reason="Python lacks ASan")
def test_the_installed_package_finds_its_library_with_or_without_kvbench_python(user, prefix):
    user.write(rows=1)
    code = "import kvbench as k; print(k.__file__, k.run('study.json').table(format='csv'))"
    shown = user.kvbench("python", "-c", code).stdout
    assert shown.startswith(str(prefix)) and ",knorm," in shown
    # The conda package only puts this folder on Python's path.
    user.program, user.env["PYTHONPATH"] = sys.executable, str(prefix / "share/kvbench/apps/python")
    assert user.kvbench("-c", code).stdout == shown


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("ta", ["table", "tasks"]),
        ("run --dr", ["--dry-run"]),
        ("run --config ruler_", ["ruler_full.json", "ruler_kvpress.json", "ruler_mine.json"]),
        ("table --format ", ["text", "markdown", "latex", "csv", "json"]),
        ("presses knor", ["knorm"]),
        ("tasks rul", ["ruler"]),
        ("table res", []),  # left to the shell, which offers files
    ],
)
def test_completion(user, prefix, line, offers):
    (user.folder / "ruler_mine.json").touch()
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _kvbench "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    file = prefix / "share/bash-completion/completions/kvbench"
    command = ["bash", "-c", script, "bash", file, user.program, *line.split(" ")]
    assert subprocess.check_output(command, cwd=user.folder, text=True).split() == offers


def test_the_example_press_keeps_what_its_formula_does_as_a_script(user, examples):
    (user.folder / "formula.py").write_text(SCRIPT)
    context = user.row(0, words=200)["context"]
    expected = user.generate(context, "--press", "adakv(script(formula.py))", "--ratio", 0.5)
    user.program = examples / "kvbench_value_norm"
    call = "adakv(value_norm(order=1, n_sink=2))"
    assert user.generate(context, "--press", call, "--ratio", 0.5)["kept"] == expected["kept"]
    user.kvbench("presses", "--check", "value_norm", "--model", user.model)


def test_the_example_of_the_library_runs_the_same_study(user, examples):
    (user.folder / "formula.py").write_text(SCRIPT)
    user.write(presses=["knorm", "random", "keydiff", "script(formula.py)"])
    user.run()
    best = max(user.results()["cells"][1:], key=lambda cell: cell["score"])
    expected = user.answers()
    shutil.rmtree(user.record.parent)

    user.program = examples / "best_press"
    cell, score = user.kvbench("study.json").stdout.split()
    assert (cell, float(score)) == (best["cell_id"], best["score"])
    assert user.answers() == expected
    error = user.kvbench("study.json", "presses=knrom", status=2).stderr
    assert error.startswith("bad input: study.json")
