"""clang-tidy on the build's compile commands, with clean results remembered by content."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import subprocess
import tempfile
import threading
from functools import cached_property
from pathlib import Path

from kvbench_launcher.environment import read_packages, this_platform
from kvbench_launcher.system import ROOT, cache_dir

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
TORCH_HEADER = ROOT / "lib/kernels/tensor.h"
ONLY_INCLUDES = ROOT / "lib/base/precompiled.h"  # No source includes it, and it has no code.
LEAST_TO_PRECOMPILE = 4  # sources with the same flags


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, input="", stderr=subprocess.STDOUT, text=True)


def parsing_flags(command: str) -> list[str]:
    """A compile command less its compiler, its files and gcc's precompiled header."""
    flags = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif word == "-include":
            header = next(words)
            flags += [] if "cmake_pch" in header else [word, header]
        elif word not in ("-Winvalid-pch", "-fpch-preprocess"):
            flags.append(word)
    return flags


def sources_of(entry: dict[str, str]) -> list[Path]:
    """The file of a compile command, or for a unity batch the sources that it includes."""
    file = Path(entry["file"])
    if file.parent.name != "Unity":
        return [file]
    return [ROOT / name.decode() for name in INCLUDE.findall(file.read_bytes())]


def files_read(source: Path, flags: list[str]) -> set[Path]:
    """The source and all that it may include from -I folders, whatever the #if around it."""
    folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    seen = {source}
    waiting = [source]
    while waiting:
        file = waiting.pop()
        for name in INCLUDE.findall(file.read_bytes()):
            candidates = (folder / name.decode() for folder in (file.parent, *folders))
            found = {path.resolve() for path in candidates if path.is_file()} - seen
            seen |= found
            waiting += found
    return seen


def result_key(source: Path, flags: list[str], places: list[Path], tooling: str) -> str:
    """Covers what decides a result, but not where `places` lie. Inner places come first."""

    def portable(text: str) -> str:
        for index, place in enumerate(places):
            text = text.replace(str(place), f"<{index}>")
        return text

    contents = sorted(
        (portable(str(file)), hashlib.sha256(file.read_bytes()).hexdigest())
        for file in files_read(source, flags)
    )
    inputs = [tooling, portable(str(source)), [portable(flag) for flag in flags], contents]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


class Tidy:
    def __init__(self, program: Path, build_folder: Path, prefix: Path) -> None:
        self._program = program
        self._places = [prefix, build_folder, ROOT]
        entries = json.loads((build_folder / "compile_commands.json").read_text())
        self._compiler = shlex.split(entries[0]["command"])[0]
        self._flags = {
            source: parsing_flags(entry["command"])
            for entry in entries
            for source in sources_of(entry)
            if build_folder not in source.parents and source.exists()
        }
        self._clean = cache_dir() / "lint/clang-tidy"
        self._clean.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory()
        self._precompiling = threading.Lock()

    def add_cuda_runtime(self, cuda_headers: Path) -> None:
        """A build for the CPU leaves this one file out, but its libtorch has the headers."""
        folder = ROOT / "lib/kernels/cuda"
        added = [f"-isystem{cuda_headers}", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
        self._flags[folder / "runtime.cpp"] = [*self._flags[folder / "kernels.cpp"], *added]

    def sources_covering(self, files: list[Path]) -> list[Path]:
        """The sources among `files`, and one for each header that none of them includes."""
        sources = [file for file in files if file.suffix == ".cpp"]
        reads = {source: files_read(source, flags) for source, flags in self._flags.items()}
        for header in sorted(set(files) - set(sources) - {ONLY_INCLUDES}):
            users = [source for source in reads if header in reads[source]]
            if not set(users) & set(sources):
                sources.append(min(users, key=lambda user: len(reads[user]), default=header))
        return sources

    def check(self, source: Path) -> str:
        """The findings, or "" if there are none."""
        if source not in self._flags:
            return f"{source}: no target of the build reads this file"
        key = self._key(source)
        if (self._clean / key).exists():
            return ""
        flags = [*self._flags[source], *self._system_flags, "-Wno-unknown-warning-option"]
        flags += self._precompiled(source, flags)
        command = [str(self._program), "--quiet", str(source), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            return done.stdout or f"{source}: {done.stderr}"
        if self._key(source) == key:  # nothing was edited meanwhile
            (self._clean / key).touch()
        return ""

    def _precompiled(self, source: Path, flags: list[str]) -> list[str]:
        """Flags that spare a source the parsing of libtorch's headers, half of its time."""
        own = self._flags[source]
        alike = list(self._flags.values()).count(own)
        if alike < LEAST_TO_PRECOMPILE or TORCH_HEADER not in files_read(source, own):
            return []
        header = Path(self._scratch.name, hashlib.sha256(repr(own).encode()).hexdigest())
        compiler = next(self._program.parent.glob("clang-[0-9]*"))
        options = ["--driver-mode=g++", "-xc++-header", "-fpch-instantiate-templates", *flags]
        with self._precompiling:
            if not header.exists():  # if it fails, clang-tidy will say why
                subprocess.run(
                    [compiler, *options, TORCH_HEADER, "-o", header], capture_output=True
                )
        return ["-include-pch", str(header)] if header.exists() else []

    def _key(self, source: Path) -> str:
        configs = [folder / ".clang-tidy" for folder in source.parents if self._inside(folder)]
        settings = "".join(config.read_text() for config in configs if config.exists())
        return result_key(source, self._flags[source], self._places, self._versions + settings)

    @staticmethod
    def _inside(folder: Path) -> bool:
        return folder == ROOT or ROOT in folder.parents

    @cached_property
    def _versions(self) -> str:
        """Of clang-tidy, and of the packages whose headers it reads."""
        version = re.findall(r"version \S+", output_of(self._program, "--version"))
        return repr([version, read_packages(ROOT / "environment.yml", this_platform()).conda])

    @cached_property
    def _system_flags(self) -> list[str]:
        """The compiler's search path, with clang's intrinsics in place of the compiler's own."""
        report = output_of(self._compiler, "-xc++", "-fsyntax-only", "-v", "-")
        listing = report.split("<...> search starts here:\n")[1].split("End of search list")[0]
        folders = [Path(line.strip()).resolve() for line in listing.splitlines()]
        builtin = Path(output_of(self._compiler, "-print-file-name=include").strip()).resolve()
        split = folders.index(builtin)
        before = [f"-isystem{folder}" for folder in folders[:split]]
        return ["-nostdlibinc", *before, *(f"-idirafter{f}" for f in folders[split + 1 :])]
