"""What a run takes for the prompt and for the answer, on models that follow a script."""

import json

import pytest
import scripted_model

OPENS_TRACE = "{{ bos_token }}[INST] {{ messages[0].content }} [/INST]{{ '<think>\\n' }}"
INSTRUCT = "{{ bos_token }}[INST] {{ messages[0].content }} [/INST]"
ROW = {"context": "The atlas is on shelf 12.", "question": " Which shelf?", "answer": "12"}


@pytest.fixture(scope="module")
def models(make_study):
    """Exporting takes seconds, so each model is made once."""
    study = make_study()
    specs = {
        "thinker": (
            ["Let me see 12.", "\n\n", "Yes.", "</think>", "\n\n\n", "12", "<|end|>"],
            OPENS_TRACE,
        ),
        "newline": (["\n", " Flo waits.", "<|end|>"], INSTRUCT),
    }
    for name, (says, template) in specs.items():
        scripted_model.make({"says": says, "chat_template": template}, study.folder / name)
        study.kvbench("export", name, "--output", f"{name}.pt")
    return {name: str(study.folder / f"{name}.pt") for name in specs}


def answer(study, model, rows, task=None, **keys):
    """The first line of a run without presses, and what the run printed to standard error."""
    task = task or {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 7}
    study.write(rows, model=model, tasks=[task], presses=[], **keys)
    done = study.run("--fresh")
    return study.lines()[0], done.stderr


def test_a_stop_text_counts_only_after_the_trace(study, models):
    line, _ = answer(study, models["thinker"], [ROW | {"stop": "\n\n"}], thinking=True)
    assert line["prediction"] == "Let me see 12.\n\nYes.</think>\n\n\n12"
    assert (line["score"], line["finish_reason"]) == (100, "eos")
    line, _ = answer(study, models["thinker"], [ROW | {"stop": "2"}], thinking=True)
    assert (line["prediction"][-4:], line["finish_reason"]) == ("\n\n\n1", "stop")


def test_a_trace_that_the_template_opened_and_that_never_closes_is_no_answer(study, models):
    task = {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 2}
    line, stderr = answer(study, models["thinker"], [ROW], task)
    assert (line["prediction"], line["score"]) == ("<think>Let me see 12.\n\n", 0)
    assert "never closes" in stderr and "thinking cannot be turned off" in stderr
    assert (
        json.loads(study.kvbench("score", "out", "--task", "jsonl", "--json").stdout)["score"] == 0
    )


def test_the_trace_is_closed_before_an_answer_prefix(study, models):
    prompts = []
    for prefix in ("It is", "\n</think>\n\nIt is"):
        line, stderr = answer(study, models["thinker"], [ROW | {"answer_prefix": prefix}])
        prompts.append(line["prompt_hash"])
        assert "thinking" not in stderr
    assert prompts[0] == prompts[1]


def test_closing_the_trace_counts_towards_a_generated_length(study, models):
    """The prompt fills the model's 2,048 positions, which leaves no room for a token more."""
    task = {"name": "needle", "context_lengths": 2048, "depths": 50, "max_new_tokens": 2}
    line, _ = answer(study, models["thinker"], [], task, protocol="whole_prompt")
    assert 2000 < line["context_tokens"] <= 2048 - 2


def test_samsum_does_not_start_with_a_newline(study, models):
    row = {"context": "A: Hi.", "input": "Summary:", "answers": ["Flo waits."], "dataset": "samsum"}
    line, _ = answer(study, models["newline"], [row], {"name": "longbench", "source": "rows.jsonl"})
    # The other tokens tie, so the first is the start token, and then comes the script.
    assert (line["new_tokens"], line["score"]) == (1 + 3, pytest.approx(100))
    line, stderr = answer(study, models["newline"], [ROW | {"stop": "\n"}])
    assert (line["new_tokens"], line["prediction"]) == (1, "")
    assert "the answer is empty" in stderr


def test_rows_that_hold_the_template_are_framed_once(study, models):
    turn = "A special magic number is hidden.\nIt is 58.\nWhat is the special magic number?"
    prefix = " The special magic number is"
    task = {
        "name": "ruler",
        "source": "rows.jsonl",
        "subtasks": "niah_single_1",
        "context_lengths": 1024,
    }

    def run(text):
        return answer(
            study,
            models["newline"],
            [{"input": text, "outputs": ["58"]}],
            task,
            protocol="whole_prompt",
        )

    text = f"[INST] {turn} [/INST]{prefix}"
    for start in ("", "<s>"):
        line, stderr = run(start + text)
        # The model has a token for each byte, and one for its start.
        assert line["context_tokens"] == 1 + len(text)
        assert "template" not in stderr
    assert "holds a chat template already" in run(f"<|im_start|>user\n{turn}<|im_end|>{prefix}")[1]


def test_an_empty_context_is_answered_and_unused_columns_are_named_once(study):
    rows = [ROW | {"context": "", "remark": "Be brief."}] * 2
    study.write(rows)
    done = study.run()
    assert [line["status"] for line in study.lines()] == ["ok"] * 6
    assert len({line["context_id"] for line in study.lines()}) == 2
    assert done.stderr.count('nothing reads the column "remark"') == 1
