"""The model as transformers defines it: the source of shapes, RoPE and the logits probe."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from .checkpoint import Checkpoint
from .errors import ModelError, blame
from .families import FAMILIES, model_type_of
from .stored import EMBEDDING, HEAD

_ROPE_TYPES = ("default", "linear", "llama3", "yarn", "longrope")
_GELU = "gelu_pytorch_tanh"
_ACTIVATIONS = ("silu", "swish", _GELU)


def _olmo3_rope(settings: dict[str, Any]) -> dict[str, Any]:
    """RoPE for each kind of OLMo 3's layers. Its scaling belongs to the full layers alone."""
    from transformers.models.olmo3.modeling_olmo3 import Olmo3RotaryEmbedding

    if "layer_type" not in inspect.signature(Olmo3RotaryEmbedding.forward).parameters:
        raise ModelError(
            f"transformers {transformers.__version__} applies OLMo 3's YaRN to its windowed layers"
            " too, which is wrong; export it with transformers 5.17"
        )
    rope: dict[str, Any] = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    if "full_attention" in rope:
        return rope
    # From a config with one RoPE for all layers, transformers 5.17 loses the base or the scaling.
    base = {"rope_theta": rope.get("rope_theta", settings.get("rope_theta", 500000.0))}
    plain = base | {"rope_type": "default"}
    return {"full_attention": base | rope if rope else plain, "sliding_attention": dict(plain)}


def _config_of(settings: dict[str, Any]) -> Any:
    """The config of the model that the checkpoint's expanded weights belong to."""
    settings = settings | {"model_type": model_type_of(settings)}
    settings.pop("quantization_config", None)
    if settings["model_type"] == "olmo3":
        settings |= {"rope_parameters": _olmo3_rope(settings), "rope_scaling": None}
    return AutoConfig.for_model(**settings)


class Reference:
    """The text model. Runs in float32, and holds the weights of only one module at a time."""

    def __init__(self, settings: dict[str, Any], checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        with blame("config.json is not valid"):
            self.whole_config: Any = _config_of(settings)
            self.config: Any = self.whole_config.get_text_config()
            self.family = FAMILIES[self.whole_config.model_type]
            activation = getattr(self.config, self.family.activation_key)
            self._check_support(activation)
            with torch.device("meta"):
                self._model = AutoModelForCausalLM.from_config(
                    self.config,
                    dtype=torch.float32,
                    attn_implementation="eager",
                    experts_implementation="eager",
                    trust_remote_code=False,
                ).eval()
        self.uses_gelu: bool = activation == _GELU
        decoder = self._model.model
        # The layers' indices in transformers' model. A manifest lists only the attention layers.
        self.attention_indices = [
            index for index, layer in enumerate(decoder.layers) if hasattr(layer, "self_attn")
        ]
        self.recurrent_indices = sorted({*range(len(decoder.layers))} - {*self.attention_indices})
        self.head_dim: int = decoder.layers[-1].self_attn.head_dim
        # Buffers are not in the checkpoint, so they are made again off the meta device.
        decoder.rotary_emb = type(decoder.rotary_emb)(self.config)
        self.embedding_scale = None
        if self.family.scales_embedding:
            self.embedding_scale = torch.tensor(self.config.hidden_size**0.5)
            decoder.embed_tokens.embed_scale = self.embedding_scale
        self.context_limit = self._context_limit()

        self.tied = self._is_tied()
        parameters = self._model.named_parameters(remove_duplicate=False)
        self._shapes = {self._stored_name(name): value.shape for name, value in parameters}
        checkpoint.require(self._shapes)
        for name, module in self._model.named_modules():
            self._load_on_demand(name, module)
        self.has_experts = any(name.endswith(".experts.down_proj") for name in self._shapes)
        self.layers = [self._describe(decoder.layers[i].self_attn) for i in self.attention_indices]
        self.recurrent = self._describe_recurrent() if self.recurrent_indices else None
        if not any(layer["pressed"] for layer in self.layers):
            raise ModelError(
                "all its layers are windowed, and in this family those are not pressed"
            )

    def module(self, name: str) -> nn.Module:
        module: nn.Module = self._model.get_submodule(name)
        return module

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
            key = self.family.activation_key
            raise ModelError(f'the activation "{activation}" is not supported ({key})')
        for rope in [config.rope_parameters, *config.rope_parameters.values()]:
            kind = rope.get("rope_type", "default") if isinstance(rope, dict) else "default"
            if kind not in _ROPE_TYPES:
                raise ModelError(f'the RoPE scaling "{kind}" is not supported (rope_type)')
        for option, implemented in self.family.fixed:
            if (value := getattr(config, option, None)) not in (None, implemented):
                raise ModelError(
                    f'the option "{option}" is not supported with the value {json.dumps(value)}'
                )
        other_kind = "linear_attention" if self.family.recurrent else "sliding_attention"
        for kind in getattr(config, "layer_types", None) or ():
            if kind not in ("full_attention", other_kind):
                raise ModelError(f'the layer type "{kind}" is not supported (layer_types)')
        if self.family.recurrent:
            if config.layer_types[-1:] != ["full_attention"]:
                raise ModelError('the last of layer_types must be "full_attention"')
            if config.linear_num_value_heads % config.linear_num_key_heads:
                raise ModelError("linear_num_value_heads is not a multiple of linear_num_key_heads")
        experts = getattr(config, "num_experts", 0)
        if experts and not 1 <= getattr(config, "num_experts_per_tok", 1) <= experts:
            raise ModelError(f"num_experts_per_tok must be from 1 to the {experts} experts")
        if config.num_hidden_layers < 1:
            raise ModelError("it has no layers")
        if config.num_attention_heads % config.num_key_value_heads:
            raise ModelError("num_attention_heads is not a multiple of num_key_value_heads")

    def _context_limit(self) -> int:
        """Qwen's users add YaRN to a config, and leave max_position_embeddings as it was."""
        limit, rope = self.config.max_position_embeddings, self.config.rope_parameters
        rope = rope.get("full_attention", rope)
        if rope.get("rope_type") == "yarn" and rope.get("factor"):
            limit = max(limit, rope["factor"] * rope["original_max_position_embeddings"])
        return int(limit)

    def _describe(self, attention: Any) -> dict[str, Any]:
        """Returns one layer's entry in the manifest."""
        index = attention.layer_idx
        # A family without windows ignores layer_types.
        kinds = hasattr(attention, "sliding_window") and getattr(self.config, "layer_types", None)
        kind = kinds[index] if kinds else "full_attention"
        is_windowed = self.family.one_window or kind == "sliding_attention"
        window = (self.config.sliding_window or 0) if is_windowed else 0
        if window >= self.context_limit:
            window = 0
        rope = self._rope(kind)
        if not getattr(attention, "use_rope", True):
            rope = {"frequencies": [0.0] * len(rope["frequencies"]), "amplitude": 1.0}
        layer = {
            "rope": rope,
            "attention_scale": float(attention.scaling),
            "sliding_window": window,
            "pressed": self.family.presses_windows or not window,
        }
        if self.has(sinks := f"model.layers.{index}.self_attn.sinks"):
            layer["sink_logits"] = self.checkpoint.mapped(sinks).tolist()
        return layer

    def _describe_recurrent(self) -> dict[str, int]:
        """Tells each attention layer how many recurrent ones precede it, and gives their sizes."""
        indices, config = self.attention_indices, self.config
        for layer, index, previous in zip(self.layers, indices, [-1, *indices], strict=False):
            layer["recurrent_before"] = index - previous - 1
        return {
            "key_heads": config.linear_num_key_heads,
            "value_heads": config.linear_num_value_heads,
            "key_dim": config.linear_key_head_dim,
            "value_dim": config.linear_value_head_dim,
            "filter_width": config.linear_conv_kernel_dim,
        }

    def _rope(self, kind: str) -> dict[str, Any]:
        rotary, parameters, prefix = self._model.model.rotary_emb, self.config.rope_parameters, ""
        layer_type = kind if kind in parameters else None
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

        # A delta-net reads the weight of its convolution without calling that module.
        caller = self.module(prefix.removesuffix(".conv1d"))
        caller.register_forward_pre_hook(load)
        caller.register_forward_hook(unload)
