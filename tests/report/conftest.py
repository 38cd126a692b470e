"""Drives the built program, $KVBENCH_BINARY, on made-up results."""

import os
import shutil
import subprocess

import pytest
from runs import HOSTILE, write_run


@pytest.fixture(scope="session")
def kvbench():
    def call(*words, status=0):
        command = [os.environ["KVBENCH_BINARY"], *map(str, words)]
        done = subprocess.run(command, capture_output=True, timeout=120)
        # Decoding strictly is part of every test: no stray byte may come out.
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    return call


@pytest.fixture(scope="session")
def missing():
    """Skips for lack of a tool, or fails where $KVBENCH_REQUIRE_TOOLS is set, as in CI."""
    return pytest.fail if os.environ.get("KVBENCH_REQUIRE_TOOLS") else pytest.skip


@pytest.fixture(scope="session")
def tool(missing):
    def find(*names, package):
        found = next(filter(None, map(shutil.which, names)), None)
        return found or missing(f"{names[0]} is not installed (on Debian: {package})")

    return find


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """A study that fills every part of the page."""
    return write_run(
        tmp_path_factory.mktemp("sweep"),
        {"snapkv": 0.2, "adakv(snapkv)": 0.1, "streaming_llm": 0.6, "random": 1.1},
        ratios=[0.25, 0.5, 0.75],
        lengths=[1024, 4096],
        protocols=["question_hidden", "question_visible"],
    )


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Awkward texts as labels, predictions and the names of the model and a task."""
    return write_run(
        tmp_path_factory.mktemp("hostile"),
        dict.fromkeys(HOSTILE, 1.0),
        model="<b>_m&%</b>",
        subtasks=["a|b_$x$ #1", "{vt}"],
        wrong="".join(HOSTILE),
    )
