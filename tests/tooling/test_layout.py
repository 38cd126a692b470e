"""The rules of docs/architecture.md that no compiler checks."""

import re
from collections import Counter

from kvbench_launcher.system import ROOT

LIB = ROOT / "lib"


def test_no_folder_of_the_library_holds_more_than_30_units():
    units = {file.with_suffix("") for file in LIB.rglob("*") if file.is_file()}
    sizes = Counter(unit.parent.relative_to(LIB).as_posix() for unit in units)
    assert sizes["presses/scorers"] > 10
    assert {folder: size for folder, size in sizes.items() if size > 30} == {}


def test_no_file_of_the_engine_names_a_press():
    headings = re.findall(r"^#+ `?(\w+)`?$", (ROOT / "docs/press-reference.md").read_text(), re.M)
    # These presses are named by ordinary words.
    names = set(headings) - {"block", "cap", "chunk", "decoding", "none", "quantize", "random"}
    names -= {"chunked"}
    assert {"h2o", "think", "kvzip", "finch"} <= names
    for file in filter(lambda path: path.is_file(), (LIB / "engine").rglob("*")):
        text = file.read_text()
        assert names.isdisjoint(re.findall(r"\w+", text)), file
        assert set(headings).isdisjoint(re.findall(r'"(\w+)"', text)), file
