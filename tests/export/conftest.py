import os
import shutil
import sys
from pathlib import Path

import pytest

EXPORTER = Path(__file__).resolve().parents[2] / "apps" / "export"
sys.path.insert(0, str(EXPORTER))


@pytest.fixture(scope="session")
def models():
    return Path(os.environ["KVBENCH_TEST_MODELS"])


@pytest.fixture(scope="session")
def exporter():
    return [sys.executable, str(EXPORTER / "export.py")]


@pytest.fixture
def copy_of(models, tmp_path):
    return lambda name: shutil.copytree(models / name, tmp_path / name)


@pytest.fixture
def output(tmp_path):
    """A path in a folder of its own, so that a test sees whatever is left there."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "model.pt"
