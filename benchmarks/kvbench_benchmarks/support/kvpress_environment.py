"""Installs kvpress in a venv of its own, since it needs an older transformers."""

from pathlib import Path

from kvbench_launcher.environment import pip_install

from .peer_environment import ask_peer, peer_python
from .process import Finished
from .program import Json

# kvpress imports an old `fire`, which imports `pipes`, which Python 3.13 dropped.
REQUIREMENTS = ("kvpress==0.5.5", "transformers==5.2.0", "standard-pipes==3.13.0")


def run_peer(script: str, inputs: Json, python: Path | None = None) -> tuple[Json, Finished]:
    """Runs a module of the package `peer`, by default with the pinned kvpress."""
    python = python or peer_python("kvpress", REQUIREMENTS, lambda p: pip_install(p, *REQUIREMENTS))
    return ask_peer("kvpress", python, script, inputs)
