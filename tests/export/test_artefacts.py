"""TriAttention's statistics, in the layout of the files that its authors publish."""

import pytest
import torch
from safetensors.torch import load_file

from kvbench_export.artefact import convert
from kvbench_export.errors import ModelError

NAMES = ("q_mean_real", "q_mean_imag", "q_abs_mean")


def converted(folder, stats):
    torch.save({"metadata": {"rope_style": "half"}, "stats": stats}, folder / "stats.pt")
    convert(str(folder / "stats.pt"), "", folder / "out.safetensors")
    return load_file(folder / "out.safetensors")


def test_heads_are_stacked_by_their_numbers_and_not_their_order(tmp_path):
    tables = {name: torch.rand(2, 101, 4) for name in NAMES}
    stats = {
        f"layer{layer:02}_head{head:02}": {name: tables[name][layer, head] for name in NAMES}
        for head in reversed(range(101))
        for layer in range(2)
    }
    torch.testing.assert_close(converted(tmp_path, stats), tables, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["layer00_head00", "layer01_head02"], "only 2 of 2 layers x 3 heads"),
        (["first"], "'first', which is no name such as layer03_head07"),
        ([], "only 0 of"),
    ],
)
def test_statistics_of_only_some_heads_are_refused(tmp_path, names, message):
    with pytest.raises(ModelError, match=message):
        converted(tmp_path, {name: dict.fromkeys(NAMES, torch.ones(4)) for name in names})
