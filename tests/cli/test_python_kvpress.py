"""Presses in kvpress's style, held to transformers' own modules on every architecture.

kvpress itself is not installed here. `benchmarks/run classes` runs its real classes.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import transformers

MODELS = Path(os.environ["KVBENCH_TEST_MODELS"])
SEEN = "tiny", "tiny_mistral", "tiny_qwen2", "tiny_qwen3", "tiny_phi3", "tiny_gemma3"


@dataclass
class BasePress:
    __module__ = "kvpress.presses.base_press"

    def forward_hook(self): ...

    def __call__(self): ...


@dataclass
class ScorerPress(BasePress):
    __module__ = "kvpress.presses.scorer_press"
    compression_ratio: float = 0.0

    def compress(self, module, hidden_states, keys, values, attentions, kwargs): ...


def kept(records):
    assert records and all(record["status"] == "ok" for record in records), records
    return [record["kept_hash"] for record in records]


def computed_by(module, hidden):
    names = ("q_proj", "k_proj", "v_proj", "qkv_proj")
    found = {name: getattr(module, name)(hidden) for name in names if hasattr(module, name)}
    heads = torch.linspace(-1, 2, module.o_proj.weight.size(1)).view(-1, module.head_dim)
    norms = {x: getattr(module, x)(heads) for x in ("q_norm", "k_norm") if hasattr(module, x)}
    return found | norms | {"o_proj": module.o_proj(heads.flatten())}


def facts_of(module):
    config = module.config
    sizes = config.num_attention_heads, config.num_key_value_heads, config.num_hidden_layers
    return type(module), module.head_dim, module.num_key_value_groups, sizes, config.hidden_size


@pytest.mark.parametrize("name", SEEN)
def test_a_class_gets_what_a_hook_in_transformers_would(run, name):
    calls = {}

    class Records(ScorerPress):
        def score(self, module, hidden_states, keys, values, attentions, kwargs):
            assert attentions is None
            tensors = {"hidden": hidden_states, "keys": keys, "values": values}
            tensors |= dict(zip(("cos", "sin"), kwargs["position_embeddings"], strict=True))
            calls[module.layer_idx] = facts_of(module), tensors | computed_by(module, hidden_states)
            return keys.sum(-1)

    def ids(token_ids):
        calls["ids"] = token_ids[:1]
        return token_ids

    assert all(map(kept, run(Records, ids, model=str(MODELS / f"{name}.pt"))))
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS / name, dtype=torch.float32)
    given = {}
    for layer in model.get_decoder().layers:
        layer.self_attn.register_forward_pre_hook(
            lambda module, _, kwargs: given.update({module.layer_idx: (module, kwargs)}),
            with_kwargs=True,
        )
    with torch.inference_mode():
        cache = model(calls.pop("ids"), past_key_values=transformers.DynamicCache()).past_key_values
        assert calls
        for index, (facts, tensors) in calls.items():
            module, kwargs = given[index]
            hidden, (cos, sin) = kwargs["hidden_states"], kwargs["position_embeddings"]
            entries = {"keys": cache.layers[index].keys, "values": cache.layers[index].values}
            expected = {"hidden": hidden, "cos": cos, "sin": sin} | entries
            assert facts == facts_of(module)
            expected |= computed_by(module, hidden)
            torch.testing.assert_close(tensors, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5", "olmo3", "smollm3", "gpt_oss", "glm4"])
def test_kvpress_recomputes_the_true_keys_in_a_family_that_it_does_not_know(run, name):
    errors = []

    class Recomputes(ScorerPress):
        def score(self, module, hidden_states, keys, values, attentions, kwargs):
            raw = module.k_proj(hidden_states).unflatten(2, (-1, module.head_dim)).transpose(1, 2)
            if type(module).__name__ == "Qwen3Attention":
                raw = module.k_norm(raw)
            cos, sin = kwargs["position_embeddings"]
            turned, rest = raw.tensor_split([cos.size(-1)], -1)
            first, second = turned.chunk(2, -1)
            turned = turned * cos + torch.cat([-second, first], -1) * sin
            errors.append((torch.cat([turned, rest], -1) - keys).abs().max())
            return keys.sum(-1)

    assert all(map(kept, run(Recomputes, model=str(MODELS / f"tiny_{name}.pt"))))
    assert max(errors) < 2e-4


def test_a_class_that_would_miss_the_sink_logits_is_refused(run):
    class Recomputes(ScorerPress):
        def score(self, module, hidden_states, keys, values, attentions, kwargs):
            return keys.sum(-1) + module.q_proj(hidden_states).sum(-1)

    ((record,),) = run(Recomputes, model=str(MODELS / "tiny_gpt_oss.pt"))
    assert "would miss gpt-oss's sink logits" in record["error"]


@dataclass
class Sinks(ScorerPress):
    n_sink: int = 4

    def score(self, module, hidden_states, keys, values, attentions, kwargs):
        print("scored at", self.compression_ratio)
        evicted = keys.size(2) - int(keys.size(2) * (1 - self.compression_ratio))
        scores = torch.ones_like(keys[..., 0])
        scores[:, :, self.n_sink : self.n_sink + evicted] = 0
        return scores


class KeyDiff(ScorerPress):
    def score(self, module, hidden_states, keys, values, attentions, kwargs):
        print("scored once")
        anchor = torch.nn.functional.normalize(keys, dim=-1).mean(dim=2, keepdim=True)
        return -torch.cosine_similarity(keys, anchor, dim=-1)


def test_only_a_class_that_reads_its_ratio_scores_for_each_budget(run, capsys):
    budgets = {"compression_ratios": [0.25, 0.5], "token_budgets": list(range(20, 40))}
    sinks, built_in, _ = run(Sinks(n_sink=2), "streaming_llm(n_sink=2)", KeyDiff, **budgets)
    assert kept(sinks) == kept(built_in)
    printed = capsys.readouterr().out
    assert (printed.count("scored at"), printed.count("scored once")) == (4 * 22, 4)


def test_what_a_class_carries_between_layers_belongs_to_its_own_budget(run):
    class Reuses(Sinks):
        def score(self, module, *others):
            if module.layer_idx == 0:
                self.first = super().score(module, *others)
            return self.first

    ours, built_in = run(Reuses, "streaming_llm", rows=2, compression_ratios=[0.25, 0.5, 0.75])
    assert kept(ours) == kept(built_in)


def test_a_class_nests_as_a_built_in_scorer_does(run):
    def pasted(module, hidden_states, keys, values, attentions, kwargs):
        anchor = torch.nn.functional.normalize(keys, dim=-1).mean(dim=2, keepdim=True)
        return -torch.cosine_similarity(keys, anchor, dim=-1)

    class Norms(ScorerPress):
        def score(self, module, hidden_states, keys, values, attentions, kwargs):
            assert module.k_proj(hidden_states).size(-1) == keys.size(1) * module.head_dim
            return -keys.norm(dim=-1)

    def decoding(press):
        base = {"name": "adakv", "press": press}
        return {"name": "decoding", "base_press": base, "compression_interval": 3}

    block = {"name": "block", "block_size": 32}
    ours = run(pasted, block | {"press": KeyDiff}, decoding(Norms))
    theirs = run("keydiff", block | {"press": "keydiff"}, decoding("knorm"))
    for one, other in zip(ours, theirs, strict=True):
        assert kept(one) == kept(other) and one[0]["prediction"] == other[0]["prediction"]


def test_a_class_with_its_own_compress_keeps_what_that_returns(run):
    class Halves(KeyDiff):
        def compress(self, module, hidden_states, keys, values, attentions, kwargs):
            count = int(keys.size(2) * (1 - self.compression_ratio)) // (module.layer_idx + 1)
            best = self.score(module, hidden_states, keys, values, None, kwargs).topk(count).indices
            return keys.take_along_dim(best[..., None], 2), values.take_along_dim(
                best[..., None], 2
            )

    def select(scores, budget, layer):
        return scores.topk(budget // (layer + 1)).indices

    ours, theirs = run(Halves, {"name": select, "press": "keydiff"})
    assert kept(ours) == kept(theirs)


def test_what_cannot_run_as_in_kvpress_is_refused(run):
    class Observed(ScorerPress):
        def score(self, module, hidden_states, keys, values, attentions, kwargs):
            return attentions.sum(2)

    class Hooked(KeyDiff):
        def forward_hook(self): ...

    for press, message in [
        (Observed, "n × n attention weights.*column_sums"),
        (Hooked, "replaces forward_hook"),
        (Sinks(compression_ratio=0.3), "gets its budget from the config"),
        ({"name": Sinks(), "n_sink": 2}, "pass the class"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(press)

    class Indirect(ScorerPress):
        def score(self, module, hidden_states, keys, values, attentions, kwargs):
            return torch.sum(attentions, 2)

    class Scales(KeyDiff):
        def compress(self, module, hidden_states, keys, values, attentions, kwargs):
            return keys, values * 2

    with pytest.warns(RuntimeWarning):
        (indirect,), (scales,) = run(Indirect, Scales)
    assert "n × n attention weights" in indirect["error"]
    assert "changes keys or values" in scales["error"]
