"""The files of a model folder. Needs no torch, so that a bad model is refused at once."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import ModelError, blame
from .families import model_type_of
from .quantization import Quantization, parse_quantization

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
MODELOPT_CONFIG = "hf_quant_config.json"
WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
TOKENIZERS = ("tokenizer.json", "tokenizer.model")


@dataclass(frozen=True)
class Source:
    folder: Path
    name: str
    revision: str = ""
    adapter: Path | None = None  # the folder of an adapter, whose base model is in `folder`

    def folder_with(self, *names: str) -> Path:
        """The adapter's folder if it has one of these files, and otherwise the model's."""
        if self.adapter and any((self.adapter / name).is_file() for name in names):
            return self.adapter
        return self.folder


def read_json(path: Path) -> dict[str, Any]:
    with blame(f"cannot read {path.name}"):
        value = json.loads(path.read_bytes())
    if not isinstance(value, dict):
        raise ModelError(f"{path.name} does not hold a JSON object")
    return value


def refuse_pointers(folder: Path) -> None:
    """A clone that was made without Git LFS has small pointers in place of its large files."""
    tokenizer = [name for name in TOKENIZERS if (folder / name).is_file()][:1]
    for name in [*weight_files(folder), *tokenizer]:
        if not (folder / name).is_file():
            continue
        with blame(f"cannot read {name}"), (folder / name).open("rb") as file:
            start = file.read(64)
        if start.startswith(b"version https://git-lfs."):
            raise ModelError(
                f"{name} is a Git LFS pointer; fetch the file itself with `git lfs pull`"
            )


def read_config(folder: Path) -> dict[str, Any]:
    """Returns config.json, if it is that of a kind of model that can be exported."""
    if not (folder / CONFIG).is_file():
        raise ModelError(f"it has no {CONFIG}, so it is not a Hugging Face model")
    config = read_json(folder / CONFIG)
    model_type_of(config)
    read_quantization(folder, config)
    return config


def read_quantization(folder: Path, config: dict[str, Any]) -> Quantization | None:
    """NVIDIA's ModelOpt declares it in a file of its own, and not always in config.json too."""
    found = None
    if (folder / MODELOPT_CONFIG).is_file():
        settings = read_json(folder / MODELOPT_CONFIG)
        settings = settings.get("quantization", settings)
        if isinstance(settings, dict):
            settings = {"quant_method": "modelopt"} | settings
        found = parse_quantization(settings, MODELOPT_CONFIG)
    if settings := config.get("quantization_config", {}):
        found = parse_quantization(settings, CONFIG)
    return found


def weight_files(folder: Path) -> list[str]:
    if (folder / WEIGHTS).is_file():
        return [WEIGHTS]
    if not (folder / WEIGHT_INDEX).is_file():
        raise ModelError(f"it has no {WEIGHTS} or {WEIGHT_INDEX}; other formats are not supported")
    shards = read_json(folder / WEIGHT_INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(name, str) for name in shards.values()):
        raise ModelError(f'{WEIGHT_INDEX} has no "weight_map" from tensors to files')
    return sorted(set(shards.values()))


def stop_ids(folder: Path, default: object) -> list[int]:
    """The end tokens of the generation config, or else `default`, the model config's."""
    path = folder / GENERATION_CONFIG
    ids = read_json(path).get("eos_token_id") if path.is_file() else None
    if ids is None:
        ids = [] if default is None else default
    listed: list[Any] = ids if isinstance(ids, list) else [ids]
    if not all(type(token) is int for token in listed):
        raise ModelError(f"eos_token_id must be an id or a list of ids, got {json.dumps(ids)}")
    return listed
