"""Installs kvpress apart, since it needs an older transformers, and runs our scripts there."""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

from kvbench_launcher.environment import pip_install
from kvbench_launcher.system import cache_dir, make_once, run, say

from .process import Finished, measure
from .program import Json

# kvpress imports an old `fire`, which imports `pipes`, which Python 3.13 dropped.
REQUIREMENTS = ("kvpress==0.5.5", "transformers==5.2.0", "standard-pipes==3.13.0")


def _create(folder: Path) -> None:
    say(f"installing {REQUIREMENTS[0]} into {folder}")
    # On top of our environment, so that both tools have the same torch.
    venv = ["-m", "venv", "--system-site-packages", "--without-pip", str(folder)]
    run("making a venv", [sys.executable, *venv])
    pip_install(folder / "bin/python", *REQUIREMENTS)


def run_peer(script: str, request: Json, python: Path | None = None) -> tuple[Json, Finished]:
    """Has a module of the package `peer` answer a request, by default in the pinned kvpress."""
    digest = hashlib.sha256(repr((sys.prefix, REQUIREMENTS)).encode()).hexdigest()[:12]
    python = python or make_once(cache_dir() / "envs" / f"kvpress-{digest}", _create) / "bin/python"
    with tempfile.TemporaryDirectory() as scratch:
        asked, answered = Path(scratch, "request.json"), Path(scratch, "reply.json")
        asked.write_text(json.dumps(request))
        module = f"{__package__}.peer.{script}"
        done = measure("kvpress", [python, "-P", "-m", module, asked, answered], show_progress=True)
        return json.loads(answered.read_text()), done
