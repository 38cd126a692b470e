"""Measures the processor time of a cold build of the program, without ccache."""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kvbench_launcher import system

from ..support.process import Finished, measure
from ..support.targets import gibibytes

INSTALL = "from kvbench_launcher.environment import main_environment; main_environment()"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--against", metavar="COMMIT", help="also builds this commit, to compare")


@contextmanager
def _worktree(commit: str) -> Iterator[Path]:
    git: list[str | Path] = ["git", "-C", system.ROOT, "worktree"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "checkout")
        system.run(f"checking out {commit}", [*git, "add", "--detach", "--", folder, commit])
        try:
            yield folder
        finally:
            system.run("removing the worktree", [*git, "remove", "--force", folder])


def _cold_build(checkout: Path) -> Finished:
    """Has the checkout's own launcher configure, compile and link in an empty folder."""
    # The checkout may pin other packages than ours, and installing them must not be measured.
    variables = os.environ | {"PYTHONPATH": str(checkout / "apps/launcher")}
    system.run("installing the environment", [sys.executable, "-P", "-c", INSTALL], variables)
    with tempfile.TemporaryDirectory() as folder:
        cold = ["env", "CCACHE_DISABLE=1", f"KVBENCH_BUILD_DIR={folder}"]
        launch = [sys.executable, str(checkout / "kvbench"), "--version"]
        return measure(f"the build of {checkout}", cold + launch, show_progress=True)


def run(options: Namespace) -> bool:
    builds: list[tuple[str, Finished]] = []
    if options.against:
        with _worktree(options.against) as checkout:
            builds.append((options.against, _cold_build(checkout)))
    builds.append(("this checkout", _cold_build(system.ROOT)))

    print(f"{'':16}{'processor time':>16}{'wall time':>12}{'largest process':>18}")
    for name, done in builds:
        times = f"{done.processor_seconds:14.1f} s{done.seconds:10.1f} s"
        print(f"{name:16.15}{times}{gibibytes(done.peak_bytes):>18}")
    if options.against:
        other, own = (done.processor_seconds for _, done in builds)
        print(f"This checkout takes {own / other:.0%} of the processor time of {options.against}.")
    return True
