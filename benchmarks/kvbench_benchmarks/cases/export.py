"""Measures the peak resident memory of exporting random models of 5 GiB, dense and with experts."""

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kvbench_launcher.system import ROOT

from ..support.process import measure
from ..support.random_model import SHAPES, write_random_model
from ..support.targets import gibibytes, judge


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--scratch", type=Path, help="a folder with room for twice the model")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["5gib", "experts_5gib"])


def _export(name: str, options: Namespace) -> bool:
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        folder = Path(options.model or Path(scratch, "model"))
        if not options.model:
            write_random_model(folder, name)
        command: list[str | Path] = [sys.executable, ROOT / "apps/export/export.py", folder]
        done = measure("the exporter", [*command, "--output", Path(scratch, "bundle.pt")])
        size = Path(scratch, "bundle.pt").stat().st_size
    print(f"{name}: a bundle of {gibibytes(size)} exported in {done.seconds:.0f} s")
    most = 1.3 * size + 2**30
    figure, target = gibibytes(done.peak_bytes), f"at most {gibibytes(most)}"
    return judge("export, peak resident", figure, target, done.peak_bytes <= most)


def run(options: Namespace) -> bool:
    met = [
        _export(name, options) for name in ([options.model] if options.model else options.shapes)
    ]
    return all(met)
