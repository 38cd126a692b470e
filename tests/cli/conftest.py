"""Drives the built program, $KVBENCH_BINARY, on the tiny models in $KVBENCH_TEST_MODELS."""

import json
import os
import random
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import kvbench

BINARY = os.environ["KVBENCH_BINARY"]
MODEL = Path(os.environ["KVBENCH_TEST_MODELS"]) / "tiny.pt"
WORDS = ["the", "key", "door", "red", "blue", "house", "river", "stone", "old", "under", "was"]
TIMEOUT = 120


class Workspace:
    """A working folder with a study in it, whose results go to out/."""

    model = MODEL
    program = BINARY

    def __init__(self, folder):
        self.folder = folder
        self.record = folder / "out" / "predictions.jsonl"
        self.env = {**os.environ, "KVBENCH_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}

    @staticmethod
    def row(seed, words=60, **columns):
        """The answers are letters, so that a random model's scores vary."""
        context = " ".join(random.Random(seed).choices(WORDS, k=words))
        return {"context": context, "question": " Which?", "answer": list("aeinost"), **columns}

    def write(self, rows=3, **keys):
        rows = [self.row(seed) for seed in range(rows)] if isinstance(rows, int) else rows
        (self.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        config = {
            "model": str(MODEL),
            "tasks": [{"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 6}],
            "presses": ["knorm", "random"],
            "compression_ratios": [0.5],
            "threads": 1,
            "output": "out",
        }
        (self.folder / "study.json").write_text(json.dumps(config | keys))

    def kvbench(self, *words, status=0, **options):
        done = subprocess.run(
            [self.program, *map(str, words)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done

    def run(self, *words, **options):
        return self.kvbench("run", "--config", "study.json", *words, **options)

    def generate(self, context, *words, status=0):
        (self.folder / "context.txt").write_text(context)
        common = ["--model", MODEL, "--context-file", "context.txt", "--threads", 1, "--json"]
        done = self.kvbench("generate", *common, *words, status=status)
        return json.loads(done.stdout) if status == 0 else done.stderr

    def start(self, *words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        command = [self.program, "run", "--config", "study.json", *words]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, stdout=stdout, stderr=stderr
        )

    @contextmanager
    def running(self, until_lines, *words, stderr=subprocess.DEVNULL):
        """A run that has written this many lines, and is killed on leaving."""
        with self.start(*words, stderr=stderr) as process:
            try:
                while not self.record.exists() or len(self.whole_lines()) < until_lines:
                    assert process.poll() is None, "the run ended first"
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.002)
                yield process
            finally:
                process.kill()

    def whole_lines(self):
        return self.record.read_bytes().split(b"\n")[:-1]

    def lines(self):
        return [json.loads(line) for line in self.whole_lines()]

    def answers(self):
        """The last line of each answer, by sample, cell, protocol and repeat."""
        keys = ("sample_id", "cell_id", "protocol", "repeat")
        return {tuple(line[key] for key in keys): line for line in self.lines()}

    def results(self):
        return json.loads((self.folder / "out" / "results.json").read_text())


@pytest.fixture
def study(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def run(study, monkeypatch):
    """Runs presses through `import kvbench`, in this process. Gives a list of records for each."""
    monkeypatch.chdir(study.folder)
    monkeypatch.setenv("KVBENCH_CACHE", study.env["KVBENCH_CACHE"])
    monkeypatch.setenv("KVBENCH_LIBRARY", str(next(Path(BINARY).parent.glob("libkvbench.*"))))

    def run(*presses, rows=1, **keys):
        task = {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 12, "ignore_eos": True}
        study.write(rows, **{"tasks": [task], **keys})
        config = json.loads((study.folder / "study.json").read_text())
        named = [x if isinstance(x, dict) else {"name": x} for x in presses]
        config["presses"] = [press | {"label": str(i)} for i, press in enumerate(named)]
        records = kvbench.run(config, progress=False).records()
        return [[x for x in records if x["label"].split()[0] == str(i)] for i in range(len(named))]

    return run


@pytest.fixture(scope="session")
def make_study(tmp_path_factory):
    return lambda: Workspace(tmp_path_factory.mktemp("study"))
