"""The exporter's command line. Exit status: 0 done, 2 a bad model, 3 a failure, 130 interrupted."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .adapter import has_adapter, read_adapter, refuse_own_weights, require_adapter_files
from .errors import ModelError, TransferError, UnavailableError, blame, exit_status
from .folder import Source, read_config, refuse_pointers


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)

    def work() -> None:
        if options.artefact is None:
            _export(options.model, options.revision, options.output, again=options.again)
        else:
            from .artefact import convert

            convert(options.model, options.artefact, options.output)

    return exit_status(work, options.model, sys.stdout if options.errors_to_stdout else sys.stderr)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Export a model as a kvbench bundle.")
    parser.add_argument("model", help="a Hugging Face folder or a hub name")
    parser.add_argument("--revision", help="a branch, tag or commit of a hub model")
    parser.add_argument("--output", type=Path, required=True, help="the bundle to write")
    parser.add_argument(
        "--artefact",
        metavar="FILE",
        help="converts what a learned press needs instead; FILE is its name in a repository",
    )
    parser.add_argument(
        "--again",
        action="store_true",
        help="the hub has given this model before, so its refusal is a failure and no bad input",
    )
    parser.add_argument(
        "--errors-to-stdout",
        action="store_true",
        help="for a calling program: keeps the message apart from the download's progress",
    )
    return parser.parse_args(arguments)


def _files_in(folder: Path) -> list[str]:
    with blame("cannot list it"):
        return [file.name for file in folder.iterdir()]


def _from_hub(name: str, revision: str | None) -> Source:
    # This import takes seconds, so it waits until it is needed.
    from .hub import download

    return download(name, revision)


def _check_model(folder: Path) -> None:
    read_config(folder)
    refuse_pointers(folder)


def _with_base(source: Source, *, is_local: bool) -> Source:
    """Finds an adapter's base. lib/model/source.cpp watches the same folders for changes."""
    files = _files_in(source.folder)
    require_adapter_files(files)
    adapter = read_adapter(source.folder)
    # An adapter from the hub may not point at the user's files.
    places = [source.folder / adapter.base, Path(adapter.base)] if is_local else []
    folder = next((place.resolve() for place in places if os.path.isdir(place)), None)
    if folder != source.folder:
        refuse_own_weights(files)
    try:
        folder = folder or _from_hub(adapter.base, adapter.base_revision).folder
        if folder != source.folder and has_adapter(_files_in(folder)):
            raise ModelError("it has an adapter too, and only one can be merged")
        _check_model(folder)
    except ModelError as error:
        raise type(error)(f"its base model {adapter.base}: {error}") from error
    return replace(source, folder=folder, adapter=source.folder)


def _export(model: str, revision: str | None, output: Path, *, again: bool) -> None:
    folder = Path(model).resolve()
    is_local = folder.is_dir()
    try:
        source = Source(folder, folder.name) if is_local else _from_hub(model, revision)
        if has_adapter(_files_in(source.folder)):
            source = _with_base(source, is_local=is_local)
        else:
            _check_model(source.folder)
    except UnavailableError as error:
        if again:
            raise TransferError(error) from error
        raise
    # This import takes seconds, so it waits until the checks have passed.
    from .bundle import export

    export(source, output)
