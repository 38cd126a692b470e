"""Benchmarks' files and users' tables, from a path and from a stand-in hub, and `score`."""

import hashlib
import io
import json
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from arro3.core import Array, DataType, Field, Table, list_array, struct_array
from arro3.io import write_parquet

COMMIT = "89abcdef" * 5
TEXT = "the key was under the old red stone " * 8
QASPER = {"context": TEXT, "input": "Where?", "answers": ["stone"], "length": 5000}
PREPARED = {"context": TEXT, "question": " Which?", "answer_prefix": "It", "max_new_tokens": 4}
CHOICES = {f"choice_{letter}": letter for letter in "ABCD"}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def column(values):
    if isinstance(values[0], dict):
        parts = {name: column([value[name] for value in values]) for name in values[0]}
        fields = [Field(name, part.type) for name, part in parts.items()]
        return struct_array(list(parts.values()), fields=fields)
    if not isinstance(values[0], list):
        return Array(values, DataType.int64() if isinstance(values[0], int) else DataType.string())
    ends = [sum(map(len, values[:count])) for count in range(len(values) + 1)]
    items = column([item for value in values for item in value])
    kind = DataType.list(Field("item", items.type))
    return list_array(Array(ends, DataType.int32()), items, type=kind)


def parquet(*rows):
    file = io.BytesIO()
    table = Table.from_pydict({name: column([row[name] for row in rows]) for name in rows[0]})
    write_parquet(table, file, compression="snappy")
    return file.getvalue()


def archive(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return file.getvalue()


SHARD = "test-00000-of-00001.parquet"
DATA_SETS = {
    "THUDM/LongBench": {
        "data.zip": archive(
            {"data/qasper.jsonl": lines(QASPER), "data/qasper_e.jsonl": lines(QASPER, QASPER)}
        )
    },
    "THUDM/LongBench-v2": {
        "data.json": json.dumps(
            [{"context": TEXT, "question": "Which?", "answer": "B", **CHOICES}], indent=4
        ).encode()
    },
    "xinrongzhang2022/InfiniteBench": {
        "passkey.jsonl": lines({"context": TEXT, "input": "Key?", "answer": ["7"]}),
        "code_run.jsonl": b"not fetched",
    },
    "bigainlco/LooGLE": {
        "data/longdep_qa.jsonl": lines({"input": TEXT, "qa_pairs": str([{"Q": "Who?", "A": "Al"}])})
    },
    "HuggingFaceH4/MATH-500": {"test.jsonl": lines({"problem": TEXT, "answer": "2"})},
    "microsoft/SCBench": {
        f"scbench_mf/{SHARD}": parquet(
            {"context": [3, 14], "multi_turns": [{"input": "The largest is", "answer": 14}] * 2}
        ),
        "data/scbench_kv.jsonl": b"not fetched",
    },
    "openai/gsm8k": {
        f"main/{SHARD}": parquet({"question": "1+1?", "answer": "#### 2"}),
        "main/train-00000-of-00001.parquet": parquet({"question": "2+2?", "answer": "#### 4"}),
        f"socratic/{SHARD}": b"not fetched",
    },
    "alessiodevoto/aime25": {f"data/{SHARD}": parquet(PREPARED | {"answer": 70})},
    "alessiodevoto/paul_graham_essays": {f"data/{SHARD}": parquet(PREPARED | {"needle": "A pin."})},
    "simonjegou/ruler": {
        f"4096/{SHARD}": parquet(
            *(PREPARED | {"answer": ["e", "t"], "task": task} for task in ("vt", "cwe", "vt"))
        ),
        f"8192/{SHARD}": b"not fetched",
    },
}


class Hub(BaseHTTPRequestHandler):
    """Answers /api/datasets/REPO/tree/REVISION and /datasets/REPO/resolve/REVISION/FILE."""

    def answer(self):
        path = unquote(urlsplit(self.path).path).removeprefix("/api").removeprefix("/datasets/")
        owner, name, kind, revision, *file = [*path.split("/"), "", "", ""]
        files = DATA_SETS.get(f"{owner}/{name}")
        if files is None:
            return self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", COMMIT):
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if kind == "tree":
            listing = [{"type": "file", "path": one, "size": 1, "oid": COMMIT} for one in files]
            return self.reply(200, json.dumps(listing).encode(), {})
        content = files["/".join(file).rstrip("/")]
        self.server.served.append(content)
        tag = hashlib.sha1(content).hexdigest()
        return self.reply(200, content, {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"'})

    do_GET = do_HEAD = answer  # noqa: N815

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(study):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.served = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # Without the user's tokens, endpoint and proxies, the client can reach only the stand-in.
        foreign = ("HF_", "HUGGING", "HTTP", "ALL_PROXY")
        study.env = {k: v for k, v in study.env.items() if not k.upper().startswith(foreign)} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(study.folder / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        yield server
        server.shutdown()


def dataset(study, task, status=0):
    study.write(tasks=task)
    done = study.kvbench("dataset", "--config", "study.json", "--output", "all", status=status)
    if status:
        return done.stderr
    return [json.loads(line) for line in (study.folder / "all").read_text().splitlines()]


def score(study, *words):
    return json.loads(study.kvbench("score", *words, "--json").stdout)


def test_every_benchmark_runs_from_the_hub_then_offline_and_is_scored_again(study, hub):
    tasks = [
        {"name": "longbench", "subtasks": "qasper"},
        {"name": "longbench_e", "subtasks": "qasper"},
        {"name": "longbench_v2"},
        {"name": "infinitebench", "subtasks": "passkey"},
        {"name": "loogle", "subtasks": "longdep_qa"},
        {"name": "math500"},
        {"name": "aime25", "variant": "kvpress"},
        {"name": "scbench", "subtasks": "mf"},
        {"name": "gsm8k"},
        {"name": "needle", "variant": "kvpress", "context_lengths": 200, "depths": 50},
        {"name": "passkey", "context_lengths": 400, "depths": 50},
        {"name": "ruler", "source": "simonjegou/ruler", "subtasks": "vt"},
    ]
    study.write(tasks=[task | {"max_new_tokens": 12} for task in tasks], presses="knorm")
    study.run()
    assert b"not fetched" not in hub.served
    cells = {(cell["task"], cell["cell_id"]): cell for cell in study.results()["cells"]}
    assert [cells[task["name"], "none"]["samples"] for task in tasks] == [1, 2, *[1] * 9, 2]
    assert "score_4-8k" in cells["longbench_e", "none"]["metrics"]
    assert {line["answers"][0] for line in study.lines() if line["task"] == "aime25"} == {"70"}

    hub.served.clear()
    study.env["HF_HUB_OFFLINE"] = "1"
    before = study.whole_lines()
    study.run()
    assert (study.whole_lines(), hub.served) == (before, [])

    assert cells["ruler", "none"]["score"] > 0
    for task in tasks:
        for again in score(study, "out", "--task", task["name"])["cells"]:
            recorded = cells[task["name"], again["cell_id"]]["score"]
            assert again["score"] == pytest.approx(recorded, abs=0.006)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"source": "team/absent"}, "team/absent: no such file, folder or hub data set"),
        ({"source": "THUDM/LongBench@v9"}, 'the hub has no revision "v9" of this data set'),
        ({"subtasks": "lcc"}, "THUDM/LongBench: the data set has no table named lcc"),
    ],
)
def test_what_the_hub_lacks_is_named(study, hub, keys, cause):
    assert cause in dataset(study, {"name": "longbench"} | keys, status=2)


def test_parquet_reads_like_json_lines_and_is_read_again_when_it_changes(study):
    rows = [study.row(0, question=" Zoë?", max_new_tokens=3), study.row(1, max_new_tokens=4)]
    (study.folder / "t.jsonl").write_bytes(lines(*rows))
    clean = dataset(study, {"name": "jsonl", "path": "t.jsonl"})
    file, task = study.folder / "t.parquet", {"name": "jsonl", "path": "t.parquet"}
    file.write_bytes(parquet(*rows))
    assert dataset(study, task) == clean
    file.write_bytes(parquet(rows[0], rows[1] | {"max_new_tokens": 0}))
    assert "t.parquet: row 2: max_new_tokens must be" in dataset(study, task, status=2)
    file.write_bytes(parquet(*rows)[:-20])
    (message,) = dataset(study, task, status=2).splitlines()
    assert "t.parquet: cannot read it as Parquet" in message


def test_chinese_is_scored_by_words_or_under_another_name_by_characters(study):
    file = study.folder / "multifieldqa_zh.jsonl"
    file.write_bytes(lines({"pred": "我来到北京。", "answers": ["北京"]}))
    # One of the words 我, 来到 and 北京; two of five characters.
    words = score(study, file, "--task", "longbench")
    assert (words["score"], words["metric"]) == (50, {file.stem: "qa_f1_zh"})
    bare = study.folder / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -E -S "$@"\n')
    bare.chmod(0o755)
    study.env["KVBENCH_PYTHON"] = str(bare)
    characters = score(study, file, "--task", "longbench")
    assert (characters["score"], characters["metric"]) == (
        57.14,
        {file.stem: "qa_f1_zh_characters"},
    )


def test_predictions_are_scored_by_their_makers_rules_unless_another_is_asked_for(study):
    (study.folder / "lcc.jsonl").write_bytes(lines({"pred": "  ab", "answers": ["  ab"]}))
    (study.folder / "p.csv").write_text("predicted_answer,task,answers\n  ab,lcc,['  ab']\n")
    assert score(study, ".", "--task", "longbench")["by_task"] == {"lcc": 100}
    assert score(study, "p.csv", "--task", "longbench")["score"] == 67
    assert score(study, "p.csv", "--task", "longbench", "--variant", "official")["score"] == 100


def test_our_record_is_scored_by_another_metric_and_the_last_line_counts(study):
    study.write(rows=1)
    study.run()
    last = study.answers()["rows-0", "knorm@0.5", "question_hidden", 0]
    with study.record.open("ab") as record:
        record.write(lines(last | {"prediction": "red door", "answers": ["red"]}))
    chosen = ["out", "--task", "jsonl", "--cell", "knorm@0.5"]
    assert score(study, *chosen)["score"] == 100
    assert score(study, *chosen, "--metric", "qa_f1")["score"] == 66.67
    assert "unknown task" in study.kvbench("score", "out", "--task", "ruler", status=2).stderr


def test_a_mixed_subtask_scores_the_mean_of_its_two_kinds_in_a_run_and_again(study):
    # A random model writes one of these letters, and never the function.
    turns = [{"task": "scbench_kv", "input": "Key?", "answer": letter} for letter in "eta"]
    turns.append({"task": "scbench_repoqa", "input": "Code?", "answer": "def f(x)", "name": "f"})
    row = {"context": TEXT, "repo": "r", "multi_turns": turns}
    (study.folder / "scbench_repoqa_and_kv.jsonl").write_bytes(lines(row))
    study.write(tasks={"name": "scbench", "source": ".", "max_new_tokens": 30}, presses="knorm")
    study.run()
    scores = [line["score"] for line in study.lines() if line["cell_id"] == "none"]
    assert len(scores) == 4
    assert sum(scores) > 0
    expected = pytest.approx(sum(scores) / 3 / 2, abs=0.006)
    assert study.results()["cells"][0]["score"] == expected
    assert score(study, "out", "--task", "scbench")["score"] == expected
