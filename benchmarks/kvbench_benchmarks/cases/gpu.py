"""Checks a GPU offline: runs doctor and the tests, and then times a sweep on random weights."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from kvbench_launcher.system import ROOT, SetupError

from ..support.program import Json, Kvbench, program_path
from ..support.random_model import random_model
from ..support.targets import gibibytes, judge
from . import sweep

MOST_SECONDS_A_CONTEXT = 1.3
MOST_DEVICE_BYTES = 40 * 2**30


def declare(parser: ArgumentParser) -> None:
    sweep.declare(parser)
    parser.add_argument("--device", default="cuda", help="cpu tries the benchmark without a GPU")
    parser.add_argument("--shape", choices=["8b", "tiny"], default="8b", help="of the random model")
    parser.add_argument("--long-length", type=int, default=32768, help="for observed_attention")
    parser.add_argument(
        "--gpu-kernels",
        choices=["auto", "aten", "own"],
        default="auto",
        help="only auto is held to the targets",
    )
    parser.add_argument("--no-checks", action="store_true", help="leaves out doctor and the tests")
    parser.set_defaults(contexts=2, dtype="bfloat16")


def _has_gpu() -> bool:
    return not subprocess.call(
        [sys.executable, "-c", "import torch; exit(not torch.cuda.device_count())"]
    )


def _tests_pass(device: str) -> bool:
    command: list[str | Path] = [ROOT / "tests/run"]
    if "KVBENCH_BINARY" in os.environ:
        command = ["ctest", "--test-dir", program_path().parent, "--output-on-failure"]
    # A test that is missing, or skipped for want of a GPU, has not passed.
    variables = os.environ | ({} if device == "cpu" else {"KVBENCH_REQUIRE_GPU": "1"})
    return not subprocess.call([*command, "--no-tests=error", "-R", "^cuda$"], env=variables)


def warm_seconds(arrivals: list[float], cells: int) -> float:
    """Returns the seconds per context, given when each answer arrived. The first only warms up."""
    return (arrivals[-1] - arrivals[cells - 1]) / (len(arrivals) // cells - 1)


def _time_a_context(kvbench: Kvbench, samples: list[Json], options: Namespace) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        config = sweep.study_config(samples, options.presses, options.ratios, Path(scratch))
        predictions = folder / "predictions.jsonl"
        arrivals: list[float] = []
        command: list[str | Path] = [
            program_path(),
            "run",
            "--config",
            kvbench.write_config(config, folder),
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
            running = True
            while running:
                time.sleep(0.01)
                running = child.poll() is None
                lines = predictions.read_bytes().count(b"\n") if predictions.exists() else 0
                arrivals += [time.perf_counter()] * (lines - len(arrivals))
        if child.returncode != 0:
            raise SetupError(f"error: the sweep ended with status {child.returncode}")
        print("device:", json.loads((folder / "results.json").read_text())["provenance"]["device"])
    return warm_seconds(arrivals, len(arrivals) // len(samples))


def _peak_device_bytes(kvbench: Kvbench, sample: Json) -> int:
    """Returns the peak memory of any GPU during one answer, including libtorch's unused cache."""
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=200"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            kvbench.generate(sample, "observed_attention", 0.5, 32, "--ignore-eos")
        finally:
            watcher.terminate()
        readings = watcher.communicate()[0].split()
    if not readings or not all(map(str.isdigit, readings)):
        raise SetupError("nvidia-smi gave no readings of memory")
    return max(map(int, readings)) << 20


def _meets_targets(kvbench: Kvbench, seconds: float, options: Namespace) -> bool:
    target = f"at most {MOST_SECONDS_A_CONTEXT} s on an H100 or H200"
    is_fast = judge("a context", f"{seconds:.2f} s", target, seconds <= MOST_SECONDS_A_CONTEXT)
    (sample,) = kvbench.ruler_samples(options.subtask, options.long_length, 1)
    peak = _peak_device_bytes(kvbench, sample)
    subject = f"observed_attention at {options.long_length} tokens"
    target = f"under {gibibytes(MOST_DEVICE_BYTES)}"
    return judge(subject, gibibytes(peak), target, peak < MOST_DEVICE_BYTES) and is_fast


def run(options: Namespace) -> bool:
    # A missing GPU is reported before the random model of 16 GB is written and exported.
    if options.device != "cpu" and not _has_gpu():
        raise SetupError(f"error: {sys.executable} finds no GPU for the device {options.device}")
    # A failed check is no reason to stop, since the figures may show what is wrong.
    doctor: list[str | Path] = [program_path(), "doctor", "--device", options.device]
    passed = options.no_checks or all([not subprocess.call(doctor), _tests_pass(options.device)])

    options.model = options.model or str(random_model(options.shape))
    kvbench = replace(
        Kvbench.prepared(options), device=options.device, gpu_kernels=options.gpu_kernels
    )
    timed, options.contexts = options.contexts, options.contexts + 1
    samples = sweep.samples_for(kvbench, options)
    print(f"timing {timed} contexts of {options.length} tokens, after one that warms up")
    seconds = _time_a_context(kvbench, samples, options)
    if options.device == "cpu" or options.gpu_kernels != "auto":
        print(f"a context: {seconds:.2f} s")
    else:
        passed &= _meets_targets(kvbench, seconds, options)

    if options.ours_only:
        return bool(passed)
    if importlib.util.find_spec("kvpress") is None:
        print(f"kvpress is not installed for {sys.executable}, so it is not measured")
    else:
        options.contexts = timed
        ours = sweep.measure_kvbench(kvbench, samples[:timed], options.presses, options)
        theirs, _ = sweep.measure_kvpress(
            samples[:timed], options, options.device, Path(sys.executable)
        )
        sweep.print_table("all presses, from a cold start", ours, theirs)
    return bool(passed)
