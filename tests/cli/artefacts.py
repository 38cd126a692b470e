"""Random artefacts in the published layouts, by default of the tiny model's shape."""

import json

import numpy as np
import torch
from safetensors.torch import save_file
from traced import GROUP, HEADS, HIDDEN, LAYERS, WIDTH

SINK_SIZE, RECENT_SIZE = 3, 20


def write_artefacts(folder, layers=LAYERS, hidden=HIDDEN, group=GROUP):
    """Their places are those of the presses' examples. Returns their tensors by place."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, generator=generator)

    def by_layer(**shapes):
        return [{name: draw(*shape) / 4 for name, shape in shapes.items()} for _ in range(layers)]

    def flat(modules):
        return {f"layers.{i}.{k}": v for i, one in enumerate(modules) for k, v in one.items()}

    root = draw(layers, HEADS * group, WIDTH, WIDTH) / 4
    mlp = {"0.weight": (24, hidden), "0.bias": (24,), "2.weight": (HEADS, 24), "2.bias": (HEADS,)}
    made = {
        "qfilter": {"q_filters": draw(layers, HEADS, WIDTH).bfloat16()},
        "expected_attention_stats": {
            "query_mean": draw(layers, HEADS * group, WIDTH),
            "query_cov": root @ root.mT,
        },
        "kvzap": flat(by_layer(**mlp)),
        "kvzap_linear": flat(by_layer(weight=(HEADS, hidden), bias=(HEADS,))),
    }
    for name, tensors in made.items():
        (folder / name).mkdir(parents=True)
        save_file(tensors, folder / name / "model.safetensors")

    gate = {
        "q_proj.weight": (HEADS * group * 16, hidden),
        "q_proj.bias": (HEADS * group * 16,),
        "k_proj.weight": (HEADS * 16, hidden),
        "q_norm.weight": (16,),
        "k_norm.weight": (16,),
        "k_base": (HEADS, 1, 16, 16),
        "b": (HEADS, 1, group),
    }
    made["gates.pt"] = by_layer(**gate)
    torch.save({"module": made["gates.pt"], "losses": np.zeros(3)}, folder / "gates.pt")

    made["curves.npy"] = draw(99, layers, HEADS).sigmoid()
    np.save(folder / "curves.npy", made["curves.npy"].double().numpy())

    made["duo_attention"] = draw(layers, HEADS).sigmoid()
    table = folder / "duo_attention"
    table.mkdir()
    np.savetxt(table / "full_attention_heads.tsv", made["duo_attention"].numpy(), delimiter="\t")
    sizes = {"sink_size": SINK_SIZE, "recent_size": RECENT_SIZE}
    (table / "config.json").write_text(json.dumps(sizes))
    return made
