"""Names what a model's files hold or ask for and kvbench does not use: a manifest's `warnings`."""

import json
import re
from pathlib import Path
from typing import Any

from .folder import CONFIG, GENERATION_CONFIG, read_json

# These play no part in a text's logits: a vision model, a head that drafts further tokens, and
# buffers that older releases stored.
_SPARE_TENSOR = re.compile(
    r"(model\.)?(vision_tower|visual|multi_modal_projector|mtp)\."
    r"|.*\.rotary_emb\.(inv_freq|(cos|sin)_cached)$"
)
# Generation settings that change an answer, each with the value at which it does nothing.
_SAMPLING = {
    "do_sample": False,
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}
_DECODING = {
    "repetition_penalty": 1,
    "encoder_repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "num_beams": 1,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "token_healing": False,
    "bad_words_ids": None,
    "force_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "sequence_bias": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "exponential_decay_length_penalty": None,
    "stop_strings": None,
    "dola_layers": None,
    "watermarking_config": None,
}
_MOST_NAMES = 6
_LONGEST_VALUE = 40

Entry = dict[str, Any]


def is_spare(tensor: str) -> bool:
    return _SPARE_TENSOR.match(tensor) is not None


def warnings_for(folder: Path, config: dict[str, Any], unread_tensors: list[str]) -> list[Entry]:
    return [*_of_tensors(unread_tensors), *_of_generation(folder), *_of_config(config)]


def _of_tensors(unread: list[str]) -> list[Entry]:
    names = [name for name in unread if not is_spare(name)]
    if not names:
        return []
    listed = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        listed += f" and {len(names) - _MOST_NAMES} more"
    text = (
        f"the model's weights hold tensors that its {CONFIG} does not ask for, and that are not"
        f" used: {listed}; check that the config belongs to these weights"
    )
    return [{"text": text}]


def _of_generation(folder: Path) -> list[Entry]:
    # Older models keep their generation settings in the model's own config.
    file = GENERATION_CONFIG if (folder / GENERATION_CONFIG).is_file() else CONFIG
    settings = read_json(folder / file)

    def in_effect(neutral: dict[str, Any]) -> str:
        return ", ".join(
            f"{key}={json.dumps(settings[key])[:_LONGEST_VALUE]}"
            for key in neutral
            if settings.get(key) not in (neutral[key], None, [])
        )

    entries: list[Entry] = []
    if decoding := in_effect(_DECODING):
        entries.append(
            {"text": f"the model's {file} sets {decoding}, which kvbench does not apply"}
        )
    if settings.get("do_sample"):
        text = (
            f"the model's {file} sets {in_effect(_SAMPLING)}, but answers are greedy unless a"
            ' config sets "sampling"'
        )
        entries.append({"text": text, "greedy_only": True})
    return entries


def _of_config(config: dict[str, Any]) -> list[Entry]:
    entries: list[Entry] = []
    if isinstance(chunks := config.get("dual_chunk_attention_config"), dict):
        trained = chunks.get("original_max_position_embeddings", chunks.get("chunk_size"))
        trained = trained if isinstance(trained, int) else 0
        text = (
            f"beyond {trained} positions the model's {CONFIG} asks for dual chunk attention"
            " (dual_chunk_attention_config), which kvbench does not apply"
        )
        entries.append({"text": text, "beyond_positions": trained})
    # Phi-3's custom code deserves no warning, because transformers has adopted it.
    classes = config.get("auto_map") if config["model_type"] != "phi3" else None
    if isinstance(classes, dict) and (own := classes.get("AutoModelForCausalLM")):
        text = (
            f"the model's {CONFIG} names code of its own, {own}, which kvbench does not run; the"
            f" model runs as a plain {config['model_type']}"
        )
        entries.append({"text": text})
    return entries
