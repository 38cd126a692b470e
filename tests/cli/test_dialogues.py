"""Dialogues, system turns and raw prompts, as a user meets them."""

from pathlib import Path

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
