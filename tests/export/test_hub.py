"""The hub route, against a stand-in server on the loopback interface."""

import errno
import json
import resource
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save
from stand_in_hub import COMMIT, REFUSAL


@pytest.fixture
def export(hub, on_hub, exporter, models, output):
    files = {path.name: path.read_bytes() for path in (models / "tiny_llama3").iterdir()}
    hub.repositories |= {
        "llama": files | {"consolidated.safetensors": b"a second copy of the weights"},
        "bert": files | {"config.json": b'{"model_type": "bert"}'},
        "gguf": {"model.gguf": b"weights"},
        "lora": {"adapter_config.json": b"{}", "adapter_model.bin": b"weights"},
        "nvfp4": files | {"hf_quant_config.json": b'{"quantization": {"quant_algo": "NVFP4"}}'},
        "tuned": files | {"adapter_config.json": b"{}"},
    }
    return lambda *words, **options: on_hub([*exporter, *words, "--output", output], **options)


@pytest.fixture
def download(export, on_hub, exporter):
    """Downloads team/llama without the slow export. `setup` is Python code to run first."""

    def run(setup="", **variables):
        code = (
            f"import sys\n{setup}\n"
            "from kvbench_export import errors, hub\n"
            "work = lambda: print(hub.download('team/llama', None).revision, end='')\n"
            "sys.exit(errors.exit_status(work, 'team/llama', sys.stdout))"
        )
        return on_hub([exporter[0], "-c", code], cwd=Path(exporter[1]).parent, **variables)

    return run


def manifest(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return json.loads(archive.read("bundle/extra/manifest.json"))


def test_a_sharded_model_is_exported_in_silence(hub, export, models, output):
    assert export("team/llama", "--revision", "v1") == (0, "")
    expected = manifest(models / "tiny_llama3.pt") | {"source": "team/llama", "revision": COMMIT}
    assert manifest(output) == expected
    assert "consolidated.safetensors" not in hub.fetched


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["team/gated"], "the model is gated"),
        (["team/absent"], "no such file, folder or hub model"),
        (["team/lora"], "it is an adapter such as LoRA"),
        (["team/tuned"], "it holds an adapter such as LoRA"),
        (["team/llama", "--revision", "v9"], 'the hub has no revision "v9"'),
        (["team/nvfp4"], 'hf_quant_config.json sets quant_algo to "NVFP4"'),
        (["team/gguf"], "the hub has no config.json"),
        (["team/bert"], 'the architecture "bert" is not supported'),
    ],
)
def test_a_refusal_is_one_line_and_fetches_no_weights(hub, export, output, arguments, cause):
    status, text = export(*arguments)
    assert status == 2
    (message,) = text.splitlines()
    assert message.startswith(f"{arguments[0]}: {cause}")
    assert hub.fetched <= {"config.json", "hf_quant_config.json"}
    assert not list(output.parent.iterdir())


def test_an_adapter_brings_its_base(hub, export, models, output):
    config = {"peft_type": "LORA", "base_model_name_or_path": "team/llama", "r": 1}
    head = "base_model.model.lm_head"
    factors = {
        f"{head}.lora_A.weight": np.ones((1, 80), "f"),
        f"{head}.lora_B.weight": np.ones((1000, 1), "f"),
    }
    hub.repositories["lora"] = {
        "adapter_config.json": json.dumps(config).encode(),
        "adapter_model.safetensors": save(factors),
    }
    assert export("team/lora") == (0, "")
    assert manifest(output)["source"] == "team/lora"
    assert manifest(output)["digest"] != manifest(models / "tiny_llama3.pt")["digest"]


def test_an_interrupted_download_is_named_and_the_next_one_is_whole(hub, export, models, output):
    hub.cuts_weights = True
    status, text = export("team/llama")
    assert status == 3
    (message,) = text.splitlines()
    assert message.startswith("team/llama: the download broke off")
    assert not list(output.parent.iterdir())

    hub.cuts_weights = False
    assert export("team/llama") == (0, "")
    assert manifest(output)["digest"] == manifest(models / "tiny_llama3.pt")["digest"]


def test_a_full_disk_is_named_and_the_next_download_is_whole(export, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    message = f"{tmp_path}/hub/hub: cannot write: File too large\n"
    assert export("team/llama", before=limit_files) == (3, message)
    assert export("team/llama") == (0, "")


def test_offline_mode_is_named(export):
    status, text = export("team/llama", HF_HUB_OFFLINE="1")
    assert status == 2
    assert text.endswith("HF_HUB_OFFLINE is set\n")


@pytest.fixture
def snapshot(models, tmp_path):
    """Fills the hub's cache as transformers does, with the files but no listing of them."""
    cached = tmp_path / "hub/hub/models--team--llama"
    shutil.copytree(models / "tiny_llama3", cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(COMMIT)
    return cached / "snapshots" / COMMIT


@pytest.mark.parametrize("offline", ["1", "0"])
def test_another_tools_download_needs_no_hub(hub, export, snapshot, models, output, offline):
    hub.shutdown()
    hub.server_close()
    assert export("team/llama", HF_HUB_OFFLINE=offline) == (0, "")
    assert manifest(output)["digest"] == manifest(models / "tiny_llama3.pt")["digest"]


def test_a_cached_config_alone_is_no_download(export, snapshot):
    for file in snapshot.glob("*.safetensors*"):
        file.unlink()
    status, text = export("team/llama", HF_HUB_OFFLINE="1")
    assert status == 2
    assert text.endswith("HF_HUB_OFFLINE is set\n")


@pytest.mark.parametrize("status", [503, 429, 401, 403])
def test_the_cache_serves_whatever_the_hub_answers(hub, download, snapshot, status):
    hub.status = status
    assert download() == (0, COMMIT)
    assert hub.listings > 0


@pytest.mark.parametrize("lost", ["model-00002-of-00005.safetensors", "tokenizer.json"])
def test_a_part_of_a_model_does_not_serve(hub, download, snapshot, lost):
    (snapshot / lost).unlink()
    hub.status = 503
    assert download()[0] == 3


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(hub, download, status):
    hub.status = status
    code, text = download()
    assert code == 3
    assert hub.listings in (5, 6)  # by kvbench, or by a client that repeats them itself
    (message,) = text.splitlines()
    assert f"try again later: HTTP status {status}" in message

    hub.status, hub.listing_statuses = None, [status, status]
    assert download() == (0, COMMIT)


def test_a_refusal_keeps_the_servers_words(hub, download):
    hub.status = 403
    message = f"team/llama: the hub refused the download with HTTP status 403: {REFUSAL}\n"
    assert download() == (2, message)
    assert hub.listings == 1


def test_the_refusal_of_a_model_that_was_exported_before_is_a_failure(export):
    assert export("team/gated", "--again")[0] == 3
    assert export("team/lora", "--again")[0] == 2


def test_a_failure_of_xet_is_one_line_whose_advice_works(hub, download):
    pytest.importorskip("hf_xet")
    hub.uses_xet = True
    status, text = download()
    assert status == 3
    (message,) = text.splitlines()
    assert message.startswith("team/llama: the download broke off")
    assert "HF_HUB_DISABLE_XET=1" in message
    assert download(HF_HUB_DISABLE_XET="1") == (0, COMMIT)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_serves(download, number):
    setup = f"import fcntl\ndef flock(*_): raise OSError({number}, 'no locks')\nfcntl.flock = flock"
    assert download(setup) == (0, COMMIT)
