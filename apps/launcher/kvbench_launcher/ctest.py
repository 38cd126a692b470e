"""Runs ctest, and then says why tests were skipped, which ctest itself does not."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from .build import Build, usable_jobs
from .environment import program_variables

# libtorch leaks its registries. A finding aborts, so that no test takes it for an exit status.
# Freed memory is held back only briefly, since some tests see whether it is returned.
SANITIZER_VARIABLES = {
    "ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1:quarantine_size_mb=32",
    "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
}


def skip_reasons(junit_report: Path) -> list[str]:
    """Each line of a test's output that starts with SKIPPED, as those of pytest do."""
    return [
        f"{test.get('name')}: {line}"
        for test in ElementTree.parse(junit_report).iter("testcase")
        for line in test.findtext("system-out", "").splitlines()
        if line.startswith("SKIPPED")
    ]


def run_tests(build: Build, arguments: list[str]) -> int:
    build.update("all")
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.xml"
        command = [str(build.tool("ctest")), "--test-dir", str(build.folder)]
        command += ["--output-on-failure", "--no-tests=error", "--output-junit", str(report)]
        command += ["--test-output-size-passed", "65536", f"-j{usable_jobs()}", *arguments]
        variables = {**program_variables(build.prefix), **build.variables()}
        if build.sanitized:
            variables = {**SANITIZER_VARIABLES, **variables}
        status = subprocess.run(command, env=variables).returncode
        for reason in skip_reasons(report) if report.exists() else []:
            print(reason)
    return 1 if status else 0
