"""Weights that are not stored as the model uses them: quantised ones, experts and adapters."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from scripted_model import make
from test_folders import assert_matches_transformers, edit_json, edit_weights, extra, run
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from kvbench_export.checkpoint import Checkpoint
from kvbench_export.folder import Source

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.load.*deprecated")
EMBEDDING = "model.embed_tokens.weight"
QUERY = "model.layers.0.self_attn.q_proj"


def octets(values):
    return torch.tensor(values, dtype=torch.uint8)


def words(values):
    return torch.tensor(values, dtype=torch.uint32).view(torch.int32)


def expanded(folder, quantization, tensors):
    save_file(tensors | {EMBEDDING: torch.zeros(1, 1)}, folder / "model.safetensors")
    checkpoint = Checkpoint(Source(folder, "model"), {"quantization_config": quantization})
    (name,) = set(checkpoint.names()) - {EMBEDDING}
    return checkpoint.read(name).tolist()


# In e4m3, 0x38 is 1, 0x3C is 1.5, 0xC0 is -2, 0x7E is 448 and 0x01 is 2^-9.
E4M3 = octets([[0x38, 0x3C, 0xC0], [0x7E, 0x01, 0x38], [0x38, 0x38, 0x3C]]).view(
    torch.float8_e4m3fn
)


def test_fp8_blocks_expand_as_worked_by_hand(tmp_path):
    tensors = {"a.weight": E4M3, "a.weight_scale_inv": torch.tensor([[2.0, 3.0], [5.0, 7.0]])}
    weight = expanded(tmp_path, {"quant_method": "fp8", "weight_block_size": [2, 2]}, tensors)
    assert weight == [[2, 3, -6], [896, 2**-8, 3], [5, 5, 10.5]]


def test_modelopts_own_file_declares_fp8_with_one_scale(tmp_path):
    settings = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": None}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    scales = {"a.weight_scale": torch.tensor(0.5), "a.input_scale": torch.tensor(9.0)}
    weight = expanded(tmp_path, None, {"a.weight": E4M3} | scales)
    assert weight == [[0.5, 0.75, -1], [224, 2**-10, 0.5], [0.5, 0.5, 0.75]]


def test_awq_expands_as_worked_by_hand(tmp_path):
    # 0x75316420 holds the codes 0 to 7 in the order of their columns, and 0xFDB9ECA8 holds 8 to 15.
    tensors = {
        "a.qweight": words([[0x75316420], [0xFDB9ECA8], [0x75316420], [0x00000000]]),
        "a.qzeros": words([[0x88888888], [0x00010000]]),
        "a.scales": torch.tensor([[1.0] * 7 + [0.5], [2.0] * 8]).half(),
    }
    assert expanded(tmp_path, {"quant_method": "awq", "group_size": 2}, tensors) == [
        [-8, 0, 0, 0],
        [-7, 1, 0, -2],
        [-6, 2, 4, 0],
        [-5, 3, 6, 0],
        [-4, 4, 8, 0],
        [-3, 5, 10, 0],
        [-2, 6, 12, 0],
        [-0.5, 3.5, 14, 0],
    ]


def test_mxfp4_expands_as_worked_by_hand(tmp_path):
    block = [0x10, 0x32, 0x54, 0x76, 0xF9] + [0] * 11
    tensors = {"a_blocks": octets([[[block, block]]]), "a_scales": octets([[[127, 125]]])}
    values = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.5, -6] + [0] * 22
    column = [[value] for value in values + [value / 4 for value in values]]
    assert expanded(tmp_path, {"quant_method": "mxfp4"}, tensors) == [column]


def random_fp8(name, shape):
    codes = torch.randn(shape).to(torch.float8_e4m3fn)
    scales = torch.rand(-(-shape[0] // 24), -(-shape[1] // 16)) / 6
    weight = codes.float() * scales.kron(torch.ones(24, 16))[: shape[0], : shape[1]]
    return weight, {name: codes, f"{name}_scale_inv": scales}


def random_awq(name, shape):
    def packed(codes):
        shifts = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7])
        return (codes.T.unflatten(1, (-1, 8)) << shifts).sum(-1).int().contiguous()

    codes, zeros = torch.randint(16, shape), torch.randint(6, 10, (shape[0], shape[1] // 8))
    scales = torch.rand(zeros.shape) / 25
    weight = (codes - zeros.repeat_interleave(8, 1)) * scales.repeat_interleave(8, 1)
    stored = {"qweight": packed(codes), "qzeros": packed(zeros), "scales": scales.T.contiguous()}
    return weight, {name.replace("weight", key): value for key, value in stored.items()}


def random_mxfp4(name, shape):
    scales = torch.randint(119, 123, (shape[0], shape[2], shape[1] // 32), dtype=torch.uint8)
    blocks = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
    weight = convert_moe_packed_tensors(blocks, scales).float()
    return weight, {f"{name}_blocks": blocks, f"{name}_scales": scales}


@pytest.mark.parametrize(
    ("name", "ending", "quantize", "settings"),
    [
        (
            "tiny_qwen3_moe",
            "proj.weight",
            random_fp8,
            {"quant_method": "fp8", "weight_block_size": [24, 16]},
        ),
        ("tiny_qwen2", "proj.weight", random_awq, {"quant_method": "awq", "group_size": 8}),
        ("tiny_gpt_oss", "proj", random_mxfp4, {"quant_method": "mxfp4"}),
    ],
    ids=["fp8", "awq", "mxfp4"],
)
def test_a_quantised_model_equals_its_expanded_twin(
    copy_of, output, name, ending, quantize, settings
):
    torch.manual_seed(0)
    folder = copy_of(name)
    plain = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    packed = dict(plain)
    for key in [key for key in plain if key.endswith(ending)]:
        plain[key], stored = quantize(key, packed.pop(key).shape)
        packed |= stored
    config = (folder / "config.json").read_text()
    save_file(packed, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=settings)
    assert run(folder, output) == 0
    manifest = extra(output, "manifest.json")
    assert (manifest["quantization"], manifest["warnings"]) == (settings["quant_method"], [])
    save_file(plain, folder / "model.safetensors")
    (folder / "config.json").write_text(config)
    assert_matches_transformers(folder, output)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "fp8", "fmt": "e5m2"}, 'sets fmt to "e5m2"'),
        ({"quant_method": "fp8", "weight_block_size": [0, 8]}, "sets weight_block_size to [0, 8]"),
        ({"quant_method": "fp8"}, "has several scales, but no weight_block_size"),
        ({"quant_method": "fp8", "weight_block_size": [8, 8]}, "config.json implies [12, 12]"),
        ({"quant_method": "awq", "version": "GEMV"}, 'sets version to "GEMV"'),
        ({"quant_method": "awq", "bits": 3}, "sets bits to 3"),
        (
            {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"},
            "kv_cache_quant_algo",
        ),
        (None, "has the unsupported type F8_E4M3"),
    ],
)
def test_another_quantisation_is_refused(copy_of, output, capsys, settings, cause):
    folder = copy_of("tiny")
    edit_weights(folder, random_fp8(f"{QUERY}.weight", (96, 96))[1])
    edit_json(folder / "config.json", quantization_config=settings)
    assert run(folder, output) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tiny_qwen3_moe", "tiny_gpt_oss"])
def test_the_ways_of_a_gpu_give_each_row_its_experts(models, name):
    layer = next(torch.jit.load(models / f"{name}.pt").layers.children())
    experts = layer.feed_forward.mlp.experts
    torch.manual_seed(0)
    hidden, choices = torch.randn(5, 64), torch.rand(5, 8).argsort()[:, :3]
    # The grouped way is the one that other tests compare with transformers.
    expected = experts.by_groups(hidden, choices)
    torch.testing.assert_close(experts.by_copies(hidden, choices), expected)
    torch.testing.assert_close(experts.by_all(hidden, choices), expected)


def write_adapter(folder, tensors, **settings):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": "../tiny", "r": 4, "lora_alpha": 6}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


@pytest.mark.parametrize(("rank_stabilized", "scale"), [(False, 6 / 4), (True, 6 / 2)])
def test_an_adapter_is_merged_into_its_base(copy_of, tmp_path, output, rank_stabilized, scale):
    torch.manual_seed(0)
    base = copy_of("tiny")
    weights = {key: value.clone() for key, value in load_file(base / "model.safetensors").items()}
    down, up, rows = torch.randn(4, 96) / 9, torch.randn(96, 4) / 9, torch.randn(4, 1000) / 9
    tensors = {
        f"{QUERY}.lora_A.weight": down,
        f"{QUERY}.lora_B.weight": up,
        "model.embed_tokens.lora_embedding_A": rows,
        "model.embed_tokens.lora_embedding_B": up.clone(),
        "model.norm.weight": torch.rand(96),
    }
    adapter = write_adapter(tmp_path / "tuned", tensors, use_rslora=rank_stabilized)
    assert run(adapter, output) == 0
    merged = {
        f"{QUERY}.weight": weights[f"{QUERY}.weight"] + scale * up @ down,
        EMBEDDING: weights[EMBEDDING] + scale * (up @ rows).T,
        "lm_head.weight": weights[EMBEDDING],  # it was tied to the embedding
        "model.norm.weight": tensors["model.norm.weight"],
    }
    edit_weights(base, merged)
    assert_matches_transformers(base, output)


def test_an_adapter_has_its_own_digest_and_chat_template(copy_of, tmp_path, output):
    base = copy_of("tiny")
    tensors = {
        f"{QUERY}.lora_A.weight": torch.ones(4, 96),
        f"{QUERY}.lora_B.weight": torch.ones(96, 4),
    }
    assert run(write_adapter(tmp_path / "tuned", tensors), output) == 0
    digest = extra(output, "manifest.json")["digest"]
    adapter = write_adapter(tmp_path / "tuned", tensors, lora_alpha=1)
    (adapter / "tokenizer.json").write_bytes((base / "tokenizer.json").read_bytes())
    (adapter / "chat_template.jinja").write_text("Q: {{ messages[0].content }} A:")
    assert run(adapter, output) == 0
    assert extra(output, "manifest.json")["digest"] != digest
    assert extra(output, "framing.json")["chat"]["head"] == "Q: "


def test_an_adapter_may_lie_beside_the_weights_that_it_names(tmp_path, output):
    folder = make({"says": ["1st", "2nd"], "lora_starts_at": "2nd"}, tmp_path / "model")
    assert run(folder, output) == 0
    vocabulary = extra(output, "tokenizer.json")["model"]["vocab"]
    assert extra(output, "probes.json")["logits"]["ids"][0] == vocabulary["2nd"]


FACTORS = {f"{QUERY}.lora_A.weight": (4, 96), f"{QUERY}.lora_B.weight": (96, 4)}


@pytest.mark.parametrize(
    ("place", "shapes", "settings", "cause"),
    [
        ("tuned", FACTORS, {"use_dora": True}, "sets use_dora to true"),
        ("tuned", FACTORS, {"peft_type": "IA3"}, 'sets peft_type to "IA3"'),
        ("tuned", FACTORS, {"init_lora_weights": "pissa"}, "sets init_lora_weights"),
        ("tuned", FACTORS, {"r": 2}, "do not fit r = 2"),
        ("tuned", FACTORS, {"base_model_name_or_path": None}, "does not name a model"),
        (
            "tuned",
            FACTORS,
            {"base_model_name_or_path": ".."},
            "its base model ..: it has no config",
        ),
        ("tiny", FACTORS, {"base_model_name_or_path": ".."}, "beside a whole model's weights"),
        ("tuned", {}, {}, "has no tensor for the text model"),
        ("tuned", {f"{QUERY}.lora_B.weight": (96, 4)}, {}, "is not one of a pair"),
        ("tuned", {"score.weight": (2, 96)}, {}, "score.weight, which its base model lacks"),
    ],
)
def test_another_adapter_is_refused(copy_of, output, capsys, place, shapes, settings, cause):
    tensors = {name: torch.ones(shape) for name, shape in shapes.items()}
    assert run(write_adapter(copy_of("tiny").with_name(place), tensors, **settings), output) == 2
    assert cause in capsys.readouterr().err
