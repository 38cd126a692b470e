"""Reads kept positions and logits out of one run of kvpress's pipeline, which gives only text."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from kvpress import KeyRerotationPress

Positions = list[list[list[int]]]  # by layer and head


def _live_slots(attention: Any, keys: torch.Tensor) -> torch.Tensor:
    """Returns bool [heads, slots]. Presses with a budget per head only mask their evictions."""
    live = torch.ones(keys.shape[1:3], dtype=torch.bool)
    if (masked := getattr(attention, "masked_key_indices", None)) is not None:
        live[masked[1], masked[2]] = False
    return live


def trace_positions(full: torch.Tensor, kept: torch.Tensor) -> list[int]:
    """Where each row of `kept` is in `full`. RoPE makes the keys of a head distinct."""
    if len(kept) == len(full) and torch.equal(kept, full):
        return list(range(len(full)))
    full = full.where(kept.any(0), 0)  # think sets some channels to 0
    position_of = {row.tobytes(): j for j, row in enumerate(full.numpy())}
    try:
        return sorted(position_of[row.tobytes()] for row in kept.numpy())
    except KeyError:
        raise ValueError("the press changes keys, so their positions cannot be traced") from None


class Observer:
    def __init__(self, pipeline: Any) -> None:
        self.kept: Positions = []  # after the context is compressed
        self.final_lengths: list[int] = []
        self.final_counts: list[list[int]] = []
        self.logits: list[torch.Tensor] = []  # of each step
        self.decoding = False
        self.layer = 0  # the one that ran last
        self.next_position = 0  # after the last pass
        self._pipeline = pipeline
        self._generate_answer = pipeline.generate_answer
        self._attentions = [layer.self_attn for layer in pipeline.model.model.layers]
        self._full_keys: dict[int, torch.Tensor] = {}
        self._rerotate_keys = KeyRerotationPress.rerotate_keys
        self._unturned_keys: dict[int, torch.Tensor] = {}

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for attention in self._attentions:
                attention.masked_key_indices = None  # eager attention does not reset it
                for hook in (
                    attention.register_forward_pre_hook(self._before_attention, with_kwargs=True),
                    attention.register_forward_hook(self._after_attention, with_kwargs=True),
                ):
                    hooks.enter_context(hook)
            hooks.enter_context(self._pipeline.model.lm_head.register_forward_hook(self._on_logits))
            hooks.enter_context(patch.object(self._pipeline, "generate_answer", self._answer))
            hooks.enter_context(patch.object(KeyRerotationPress, "rerotate_keys", self._rerotate))
            yield

    def _before_attention(self, attention: Any, _: Any, kwargs: dict[str, Any]) -> None:
        """The model sizes one mask for layer 0, which fails if layers differ in length."""
        self.layer = attention.layer_idx
        self.next_position = int(kwargs["position_ids"][0, -1]) + 1
        mask = kwargs.get("attention_mask")
        if not self.decoding or mask is None:
            return
        rows, past = mask.shape[-2], kwargs["past_key_values"].get_seq_length(self.layer)
        visible = mask[..., -1:, -1:].expand(*mask.shape[:-1], past)
        kwargs["attention_mask"] = torch.cat([visible, mask[..., -rows:]], dim=-1)

    def _after_attention(self, attention: Any, _: Any, kwargs: dict[str, Any], __: Any) -> None:
        """Runs before the hook of the press, which is registered later."""
        if attention.layer_idx not in self._full_keys:
            keys = kwargs["past_key_values"].layers[attention.layer_idx].keys
            self._full_keys[attention.layer_idx] = keys[0].clone()

    def _rerotate(self, attention: Any, indices: torch.Tensor, keys: torch.Tensor) -> Any:
        self._unturned_keys[attention.layer_idx] = keys.take_along_dim(indices[..., None], 2)
        return self._rerotate_keys(attention, indices, keys)

    def _on_logits(self, _: Any, __: Any, logits: torch.Tensor) -> None:
        if self.decoding:
            self.logits.append(logits[0, -1].clone())

    def _answer(self, cache: Any, **arguments: Any) -> Any:
        for index, attention in enumerate(self._attentions):
            whole = self._full_keys[index]
            # Unstructured kvcompose leaves a second copy after the context.
            keys = self._unturned_keys.get(index, cache.layers[index].keys)[:, :, : whole.shape[1]]
            heads = zip(whole, keys[0], _live_slots(attention, keys), strict=True)
            self.kept.append([trace_positions(full, own[live]) for full, own, live in heads])
        self.decoding = True
        text = self._generate_answer(cache=cache, **arguments)
        for attention, layer in zip(self._attentions, cache.layers, strict=True):
            self.final_lengths.append(layer.keys.shape[2])
            self.final_counts.append(_live_slots(attention, layer.keys).sum(1).tolist())
        return text
