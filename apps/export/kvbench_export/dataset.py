"""Puts tables into a folder in a form that kvbench reads. Faults go to the standard output."""

import argparse
import gzip
import json
import math
import os
import re
import shutil
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import ModelError, OutputError, blame, exit_status

# LongBench keeps all its tables in this one file.
_ARCHIVE = "data.zip"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--hub", metavar="OWNER/NAME[@REVISION]")
    source.add_argument("--parquet", type=Path, metavar="FILE")
    source.add_argument("--gzip", type=Path, metavar="FILE")
    parser.add_argument(
        "--pattern", action="append", default=[], help="the first that matches selects the files"
    )
    parser.add_argument("--output", type=Path, required=True, help="a folder that exists")
    options = parser.parse_args()

    def work() -> None:
        try:
            if options.hub:
                _fetch(options.hub, options.pattern, options.output)
            elif options.gzip:
                _gunzip(options.gzip, options.output / options.gzip.stem)
            else:
                _write_lines(options.parquet, options.output / "rows.jsonl")
        except OSError as error:
            raise OutputError(f"{options.output}: cannot write: {error.strerror}") from error

    return exit_status(work, str(options.hub or options.gzip or options.parquet), sys.stdout)


def _fetch(source: str, patterns: Sequence[str], output: Path) -> None:
    from .hub import Repository

    def has_tables(_folder: Path, files: list[str]) -> bool:
        names = _select(files, patterns)
        return _has_all_shards(names) if names else _ARCHIVE in files

    name, _, revision = source.partition("@")
    data_set = Repository(name, revision or None, "dataset", has_tables)
    if names := _select(data_set.files, patterns):
        for file in names:
            target = output / PurePosixPath(file).name
            if target.suffix == ".parquet":
                _write_lines(data_set.download(file), target.with_suffix(".jsonl"))
            else:
                shutil.copyfile(data_set.download(file), target)
    elif _ARCHIVE not in data_set.files or not _unpack(
        data_set.download(_ARCHIVE), patterns, output
    ):
        stems = dict.fromkeys(str(PurePosixPath(pattern).with_suffix("")) for pattern in patterns)
        raise ModelError(f"the data set has no table named {' or '.join(stems)}")


def _select(files: Iterable[str], patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        # An absolute pattern has to match the whole path.
        if matches := [file for file in files if PurePosixPath("/", file).match(f"/{pattern}")]:
            return matches
    return []


def _has_all_shards(names: Sequence[str]) -> bool:
    """Whether each file such as test-00000-of-00003.parquet comes with all other shards."""
    shards = [found for name in names if (found := re.match(r"(.*)-\d+-of-(\d+)", name))]
    counts = Counter((shard[1], int(shard[2])) for shard in shards)
    return all(count >= total for (_, total), count in counts.items())


def _unpack(path: Path, patterns: Sequence[str], output: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = _select(archive.namelist(), patterns)
            for name in names:
                (output / PurePosixPath(name).name).write_bytes(archive.read(name))
    except zipfile.BadZipFile as error:
        raise ModelError(f"{_ARCHIVE} is damaged: {error}") from error
    return bool(names)


def _gunzip(path: Path, output: Path) -> None:
    try:
        with gzip.open(path) as packed, output.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ModelError(f"cannot unpack it as gzip: {error}") from error


def _write_lines(parquet: Path, output: Path) -> None:
    with output.open("w", encoding="utf-8") as lines:
        for row in _rows(parquet):
            lines.write(json.dumps(_plain(row), ensure_ascii=False) + "\n")


def _rows(parquet: Path) -> Iterator[dict[str, Any]]:
    from arro3.io import read_parquet

    with blame("cannot read it as Parquet"), _panics_as_errors():
        # A row may hold a whole book.
        for batch in read_parquet(parquet, batch_size=16):
            columns = [column.to_pylist() for column in batch.columns]
            for values in zip(*columns, strict=True):
                yield dict(zip(batch.column_names, values, strict=True))


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    """On a damaged file, arro3's Rust code prints a panic and raises a BaseException."""
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(str(error).rpartition("value: ")[2]) from error
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _plain(value: object) -> object:
    """The value in JSON's types. A data frame has NaN for what is missing."""
    match value:
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case float() if not math.isfinite(value):
            return None
        case bytes():
            return value.decode(errors="replace")
        case str() | int() | float() | None:
            return value
        case _:
            return str(value)
