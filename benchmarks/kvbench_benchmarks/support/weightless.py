"""A bundle of a large shape that is small on disk, since each weight is one zero, repeated."""

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

from kvbench_launcher.system import ROOT

from .random_model import config_of, write_tokenizer


class _Checkpoint:
    """Has whatever tensors the exporter requires of it."""

    quantization = None

    def __init__(self, *_: object) -> None:
        self._shapes: Mapping[str, Any] = {}

    def require(self, expected: Mapping[str, Any]) -> None:
        self._shapes = expected

    def names(self) -> list[str]:
        return list(self._shapes)

    def digest(self) -> str:
        return ""

    def read(self, *names: str) -> Any:
        import torch

        rows = sum(self._shapes[name][0] for name in names)
        return torch.zeros(1, dtype=torch.bfloat16).expand(rows, *self._shapes[names[0]][1:])


def write_weightless_bundle(shape: str, file: Path) -> None:
    sys.path.append(str(ROOT / "apps/export"))
    from kvbench_export.bundle import export
    from kvbench_export.folder import Source

    file.parent.mkdir(parents=True, exist_ok=True)
    probe = {"prompt": [0], "ids": [0], "logits": [1.0]}  # It is never run.
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch("kvbench_export.bundle.Checkpoint", _Checkpoint),
        patch("kvbench_export.bundle._logits_probe", return_value=probe),
    ):
        config_of(shape).save_pretrained(scratch)
        write_tokenizer(Path(scratch))
        export(Source(Path(scratch), f"weightless-{shape}"), file)
