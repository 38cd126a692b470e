"""Drives kvbench through its command line."""

import json
import os
import tempfile
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kvbench_launcher.system import ROOT

from .process import Finished, measure

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Json = dict[str, Any]


def program_path() -> Path:
    return Path(os.environ.get("KVBENCH_BINARY") or ROOT / "kvbench").absolute()


def read_lines(file: Path) -> list[Json]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def rows_task(samples: list[Json], file: Path) -> Json:
    """Writes the samples to `file`, and returns a task on them that ignores the end token."""
    file.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return {"name": "jsonl", "path": str(file), "metric": "string_match_all", "ignore_eos": True}


def sweep_seconds(folder: Path) -> float:
    """Returns the seconds that the run in `folder` took, without loading the model."""
    return float(json.loads((folder / "results.json").read_text())["timing"]["sweep_seconds"])


@dataclass(frozen=True)
class Kvbench:
    model: str
    threads: int = 2
    device: str = "cpu"
    dtype: str = "float32"
    gpu_kernels: str = "auto"

    @classmethod
    def prepared(cls, options: Namespace, model: str = DEFAULT_MODEL) -> Self:
        chosen = options.bundle or options.model or model
        path = os.path.abspath(chosen) if os.path.exists(chosen) else chosen
        kvbench = cls(path, options.threads, dtype=getattr(options, "dtype", cls.dtype))
        kvbench.prepare()
        return kvbench

    def prepare(self) -> None:
        """Builds and exports now, so that no measurement includes either."""
        with tempfile.NamedTemporaryFile("w") as text:
            print("ready", file=text, flush=True)
            self.call("tokenize", "--model", self.model, "--file", text.name, progress=True)

    def __str__(self) -> str:
        return f"{self.dtype}, {self.threads} threads"

    @staticmethod
    def call(*arguments: str | Path, progress: bool = False) -> Finished:
        return measure(f"kvbench {arguments[0]}", [program_path(), *arguments], progress)

    def press_names(self) -> set[str]:
        return {press["name"] for press in json.loads(self.call("presses", "--json").output)}

    def ruler_samples(self, subtask: str, length: int, count: int, seed: int = 42) -> list[Json]:
        task = {
            "name": "ruler",
            "subtasks": [subtask],
            "context_lengths": [length],
            "samples": count,
        }
        with tempfile.TemporaryDirectory() as scratch:
            config, rows = Path(scratch, "config.json"), Path(scratch, "samples.jsonl")
            config.write_text(json.dumps({"model": self.model, "seed": seed, "tasks": [task]}))
            self.call("dataset", "--config", config, "--output", rows)
            return read_lines(rows)

    def generate(
        self, sample: Json, press: str, ratio: float | None, new_tokens: int, *flags: str
    ) -> tuple[Json, Finished]:
        """Runs one cell alone, and returns its JSON output and the measurements of the process."""
        arguments = ["--model", self.model, "--dtype", self.dtype, "--device", self.device]
        arguments += ["--threads", str(self.threads), "--gpu-kernels", self.gpu_kernels]
        arguments += ["--press", press, "--max-new-tokens", str(new_tokens), *flags]
        arguments += ["--question", sample["question"], "--answer-prefix", sample["answer_prefix"]]
        if ratio is not None and press != "none":
            arguments += ["--ratio", repr(ratio)]
        with tempfile.NamedTemporaryFile() as context:
            context.write(sample["context"].encode())
            context.flush()
            done = self.call("generate", "--json", "--context-file", context.name, *arguments)
        return json.loads(done.output), done

    def write_config(self, config: Json, folder: Path) -> Path:
        file = folder.with_suffix(".json")
        own = {
            "model": self.model,
            "device": self.device,
            "threads": self.threads,
            "output": str(folder),
        }
        engine = {"gpu_kernels": self.gpu_kernels} | config.get("engine", {})
        file.write_text(json.dumps({"dtype": self.dtype} | config | own | {"engine": engine}))
        return file

    def run_study(self, config: Json, folder: Path, progress: bool = True) -> Finished:
        return self.call("run", "--config", self.write_config(config, folder), progress=progress)
