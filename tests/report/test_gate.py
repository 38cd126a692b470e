import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from runs import HOSTILE, write_run

from kvbench_launcher.environment import ensure_environment
from kvbench_launcher.system import ROOT, SetupError


def junit_failures(file):
    suite = ElementTree.parse(file).find("testsuite")
    failed = [case for case in suite if case.find("failure") is not None]
    assert (suite.get("tests"), suite.get("failures")) == (str(len(suite)), str(len(failed)))
    return {case.get("name"): case.find("failure").get("message") for case in failed}


def test_status_junit_and_summary_agree(kvbench, tmp_path):
    base = write_run(tmp_path / "base", {"knorm": 0, "snapkv": 0, "tova": 0})
    broken = write_run(tmp_path / "broken", {"knorm": 2, "snapkv": 0})
    junit, summary = tmp_path / "gate.xml", tmp_path / "gate.md"
    gate = ["--max-drop", 5, "--junit", junit, "--summary", summary]

    assert kvbench("compare", base, base, *gate).stdout.endswith("Passed: 10 cells\n")
    assert junit_failures(junit) == {}

    assert kvbench("compare", base, broken, *gate, status=1).stdout.endswith(
        "FAILED: 4 of 10 cells\n"
    )
    assert junit_failures(junit) == {
        "knorm at 0.5": "worse by 90, more than 5",
        "tova at 0.5": "the cell is missing",
    }
    assert summary.read_text().startswith("## FAILED: 4 of 10 cells\n")


def test_texts_stay_text_in_junit(kvbench, hostile, tmp_path):
    other = write_run(tmp_path, {})
    kvbench("compare", hostile, other, "--junit", tmp_path / "gate.xml", status=1)
    names = {f"{shown} at 0.5" for shown in HOSTILE.values()}
    assert set(junit_failures(tmp_path / "gate.xml")) >= names


def kvpress_run(folder, press, predictions):
    folder.mkdir()
    config = f"dataset: ruler\ndata_dir: 1024\nmodel: a/model\npress_name: {press}\n"
    (folder / "config.yaml").write_text(config + "compression_ratio: 0.5\n")
    answers = ["niah_single_1,['7']", "niah_single_1,['1' '2']", "qa_1,['Paris' 'Lyon']"]
    rows = [f"{answer},{text}\n" for answer, text in zip(answers, predictions, strict=True)]
    (folder / "predictions.csv").write_text("task,answer,predicted_answer\n" + "".join(rows))
    return folder


def test_kvpress_folders_are_scored_tabled_and_compared(kvbench, tmp_path):
    none = kvpress_run(tmp_path / "none", "no_press", ["7", "1 2", "Lyon"])
    knorm = kvpress_run(tmp_path / "knorm", "knorm", ["8", "only 2", "in paris"])
    scores = json.loads(kvbench("score", knorm, "--task", "ruler", "--json").stdout)
    assert scores["by_task"] == {"niah_single_1": 25, "qa_1": 100}
    assert scores["score"] == 62.5

    ours = write_run(tmp_path / "ours", {"knorm": 0})
    table = json.loads(kvbench("table", none, knorm, ours, "--format", "json").stdout)
    deltas = {row["run"]: row["delta"] for row in table["rows"] if row["press"] == "knorm"}
    assert deltas == {"kvpress": -37.5, "ours": 0}
    assert "separate runs" in table["warnings"][-1]

    worse = kvpress_run(tmp_path / "worse", "knorm", ["8", "only 2", "Rome"])
    assert "worse by 100" in kvbench("compare", knorm, worse, "--max-drop", 5, status=1).stdout
    done = kvbench("compare", knorm, ours, "--max-drop", 5, status=1)
    assert "Unpaired" in done.stdout
    assert done.stdout.endswith("question_hidden): the cell is missing\nFAILED: 1 of 2 cells\n")


def test_the_workflows_pass_actionlint(missing):
    packages = Path(__file__).with_name("environment.yml")
    try:
        program = (
            shutil.which("actionlint") or ensure_environment(packages, "report") / "bin/actionlint"
        )
    except SetupError as error:
        missing(f"actionlint could not be installed: {error}")
    manual = (ROOT / "docs/ci.md").read_text().split("```yaml\n")[1].split("```")[0]
    for workflow in ((ROOT / ".github/workflows/ci.yml").read_text(), manual):
        done = subprocess.run([program, "-"], input=workflow, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
