"""Records kvpress's learned presses on artefacts in a folder, in place of the published ones."""

import io
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import requests
import torch
import transformers
from kvpress.presses import duo_attention_press, fastkvzip_press, lukv_press
from kvpress.presses.expected_attention_with_stats import ExpectedAttentionStats
from kvpress.presses.kvzap_press import KVzapConfig, KVzapModel
from kvpress.presses.qfilter_press import QFilters

from ..support.program import Json
from .exchange import serve
from .record import record


def _randomized(module: Any, spread: float) -> Any:
    for weight in module.parameters():
        weight.data.normal_(std=spread)
    return module


def _write_missing(folder: Path, model: str) -> None:
    """Writes random artefacts, with kvpress's own classes wherever it has one."""
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(model)
    layers, hidden, width = config.num_hidden_layers, config.hidden_size, config.head_dim
    heads, query_heads = config.num_key_value_heads, config.num_attention_heads

    statistics = ExpectedAttentionStats(layers, query_heads, width, "", model, 1, 1, 4)
    root = _randomized(statistics, 0.5).query_cov.data
    statistics.query_cov.data = root @ root.mT / width
    sizes = {"input_dim": hidden, "output_dim": heads, "n_modules": layers}
    modules = {
        "qfilter": QFilters(layers, heads, width),
        "expected_attention_stats": statistics,
        "kvzap": _randomized(KVzapModel(KVzapConfig(**sizes)), 0.1),
        "kvzap_mlp": _randomized(KVzapModel(KVzapConfig(**sizes, hidden_dim=32)), 0.1),
    }
    for name, module in modules.items():
        if not (folder / name).exists():
            module.save_pretrained(folder / name)

    gate = fastkvzip_press.FastKVzipGate(0, hidden, heads, query_heads // heads, torch.float32)
    gates = [
        {name: torch.randn_like(weight) for name, weight in gate.state_dict().items()}
        for _ in range(layers)
    ]
    torch.save({"module": gates}, folder / "gates.pt")
    np.save(folder / "curves.npy", torch.rand(99, layers, heads, dtype=torch.float64).numpy())
    if not (table := folder / "duo_attention").exists():
        table.mkdir()
        np.savetxt(table / "full_attention_heads.tsv", torch.rand(layers, heads), delimiter="\t")
        (table / "config.json").write_text(json.dumps({"sink_size": 16, "recent_size": 64}))


@contextmanager
def _published_in(folder: Path, model: str) -> Iterator[None]:
    """Redirects kvpress's downloads to `folder`. Its own loaders still read the files."""

    def get(address: str) -> requests.Response:
        response = requests.Response()
        response.status_code = 200
        response.raw = io.BytesIO((folder / address.rpartition("attn_patterns/")[2]).read_bytes())
        return response

    def redirected(module: Any, name: str) -> Any:
        load = module.from_pretrained
        return patch.object(
            module,
            "from_pretrained",
            lambda asked: load(folder / (f"{name}_mlp" if "KVzap-mlp" in asked else name)),
        )

    with ExitStack() as stack:
        for change in (
            redirected(QFilters, "qfilter"),
            redirected(ExpectedAttentionStats, "expected_attention_stats"),
            redirected(KVzapModel, "kvzap"),
            patch.object(fastkvzip_press, "hf_hub_download", return_value=folder / "gates.pt"),
            patch.dict(duo_attention_press.PATTERNS_DICT, {model: "duo_attention"}),
            patch.dict(
                lukv_press.BUDGET_CURVE_URLS, {(model, "ExpectedAttentionPress"): "curves.npy"}
            ),
            patch.object(requests, "get", get),
        ):
            stack.enter_context(change)
        yield


def record_with_artefacts(inputs: Json) -> Json:
    folder = Path(inputs["folder"])
    torch.manual_seed(inputs["seed"])
    _write_missing(folder, inputs["model"])
    with _published_in(folder, inputs["model"]):
        return record(inputs)


if __name__ == "__main__":
    serve(record_with_artefacts)
