"""`benchmarks/run build`, on a repository whose launcher only pretends to compile."""

import json
import subprocess
from argparse import Namespace
from pathlib import Path

import pytest

from kvbench_benchmarks.cases import build
from kvbench_launcher import system

# It notes how it was called. Its child uses the processor for SECONDS, as a compiler would.
LAUNCHER = """
import json, os, subprocess, sys
folder = os.environ["KVBENCH_BUILD_DIR"]
call = [__file__, folder, os.listdir(folder), os.environ["CCACHE_DISABLE"]]
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps(call), file=calls)
subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < SECONDS: pass"])
"""


def git(*arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", system.ROOT, *identity, *arguments], text=True)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Makes the repository, and returns the file in which its launchers note their calls."""
    root = tmp_path / "a checkout"
    package = root / "apps/launcher/kvbench_launcher"
    package.mkdir(parents=True)
    (package / "environment.py").write_text("def main_environment(): pass\n")
    monkeypatch.setattr(system, "ROOT", root)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    (root / "kvbench").write_text(LAUNCHER.replace("SECONDS", "0.5"))
    git("init")
    git("add", ".")
    git("commit", "-m", "Build slowly")
    (root / "kvbench").write_text(LAUNCHER.replace("SECONDS", "0"))
    return tmp_path / "calls"


def test_both_checkouts_are_built_cold_and_their_compilers_are_counted(calls, capsys):
    assert build.run(Namespace(against="HEAD"))
    other, own = map(json.loads, calls.read_text().splitlines())
    assert own[0] == str(system.ROOT / "kvbench")
    assert other[2:] == own[2:] == [[], "1"]
    assert not any(Path(path).exists() for path in (other[0], other[1], own[1]))
    assert len(git("worktree", "list").splitlines()) == 1
    name, seconds, *_ = capsys.readouterr().out.splitlines()[1].split()
    assert name == "HEAD"
    assert float(seconds) >= 0.5


def test_an_unknown_commit_is_refused_before_any_build(calls):
    with pytest.raises(system.SetupError, match="checking out nowhere"):
        build.run(Namespace(against="nowhere"))
    assert not calls.exists()


def test_a_failed_build_leaves_no_worktree(calls):
    (system.ROOT / "kvbench").write_text("exit(3)")
    git("commit", "-am", "Fail")
    with pytest.raises(system.SetupError, match="ended with status 3"):
        build.run(Namespace(against="HEAD"))
    assert len(git("worktree", "list").splitlines()) == 1
