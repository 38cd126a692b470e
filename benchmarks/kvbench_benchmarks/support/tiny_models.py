"""The tests' tiny random models: at least one for each architecture and kind of tokenizer."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kvbench_launcher.system import ROOT, SetupError, cache_dir, run


def declare_tiny(parser: ArgumentParser) -> None:
    parser.add_argument("--tiny", default="*", metavar="GLOB", help="of the tiny models' names")


def tiny_models(options: Namespace) -> list[Path]:
    """Returns the models' Hugging Face folders. The bundle of FOLDER is FOLDER.pt."""
    parent = Path(os.environ.get("KVBENCH_TEST_MODELS") or cache_dir() / "benchmarks/tiny-models")
    script = ROOT / "tests/support/make_models.py"
    run("making the tiny models", [sys.executable, str(script), str(parent)])
    folders = sorted(bundle.with_suffix("") for bundle in parent.glob(f"{options.tiny}.pt"))
    if not folders:
        raise SetupError(f"no tiny model in {parent} matches {options.tiny}")
    return folders
