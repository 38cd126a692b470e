"""The model as transformers defines it: the source of shapes, RoPE and the logits probe."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from .checkpoint import Checkpoint
from .errors import ModelError, blame

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
_ROPE_TYPES = ("default", "linear", "llama3", "yarn", "longrope")
_GELU = "gelu_pytorch_tanh"
_ACTIVATIONS = ("silu", "swish", _GELU)
_UNSUPPORTED_GEMMA_OPTIONS = (
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
)


class Reference:
    """The text model. Runs in float32, and holds the weights of only one matrix at a time."""

    def __init__(self, settings: dict[str, Any], checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        with blame("config.json is not valid"):
            self.whole_config: Any = AutoConfig.for_model(**settings)
            self.config: Any = self.whole_config.get_text_config()
            self.is_gemma: bool = self.config.model_type == "gemma3_text"
            activation = self.config.hidden_activation if self.is_gemma else self.config.hidden_act
            self._check_support(activation)
            with torch.device("meta"):
                self._model = AutoModelForCausalLM.from_config(
                    self.config,
                    dtype=torch.float32,
                    attn_implementation="eager",
                    trust_remote_code=False,
                ).eval()
        self.uses_gelu: bool = activation == _GELU
        decoder = self._model.model
        self.head_dim: int = decoder.layers[0].self_attn.head_dim
        # Buffers are not in the checkpoint, so they are made again off the meta device.
        decoder.rotary_emb = type(decoder.rotary_emb)(self.config)
        self.embedding_scale = torch.tensor(self.config.hidden_size**0.5) if self.is_gemma else None
        if self.is_gemma:
            decoder.embed_tokens.embed_scale = self.embedding_scale
        self.context_limit = self._context_limit()
        self.layers = [self._describe(layer.self_attn) for layer in decoder.layers]
        if not any(layer["pressed"] for layer in self.layers):
            raise ModelError("all its layers are windowed, and Gemma's are not pressed")

        self.tied = self._is_tied()
        parameters = self._model.named_parameters(remove_duplicate=False)
        self._shapes = {self._stored_name(name): value.shape for name, value in parameters}
        checkpoint.check(self._shapes)
        for name, module in self._model.named_modules():
            self._load_on_demand(name, module)

    def has(self, parameter: str) -> bool:
        return parameter in self._shapes

    def unread_tensors(self) -> list[str]:
        """Leaves out an unread output head, which is only a copy of the embedding."""
        return [name for name in self.checkpoint.names() if not self.has(name) and name != HEAD]

    def last_logits(self, tokens: Sequence[int]) -> Tensor:
        with torch.no_grad(), blame("transformers cannot run it"):
            output = self._model(torch.tensor([tokens]), use_cache=False, logits_to_keep=1)
        logits: Tensor = output.logits[0, -1]
        return logits

    def _check_support(self, activation: str) -> None:
        config = self.config
        if activation not in _ACTIVATIONS:
            raise ModelError(f'the activation "{activation}" is not supported')
        for rope in config.rope_parameters.values() if self.is_gemma else [config.rope_parameters]:
            if isinstance(rope, dict) and rope["rope_type"] not in _ROPE_TYPES:
                raise ModelError(f'the RoPE scaling "{rope["rope_type"]}" is not supported')
        for option in _UNSUPPORTED_GEMMA_OPTIONS if self.is_gemma else ():
            if getattr(config, option):
                raise ModelError(f'the option "{option}" is not supported')
        for kind in getattr(config, "layer_types", None) or ():
            if kind not in ("full_attention", "sliding_attention"):
                raise ModelError(f'the layer type "{kind}" is not supported')
        if config.num_hidden_layers < 1:
            raise ModelError("it has no layers")
        if config.num_attention_heads % config.num_key_value_heads:
            raise ModelError("num_attention_heads is not a multiple of num_key_value_heads")

    def _context_limit(self) -> int:
        """Qwen's users add YaRN to a config, and leave max_position_embeddings as it was."""
        limit, rope = self.config.max_position_embeddings, self.config.rope_parameters
        if rope.get("rope_type") == "yarn" and rope.get("factor"):
            limit = max(limit, rope["factor"] * rope["original_max_position_embeddings"])
        return int(limit)

    def _describe(self, attention: Any) -> dict[str, Any]:
        """Returns one layer's entry in the manifest."""
        owner = self.config if self.config.model_type in ("mistral", "phi3") else attention
        window = getattr(owner, "sliding_window", None) or 0
        return {
            "rope": self._rope(attention.layer_type if self.is_gemma else None),
            "attention_scale": float(attention.scaling),
            "sliding_window": window if window < self.context_limit else 0,
            "pressed": not (self.is_gemma and window),
        }

    def _rope(self, layer_type: str | None) -> dict[str, Any]:
        rotary, parameters, prefix = self._model.model.rotary_emb, self.config.rope_parameters, ""
        if layer_type:
            parameters, prefix = parameters[layer_type], f"{layer_type}_"
        rope = {
            "frequencies": getattr(rotary, f"{prefix}inv_freq").tolist(),
            "amplitude": float(getattr(rotary, f"{prefix}attention_scaling")),
        }
        if parameters["rope_type"] == "longrope":
            switch = parameters["original_max_position_embeddings"]
            compute = ROPE_INIT_FUNCTIONS["longrope"]
            frequencies, _ = compute(self.config, seq_len=switch + 1, layer_type=layer_type)
            rope |= {"long_frequencies": frequencies.tolist(), "switch_length": switch}
        return rope

    def _is_tied(self) -> bool:
        if not self.whole_config.tie_word_embeddings:
            return False
        # As in transformers, a stored head that differs from the embedding overrules the config.
        stored = self.checkpoint
        if HEAD in stored and EMBEDDING in stored:
            return torch.equal(stored.mapped(HEAD), stored.mapped(EMBEDDING))
        return True

    def _stored_name(self, name: str) -> str:
        return EMBEDDING if self.tied and name == HEAD else name

    def _load_on_demand(self, prefix: str, module: nn.Module) -> None:
        placeholders = dict(module.named_parameters(recurse=False))

        def load(*_: object) -> None:
            for name in placeholders:
                weight = self.checkpoint.mapped(self._stored_name(f"{prefix}.{name}"))
                setattr(module, name, nn.Parameter(weight.float(), requires_grad=False))

        def unload(*_: object) -> None:
            for name, placeholder in placeholders.items():
                setattr(module, name, placeholder)

        module.register_forward_pre_hook(load)
        module.register_forward_hook(unload)
