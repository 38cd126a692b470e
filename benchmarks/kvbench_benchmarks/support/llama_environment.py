"""Compiles llama.cpp for this CPU. A packaged build would lack its newest vector instructions."""

from pathlib import Path

from kvbench_launcher.build import usable_jobs
from kvbench_launcher.system import run

from .native import build_variables, native_target
from .peer_environment import ask_peer, peer_python
from .program import Json

REQUIREMENTS = ("llama-cpp-python==0.3.38", "gguf==0.19.0")


def _install(python: Path) -> None:
    # The bindings always compile a large helper library that they never load, so it is turned off.
    lean = python.parents[1] / "lean.cmake"
    lean.write_text("set(LLAMA_BUILD_COMMON OFF)\n")
    variables = build_variables() | {
        "CMAKE_ARGS": f'-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF "-DCMAKE_PROJECT_INCLUDE={lean}"',
        "CMAKE_BUILD_PARALLEL_LEVEL": str(usable_jobs()),
    }
    # pip's cache may hold a wheel that was compiled for another CPU.
    pip = ["-m", "pip", "install", "--no-cache-dir", "--no-binary=llama-cpp-python"]
    run("compiling llama.cpp", [python, *pip, *REQUIREMENTS], variables)


def run_llama(script: str, inputs: Json) -> Json:
    python = peer_python("llama.cpp", (REQUIREMENTS, native_target()), _install)
    return ask_peer("llama.cpp", python, script, inputs)[0]
