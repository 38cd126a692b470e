"""Measures this machine's peak of float32 multiply-adds, and its memory bandwidth."""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path

from kvbench_launcher import system

from ..support.native import NATIVE, build_variables
from ..support.process import measure


@dataclass(frozen=True)
class Limits:
    flops: float  # per second; a multiply-add counts as two
    bytes: float  # read in a second

    def __str__(self) -> str:
        return f"{self.flops / 1e9:.0f} GFLOP/s in float32, {self.bytes / 1e9:.1f} GB/s from memory"


def measure_limits(threads: int) -> Limits:
    variables = build_variables()
    with tempfile.TemporaryDirectory() as scratch:
        source, program = system.ROOT / "benchmarks/limits.cpp", Path(scratch, "limits")
        flags = ["-std=c++20", "-O3", NATIVE, "-ffp-contract=fast", "-pthread"]
        system.run("compiling", [variables["CXX"], *flags, source, "-o", program], variables)
        return Limits(**json.loads(measure("limits", [program, str(threads)]).output))


def declare(parser: ArgumentParser) -> None:
    """It has no options of its own."""


def run(options: Namespace) -> bool:
    print(f"{options.threads} threads: {measure_limits(options.threads)}")
    return True
