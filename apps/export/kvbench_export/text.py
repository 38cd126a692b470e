"""A model's tokenizer, with its probes and its chat framing."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import TokenizersBackend

from .errors import ModelError, blame
from .folder import read_json
from .framing import chat_framing, text_after_answer

_PROBE_TEXTS = (
    "The keeper's log: it's 1,024 steps up, and they'LL count 31415926 waves.",
    "  two  blanks\tand a tab \n\n\n  7 lines\r\nend ",
    "def area(r):\n    return 3.14 * r**2  # m\u00b2",
    "Caf\u00e9 cafe\u0301 \u6771\u4eac\u3002 \u041c\u0438\u0440 \u0663\u0664 \U0001f9ed\u00a0x",
)
# Appended to a sentencepiece model, this protobuf field turns add_dummy_prefix off.
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"


@dataclass(frozen=True)
class Text:
    files: dict[str, bytes]  # what a bundle stores of the tokenizer
    encode: Callable[[str], list[int]]
    wrapper: Any  # transformers' tokenizer, which knows the special tokens and the chat template

    def probes(self) -> list[dict[str, Any]]:
        framed = [f"{frame['head']} A b{frame['tail']}C" for frame in self.framings().values()]
        return [{"text": text, "ids": self.encode(text)} for text in (*_PROBE_TEXTS, *framed)]

    def framings(self) -> dict[str, dict[str, Any]]:
        framings = {"plain": {"head": self.wrapper.bos_token or "", "tail": "\n", "trims": False}}
        if self.wrapper.chat_template:
            framings["chat"] = chat_framing(self.wrapper, thinking=False)
            framings["thinking"] = chat_framing(self.wrapper, thinking=True)
        return framings

    def turn_end_ids(self) -> list[int]:
        """The tokenizer's end token, and the special token that follows an answer in a chat."""
        ends = [self.wrapper.eos_token_id]
        special = {
            index: token.content
            for index, token in self.wrapper.added_tokens_decoder.items()
            if token.special
        }
        after_answer = text_after_answer(self.wrapper).lstrip()
        ends += [index for index, text in special.items() if after_answer.startswith(text)]
        return [index for index in dict.fromkeys(ends) if index is not None]


def load_text(folder: Path) -> Text:
    if (folder / "tokenizer.json").is_file():
        with blame("cannot read tokenizer.json or its config"):
            return _load_tokenizer_json(folder)
    if (folder / "tokenizer.model").is_file():
        with blame("cannot read tokenizer.model or its config"):
            return _load_sentencepiece(folder)
    raise ModelError("it has neither tokenizer.json nor tokenizer.model")


def _load_tokenizer_json(folder: Path) -> Text:
    # AutoTokenizer may pick a class that swaps the published pipeline for one of its own.
    wrapper = TokenizersBackend.from_pretrained(folder)
    backend = wrapper.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()

    def encode(text: str) -> list[int]:
        return list(backend.encode(text, add_special_tokens=False).ids)

    return Text({"tokenizer.json": backend.to_str().encode()}, encode, wrapper)


def _load_sentencepiece(folder: Path) -> Text:
    # The import is here because only folders with a tokenizer.model need the package.
    from sentencepiece import SentencePieceProcessor
    from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

    path = folder / "tokenizer.model"
    config_path = folder / "tokenizer_config.json"
    config = read_json(config_path) if config_path.is_file() else {}
    # With `legacy`, the wrapper needs no protobuf. It never encodes text here, so nothing changes.
    wrapper = SentencePieceBackend.from_pretrained(folder, vocab_file=str(path), legacy=True)
    model = path.read_bytes()
    if config.get("add_prefix_space") is False:
        model += _NO_DUMMY_PREFIX
    first = SentencePieceProcessor(model_proto=model)
    legacy = bool(config.get("legacy"))
    later = first if legacy else SentencePieceProcessor(model_proto=model + _NO_DUMMY_PREFIX)
    for role in ("unk", "bos", "eos"):
        token = getattr(first, f"{role}_id")()
        if getattr(wrapper, f"{role}_token") is None and token >= 0:
            wrapper.add_special_tokens({f"{role}_token": first.id_to_piece(token)})

    added = [
        {"id": token, **entry.__getstate__()}
        for token, entry in sorted(wrapper.added_tokens_decoder.items())
    ]
    settings = {"added_tokens": added, "prefix_after_added_token": legacy}
    files = {"tokenizer.model": model, "sentencepiece.json": json.dumps(settings).encode()}
    return Text(files, _around_added_tokens(added, first.encode, later.encode), wrapper)


def _around_added_tokens(
    added: list[dict[str, Any]],
    encode_first: Callable[[str], list[int]],
    encode_later: Callable[[str], list[int]],
) -> Callable[[str], list[int]]:
    longest_first = sorted(added, key=lambda token: -len(token["content"]))
    pattern = re.compile(
        "|".join(
            r"\s*" * token["lstrip"] + f"({re.escape(token['content'])})" + r"\s*" * token["rstrip"]
            for token in longest_first
        )
    )

    def encode(text: str) -> list[int]:
        ids: list[int] = []
        start, encode_stretch = 0, encode_first
        for match in pattern.finditer(text):
            ids += encode_stretch(text[start : match.start()])
            ids.append(longest_first[(match.lastindex or 1) - 1]["id"])
            start, encode_stretch = match.end(), encode_later
        return ids + encode_stretch(text[start:])

    return encode
