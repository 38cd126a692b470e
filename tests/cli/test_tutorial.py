"""The config and the commands of docs/tutorial.md work, here on a tiny model and two samples."""

import json
import re
import shlex
from pathlib import Path

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


def test_the_tutorial_leads_from_its_config_to_a_figure(study):
    (config,) = map(json.loads, blocks("json"))
    config["tasks"][0]["samples"] = 2
    config |= {"model": str(study.model), "threads": 1}
    (study.folder / "needles.json").write_text(json.dumps(config))

    printed = ""
    for command in blocks("sh"):
        program, *words = shlex.split(command)
        assert program == "./kvbench"
        printed += study.kvbench(*words).stdout

    # The tutorial's text explains these parts of the output.
    for shown in ("ratio 0.85", "vs streaming_llm", "p (Holm)", "[-", "evidence put back"):
        assert shown in TUTORIAL
        assert shown in printed
    # Four presses at four ratios and the uncompressed cell, with no answer computed twice.
    records = (study.folder / "results/needles/predictions.jsonl").read_text().splitlines()
    assert len(records) == 2 * (4 * 4 + 1)
    assert "keydiff" in (study.folder / "results/needles.svg").read_text()
