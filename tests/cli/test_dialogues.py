"""Dialogues, system turns and raw prompts, as a user meets them."""

import json
from pathlib import Path

import pytest

FIRST_FORMAT = Path(__file__).parents[1] / "compatibility/0.1.0/model.pt"


def dialogue(study, seed):
    turns = [{"question": f" Which {word}?", "answer": "e"} for word in ("key", "door", "river")]
    return {"context": study.row(seed)["context"], "turns": turns}


def test_a_killed_dialogue_resumes_to_the_same_records(study):
    task = {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 150, "ignore_eos": True}
    study.write([dialogue(study, 0)], tasks=[task], history="own", recompress=True)
    with study.running(until_lines=3):
        pass
    assert len(study.whole_lines()) < 9
    study.run()
    resumed = study.whole_lines()
    study.run("--fresh")
    assert len(resumed) == 9
    assert sorted(resumed) == sorted(study.whole_lines())


def test_a_bundle_of_format_1_says_to_export_again(study):
    study.write([dialogue(study, 0)], model=str(FIRST_FORMAT))
    for words in ([], ["--set=history=none", "--set=system=Be brief."]):
        message = study.run(*words, status=2).stderr
        assert "sample rows-0" in message
        assert "export the model again" in message


def test_a_system_turn_is_framed_as_the_same_transcript_is_when_raw(study):
    framed = study.generate("A red door.\n", "--system=Be brief.", "--question=Which?")
    transcript = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nA red door.\n"
    question = "--question=Which?<|im_end|>\n<|im_start|>assistant\n"
    raw = study.generate(transcript, question, "--raw")
    for field in ("context_ids", "question_ids", "token_ids", "warnings"):
        assert raw[field] == framed[field]
    plain = study.generate(transcript, question, "--no-chat-template")
    assert "the prompt has two" in " ".join(plain["warnings"])


def test_shards_with_a_system_turn_can_be_merged_again(study):
    study.write([dialogue(study, seed) for seed in range(2)], system="Be brief.")
    for _ in range(2):
        study.run("--devices", "cpu,cpu")
        assert len(study.lines()) == 2 * 3 * 3


def test_recompress_refuses_a_press_that_drops_channels(study):
    study.write([dialogue(study, 0)], presses=["composed([knorm, think(0.5)])"], recompress=True)
    assert "presses[0]: composed(presses=[knorm,think" in study.run(status=2).stderr


def test_bench_and_explain_give_a_policy_the_entries_that_it_had_in_the_run(study):
    row = dialogue(study, 0)
    row["turns"][1]["question"] = " And which was under the old stone?" * 2
    study.write([row], presses=["h2o"], compression_ratios=[], byte_budgets=[0.6])
    study.run()
    first = next(x for x in study.lines() if x["press"] == "h2o" and x["turn"] == 0)
    study.kvbench("bench", "--config=study.json", "--repeats=1", "--warm-up=0")
    timed = json.loads((study.folder / "out/bench.json").read_text())["cells"][1]
    assert timed["cache_bytes"] == first["cache_bytes"]
    done = study.kvbench("explain", "out", "--sample=rows-0", "--cell=h2o@0.6bytes", "--json")
    assert json.loads(done.stdout)["warnings"] == []


def test_explain_shows_what_recompress_had_left_at_that_turn(study):
    row = dialogue(study, 0)
    row["turns"][2]["evidence"] = row["context"]
    study.write([row], presses=["streaming_llm"], recompress=True)
    study.run()
    last = next(x for x in study.lines() if x["press"] != "none" and x["turn"] == 2)
    words = ["out", "--sample=rows-0", "--cell=streaming_llm@0.5", "--turn=2", "--json"]
    kept = json.loads(study.kvbench("explain", *words).stdout)["evidence_kept"]
    assert sum(kept) / len(kept) == pytest.approx(last["metrics"]["evidence_kept"])


def test_recommend_judges_only_a_decode_policy_by_its_fullest_step(study):
    task = {"name": "jsonl", "path": "rows.jsonl", "max_new_tokens": 30, "ignore_eos": True}
    presses = ["knorm", "prefill_decoding(knorm, decoding(knorm, compression_interval=28))"]
    study.write([dialogue(study, 0)], tasks=[task], presses=presses, recompress=True)
    study.run()
    first = {x["press"].split("(")[0]: x for x in study.lines() if x["turn"] == 0}
    once, policy = first["knorm"], first["prefill_decoding"]
    assert once["metrics"]["bounded_bytes"] == once["cache_bytes"]
    assert policy["metrics"]["bounded_bytes"] > policy["final_cache_bytes"]
    cap = f"--max-bytes={policy['final_cache_bytes']}B"
    study.kvbench("recommend", "out", cap, "--press", policy["press"], status=1)
    study.kvbench("recommend", "out", f"--max-bytes={once['cache_bytes']}B", "--press=knorm")


def test_score_counts_a_dialogue_as_one_sample(study):
    study.write([dialogue(study, seed) for seed in range(2)])
    study.run()
    scores = json.loads(study.kvbench("score", "out", "--task=jsonl", "--json").stdout)
    assert scores["samples"] == {"rows": 2}


def test_protected_tokens_beyond_the_budget_are_reported_with_the_row(study):
    rows = [study.row(0, system="Hi."), study.row(1, system="Be brief. " * 30)]
    study.write(rows, presses=["protect(knorm)"], compression_ratios=[], token_budgets=[40])
    message = study.run(status=3).stderr
    assert "protected tokens leave nothing of the budget of 40, as in sample rows-1" in message
