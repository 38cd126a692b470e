import inspect
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from traced import assert_keeps_best, scored

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NORM = "def score(keys):\n    return -keys.norm(dim=-1)\n"
EVERY_INPUT = """
import math

import torch
import torch.nn.functional as F


def mean_query(queries):
    return F.normalize(queries[:, 1, -9:].mean(1, keepdim=True), p=2, dim=-1)


def score(keys, raw_keys, values, queries, raw_queries, hidden, column_sums, output_projection,
          token_ids, positions, layer: int, layers: int, weight: float = 1.0):
    attention = (keys * mean_query(queries)).sum(-1) + (raw_keys * raw_queries[:, 2]).mean(-1)
    added = torch.einsum("hod,htd->hto", output_projection[:, 1], values).norm(dim=-1)
    place = positions / keys.size(1) * ((layer - 2) % 3 - layers / 2) + token_ids % 7 / math.pi
    return attention + weight * added + hidden[:, 5] + column_sums[:, 0] + place
"""
WRAPPERS = [
    "{}",
    "adakv({})",
    "criticalkv({})",
    "critical_adakv({})",
    "chunkkv({})",
    "entropy_gated_chunkkv({})",
    "chunk({}, chunk_length=1000)",
    "per_layer({}, compression_ratios=[0.2, 0.4, 0.6, 0.8])",
    "layer_budget({})",
    "entropy_budget({})",
    "key_rerotation({})",
    "merging({})",
    "quantize({})",
    "composed([keydiff, {}])",
    "cold_cache(prompt={})",
    "decoding({}, compression_interval=3)",
    "decoding(adakv({}), compression_interval=3)",
    "ratio_decoding({}, compression_interval=3)",
]


def write(study, **scripts):
    for name, text in scripts.items():
        (study.folder / f"{name}.py").write_text(text)


def by_label(study, *fields):
    return {line["label"]: [line[field] for field in fields] for line in study.lines()}


def test_a_script_gets_what_transformers_computes(study):
    write(study, all=EVERY_INPUT)
    press = "script(path=all.py, weight=0.5)"
    answer = study.generate(study.row(0)["context"], "--press", press, "--token-budget", 30)
    score = runpy.run_path(str(study.folder / "all.py"))["score"]
    *inputs, _ = inspect.signature(score).parameters
    scores = scored(answer["context_ids"], lambda at: score(*map(vars(at).get, inputs), 0.5))
    assert_keeps_best(answer, scores, 30)


@pytest.mark.parametrize(("name", "arguments"), [("knorm", ""), ("snapkv", "window_size=8")])
def test_an_example_equals_its_built_in_press_inside_every_wrapper(study, name, arguments):
    shutil.copy(EXAMPLES / f"{name}.py", study.folder)
    ways = {"built in": f"{name}({arguments})", "script": f"script({name}.py, {arguments})"}
    # block takes no scorer that reads queries.
    wrappers = [*WRAPPERS, "block({}, block_size=32)"] if name == "knorm" else WRAPPERS
    presses = [
        {"name": wrapper.format(call), "label": f"{way} {wrapper}"}
        for wrapper in wrappers
        for way, call in ways.items()
    ]
    task = {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 12, "ignore_eos": True}
    study.write(rows=1, presses=presses, tasks=[task])
    study.run()
    outcomes = by_label(study, "kept_hash", "prediction", "final_cache_bytes")
    for wrapper in wrappers:
        assert outcomes[f"script {wrapper}"] == outcomes[f"built in {wrapper}"], wrapper


def test_parameters_of_each_type_can_be_swept(study):
    text = """
def score(keys, channel: int, sign: float = 1, rounded: bool = False, way: str = "plain"):
    scores = sign * keys[:, :, channel]
    if rounded:
        scores = scores.round()
    return scores.abs() if way == "size" else scores
"""
    write(study, channel=text)
    sweeps = {"channel": [0, 1], "sign": [1, -0.5], "rounded": [False, True]}
    press = {"name": "script", "path": "channel.py"} | {k: {"sweep": v} for k, v in sweeps.items()}
    study.write(rows=1, presses=[press, "script(channel.py, 0, way=size)"])
    study.run()
    assert len({line["kept_hash"] for line in study.lines()}) == 1 + 8 + 1
    for call, message in {
        "script(channel.py)": "channel is a parameter of the script, and needs a value",
        "script(channel.py, channel=0.5)": "channel must be",
        "script(channel.py, chanel=0)": 'did you mean "channel"',
        "script(absent.py)": "absent.py: no such file",
    }.items():
        study.write(presses=[call])
        assert message in study.run(status=2).stderr


def test_editing_a_script_reruns_its_own_cells_only(study):
    write(study, first=NORM, second=NORM.replace("keys", "values"))
    study.write(
        presses=["knorm", "script(first.py)", "adakv(script(first.py))", "script(second.py)"]
    )
    study.run()
    before = study.lines()
    os.utime(study.folder / "second.py", (0, 0))
    study.run()
    assert study.lines() == before

    write(study, first=NORM.replace("-keys", "keys"))
    table = study.run().stdout
    added = study.lines()[len(before) :]
    assert len(added) == 2 * 3
    assert all("first.py" in line["press"] for line in added)
    old = {line["press"] for line in before if "first.py" in line["press"]}
    assert not old & {cell["press"] for cell in study.results()["cells"]}
    assert not any(press in table for press in old)
    assert not {line["kept_hash"] for line in added} & {line["kept_hash"] for line in before}


def test_a_script_lies_beside_its_config_and_results_still_find_it(study):
    write(study, mine=NORM)
    study.write(rows=1, presses=["script(mine.py)"])
    (study.folder / "a b").mkdir()
    for name in ("study.json", "rows.jsonl", "mine.py"):
        (study.folder / name).rename(study.folder / "a b" / name)
    study.kvbench("run", "--config", "a b/study.json")
    line = next(line for line in study.lines() if line["press"] != "none")
    words = "--sample", line["sample_id"], "--cell", line["cell_id"]
    assert line["prediction"].strip() in study.kvbench("explain", "out", *words).stdout


def test_a_script_reads_alike_however_it_was_saved(study):
    text = '"""Größe."""\n\nimport torch\n\n\n@torch.jit.script\n' + NORM.replace(":", ":  # ‖k‖")
    saved = {
        "windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "wide": text.encode("utf-16"),
        "tabs": text.replace("    ", "\t").rstrip().encode(),
        "typed": NORM.replace("(keys)", "(\n    keys: torch.Tensor,\n) -> torch.Tensor").encode(),
        "prints": NORM.replace("    ", "    print(keys.size(1))\n    ").encode(),
        "echoes": b"import os\nos.system('echo 1')\n" + NORM.encode(),
        "writes": b"def score(keys):\n    return -keys.mul_(2).norm(dim=-1)\n",
    }
    for name, content in saved.items():
        (study.folder / f"{name}.py").write_bytes(content)
    study.write(rows=1, presses=[*(f"script({name}.py)" for name in saved), "knorm"])
    assert json.loads(study.run("--json").stdout)
    outcomes = {(line["kept_hash"], line["prediction"]) for line in study.lines()}
    assert len(outcomes) == 2


def test_a_scripts_draws_follow_the_seed_and_not_the_order(study):
    write(study, one="def score(keys):\n    return torch.rand_like(keys[:, :, 0])\n")
    write(study, other="def score(keys):\n    return torch.randn(keys.size(1))\n")

    def kept(presses, seed):
        study.write(rows=1, presses=[f"script({name}.py)" for name in presses], seed=seed)
        study.run("--fresh")
        return {line["kept_hash"] for line in study.lines() if line["press"] != "none"}

    first = kept(["one", "other"], seed=1)
    assert kept(["other", "one"], seed=1) == first
    assert not kept(["one", "other"], seed=2) & first


def body(*lines, arguments="keys"):
    return f"import torch\n\ndef score({arguments}):\n" + "".join(f"    {x}\n" for x in lines)


# The script, and the line and the cause that its message must give.
FAULTS = {
    "name": (body("a = 1", "return np.sum(keys)"), 5, "name 'np' is not defined"),
    "operator": (body("return torch.nrom(keys)"), 4, "nrom"),
    "arguments": (body("a = 1", "return keys.sum(axes=2)"), 5, "invalid combination of arguments"),
    "recursion": (body("return score(keys)"), 4, "recursion"),
    "exits": (body("raise SystemExit(0)"), 4, "SystemExit"),
    "raises": (body("if keys.size(1) > 5:", "    raise ValueError('no')", "return keys"), 5, "no"),
    "asserts": (body("assert keys.size(1) < 5, 'too long'", "return keys"), 4, "too long"),
    "index": (body("a = keys[:, :, 99]", "return a"), 4, "index 99 is out of bounds"),
    "helper": ("def half(x):\n    return x @ x\n" + body("return half(keys)"), 2, "size"),
    "shape": (body("a = keys.sum(1)", "return a"), 5, "the scores have shape [2, 16]"),
    "number": (body("return 3"), 4, "must be a tensor, and is int"),
    "nothing": (body("keys.sum(-1)"), 4, "must be a tensor"),
    "nan": (body("a = keys.sum(-1)", "return a.log()"), 5, "a score in layer 0 is NaN"),
}


@pytest.fixture(scope="module")
def faulty(make_study):
    study = make_study()
    write(study, **{name: fault[0] for name, fault in FAULTS.items()})
    presses = [{"name": f"script({name}.py)", "label": name} for name in FAULTS]
    presses += [{"name": "decoding(script(nan.py), compression_interval=2)", "label": "later"}]
    study.write(rows=1, presses=[*presses, "knorm"])
    return study.run(status=3).stderr, by_label(study, "status", "error")


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_script_gets_its_file_line_and_cause(faulty, name):
    _, line, cause = FAULTS[name]
    status, error = faulty[1][name]
    assert status == "error"
    assert cause in error.partition(f"{name}.py:{line}: ")[2], error
    assert "\n" not in error


def test_the_other_cells_finish_beside_faulty_scripts(faulty):
    messages, outcomes = faulty
    assert outcomes["knorm"] == outcomes["none"] == ["ok", None]
    assert "nan.py:5: " in outcomes["later"][1]
    assert re.search(r'helper.py", line 6, in score\n.*helper.py", line 2, in half', messages, re.S)
    assert "kvbench/_scripts/server.py" not in messages


def test_a_file_that_is_no_script_is_refused(study):
    (study.folder / "binary.py").write_bytes(b"\x80\x02\xff" * 9)
    (study.folder / "huge.py").write_text(NORM + "#" * 2**20)
    (study.folder / "folder.py").mkdir()
    for name in ("binary.py", "huge.py", "folder.py"):
        study.write(presses=[f"script({name})"])
        assert name in study.run(status=2).stderr


def test_a_script_that_does_not_import_stops_the_run_once_with_its_traceback(study):
    write(study, mine="import helper\n" + NORM, helper="\nimport absent\n")
    study.write(presses=["script(mine.py)", "adakv(script(mine.py))"], model="no/such-model")
    messages = study.run(status=2).stderr
    assert messages.count("Traceback") == 1
    assert re.findall(r'(\w+.py)", line (\d+)', messages) == [("mine.py", "1"), ("helper.py", "2")]
    assert "helper.py:2: No module named 'absent'" in messages.splitlines()[-1]


def test_a_debugger_stops_in_a_script_and_its_open_files_are_flushed(study):
    lines = "if layer == 2: breakpoint()", "LOG.write(str(layer))", "return keys.sum(-1)"
    write(study, mine="LOG = open('log', 'w')\n" + body(*lines, arguments="keys, layer"))
    study.write(rows=1, presses=["script(mine.py)"])
    done = study.run("--json", input="p 'width', keys.size(2)\nc\n")
    assert "('width', 16)" in done.stderr and json.loads(done.stdout)
    assert (study.folder / "log").read_text() == "0123"


HANGS = {
    "python": "while True: pass",
    "sleep": "import time; time.sleep(999)",
    "native": "import ctypes; lock = (ctypes.c_char * 99)(); "
    "[ctypes.PyDLL(None).pthread_mutex_lock(lock) for _ in 'ab']",
}


@pytest.mark.parametrize("way", HANGS)
def test_a_hanging_script_is_named_and_ctrl_c_ends_the_run(study, way):
    lines = (
        "if os.path.getsize('out/predictions.jsonl'):",
        f"    {HANGS[way]}",
        "return keys[..., 0]",
    )
    write(study, mine="import os\n" + body(*lines))
    study.write(presses=["knorm", "script(mine.py)"], engine={"share": False})
    with study.start(stderr=subprocess.PIPE) as process:
        try:
            assert any(b"s, waiting for mine.py" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
    saved = len(study.lines())
    study.run("--set=presses=knorm")
    assert saved > 0 and len(study.lines()) == len(study.answers())


def test_a_study_without_a_script_loads_no_python(study):
    study.write(rows=1)
    study.env["LD_DEBUG"] = "files"
    loaded = study.run().stderr
    assert "libtorch_cpu" in loaded and not re.search(r"libpython|torch_python|bin/python", loaded)
