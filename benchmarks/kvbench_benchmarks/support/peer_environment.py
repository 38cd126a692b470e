"""Installs a peer in a venv of its own, and runs our scripts there."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from kvbench_launcher.system import cache_dir, make_once, run, say

from .process import Finished, measure
from .program import Json


def peer_python(name: str, identity: object, install: Callable[[Path], None]) -> Path:
    """Returns the Python of a venv, which `install` fills once for each value of `identity`."""

    def create(folder: Path) -> None:
        say(f"installing {name} into {folder}")
        # The venv extends our environment, so that both tools have the same torch.
        venv = ["-m", "venv", "--system-site-packages", "--without-pip", str(folder)]
        run("making a venv", [sys.executable, *venv])
        install(folder / "bin/python")

    digest = hashlib.sha256(repr((sys.prefix, identity)).encode()).hexdigest()[:12]
    return make_once(cache_dir() / "envs" / f"{name}-{digest}", create) / "bin/python"


def ask_peer(name: str, python: Path, script: str, inputs: Json) -> tuple[Json, Finished]:
    """Runs a module of the package `peer` on `inputs`, and returns its reply and measurements."""
    with tempfile.TemporaryDirectory() as scratch:
        asked, answered = Path(scratch, "inputs.json"), Path(scratch, "reply.json")
        asked.write_text(json.dumps(inputs))
        module = f"kvbench_benchmarks.peer.{script}"
        done = measure(name, [python, "-P", "-m", module, asked, answered], show_progress=True)
        return json.loads(answered.read_text()), done
