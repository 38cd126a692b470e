"""The `module` and the `model` that a kvpress press gets, made from the engine's own model."""

import importlib
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from .faults import ScriptError
from .layer import Layer

# transformers has these, and a bundle does not. getattr(config, name, default) must not hide that.
_UNKNOWN = ("rope_theta", "rope_scaling", "rope_parameters", "intermediate_size", "layer_types")


class _Config(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        if name in _UNKNOWN:
            raise ScriptError(f"config has no {name} in kvbench, but only {', '.join(vars(self))}")
        raise AttributeError(f"config has no {name} in kvbench, but only {', '.join(vars(self))}")

    def get_text_config(self, **_: Any) -> "_Config":
        return self


class _Weights:
    """Copies a weight from the engine when it is first used."""

    def __init__(self, layer: Layer, names: list[str]) -> None:
        self._layer, self.names = layer, names
        self._copies: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._copies:
            self._copies[name] = self._layer.tensor(f"weight:{name}")
        return self._copies[name]


class _Linear(nn.Module):
    """The given rows and columns of one of the layer's matrices."""

    def __init__(self, weights: _Weights, name: str, rows: list[range], columns: range) -> None:
        super().__init__()
        self._weights, self._name, self._rows, self._columns = weights, name, rows, columns
        self.in_features, self.out_features = len(columns), sum(map(len, rows))

    def _own_rows(self, tensor: Tensor) -> Tensor:
        parts = [tensor[rows.start : rows.stop] for rows in self._rows]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    @cached_property
    def weight(self) -> Tensor:
        whole = self._own_rows(self._weights[f"{self._name}_weight"])
        return whole[:, self._columns.start : self._columns.stop].contiguous()

    @cached_property
    def bias(self) -> Tensor | None:
        name = f"{self._name}_bias"
        return self._own_rows(self._weights[name]) if name in self._weights.names else None

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


class _Norm(nn.Module):
    def __init__(self, weights: _Weights, name: str, adds_one: bool) -> None:
        super().__init__()
        self.weight, self._adds_one = weights[f"{name}.weight"], adds_one
        self.eps = self.variance_epsilon = weights[f"{name}.epsilon"].item()

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight + 1 if self._adds_one else self.weight
        return torch.rms_norm(inputs, weight.shape, weight, self.eps)


class _NormedProjection(nn.Module):
    """OLMo norms all heads of a projection together, which kvpress would leave out."""

    def __init__(self, whole: _Linear, norm: _Norm, own: range) -> None:
        super().__init__()
        self._whole, self._norm, self._own = whole, norm, own

    def forward(self, inputs: Tensor) -> Tensor:
        return self._norm.forward(self._whole(inputs))[..., self._own.start : self._own.stop]


class _SinkQueries(nn.Module):
    """A press that recomputes queries would go on to a softmax that lacks the sink logits."""

    def forward(self, _: Tensor) -> Tensor:
        raise ScriptError(
            "this press recomputes attention from module.q_proj, and would miss gpt-oss's sink "
            "logits; write a score function that takes `queries` and `sink_logits`"
        )


class _Rotary(nn.Module):
    def __init__(self, rope: dict[str, Any], device: torch.device) -> None:
        super().__init__()
        self._rope = rope
        self.inv_freq = torch.tensor(rope["frequencies"], dtype=torch.float32, device=device)
        self.attention_scaling = rope["amplitude"]

    def forward(self, x: Tensor, position_ids: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        frequencies = self.inv_freq
        if self._rope["long_frequencies"] and position_ids.max() >= self._rope["switch_length"]:
            frequencies = frequencies.new_tensor(self._rope["long_frequencies"])
        angles = (position_ids[..., None].to(frequencies) * frequencies).tile(2)
        cos, sin = angles.cos() * self.attention_scaling, angles.sin() * self.attention_scaling
        return cos.to(x.dtype), sin.to(x.dtype)


def _config(model: dict[str, Any], heads: int) -> _Config:
    return _Config(
        name_or_path=model["source"],
        _name_or_path=model["source"],
        model_type=model["architecture"],
        hidden_size=model["hidden_size"],
        head_dim=model["head_dim"],
        num_attention_heads=heads * model["query_heads"] // model["kv_heads"],
        num_key_value_heads=heads,
        num_hidden_layers=model["layers"],
        vocab_size=model["vocab_size"],
        max_position_embeddings=model["context_limit"],
        sliding_window=model["sliding_window"] or None,
        _attn_implementation="sdpa",
    )


def model_of(layer: Layer) -> SimpleNamespace:
    model = layer.value("model")
    config = _config(model, model["kv_heads"])
    return SimpleNamespace(
        config=config, name_or_path=config.name_or_path, dtype=torch.float32, device=layer.device
    )


def _blank_module(architecture: str) -> Any:
    """It is of transformers' own class, since kvpress tells the architectures apart by that."""
    family = architecture.removesuffix("_text")
    if family.startswith("qwen3"):
        family = "qwen3"  # kvpress applies QK norms only to the dense model's class
    code = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    name = {"gpt_oss": "GptOss", "smollm3": "SmolLM3"}.get(family, family.capitalize())
    module = object.__new__(getattr(code, f"{name}Attention"))
    nn.Module.__init__(module)
    return module


def attention_module(layer: Layer) -> Any:
    """The layer's attention block. Where uneven heads are scored apart, it has only one of them."""
    model = layer.value("model")
    weights = _Weights(layer, model["weights"])
    width, group = model["head_dim"], model["query_heads"] // model["kv_heads"]
    first, end = model["first_head"] * width, (model["first_head"] + layer.shape[0]) * width
    hidden, queries = range(model["hidden_size"]), range(first * group, end * group)
    keys_start = model["query_heads"] * width
    keys = range(keys_start + first, keys_start + end)
    values = range(keys.start + model["kv_heads"] * width, keys.stop + model["kv_heads"] * width)

    module = _blank_module(model["architecture"])
    module.config = _config(model, layer.shape[0])
    module.layer_idx, module.head_dim, module.scaling = layer.index, width, model["attention_scale"]
    module.num_key_value_groups, module.num_key_value_heads = group, layer.shape[0]
    module.sliding_window = module.config.sliding_window
    module.is_sliding, module.is_causal = module.sliding_window is not None, True
    module.masked_key_indices = None
    module.rotary_emb = _Rotary(model["rope"], layer.device)
    module.o_proj = _Linear(weights, "output", [hidden], queries)
    projections = {"q_proj": [queries], "k_proj": [keys], "v_proj": [values]}
    if model["architecture"] == "phi3":
        projections = {"qkv_proj": [queries, keys, values]}
    for name, rows in projections.items():
        setattr(module, name, _Linear(weights, "qkv", rows, hidden))
    if model["architecture"] == "gpt_oss":
        module.q_proj = _SinkQueries()
    if model["architecture"].startswith("olmo"):
        all_keys = range(keys_start, keys_start + model["kv_heads"] * width)
        for name, norm, whole, own in (
            ("q_proj", "query_norm", range(keys_start), queries),
            ("k_proj", "key_norm", all_keys, range(first, end)),
        ):
            parts = _Linear(weights, "qkv", [whole], hidden), _Norm(weights, norm, False)
            setattr(module, name, _NormedProjection(*parts, own))
    elif "query_norm.weight" in weights.names:
        adds_one = model["architecture"].startswith(("gemma", "qwen3_5", "qwen3_next"))
        module.q_norm = _Norm(weights, "query_norm", adds_one)
        module.k_norm = _Norm(weights, "key_norm", adds_one)
    return module
