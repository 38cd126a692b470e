"""What a method in Python can do, held to the built-in presses. `run` works in this process."""

import re
import shutil
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NORM = "def score(keys):\n    return -keys.norm(dim=-1)\n"
BUDGETS = {"compression_ratios": [0.3, 0.8], "token_budgets": [40, 400]}


def write(study, **scripts):
    for name, text in scripts.items():
        (study.folder / f"{name}.py").write_text(text)


def outcomes(records, *more):
    assert records and all(record["status"] == "ok" for record in records), records
    return [[record[field] for field in ("kept_hash", "prediction", *more)] for record in records]


def cell_id(run, press):
    return run(press)[0][0]["cell_id"]


@pytest.mark.parametrize("share", [True, False])
def test_the_examples_keep_what_h2o_and_adakv_keep(study, run, share):
    for name in ("h2o.py", "adakv.py"):
        assert len((EXAMPLES / name).read_text().splitlines()) <= 25
        shutil.copy(EXAMPLES / name, study.folder)
    pairs = {
        "script(h2o.py)": "h2o",
        "script(h2o.py, recent_share=0.1)": "h2o(recent_share=0.1)",
        "quantize(script(h2o.py), bits=8)": "quantize(h2o, bits=8)",
        "script(adakv.py, snapkv(window_size=8))": "adakv(snapkv(window_size=8))",
        "script(adakv.py, press=keydiff, alpha_safeguard=0.7)": "adakv(keydiff, 0.7)",
        "composed([knorm, script(adakv.py, keydiff)])": "composed([knorm, adakv(keydiff)])",
    }
    records = run(*pairs, *pairs.values(), rows=2, engine={"share": share}, **BUDGETS)
    for call, ours, theirs in zip(pairs, records, records[len(pairs) :], strict=False):
        assert outcomes(ours) == outcomes(theirs), call


def test_a_script_that_wraps_a_press_is_found_again_from_its_results(study, run):
    shutil.copy(EXAMPLES / "adakv.py", study.folder)
    ((record,),) = run("script(adakv.py, knorm)")
    assert re.fullmatch(r"script\(path=adakv.py#\w{8},press=knorm\)@0.5", record["cell_id"])
    study.kvbench("explain", "out", "--sample", "rows-0", "--cell", record["cell_id"])


def test_a_scorer_is_called_once_for_each_layer_unless_it_takes_the_budget(run, capsys):
    def plain(keys, layer):
        print("plain", layer)
        return -keys.norm(dim=-1)

    def sinks(keys, budget, ratio):
        print("sinks", budget, ratio)
        return torch.arange(keys.size(1)).where(torch.arange(keys.size(1)) >= 4, 1e6)

    ratios = [0.2, 0.4, 0.6, 0.8]
    nested = {"name": "adakv", "press": plain}
    records = run(plain, nested, sinks, "streaming_llm", compression_ratios=ratios)
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in printed if "plain" in line] == [f"plain {i}" for i in range(4)]
    tokens = records[0][0]["context_tokens"]
    expected = [f"sinks {int(tokens * (1 - ratio))} {ratio}" for ratio in ratios]
    assert [line for line in printed if "sinks" in line] == expected * 4
    assert outcomes(records[2]) == outcomes(records[3])


def test_a_selection_over_all_layers(run):
    class Best:
        def score(self, keys, layer):
            return -keys.norm(dim=-1)

        def select_layers(self, scores, budget):
            counts = torch.tensor([budget - 9, budget - 3, budget + 3, budget + 9])
            return scores.argsort(descending=True, stable=True).argsort() < counts[:, None, None]

    def select(scores, budget, layer):
        return scores.argsort(descending=True, stable=True)[:, : budget + 6 * layer - 9]

    together, apart = run(Best, {"name": select, "press": "knorm"})
    assert outcomes(together) == outcomes(apart)
    kept = [share * together[0]["context_tokens"] for share in together[0]["metrics"]["kept_share"]]
    assert [round(count - kept[0]) for count in kept[::2]] == [0, 6, 12, 18]


def test_a_selection_that_takes_no_budget_is_one_cell(run):
    def select(positions):
        return positions % 4 == 0

    ((record,),) = run(select, **BUDGETS)
    assert record["compression_ratio"] is None
    assert record["measured_ratio"] == pytest.approx(0.75, abs=0.01)


def test_state_follows_its_entry_through_evictions_in_uneven_heads(run):
    class Marks:
        def initial_state(self, positions):
            return positions + 1

        def evict(self, state, positions, query_positions, keys, queries, hidden):
            new = positions >= query_positions[0]
            assert (
                keys.shape[:2] == positions.shape and queries.size(2) == len(hidden) == new[0].sum()
            )
            assert (positions.diff() > 0).all() and state.equal((positions + 1.0) * ~new)
            kept = torch.ones_like(new)
            kept[:, torch.randint(kept.size(1), [2])] = False
            return kept, positions + 1

    plain, uneven = run(Marks, {"name": Marks, "press": "adakv(keydiff)"})
    for (record,) in (plain, uneven):
        assert record["status"] == "ok", record["error"]
        assert record["final_cache_bytes"] < record["peak_cache_bytes"]


def test_an_edit_equals_think_and_leaves_other_cells_alone(run):
    def edit(keys, values, queries, kept):
        assert kept.all()
        sizes = queries[:, :, -32:].square().mean((1, 2)) * keys.square().mean(1)
        least = sizes.topk(8, largest=False).indices[:, None].expand(-1, keys.size(1), -1)
        return keys.scatter_(2, least, 0), values

    def wipes(keys, values, queries, hidden, column_sums):
        for tensor in (keys, values, queries, hidden, column_sums):
            tensor.zero_()
        torch.set_default_dtype(torch.float64)
        return keys[..., 0]

    (alone,) = run("h2o", rows=3, output="alone")
    _, ours, think, full, beside = run(
        wipes, {"name": edit, "press": "none"}, "think(0.5)", "none", "h2o", rows=3
    )
    assert outcomes(ours) == outcomes(think) != outcomes(full)
    assert outcomes(beside) == outcomes(alone)
    assert torch.get_default_dtype() == torch.float32


def test_a_wrapper_refuses_a_script_of_which_it_would_use_only_the_scores(study, run):
    select = "def select(scores, budget):\n    return (-scores).argsort(stable=True)[:, :budget]\n"
    write(study, both=NORM + select)
    ours, theirs = run("script(both.py)", "knorm")
    assert outcomes(ours) == outcomes(theirs)
    with pytest.raises(ValueError, match="must be a press that gives scores"):
        run("adakv(script(both.py))")


def test_the_id_holds_the_users_modules_and_the_files_read_while_loading(study, run):
    (study.folder / "lib").mkdir()
    (study.folder / "package").mkdir()
    files = {
        "mine.py": "import sys, numpy, helper\nsys.path.append('lib')\nimport far\n"
        "TABLE = numpy.loadtxt('table.txt')\n"
        "def score(keys):\n    from package import late\n"
        "    return keys.numpy().sum(-1) * helper.A * far.A * late.A * TABLE\n",
        "helper.py": "A = 1\n",
        "lib/far.py": "A = 1\n",
        "package/late.py": "from .inner import A\n",
        "package/inner.py": "A = 1\n",
        "table.txt": "1\n",
    }
    for name, text in files.items():
        (study.folder / name).write_text(text)
    ((last,),) = run("script(mine.py)")
    write(study, unrelated="A = 2\n")
    assert cell_id(run, "script(mine.py)") == last["cell_id"]
    for name in ("helper.py", "lib/far.py", "package/inner.py", "table.txt"):
        (study.folder / name).write_text(files[name].replace("1", "-1"))
        ((record,),) = run("script(mine.py)")
        assert record["cell_id"] != last["cell_id"] and record["kept_hash"] != last["kept_hash"]
        last = record


def test_two_scripts_each_get_their_own_module_of_one_name(study, run):
    for folder, sign in (("a", 1), ("b", -1)):
        (study.folder / folder).mkdir()
        (study.folder / folder / "utils.py").write_text(f"SIGN = {sign}\n")
        text = "def score(keys):\n    import utils\n    return utils.SIGN * keys.norm(dim=-1)\n"
        (study.folder / folder / "mine.py").write_text(text)
    first, second, knorm = run("script(a/mine.py)", "script(b/mine.py)", "knorm")
    assert outcomes(first) != outcomes(second) == outcomes(knorm)


def test_a_file_is_read_while_scoring_only_if_a_parameter_names_it(study, run):
    reads = "def score(keys{}):\n    return keys.sum(-1) * float(open({}).read())\n"
    write(study, named="from pathlib import Path\n" + reads.format(", table: Path", "table"))
    write(study, hidden=reads.format("", "'sign'"))
    (study.folder / "sign").write_text("1")
    with pytest.warns(RuntimeWarning, match="1 of the answers failed"):
        (named,), (hidden,) = run("script(named.py, table=sign)", "script(hidden.py)")
    assert named["status"] == "ok" and re.search(r"table=sign#\w{8}", named["cell_id"])
    assert "hidden.py:2: cannot read sign" in hidden["error"]


def test_a_class_takes_its_parameters_in_its_constructor(study, run):
    text = """
from __future__ import annotations
from dataclasses import dataclass
from typing import Literal

@dataclass
class Channels:
    which: tuple[int, ...] = (0,)
    way: Literal["sum", "amax"] = "sum"
    limit: float | None = None

    def score(self, keys):
        return getattr(keys[..., list(self.which)], self.way)(-1).clamp(-99, self.limit)

def written_out(keys):
    return keys[..., 1:3].amax(-1).clamp_max(0.25)
"""
    write(study, mine=text)
    call = "script(mine.py, which=[1,2], way=amax, limit=0.25)"
    ours, theirs, default = run(call, "script(mine.py, entry=written_out)", "script(mine.py)")
    assert outcomes(ours) == outcomes(theirs) != outcomes(default)
    for arguments, message in {
        "way=mean": "must be one of sum, amax",
        "limt=1": 'did you mean "limit"',
        "entry=Chanels": 'did you mean "Channels"',
    }.items():
        with pytest.raises(ValueError, match=message):
            run(f"script(mine.py, {arguments})")


# Each equals knorm, and ran when scripts were compiled as TorchScript.
FROM_TORCHSCRIPT = {
    "free": "def score(keys: Tensor) -> Tensor:\n    sizes: List[int] = [-1]\n"
    "    return -F.relu(torch.linalg.vector_norm(keys, 2, sizes)) * math.pi\n",
    "operators": "def score(keys):\n    zero = torch.gelu(keys[0, 0, 0]) * 0\n"
    "    return -math.sqrt(F.sum(keys * keys, -1)) * torch.sqrt(4.0) + zero\n",
    "helper": "def select(x):\n    return -x\n"
    "def score(keys):\n    return select(keys.norm(dim=-1))\n",
    "names": "def score(keys, budget: int = -1, entry: int = 1, module: int = 1):\n"
    "    return keys.norm(dim=-1) * budget * entry * module\n",
    "layer": "def score(keys, layer):\n    return -keys.norm(dim=-1) * (layer.float() * 0 + 1)\n",
    "infinite": "def score(keys, top: float = math.inf):\n"
    "    return -keys.norm(dim=-1).clamp_max(top)\n",
}


def test_what_torchscript_allowed_still_works(study, run):
    write(study, **FROM_TORCHSCRIPT)
    calls = [f"script({name}.py)" for name in FROM_TORCHSCRIPT] + ["script(names.py, entry=2)"]
    knorm, *records = run("knorm", *calls)
    for call, record in zip(calls, records, strict=True):
        assert outcomes(record) == outcomes(knorm), call


NOT_LOADED = {
    "syntax": ("a = 1\nb = a +* 2\n", "mine.py:2: invalid syntax"),
    "import": ("\nimport absent\n" + NORM, "mine.py:2: No module named 'absent'"),
    "exit": ("import sys\nsys.exit(0)\n", "mine.py:2: 0 (SystemExit)"),
    "empty": ("", "there is no function score"),
    "two": ("def one(keys): ...\ndef other(keys): ...\n", "name one, as in entry=one: one, other"),
    "input": (
        "\ndef score(key): ...\n",
        'mine.py:2: score has no input "key"; did you mean "keys"',
    ),
    "part": ("def evict(column_sums): ...\n", 'evict has no input "column_sums"'),
    "reserved": ("def score(keys, label: int = 1): ...\n", "cannot be called label"),
    "budget": ("def select(keys, budget=4): ...\n", "budget is the cell's"),
    "defaults": ("def score(a=1): ...\ndef select(a=2): ...\n", "mine.py:2: a has another type"),
    "state": (NORM + "def initial_state(keys): ...\n", "no function evict names the input state"),
    "no scores": ("def select(scores): ...\n", "press is required"),
    "only edits": ("def edit(keys): ...\n", "press is required"),
    "constructor": ("class A:\n  def __init__(s): 1 / 0\n  def score(s): ...\n", "mine.py:2: div"),
}


@pytest.mark.parametrize("name", NOT_LOADED)
def test_a_script_that_cannot_be_loaded_is_bad_input(study, run, name):
    text, message = NOT_LOADED[name]
    write(study, mine=text)
    with pytest.raises(ValueError, match=re.escape(message)):
        run("knorm", "script(mine.py)")
    assert not study.record.exists()


WRONG_RESULTS = {
    "select(keys): return keys.sum(-1)": "a bool mask or int64 indices, not torch.float32",
    "select(keys): return keys.sum(1) > 0": "has shape [2, 16], and must be [heads, tokens]",
    "select(positions): return positions < 0": "a head keeps no entry",
    "select(positions): return positions + 1": "an index lies outside",
    "select(positions): return positions % 2": "an index occurs twice",
    "evict(state): return state == 0": "must end with `return kept, state`",
    "evict(state, keys): return None, keys": "the state must keep the shape",
    "edit(keys, values): return keys, values[..., :2]": "must keep their shapes",
    "edit(keys, values): return keys.log(), values": "there is a NaN in the keys",
}


@pytest.mark.parametrize("share", [True, False])
def test_a_wrong_result_fails_its_own_cell_with_file_and_line(study, run, share):
    write(study, **{f"s{i}": f"{NORM}def {text}\n" for i, text in enumerate(WRONG_RESULTS)})
    with pytest.warns(RuntimeWarning, match=f"{len(WRONG_RESULTS)} of the answers failed"):
        *records, knorm = run(
            *(f"script(s{i}.py)" for i in range(len(WRONG_RESULTS))),
            "knorm",
            engine={"share": share},
        )
    assert outcomes(knorm)
    for index, ((record,), cause) in enumerate(zip(records, WRONG_RESULTS.values(), strict=True)):
        assert record["error"].startswith(f"s{index}.py:3: ") and cause in record["error"]


REUSES = """
class Reuses:
    def select(self, keys, layer, budget):
        if layer == 0:
            self.first = keys.sum(-1).topk(budget).indices
        return self.first
"""
COUNTS = """
class Counts:
    steps = 0
    def evict(self, keys, budget):
        self.steps += 1
        return keys.sum(-1).topk(budget).indices if self.steps % 3 == 0 else None
"""
HANDS_OVER = """
class HandsOver:
    sign = None
    def score(self, keys):
        self.sign = self.sign or -1
        self.norms = keys.norm(dim=-1)
        return self.norms
    def select(self, scores, budget):
        self.count = budget
        return (self.sign * self.norms).argsort(descending=True, stable=True)[:, : self.count]
"""


def test_an_attribute_cannot_carry_a_value_to_another_budget_or_sequence(study, run):
    listed = COUNTS.replace("steps = 0", "steps = [0]").replace("self.steps", "self.steps[0]")
    write(study, reuses=REUSES, counts=COUNTS, listed=listed, hands=HANDS_OVER)
    presses = [f"script({name}.py)" for name in ("reuses", "counts", "listed", "hands")]
    with pytest.warns(RuntimeWarning):
        reuses, counts, in_list, hands, knorm = run(
            *presses, "knorm", rows=2, compression_ratios=[0.3, 0.6]
        )
    assert all(".py:5: evict reads self.steps" in x["error"] for x in counts + in_list)
    assert outcomes(hands) == outcomes(knorm)
    for ratio in (0.3, 0.6):
        (alone,) = run(presses[0], rows=2, compression_ratios=[ratio], output=f"at{ratio}")
        kept = {x["sample_id"]: outcomes([x])[0][0] for x in alone}
        for record in (x for x in reuses if x["compression_ratio"] == ratio):
            is_refused = "reuses.py:6: select reads self.first" in (record.get("error") or "")
            assert is_refused or record["kept_hash"] == kept[record["sample_id"]]


SETTINGS = {
    "torch.set_autocast_enabled('cpu', True)": "torch.is_autocast_enabled('cpu')",
    "torch.set_default_device('meta')": "torch.ones(1).is_meta",
    "torch.set_grad_enabled(True)": "torch.is_grad_enabled()",
    "torch.use_deterministic_algorithms(True)": "torch.are_deterministic_algorithms_enabled()",
    "torch.set_flush_denormal(True)": "torch.tensor(1e-37) / 1000 == 0",
    "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'": (
        "torch.get_float32_matmul_precision() != 'highest'"
    ),
    "os.chdir('..')": "not os.path.exists('study.json')",
}


def test_a_script_changes_no_setting_for_other_cells(study, run):
    changes = "".join(f"    {line}\n" for line in SETTINGS)
    checks = "".join(f"    assert not ({line})\n" for line in SETTINGS.values())
    write(study, mine=f"import os\ndef score(keys):\n{checks}{changes}    return keys[..., 0]\n")
    (alone,) = run("snapkv(window_size=8)", rows=2, output="alone")
    with torch.autocast("cpu"):
        mine, beside = run("script(mine.py)", "snapkv(window_size=8)", rows=2)
        assert torch.is_autocast_enabled("cpu")
    assert outcomes(mine) and outcomes(beside) == outcomes(alone)


def test_the_id_holds_code_that_is_run_by_a_computed_name(study, run):
    write(
        study,
        top="import runpy\nA = runpy.run_path('variant.py')['A']\n"
        "def score(keys): return A * keys.sum(-1)\n",
        made="class Made:\n    def __init__(self): self.a = __import__('vari' + 'ant').A\n"
        "    def score(self, keys): return self.a * keys.sum(-1)\n",
        late="def score(keys): return __import__('vari' + 'ant').A * keys.sum(-1)\n",
        variant="A = 1\n",
    )
    presses = "script(top.py)", "script(made.py)"
    first = run(*presses)
    assert run(*presses) == first
    write(study, variant="A = -1\n")
    for (old,), (new,) in zip(first, run(*presses), strict=True):
        assert old["cell_id"] != new["cell_id"] and old["kept_hash"] != new["kept_hash"]
    with pytest.warns(RuntimeWarning):
        ((record,),) = run("script(late.py)")
    assert "cannot read variant.py" in record["error"]


def test_a_script_can_use_autograd(study, run):
    def score(keys):
        with torch.inference_mode(False):
            keys = keys.clone().requires_grad_()
            (keys**2).sum().backward()
        return -keys.grad.norm(dim=-1)

    ours, knorm = run(score, "knorm")
    assert outcomes(ours) == outcomes(knorm)
