"""Runs a program and measures it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kvbench_launcher.system import SetupError

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ProgramError(SetupError):
    pass


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    processor_seconds: float  # user and system, including the program's children
    peak_bytes: int  # resident


def measure(name: str, command: Sequence[str | Path], show_progress: bool = False) -> Finished:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=None if show_progress else errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            errors.seek(0)
            message = errors.read().decode(errors="replace").strip()
            raise ProgramError(f"{name} ended with status {child.returncode}. {message}".strip())
        output.seek(0)
        processor_seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT
        return Finished(output.read().decode(), seconds, processor_seconds, peak)
