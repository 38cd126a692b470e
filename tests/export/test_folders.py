"""Exports of folders: what a bundle holds, and which models are refused."""

import json
import zipfile

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from kvbench_export.cli import main
from kvbench_export.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.load.*deprecated")


def run(folder, output):
    return main([str(folder), "--output", str(output)])


def extra(bundle, name):
    with zipfile.ZipFile(bundle) as archive:
        return json.loads(archive.read(f"bundle/extra/{name}"))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, changes):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()} | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)


def rotated(vectors, rope):
    is_long = "switch_length" in rope and len(vectors) > rope["switch_length"]
    frequencies = torch.tensor(rope["long_frequencies" if is_long else "frequencies"])
    angles = torch.outer(torch.arange(len(vectors)), frequencies)
    turn = torch.polar(torch.tensor(rope["amplitude"]), angles)[:, None]
    width = 2 * len(frequencies)
    turned = torch.complex(*vectors[..., :width].chunk(2, -1)) * turn
    return torch.cat([turned.real, turned.imag, vectors[..., width:]], -1)


def staged_logits(bundle, tokens):
    """Runs a bundle as docs/bundles.md describes it."""
    module = torch.jit.load(bundle).float()
    hidden = module.embed(torch.tensor(tokens))
    specs = extra(bundle, "manifest.json")["layers"]
    for layer, spec in zip(module.layers.children(), specs, strict=True):
        _, q, k, v = layer.project(hidden)
        q, k = (rotated(x, spec["rope"]) for x in (q, k))
        seen = torch.ones(len(tokens), len(tokens), dtype=torch.bool).tril()
        seen = seen.triu(1 - (spec["sliding_window"] or len(tokens)))
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        logits = torch.einsum("qhd,khd->hqk", q, k) * spec["attention_scale"]
        sinks = torch.tensor(spec.get("sink_logits", -torch.inf)).view(-1, 1, 1)
        logits = logits.masked_fill(~seen, -torch.inf)
        weights = (logits - logits.logsumexp(-1, keepdim=True).logaddexp(sinks)).exp()
        attention = weights @ v.transpose(0, 1)
        hidden = layer.finish(hidden, attention.transpose(0, 1).flatten(1))
    return module.logits(hidden)


def assert_matches_transformers(folder, bundle):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    probe = extra(bundle, "probes.json")["logits"]
    # Longer than the tiny models' windows and LongRoPE switches.
    tokens = list(range(20, 980, 6))
    with torch.no_grad():
        probed, expected = (
            model(torch.tensor([ids])).logits[0] for ids in (probe["prompt"], tokens)
        )
    torch.testing.assert_close(staged_logits(bundle, tokens), expected, atol=1e-4, rtol=0)
    assert probe["logits"] == pytest.approx(probed[-1, probe["ids"]].tolist(), abs=1e-4)
    assert probed[-1].argmax() in probe["ids"]


def test_stages_and_probes_match_transformers(models):
    bundles = sorted(models.glob("tiny*.pt"))
    tested = {extra(bundle, "manifest.json")["architecture"] for bundle in bundles}
    assert {kind.removesuffix("_text") for kind in tested} == {
        kind.removesuffix("_text") for kind in FAMILIES
    }
    for bundle in bundles:
        # The engine computes a delta rule itself, so its own tests take the recurrent models.
        if "recurrent" not in extra(bundle, "manifest.json"):
            assert_matches_transformers(bundle.with_suffix(""), bundle)


# The keys as published configs spell them, which were written before transformers 5.
OLDER_KEYS = {
    "tiny_qwen2": {
        "rope_theta": 1e6,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024},
        "use_sliding_window": False,
    },
    "tiny_phi3": {
        "rope_theta": 1e4,
        "rope_scaling": {"type": "longrope", "short_factor": [1.5] * 8, "long_factor": [9.0] * 8},
        "sliding_window": 262144,
        "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
    },
    "tiny_gemma3": {
        "rope_theta": 5e5,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 4,
    },
}


@pytest.mark.parametrize("name", OLDER_KEYS)
def test_older_configs(copy_of, output, name):
    folder = copy_of(name)
    config = json.loads((folder / "config.json").read_text())
    newer = ("rope_parameters", "layer_types", "_sliding_window_pattern")
    config = {key: value for key, value in config.items() if key not in newer}
    (folder / "config.json").write_text(json.dumps(config | OLDER_KEYS[name]))
    assert run(folder, output) == 0
    assert_matches_transformers(folder, output)


def test_the_text_model_is_found_under_its_other_prefix(models, copy_of, output):
    folder = copy_of("tiny_gemma3_vision")
    for shard in folder.glob("*.safetensors"):
        tensors = {
            name.replace("language_model.model.", "model.language_model."): tensor.clone()
            for name, tensor in load_file(shard).items()
        }
        save_file(tensors, shard)
    assert run(folder, output) == 0
    assert_matches_transformers(models / "tiny_gemma3_vision", output)


@pytest.mark.parametrize(("kind", "limit"), [("linear", 4096), ("yarn", 4 * 4096)])
def test_other_fixed_rope_scalings(copy_of, output, kind, limit):
    folder = copy_of("tiny")
    scaling = {"rope_type": kind, "rope_theta": 1e4, "factor": 4.0}
    edit_json(folder / "config.json", rope_parameters=scaling)
    assert run(folder, output) == 0
    assert extra(output, "manifest.json")["context_limit"] == limit
    assert_matches_transformers(folder, output)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("tiny_mixtral", {"sliding_window": 48}),
        ("tiny_qwen3_moe", {"norm_topk_prob": False}),
        ("tiny_ministral", {"model_type": "mistral"}),
    ],
)
def test_other_settings_of_a_family(copy_of, output, name, changes):
    folder = copy_of(name)
    edit_json(folder / "config.json", **changes)
    assert run(folder, output) == 0
    assert_matches_transformers(folder, output)


OLMO_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512}


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_parameters": None, "rope_theta": 256.0, "rope_scaling": OLMO_YARN},
        {"rope_parameters": OLMO_YARN | {"rope_theta": 256.0}},
    ],
    ids=["as published", "as transformers 5.9 saves it"],
)
def test_olmo3_has_yarn_in_its_full_layers_alone(copy_of, output, spelling):
    folder = copy_of("tiny_olmo3")
    edit_json(folder / "config.json", **spelling)
    assert run(folder, output) == 0
    windowed, full = extra(output, "manifest.json")["layers"]
    assert (windowed["pressed"], full["pressed"]) == (False, True)
    # 256^(-1/8) is a half. YaRN divides the slowest frequency by 8, and scales by 1 + ln(8) / 10.
    assert windowed["rope"] == {"frequencies": [2**-pair for pair in range(8)], "amplitude": 1}
    assert full["rope"]["frequencies"][::7] == pytest.approx([1, 2**-7 / 8])
    assert full["rope"]["amplitude"] == pytest.approx(1.207944)


def test_olmo3_is_refused_if_transformers_has_one_rope_for_it(models, output, monkeypatch, capsys):
    rotary = transformers.models.olmo3.modeling_olmo3.Olmo3RotaryEmbedding
    monkeypatch.setattr(rotary, "forward", lambda self, x, position_ids: None)
    assert run(models / "tiny_olmo3", output) == 2
    assert "applies OLMo 3's YaRN to its windowed layers" in capsys.readouterr().err


def test_a_stored_head_overrules_tying(copy_of, output):
    folder = copy_of("tiny")
    edit_weights(folder, {"lm_head.weight": torch.linspace(-1, 1, 96_000).sin().view(1000, 96)})
    assert run(folder, output) == 0
    assert_matches_transformers(folder, output)


def test_weights_keep_their_type_and_tied_ones_are_stored_once(models):
    for name, dtype in (("tiny_llama3", torch.bfloat16), ("tiny_spm", torch.float16)):
        assert {p.dtype for p in torch.jit.load(models / f"{name}.pt").parameters()} == {dtype}
    with zipfile.ZipFile(models / "tiny.pt") as archive:
        stored = sum(item.file_size for item in archive.infolist() if "/data/" in item.filename)
    published = load_file(models / "tiny" / "model.safetensors").values()
    assert stored == sum(tensor.nbytes for tensor in published)


def test_the_digest_follows_weights_and_config(models, copy_of, output):
    def digest():
        assert run(folder, output) == 0
        return extra(output, "manifest.json")["digest"]

    folder = copy_of("tiny")
    original = digest()
    assert original == extra(models / "tiny.pt", "manifest.json")["digest"]
    edit_weights(folder, {"model.norm.weight": torch.ones(96)})
    reweighted = digest()
    edit_json(folder / "config.json", rms_norm_eps=1e-3)
    assert len({original, reweighted, digest()}) == 3


def test_a_template_does_not_see_the_day_of_the_export(copy_of, output):
    folder = copy_of("tiny")
    template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}!"
    (folder / "chat_template.jinja").write_text(template)
    assert run(folder, output) == 0
    framing = extra(output, "framing.json")["chat"]
    assert (framing["head"], framing["tail"]) == ("26 Jul 2024: ", "!")


def test_sentencepiece_needs_no_other_tokenizer_file(copy_of, output):
    folder = copy_of("tiny_spm")
    (folder / "tokenizer_config.json").unlink()
    assert run(folder, output) == 0
    assert extra(output, "framing.json")["plain"]["head"] == "<s>"


def configure(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def remove(name):
    return lambda folder: (folder / name).unlink()


def overwrite(name, text):
    return lambda folder: (folder / name).write_text(text)


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


def set_norm(tensor):
    return lambda folder: edit_weights(folder, {"model.norm.weight": tensor})


SHARD = "model-00002-of-00005.safetensors"
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
REFUSALS = [
    ("tiny", remove("config.json"), "it has no config.json"),
    ("tiny", truncate("config.json"), "cannot read config.json"),
    ("tiny", configure(model_type="gpt2"), 'the architecture "gpt2" is not supported'),
    ("tiny", configure(quantization_config={"quant_method": "gptq"}), 'quant_method to "gptq"'),
    ("tiny", configure(hidden_act="gelu"), 'the activation "gelu" is not supported'),
    ("tiny", configure(rope_parameters=DYNAMIC), 'the RoPE scaling "dynamic" is not supported'),
    ("tiny_gemma3", configure(rope_parameters={"full_attention": DYNAMIC}), 'scaling "dynamic"'),
    ("tiny_gemma3", configure(final_logit_softcapping=30.0), '"final_logit_softcapping" is not'),
    ("tiny_gemma3", configure(use_bidirectional_attention=True), "use_bidirectional_attention"),
    ("tiny_gemma3", configure(layer_types=["sliding_attention"] * 14), "all its layers are"),
    ("tiny_qwen3", configure(layer_types=["chunked_attention"] * 2), '"chunked_attention" is not'),
    ("tiny_qwen3", configure(layer_types=["linear_attention"] * 2), '"linear_attention" is not'),
    ("tiny_qwen3_next", configure(layer_types=["linear_attention"] * 4), "the last of layer_types"),
    ("tiny_qwen3_next", configure(attn_output_gate=False), '"attn_output_gate" is not'),
    ("tiny_qwen3_next", configure(linear_num_key_heads=4), "multiple of linear_num_key_heads"),
    ("tiny", configure(model_type="chatglm"), "name the repository that ends in -hf"),
    ("tiny", configure(model_type="deepseek_v2", kv_lora_rank=512), "latent attention (kv_lora"),
    ("tiny", configure(model_type="gemma2"), "Gemma 2 caps its attention logits"),
    ("tiny_olmo2", configure(clip_qkv=8), '"clip_qkv" is not supported with the value 8'),
    ("tiny_gpt_oss", configure(swiglu_limit=5), '"swiglu_limit" is not supported'),
    ("tiny_mixtral", configure(hidden_act="gelu_pytorch_tanh"), '"hidden_act" is not supported'),
    ("tiny_mixtral", configure(num_experts_per_tok=5), "must be from 1 to the 4 experts"),
    ("tiny_qwen3_moe", configure(moe_intermediate_size=8), "experts.0.gate_proj.weight has the"),
    ("tiny", configure(num_hidden_layers=0), "it has no layers"),
    ("tiny", configure(hidden_size="wide"), "config.json is not valid"),
    ("tiny", configure(num_key_value_heads=4), "num_attention_heads is not a multiple"),
    ("tiny", configure(num_key_value_heads=3), "[32, 96], but config.json implies [48, 96]"),
    ("tiny", remove("model.safetensors"), "it has no model.safetensors"),
    ("tiny", truncate("model.safetensors"), "model.safetensors is truncated or damaged"),
    ("tiny", set_norm(None), "the weights lack the tensor model.norm.weight"),
    ("tiny", set_norm(torch.ones(96, dtype=torch.int8)), "the unsupported type I8"),
    ("tiny", set_norm(torch.full((96,), torch.nan)), "logits that are not finite"),
    ("tiny", remove("tokenizer.json"), "neither tokenizer.json nor tokenizer.model"),
    ("tiny", truncate("tokenizer.json"), "cannot read tokenizer.json"),
    ("tiny", overwrite("chat_template.jinja", "{% if"), "the chat template fails"),
    ("tiny", overwrite("chat_template.jinja", "{{ messages[0].content | e }}"), "rewrites a turn"),
    ("tiny", overwrite("generation_config.json", '{"eos_token_id": "x"}'), "eos_token_id must"),
    ("tiny_llama3", remove(SHARD), f"the weight file {SHARD} is missing"),
    ("tiny_llama3", overwrite("model.safetensors.index.json", "{}"), 'no "weight_map"'),
    ("tiny_llama3", overwrite(SHARD, POINTER), f"{SHARD} is a Git LFS pointer"),
    ("tiny", overwrite("tokenizer.json", POINTER), "tokenizer.json is a Git LFS pointer"),
    ("tiny_spm", overwrite("tokenizer.model", "text"), "cannot read tokenizer.model"),
]


@pytest.mark.parametrize(("name", "spoil", "cause"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_bad_model_gets_one_line_and_leaves_no_file(copy_of, output, capfd, name, spoil, cause):
    folder = copy_of(name)
    spoil(folder)
    assert run(folder, output) == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert message.startswith(f"{folder}: ")
    assert cause in message
    assert not list(output.parent.iterdir())


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt, 130), (OSError, 3)])
def test_a_broken_write_spares_the_old_file(models, output, monkeypatch, fault, status):
    def save(_module, path, **_options):
        path.write_text("half")
        raise fault

    monkeypatch.setattr(torch.jit, "save", save)
    output.write_text("old")
    assert run(models / "tiny", output) == status
    assert list(output.parent.iterdir()) == [output]
    assert output.read_text() == "old"
