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


@dataclass(frozen=True)
class Kvbench:
    model: str
    threads: int = 2
    device: str = "cpu"
    dtype: str = "float32"  # of single answers

    @classmethod
    def prepared(cls, options: Namespace, model: str = DEFAULT_MODEL) -> Self:
        """Builds and exports now, so that no measurement includes either."""
        chosen = options.bundle or options.model or model
        kvbench = cls(
            os.path.abspath(chosen) if os.path.exists(chosen) else chosen, options.threads
        )
        with tempfile.NamedTemporaryFile("w") as text:
            print("ready", file=text, flush=True)
            kvbench.call("tokenize", "--model", kvbench.model, "--file", text.name, progress=True)
        return kvbench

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
        """One answer, from a cell run alone."""
        arguments = ["--model", self.model, "--dtype", self.dtype, "--device", self.device]
        arguments += ["--threads", str(self.threads)]
        arguments += ["--press", press, "--max-new-tokens", str(new_tokens), *flags]
        arguments += ["--question", sample["question"], "--answer-prefix", sample["answer_prefix"]]
        if ratio is not None and press != "none":
            arguments += ["--ratio", repr(ratio)]
        with tempfile.NamedTemporaryFile() as context:
            context.write(sample["context"].encode())
            context.flush()
            done = self.call("generate", "--json", "--context-file", context.name, *arguments)
        return json.loads(done.output), done

    def run_study(self, config: Json, folder: Path) -> Finished:
        file = folder.with_suffix(".json")
        own = {
            "model": self.model,
            "device": self.device,
            "threads": self.threads,
            "output": str(folder),
        }
        file.write_text(json.dumps(config | own))
        return self.call("run", "--config", file, progress=True)
