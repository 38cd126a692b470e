"""Measures the peak resident memory of exporting a random model of 5 GiB."""

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kvbench_launcher.system import ROOT

from ..support.process import measure
from ..support.random_model import write_random_model
from ..support.targets import gibibytes, judge


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--scratch", type=Path, help="a folder with room for twice the model")


def run(options: Namespace) -> bool:
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        folder = Path(options.model or Path(scratch, "model"))
        if not options.model:
            write_random_model(folder, "5gib")
        size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        command: list[str | Path] = [sys.executable, ROOT / "apps/export/export.py", folder]
        done = measure("the exporter", [*command, "--output", Path(scratch, "bundle.pt")])
    print(f"{gibibytes(size)} of weights exported in {done.seconds:.0f} s")
    most = 1.3 * size + 2**30
    figure, target = gibibytes(done.peak_bytes), f"at most {gibibytes(most)}"
    return judge("export, peak resident", figure, target, done.peak_bytes <= most)
