"""The settings of a LoRA adapter that PEFT saved. Needs no torch, like folder.py."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from .errors import ModelError
from .folder import TOKENIZERS, WEIGHT_INDEX, WEIGHTS, read_json

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_MERGE = (
    "merge it into its base model with PEFT's merge_and_unload(), and save that in a new folder"
)
# Any other setting must be empty, since each of PEFT's variants is turned on by a key of its own.
_UNDERSTOOD = (
    "auto_mapping",
    "base_model_name_or_path",
    "eva_config",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "r",
    "revision",
    "target_modules",
    "use_rslora",
)
# The other ways to initialise an adapter, such as PiSSA, also change the base model's weights.
_CHOICES = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM",),
    "bias": ("none",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}


@dataclass(frozen=True)
class Adapter:
    base: str  # a hub name or a folder
    base_revision: str | None
    rank: int
    scale: float


def has_adapter(files: Collection[str]) -> bool:
    return any(name in files for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, "adapter_model.bin"))


def refuse_own_weights(files: Collection[str]) -> None:
    if WEIGHTS in files or WEIGHT_INDEX in files:
        raise ModelError(
            "it holds an adapter such as LoRA beside a whole model's weights, and nothing says"
            f" whether those include it; {_MERGE}. To run the weights as they are, name a folder"
            " without the adapter's files"
        )


def require_adapter_files(files: Collection[str]) -> None:
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
        if name not in files:
            raise ModelError(f"it is an adapter such as LoRA, but it has no {name}; {_MERGE}")
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        if name in files and not any(tokenizer in files for tokenizer in TOKENIZERS):
            raise ModelError(f"the adapter has {name}, but no tokenizer.json to go with it")


def read_adapter(folder: Path) -> Adapter:
    settings = read_json(folder / ADAPTER_CONFIG)
    for key, value in settings.items():
        if value and key not in _UNDERSTOOD and value not in _CHOICES.get(key, ()):
            raise ModelError(
                f"{ADAPTER_CONFIG} sets {key} to {json.dumps(value)}, which is not supported;"
                f" {_MERGE}"
            )
    base, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not base or not isinstance(base, str) or not isinstance(revision, str | None):
        raise ModelError(f"{ADAPTER_CONFIG} does not name a model in base_model_name_or_path")
    rank, alpha = settings.get("r", 8), settings.get("lora_alpha", 8)  # PEFT's defaults
    if type(rank) is not int or rank < 1 or type(alpha) not in (int, float):
        raise ModelError(f"{ADAPTER_CONFIG} needs a positive integer r and a number lora_alpha")
    scale = alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
    return Adapter(base, revision, rank, scale)
