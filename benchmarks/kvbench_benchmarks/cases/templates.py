"""Compares each turn's ids and logits with transformers', for published chat templates."""

import json
import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from kvbench_launcher.system import ROOT

from ..support.process import ProgramError
from ..support.program import Json, Kvbench, rows_task
from ..support.targets import judge

TOLERANCE = 1e-4
SYSTEM = "Answer in few words."
CONTEXT = "The keeper counts 42 ships. The door is red.\n"
TURNS = [("Who counts? ", "The keeper"), (" How many?\n", "42"), ("What is red?", "The door")]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="of model folders; see benchmarks/README.md")
    parser.add_argument("--only", default="*", metavar="GLOB", help="of the models' names")
    parser.add_argument("--protocol", default="question_hidden")
    parser.add_argument("--thinking", action="store_true")
    parser.add_argument("--no-system", action="store_true", help="leaves the system turn out")


def _write_tokenizer(source: Path, folder: Path) -> Any:
    """Gives the published pipeline a small vocabulary, which is trained on the bundled prose."""
    from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers
    from transformers import TokenizersBackend

    pipeline = json.loads((source / "tokenizer_pipeline.json").read_text())
    config = json.loads((source / "tokenizer_config.json").read_text())
    is_byte_level = pipeline["decoder"]["type"] == "ByteLevel"
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = (
        pre_tokenizers.ByteLevel if is_byte_level else pre_tokenizers.Metaspace
    )()
    fallback = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if is_byte_level else [],
        special_tokens=[] if is_byte_level else fallback,
        show_progress=False,
    )
    prose = (ROOT / "datasets/prose/thoreau_walden.txt").read_text("utf-8")[:60_000]
    trained.train_from_iterator([prose], trainer)
    pieces = json.loads(trained.to_str())["model"]
    document = {key: pipeline[key] for key in ("normalizer", "pre_tokenizer", "decoder")}
    document["model"] = pipeline["model"] | {key: pieces[key] for key in ("vocab", "merges")}
    tokenizer = Tokenizer.from_str(json.dumps(document))
    added = pipeline["added_tokens"] or config["added_tokens_decoder"].values()
    tokenizer.add_tokens(
        [AddedToken(**{key: token[key] for key in token if key != "id"}) for token in added]
    )
    ends = {role: config.get(role) for role in ("bos_token", "eos_token")}
    wrapper = TokenizersBackend(
        tokenizer_object=tokenizer,
        chat_template=config.get("chat_template"),
        **{role: end["content"] if isinstance(end, dict) else end for role, end in ends.items()},
    )
    wrapper.save_pretrained(folder)
    for template in source.glob("chat_template.jinja"):
        shutil.copyfile(template, folder / template.name)
    return TokenizersBackend.from_pretrained(folder)


def _write_model(tokenizer: Any, folder: Path) -> Any:
    import torch
    import transformers

    sys.path.append(str(ROOT / "apps/export"))
    from kvbench_export.bundle import export
    from kvbench_export.folder import Source

    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    model.save_pretrained(folder)
    export(Source(folder, folder.name), folder / "model.pt")
    return model


def _own_turns(folder: Path, system: str | None, history: str, options: Namespace) -> list[Json]:
    """Returns each turn of the uncompressed model, and puts the context before the first."""
    kvbench = Kvbench(str(folder / "model.pt"), threads=1)
    turns = [{"question": question, "answer": answer} for question, answer in TURNS]
    task = rows_task([{"context": CONTEXT, "turns": turns}], folder / "rows.jsonl")
    config = {
        "tasks": [task | {"max_new_tokens": 4, "ignore_eos": False}],
        "presses": "knorm",
        "compression_ratios": 0.5,
        "system": system,
        "history": history,
        "protocol": options.protocol,
        "thinking": options.thinking,
    }
    kvbench.run_study(config, folder / history, progress=False)
    which = "--sample=rows-0", "--cell=knorm@0.5", f"--turn={len(TURNS) - 1}"
    explained = json.loads(kvbench.call("explain", folder / history, *which, "--json").output)
    own: list[Json] = explained["turns"]
    own[0]["question_ids"][:0] = explained["context_ids"]
    return own


def _render(tokenizer: Any, last: int, system: str | None, thinking: bool) -> str:
    messages = [{"role": "system", "content": system}] if system else []
    for turn, (question, answer) in enumerate(TURNS[: last + 1]):
        messages.append({"role": "user", "content": CONTEXT * (turn == 0) + question})
        messages.append({"role": "assistant", "content": answer})
    rendered: str = tokenizer.apply_chat_template(
        messages[:-1],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=thinking,
        date_string="26 Jul 2024",
    )
    return rendered


def _expected_ids(
    tokenizer: Any, system: str | None, answers: list[list[int]] | None, thinking: bool
) -> tuple[list[list[int]], bool]:
    """Returns the ids before each answer, and whether the template rewrites earlier turns."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    texts = [_render(tokenizer, turn, system, thinking) for turn in range(len(TURNS))]
    rewrites = not texts[1].startswith(texts[0])
    if answers is None and not rewrites:
        return list(map(encode, texts)), rewrites
    expected = [encode(texts[0])]
    for turn, (_, reply) in enumerate(TURNS[:-1]):
        text = _render(tokenizer, turn + 1, None, thinking)
        through_reply = text[: text.rindex(reply) + len(reply)]
        if answers is None:
            answer = encode("\n</think>\n\n" * texts[0].endswith("<think>\n") + reply)
        else:
            answer = [token for token in answers[turn] if token != tokenizer.eos_token_id]
        expected.append(expected[-1] + answer + encode(text)[len(encode(through_reply)) :])
    return expected, rewrites


def _takes_system(tokenizer: Any) -> bool:
    from jinja2 import TemplateError

    try:
        return SYSTEM in _render(tokenizer, 0, SYSTEM, thinking=False)
    except TemplateError:
        return False


def _check(name: str, tokenizer: Any, folder: Path, options: Namespace) -> bool:
    import torch

    model = _write_model(tokenizer, folder)
    system, notes, met = None if options.no_system else SYSTEM, "", True
    if system and not _takes_system(tokenizer):
        try:
            _own_turns(folder, system, "gold", options)
            met = False
        except ProgramError as error:
            met = "there is a system turn, but" in str(error)
        system, notes = None, f"; a system turn is {'' if met else 'NOT '}refused"
    equal, errors = 0, []
    for history in ("gold", "own"):
        turns = _own_turns(folder, system, history, options)
        answers = [turn["token_ids"] for turn in turns] if history == "own" else None
        expected, rewrites = _expected_ids(tokenizer, system, answers, options.thinking)
        ids: list[int] = []
        for turn, wanted in zip(turns, expected, strict=True):
            ids += turn["question_ids"]
            equal += ids == wanted
            logits = model(torch.tensor([wanted])).logits[0, -1]
            errors += [abs(logit - logits[token].item()) for token, logit in turn["first_logits"]]
            if answers:
                ids += [token for token in turn["token_ids"] if token != tokenizer.eos_token_id]
    notes += "; earlier turns stay, which the template rewrites" * rewrites
    figure = f"{equal} of {2 * len(TURNS)} turns equal, logits within {max(errors):.0e}{notes}"
    met = met and equal == 2 * len(TURNS) and max(errors) <= TOLERANCE
    return judge(name, figure, f"all, {TOLERANCE:.0e}", met)


def run(options: Namespace) -> bool:
    import transformers

    transformers.logging.disable_progress_bar()
    met = []
    for pipeline in sorted(options.folder.glob(f"{options.only}/tokenizer_pipeline.json")):
        name = pipeline.parent.name
        with tempfile.TemporaryDirectory() as scratch:
            try:
                tokenizer = _write_tokenizer(pipeline.parent, Path(scratch))
            except json.JSONDecodeError:
                print(f"{name}: skipped, since a file of its tokenizer is not JSON")
                continue
            if tokenizer.chat_template:
                met.append(_check(name, tokenizer, Path(scratch), options))
    return judge("templates", f"{sum(met)} of {len(met)} agree", "all", bool(met) and all(met))
