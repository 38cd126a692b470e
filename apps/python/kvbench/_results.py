"""A results folder, as data and as output for a paper."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _library

if TYPE_CHECKING:
    import pandas

_BAD_INPUT = 2


@dataclass(frozen=True)
class Results:
    """A results folder. Each method reads it anew, so a run may still be adding to it."""

    folder: Path

    def records(self) -> list[dict[str, Any]]:
        """The records that tables count: the last of each answer that the config asks for."""
        places = _library.call({"op": "records", "folder": str(self.folder)})
        if not places:
            return []
        with (self.folder / "predictions.jsonl").open("rb") as file:
            return [json.loads(os.pread(file.fileno(), size, start)) for start, size in places]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each record. Each parameter also gets a column of its own, `param:NAME`."""
        import pandas

        # A record of an earlier release has no parameters, but its cell may have.
        summary = self.folder / "results.json"
        cells = json.loads(summary.read_bytes())["cells"] if summary.exists() else []
        by_cell = {cell["cell_id"]: cell.get("params") for cell in cells}
        rows = self.records()
        for row in rows:
            row.setdefault("turn", 0)
            for name in ("byte_budget", "read_bytes", "summed_cache_bytes", "state_bytes"):
                row.setdefault(name, None)
            row["params"] = row.get("params") or by_cell.get(row["cell_id"]) or {}
            row |= {f"param:{name}": value for name, value in row["params"].items()}
        return pandas.DataFrame(rows)

    def table(self, **options: object) -> str:
        """What `kvbench table` prints. The option max_loss=2 stands for --max-loss 2."""
        return self._command("table", options)

    def plot(self, output: str | os.PathLike[str], **options: object) -> Path:
        """Has `kvbench plot` write a figure. Options are spelled as for `table`."""
        self._command("plot", {"output": os.fspath(output), **options})
        return Path(output)

    def _command(self, name: str, options: dict[str, object]) -> str:
        words = [str(_library.program_file()), name, str(self.folder)]
        for option, value in options.items():
            flag = "--" + option.replace("_", "-")
            for item in value if isinstance(value, list | tuple) else [value]:
                if item is not None and item is not False:
                    words += [flag] if item is True else [flag, str(item)]
        done = subprocess.run(words, capture_output=True, encoding="utf-8")
        if done.returncode != 0:
            error = ValueError if done.returncode == _BAD_INPUT else RuntimeError
            raise error(done.stderr.strip().removeprefix("error: "))
        sys.stderr.write(done.stderr)
        return done.stdout


def load(folder: str | os.PathLike[str]) -> Results:
    """Opens a folder that a run has written. Raises ValueError if it is none, or is damaged."""
    results = Results(Path(folder).expanduser().absolute())
    if results.folder.is_file():
        results = Results(results.folder.parent)
    _library.call({"op": "records", "folder": str(results.folder)})
    return results
