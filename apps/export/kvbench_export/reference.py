"""The model as transformers defines it: the source of shapes, RoPE and the logits probe."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from .checkpoint import Checkpoint
from .errors import ModelError, blame

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
# The other kinds change their frequencies with the length of the sequence.
_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


class Reference:
    """Runs in float32, and holds the weights of only one matrix at a time."""

    def __init__(self, settings: dict[str, Any], checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with blame("config.json is not valid"):
            self.config: Any = AutoConfig.for_model(**settings)
            rope_type = self.config.rope_parameters["rope_type"]
            if rope_type not in _ROPE_TYPES:
                raise ModelError(f'the RoPE scaling "{rope_type}" is not supported')
            with torch.device("meta"):
                self._model = AutoModelForCausalLM.from_config(
                    self.config, dtype=torch.float32, attn_implementation="eager"
                ).eval()
        if self.config.num_attention_heads % self.config.num_key_value_heads:
            raise ModelError("num_attention_heads is not a multiple of num_key_value_heads")
        decoder = self._model.model
        decoder.rotary_emb = type(decoder.rotary_emb)(self.config)
        self.rope_frequencies: list[float] = decoder.rotary_emb.inv_freq.tolist()
        self.rope_amplitude = float(decoder.rotary_emb.attention_scaling)
        self.attention_scales = [float(layer.self_attn.scaling) for layer in decoder.layers]

        self.tied = self._is_tied()
        parameters = self._model.named_parameters(remove_duplicate=False)
        checkpoint.check({self._stored_name(name): value.shape for name, value in parameters})
        for name, module in self._model.named_modules():
            self._load_on_demand(name, module)

    def last_logits(self, tokens: Sequence[int]) -> Tensor:
        with torch.no_grad():
            output = self._model(torch.tensor([tokens]), use_cache=False, logits_to_keep=1)
        logits: Tensor = output.logits[0, -1]
        return logits

    def _is_tied(self) -> bool:
        if not self.config.tie_word_embeddings:
            return False
        # As in transformers, a stored head that differs from the embedding overrules the config.
        stored = self._checkpoint
        if HEAD in stored and EMBEDDING in stored:
            return torch.equal(stored.mapped(HEAD), stored.mapped(EMBEDDING))
        return True

    def _stored_name(self, name: str) -> str:
        return EMBEDDING if self.tied and name == HEAD else name

    def _load_on_demand(self, prefix: str, module: nn.Module) -> None:
        placeholders = dict(module.named_parameters(recurse=False))

        def load(*_: object) -> None:
            for name in placeholders:
                weight = self._checkpoint.mapped(self._stored_name(f"{prefix}.{name}"))
                setattr(module, name, nn.Parameter(weight.float(), requires_grad=False))

        def unload(*_: object) -> None:
            for name, placeholder in placeholders.items():
                setattr(module, name, placeholder)

        module.register_forward_pre_hook(load)
        module.register_forward_hook(unload)
