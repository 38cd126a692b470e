"""`import kvbench`, and the commands `python` and `pip`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
import torch

import kvbench

NOTEBOOK = Path(__file__).resolve().parents[2] / "examples/method.ipynb"


def test_a_config_file_gives_the_records_that_the_program_does(study, run):
    study.write(presses=["knorm", "snapkv(window_size=8)"])
    study.run()
    results = kvbench.run("study.json", output="again", settings=["presses=snapkv(window_size=8)"])
    expected = [line for line in study.lines() if line["press"] != "knorm"]
    assert sorted(results.records(), key=str) == sorted(expected, key=str)
    assert (
        results.table(format="csv") == study.kvbench("table", results.folder, "--format=csv").stdout
    )

    frame = kvbench.load("out").to_pandas()
    assert len(frame) == 9 and frame["param:window_size"].dropna().tolist() == [8] * 3
    for cell in study.results()["cells"]:
        assert frame.groupby("cell_id").score.mean()[cell["cell_id"]] == pytest.approx(
            cell["score"]
        )
    with pytest.raises(ValueError, match="absent"):
        kvbench.load("absent")
    with pytest.raises(ValueError, match="unknown option"):
        results.table(colums="task")


def test_an_objects_id_follows_its_code_and_the_values_that_it_uses(study, run):
    def cell_id(text):
        names = {"torch": torch}
        exec(text, names)
        return run(names["score"])[0][0]["cell_id"]

    text = "W = torch.ones(16)\ndef f(x): return x @ W\ndef score(keys): return f(keys) * 2\n"
    first = cell_id(text)
    lines = study.lines()
    assert cell_id("# The same.\n\n" + text) == first and study.lines() == lines
    changes = [("ones", "zeros"), ("x @", "-x @"), ("* 2", "* 3")]
    assert len({first, *(cell_id(text.replace(*change)) for change in changes)}) == 4
    refusal = study.kvbench(
        "explain", "out", "--sample=rows-0", "--cell", study.lines()[-1]["cell_id"], status=2
    )
    assert "an object of a Python session" in refusal.stderr


UP_AND_DOWN = "def up(x): return x\ndef down(x): return -x\n"
EDITED_OBJECTS = {
    "a choice among known functions": "ALL = [up, down]\nCHOSEN = up\n"
    "def press(keys): return CHOSEN(keys.sum(-1)) * len(ALL)",
    "a function's attribute": "def press(keys): return press.way(keys.sum(-1))\npress.way = up",
    "a cached property": "import functools\nclass press:\n"
    "    @functools.cached_property\n    def way(self): return up\n"
    "    def score(self, keys): return self.way(keys.sum(-1))",
    "an import in the body": "def press(keys):\n    from ways import way\n"
    "    return way(keys.sum(-1))",
}


@pytest.mark.parametrize("name", EDITED_OBJECTS)
def test_an_edit_that_an_object_reaches_indirectly_runs_it_again(study, run, monkeypatch, name):
    monkeypatch.syspath_prepend(study.folder)
    records = []
    for way in ("up", "down"):
        (study.folder / "ways.py").write_text(f"{UP_AND_DOWN}way = {way}\n")
        sys.modules.pop("ways", None)
        text = EDITED_OBJECTS[name].replace("= up", f"= {way}").replace("n up", f"n {way}")
        names = {"__name__": "__main__"}
        exec(UP_AND_DOWN + text, names)
        records += run(names["press"])[0]
    assert records[0]["kept_hash"] != records[1]["kept_hash"]


def test_ctrl_c_saves_and_the_same_process_carries_on(study, run, monkeypatch):
    def score(keys):
        if study.record.stat().st_size and os.environ.pop("INTERRUPT_ONCE", ""):
            signal.raise_signal(signal.SIGINT)
            signal.pause()
        return keys.sum(-1)

    monkeypatch.setenv("INTERRUPT_ONCE", "1")
    handler, draws = signal.getsignal(signal.SIGINT), torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        run(score, rows=3, engine={"share": False})
    saved = study.lines()
    assert saved and study.results()["timing"]["answers"] == len(saved) < 6
    assert len(run(score, rows=3, engine={"share": False})[0]) == 3
    assert study.lines()[: len(saved)] == saved and len(study.lines()) == 6
    assert signal.getsignal(signal.SIGINT) == handler and torch.get_rng_state().equal(draws)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def wheel(folder, name, text=""):
    file = folder / f"{name}-99-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{name}/__init__.py", text)
        info = f"{name}-99.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 99\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return file


def test_pip_may_replace_any_package_but_torch_and_only_for_presses(study):
    text = "def shortest(keys):\n    return -keys.norm(dim=-1)\n"
    study.kvbench("pip", "install", "--no-index", wheel(study.folder, "transformers", text))
    refusal = study.kvbench("pip", "install", "--no-index", wheel(study.folder, "torch"), status=1)
    assert "torch==" in refusal.stdout + refusal.stderr
    # This model has to be exported, for which kvbench still has its own transformers.
    presses = ["knorm", "script(path=transformers, entry=shortest)"]
    study.write(rows=1, presses=presses, model=str(study.model.with_suffix("")))
    study.run()
    _, built_in, ours = study.lines()
    assert ours["kept_hash"] == built_in["kept_hash"]

    study.env["KVBENCH_CACHE"] += "-of-the-reader"
    study.kvbench("pip", "install", "--no-index", wheel(study.folder, "transformers", text))
    words = "explain", "out", "--sample=rows-0", "--cell", ours["cell_id"]
    assert "__init__.py, which is code" in study.kvbench(*words, status=2, input="").stderr


def test_the_example_notebook_writes_a_table_that_compiles_and_a_figure(study):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (settings,) = [cell for cell in notebook.cells if "MODEL =" in cell.source]
    task = {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 4}
    settings.source += f"\nMODEL, TASK = {str(study.model)!r}, {task!r}"
    nbformat.write(notebook, study.folder / "method.ipynb")
    study.write(rows=[study.row(seed, words=90) for seed in range(3)])
    # As the docs say, and then without any of kvbench's variables, as an editor would start it.
    study.kvbench("python", "-m", "ipykernel", "install", "--prefix=.", "--name=kvbench")
    variables = {k: v for k, v in study.env.items() if k not in ("KVBENCH_HOME", "KVBENCH_PYTHON")}
    variables |= {"JUPYTER_PATH": "share/jupyter", "IPYTHONDIR": str(study.folder)}
    command = [os.environ["KVBENCH_PYTHON"], "-c", "from nbclient.cli import main; main()"]
    subprocess.run([*command, "method.ipynb"], cwd=study.folder, env=variables, check=True)

    cells = json.loads((study.folder / "results/method/results.json").read_text())["cells"]
    assert len({cell["press"] for cell in cells}) == 1 + 3 + 4
    assert not any(cell["errors"] for cell in cells)
    assert (study.folder / "ablation.pdf").read_bytes().startswith(b"%PDF")
    if not shutil.which("pdflatex"):
        pytest.skip("there is no pdflatex")
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    paper += r"\begin{document}\input{ablation}\end{document}"
    (study.folder / "paper.tex").write_text(paper)
    subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=study.folder, check=True
    )
