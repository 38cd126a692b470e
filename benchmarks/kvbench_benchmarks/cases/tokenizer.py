"""Compares token ids with those of tokenizers and sentencepiece, and times a megabyte."""

import json
import random
import re
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from kvbench_launcher.system import ROOT

from ..support.process import Finished
from ..support.program import DEFAULT_MODEL, Kvbench
from ..support.targets import judge
from ..support.tiny_models import declare_tiny, tiny_models

MEGABYTE = 10**6
# These are mixed with the random characters, so that even a small vocabulary shows a wrong split.
FRAGMENTS = (" ", "  ", "\n", "\r\n", "\t", "'s", "'LL", "the", "The", "IT", "19", "1905", ".", "e")
# ASCII, alphabets, marks, punctuation, the basic plane, and the planes that hold text.
RANGES = ((0, 0x80), (0x80, 0x1000), (0x300, 0x370), (0x2000, 0x2100), (0, 0x10000), (0, 0x40000))

Encode = Callable[[str], list[int]]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="of the random Unicode")
    parser.add_argument("--only", choices=["ids", "time"])
    declare_tiny(parser)


def _random_unicode(seed: int) -> str:
    draws = random.Random(seed)
    parts = (
        draws.choice(FRAGMENTS)
        if draws.random() < 0.4
        else chr(draws.randrange(*draws.choice(RANGES)))
        for _ in range(300_000)
    )
    return re.sub("[\ud800-\udfff]", "", "".join(parts))


def _every_character() -> str:
    """Returns every character of the first two planes, except ideographs, Hangul and private use.

    The marks around each one test its order in NFC, and the 's whether it counts as a letter.
    """
    characters = map(chr, [*range(0x3400), *range(0xA000, 0xAC00), *range(0xF900, 0x20000)])
    return "".join(f"\u0345{character}\u0334{character}'s" for character in characters)


def _one_word(prose: str) -> str:
    return re.sub("[^a-z]", "", prose)


def _peer(model: str) -> Encode:
    import sentencepiece
    from tokenizers import Tokenizer

    folder = Path(model)
    if not folder.is_dir():
        tokenizer = Tokenizer.from_pretrained(model)
    elif (folder / "tokenizer.json").is_file():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        encode: Encode = sentencepiece.SentencePieceProcessor(f"{folder}/tokenizer.model").encode
        return encode
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


def _tokenize(bundle: str, text: str) -> Finished:
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        return Kvbench.call("tokenize", "--model", bundle, "--file", file.name)


def _check_ids(model: str, bundle: str, texts: list[str]) -> bool:
    expected = list(map(_peer(model), texts))
    actual = [json.loads(_tokenize(bundle, text).output) for text in texts]
    equal = sum(own == peer for own, peer in zip(actual, expected, strict=True))
    figure = f"{equal} of {len(texts)} texts equal, {sum(map(len, expected)):,} tokens"
    return judge(f"{Path(model).name}, ids", figure, "all", equal == len(texts))


def _megabyte(text: str) -> str:
    data = text.encode()
    return (data * (MEGABYTE // len(data) + 1))[:MEGABYTE].decode(errors="ignore")


def _check_time(model: str, bundle: str, prose: str) -> bool:
    kinds = {"prose": prose, "one word": _one_word(prose), "blanks": " ", "marks": "\u0301\u0323"}
    start_up = _tokenize(bundle, "a").seconds
    seconds = {kind: _tokenize(bundle, _megabyte(text)).seconds for kind, text in kinds.items()}
    figure = ", ".join(f"{kind} {value:.2f} s" for kind, value in seconds.items())
    subject = f"{Path(model).name}, a megabyte, including a start of {start_up:.2f} s"
    return judge(subject, figure, "under 1 s", max(seconds.values()) < 1)


def run(options: Namespace) -> bool:
    books = [path.read_text("utf-8") for path in sorted(ROOT.glob("datasets/prose/*.txt"))]
    texts = [*books, _one_word(books[0]), _random_unicode(options.seed), _every_character()]
    bundles = {options.model or DEFAULT_MODEL: Kvbench.prepared(options).model}
    if not options.model:
        bundles |= {str(folder): f"{folder}.pt" for folder in tiny_models(options)}
    met = []
    for model, bundle in bundles.items():
        if options.only != "time":
            met.append(_check_ids(model, bundle, texts))
        if options.only != "ids":
            met.append(_check_time(model, bundle, "".join(books)))
    return all(met)
