"""Puts a model's module, manifest, tokenizer and probes into one file."""

import hashlib
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import nn
from torch._sources import SourceContext

from .checkpoint import Checkpoint
from .decoder import Decoder
from .errors import ModelError, OutputError, one_line
from .experts import CAPTURABLE_ROWS
from .folder import CONFIG, GENERATION_CONFIG, TOKENIZERS, Source, read_config, stop_ids
from .reference import Reference
from .text import Text, load_text
from .unused import warnings_for

FORMAT_VERSION = 2
_PROBE_PROMPT = "The lighthouse keeper counted 42 ships, and wrote each name in a small blue"
_PROBE_BEST = 16
_PROBE_SPREAD = 48


def export(source: Source, output: Path) -> None:
    transformers.logging.set_verbosity_error()
    settings = read_config(source.folder_with(CONFIG))
    checkpoint = Checkpoint(source, settings)
    text = load_text(source.folder_with(*TOKENIZERS))
    reference = Reference(settings, checkpoint)
    documents = {
        "manifest.json": _manifest(source, settings, reference, text),
        "framing.json": text.framings(),
        "probes.json": {"tokenizer": text.probes(), "logits": _logits_probe(reference, text)},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    save(Decoder(reference), files | text.files, output)


def save(module: nn.Module, files: dict[str, bytes], output: Path) -> None:
    """Scripts the module and writes it with its extra files, whole or not at all."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\..*deprecated")
        with patch("torch._sources.SourceContext", _source_without_folder):
            scripted = torch.jit.script(module)
        try:
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as folder:
                partial = Path(folder) / "bundle.pt"
                torch.jit.save(scripted, partial, _extra_files=files)
                with partial.open("rb") as file:
                    os.fsync(file.fileno())
                partial.replace(output)
        except (OSError, RuntimeError) as error:
            raise OutputError(f"cannot write {output}: {one_line(error)}") from error


def _source_without_folder(source: str, file: str | None, *details: Any) -> SourceContext:
    """TorchScript's debug records would otherwise hold the absolute path of each source file."""
    return SourceContext(source, file and Path(file).name, *details)


def _digest(settings: dict[str, Any], checkpoint: Checkpoint, turn_end_ids: list[int]) -> str:
    incidental = ("transformers_version", "_name_or_path")
    essential = {key: value for key, value in settings.items() if key not in incidental}
    # Answers that ran on past these tokens must not be resumed with answers that end at them.
    identity = json.dumps([essential, checkpoint.digest(), *turn_end_ids], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()


def _exporter_revision() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def _manifest(
    source: Source, settings: dict[str, Any], reference: Reference, text: Text
) -> dict[str, Any]:
    config = reference.config
    end_ids = getattr(reference.whole_config, "eos_token_id", None)
    folder = source.folder_with(GENERATION_CONFIG)
    listed = stop_ids(folder, config.eos_token_id if end_ids is None else end_ids)
    unlisted = [token for token in text.turn_end_ids() if token not in listed]
    return {
        "format_version": FORMAT_VERSION,
        "exporter_revision": _exporter_revision(),
        "source": source.name,
        "revision": source.revision,
        "digest": _digest(settings, reference.checkpoint, unlisted),
        "quantization": reference.checkpoint.quantization,
        "architecture": reference.whole_config.model_type,
        "hidden_size": config.hidden_size,
        "query_heads": config.num_attention_heads,
        "kv_heads": config.num_key_value_heads,
        "head_dim": reference.head_dim,
        "vocab_size": config.vocab_size,
        "context_limit": reference.context_limit,
        "stop_ids": listed,
        "turn_end_ids": unlisted,
        "layers": reference.layers,
        **({"recurrent": reference.recurrent} if reference.recurrent else {}),
        **({"capturable_rows": CAPTURABLE_ROWS} if reference.has_experts else {}),
        "warnings": warnings_for(folder, settings, reference.unread_tensors()),
    }


def _logits_probe(reference: Reference, text: Text) -> dict[str, Any]:
    vocab_size = reference.config.vocab_size
    prompt = text.encode(text.framings()["plain"]["head"] + _PROBE_PROMPT)
    prompt = prompt[: reference.context_limit]
    if not prompt or max(prompt) >= vocab_size:
        raise ModelError(f"the tokenizer does not fit the model's vocabulary of {vocab_size} ids")
    logits = reference.last_logits(prompt)
    if not logits.isfinite().all():
        raise ModelError("the weights give logits that are not finite")
    best = logits.topk(min(_PROBE_BEST, vocab_size)).indices.tolist()
    spread = range(0, vocab_size, max(1, vocab_size // _PROBE_SPREAD))
    ids = list(dict.fromkeys([*best, *spread]))
    return {"prompt": prompt, "ids": ids, "logits": logits[ids].tolist()}
