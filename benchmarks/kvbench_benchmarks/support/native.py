"""Finds the environment's compilers, for code that is compiled for this particular CPU."""

import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

from kvbench_launcher.build import Build
from kvbench_launcher.system import SetupError

from .process import measure

NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"


def build_variables() -> dict[str, str]:
    variables = Build(Path(sys.prefix)).variables()
    names = ("clang", "clang++") if sys.platform == "darwin" else ("gcc", "g++")
    for variable, name in zip(("CC", "CXX"), names, strict=True):
        compiler = shutil.which(name, path=variables["PATH"])
        if compiler is None:
            raise SetupError(f"this benchmark compiles for this CPU, and there is no {name}")
        variables[variable] = compiler
    return variables


def native_target() -> str:
    """Returns a hash of the CPU's features and the compiler, since machines may share a cache."""
    query = [build_variables()["CXX"], NATIVE, "-dM", "-E", "-x", "c++", os.devnull]
    macros = sorted(measure("the compiler", query).output.splitlines())
    return hashlib.sha256(repr(macros).encode()).hexdigest()
