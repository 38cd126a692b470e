"""What a model's files hold beyond weights and shapes is used, named or refused."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
from scripted_model import CHAT_TEMPLATE, SPECIAL, make

from kvbench_export.cli import main

SPEC = {"says": ["12", "<|end|>"], "chat_template": CHAT_TEMPLATE}
END = SPECIAL.index("<|end|>")
FIRST_TURN_ONLY = "<|user|>{{ messages[0].content }}<|bot|>"


@pytest.fixture
def export(tmp_path, output):
    """Gives one of the bundle's extra files. `files` adds keys to the model's JSON files."""

    def run(files=None, member="manifest.json", **spec):
        folder = make(SPEC | spec, tmp_path / "model")
        for name, keys in (files or {}).items():
            path = folder / name
            if keys is None:
                path.unlink()
            else:
                path.write_text(json.dumps(json.loads(path.read_text()) | keys))
        assert main([str(folder), "--output", str(output)]) == 0
        with zipfile.ZipFile(output) as archive:
            return json.loads(archive.read(f"bundle/extra/{member}"))

    return run


@pytest.mark.parametrize(
    "spec",
    [{}, {"eos_token": "</s>"}, {"chat_template": FIRST_TURN_ONLY}, {"chat_template": None}],
    ids=["both", "the template", "the tokenizer", "no template"],
)
def test_a_token_that_ends_the_turn_is_found_where_the_configs_omit_it(export, spec):
    manifest = export(generation_eos="</s>", **spec)
    assert (manifest["stop_ids"], manifest["turn_end_ids"]) == ([SPECIAL.index("</s>")], [END])


def test_the_digest_changes_only_with_an_omitted_end_token(export):
    listed = export({"generation_config.json": {"eos_token_id": [1, END]}})
    assert listed["turn_end_ids"] == []
    assert listed["digest"] == export()["digest"]
    assert listed["digest"] != export({"generation_config.json": {"eos_token_id": 1}})["digest"]


def test_unread_tensors_are_named_and_known_spares_are_not(export):
    bias, layer = "model.layers.0.self_attn.q_proj.bias", "model.layers.1.mlp.up_proj.weight"
    spares = ["model.layers.0.self_attn.rotary_emb.inv_freq", "vision_tower.patches.weight"]
    (warning,) = export(spare_tensors={name: [4] for name in [bias, layer, *spares]})["warnings"]
    assert f"not used: {bias}, {layer};" in warning["text"]


def test_the_tiny_models_have_nothing_to_warn_of(models):
    bundles = list(models.glob("tiny*.pt"))
    assert bundles
    for bundle in bundles:
        with zipfile.ZipFile(bundle) as archive:
            assert json.loads(archive.read("bundle/extra/manifest.json"))["warnings"] == []


def test_generation_settings_are_named_if_they_would_change_an_answer(export):
    idle = {"repetition_penalty": 1.0, "num_beams": 1, "suppress_tokens": [], "temperature": 0.6}
    assert export({"generation_config.json": idle})["warnings"] == []
    active = {"no_repeat_ngram_size": 3, "bad_words_ids": [[7]], "do_sample": True}
    decoding, sampling = export({"generation_config.json": idle | active})["warnings"]
    assert "sets no_repeat_ngram_size=3, bad_words_ids=[[7]], which" in decoding["text"]
    assert "sets do_sample=true, temperature=0.6, but" in sampling["text"]
    older = {"generation_config.json": None, "config.json": {"repetition_penalty": 1.1}}
    (warning,) = export(older)["warnings"]
    assert "'s config.json sets repetition_penalty=1.1" in warning["text"]


def test_a_models_own_code_is_named(export):
    own = {"auto_map": {"AutoModelForCausalLM": "modeling_long.LongLlama"}}
    (warning,) = export({"config.json": own})["warnings"]
    assert "modeling_long.LongLlama" in warning["text"]


@pytest.mark.parametrize(
    ("method", "ends"),
    [("strip", (True, True)), ("lstrip", (True, False)), ("rstrip", (False, True))],
)
def test_each_end_of_a_turn_may_be_trimmed(export, method, ends):
    template = f"<|user|>{{{{ messages[0].content.{method}() }}}}<|bot|>"
    framing = export(member="framing.json", chat_template=template)["chat"]
    assert (framing["trims"], framing["trims_end"]) == ends


def test_a_bundle_holds_no_path_of_this_machine(models):
    folders = [models, Path(__file__).resolve().parents[2], sys.prefix, "site-packages"]
    for name in ("tiny", "tiny_spm", "tiny_gemma3"):
        with zipfile.ZipFile(models / f"{name}.pt") as archive:
            content = b"".join(archive.read(member) for member in archive.namelist())
        assert b"decoder.py" in content
        assert [folder for folder in folders if f"{folder}/".encode() in content] == []
