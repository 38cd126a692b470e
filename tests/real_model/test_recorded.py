"""kvbench against the outputs of other implementations on a real model. See README.md here."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from hub_probe import why_unavailable
from kvbench_benchmarks.cases.reference import case_name, check_case, read_reference
from kvbench_benchmarks.support.program import Kvbench

RECORDED = read_reference(Path(__file__).with_name("recorded.json.gz"))
CATALOGUE = read_reference(Path(__file__).with_name("catalogue.json.gz"))
CASES = [
    pytest.param(reference, case, id=case_name(case))
    for reference in (RECORDED, CATALOGUE)
    for case in reference["cases"]
]


@pytest.fixture(scope="module")
def kvbench():
    model = RECORDED["model"]
    if reason := why_unavailable(model):
        pytest.skip(f"the real-model tests need {model}, which cannot be fetched: {reason}")
    return Kvbench(model)


@pytest.mark.parametrize(("reference", "case"), CASES)
def test_generate_agrees_with_the_recorded_output(kvbench, reference, case):
    assert check_case(kvbench, reference, case).mismatches == []


def test_h2o_keeping_a_fifth_equals_masking_step_by_step(kvbench, tmp_path):
    bundle = tmp_path / "model.pt"
    kvbench.call("export", kvbench.model, "--output", bundle)
    command = [os.environ["KVBENCH_ENGINE_TESTS"], "--no-skip", "--test-case=*on a given bundle"]
    variables = {**os.environ, "KVBENCH_TEST_BUNDLE": str(bundle)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert re.search(r"test cases: +1 \| +1 passed", done.stdout)
