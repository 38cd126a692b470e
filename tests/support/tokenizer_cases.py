"""What Hugging Face's tokenizers, sentencepiece and transformers make of texts, for tests/text."""

import json
import random

import sentencepiece
import tiny_tokenizers
import transformers
from dialogue_cases import write_dialogue_cases

PIPELINES = {
    "smollm": tiny_tokenizers.smollm,
    "llama3": tiny_tokenizers.llama3,
    "mistral": tiny_tokenizers.mistral,
    "mistral_nemo": tiny_tokenizers.mistral_nemo,
    "qwen": tiny_tokenizers.qwen,
    "phi3": tiny_tokenizers.phi3,
    "phi4": tiny_tokenizers.phi4,
    "gemma": tiny_tokenizers.gemma,
    "uneven_splits": tiny_tokenizers.uneven_splits,
    "partial_fallback": tiny_tokenizers.partial_fallback,
    "nfc": tiny_tokenizers.nfc_with_added_tokens,
    "fused_unknowns": lambda: tiny_tokenizers.metaspace_with_unknowns(fuse_unk=True),
    "single_unknowns": lambda: tiny_tokenizers.metaspace_with_unknowns(fuse_unk=False),
}
# By default sentencepiece normalises, joins blanks and has no byte fallback.
SENTENCEPIECE_SETTINGS = {
    "llama2": tiny_tokenizers.LLAMA2_SETTINGS,
    "bpe": {"model_type": "bpe", "user_defined_symbols": [", and", "19"]},
    "unigram": {"model_type": "unigram"},
}
FRAMED_MODELS = ("tiny", "tiny_llama3", "tiny_mistral", "tiny_qwen3", "tiny_phi3", "tiny_gemma3")
FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x1c\x00\x85\xa0\u1680\u180e\u2003\u200b\u2028\u3000\ufeff\ufffd\u2581",
    *["  ", "   ", "\r\n", "\n\n", " the", "the", "ing", " a", "'s", "'S", "'\u017f", "'LL", "'"],
    *["1", "19", "1905", "\u00bd", "\u0663", "\u2167", ".", ",", "!?", "<", ">", "<0x41>"],
    *["\u00e9t\u00e9", "e\u0301te\u0301", "a\u0323\u0307", "\u1100\u1161\u11a8", "\u212b"],
    # Marks and compositions that are newer than the tables of tokenizers' NFC.
    *["\u0301\u1df9", "a\u089a\u0323", "\U000105d2\u0307", "\U00011935\U00011930"],
]
# Latin, marks, Greek and Cyrillic, Devanagari, signs, kana, Han, Hangul, emoji, private use.
BLOCKS = [
    (0x00, 0x80),
    (0x80, 0x250),
    (0x300, 0x370),
    (0x370, 0x530),
    (0x900, 0x980),
    (0x2000, 0x20D0),
    (0x3000, 0x3100),
    (0x4E00, 0x9FA6),
    (0xAC00, 0xD7A4),
    (0x1F300, 0x1F700),
    (0x10FF00, 0x110000),
]


def texts(added=()):
    draw = random.Random(7)
    fragments = FRAGMENTS + list(added) * 2

    def part():
        if draw.random() < 0.6:
            return draw.choice(fragments)
        block = draw.choice(BLOCKS)
        return "".join(chr(draw.randrange(*block)) for _ in range(draw.randint(1, 4)))

    mixed = ["".join(part() for _ in range(draw.randint(1, 14))) for _ in range(400)]
    prose = [path.read_text(encoding="utf-8")[-15_000:] for path in tiny_tokenizers.prose_files()]
    runs = ["there" * 2000, " " * 5000 + "x", "1905" * 1000, "\u6771" * 999, "\u0301\u0323" * 500]
    return ["", *fragments, *mixed, "".join(mixed).replace("<", ""), *prose, *runs]


def cases(encode, decode, ids, added=()):
    encoded = [(text, encode(text)) for text in texts(added)]
    draw = random.Random(8)
    sequences = [draw.choices(ids, k=draw.randint(1, 10)) for _ in range(400)]
    sequences += [tokens[:60] for _, tokens in encoded]
    return {"encode": encoded, "decode": [(tokens, decode(tokens)) for tokens in sequences]}


def tokenizer_json_cases(tokenizer):
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    ids = range(tokenizer.get_vocab_size() + 2)
    return cases(lambda text: tokenizer.encode(text).ids, tokenizer.decode, ids, added)


def sentencepiece_cases(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return cases(processor.encode, processor.decode, range(3, processor.vocab_size()))


def framing_case(tokenizer, context, protocol, thinking):
    """The two segments of a prompt, cut from a rendered chat at a marker that ends the context."""
    marker, question = "\ue000", "Who keeps the light? "
    # An open thinking trace would be closed before a prefix, which no template does.
    prefix = "" if thinking else "It is"
    case = {
        "context": context,
        "question": question,
        "answer_prefix": prefix,
        "protocol": protocol,
        "thinking": thinking,
    }

    def render(content):
        turn = [{"role": "user", "content": content}]
        return tokenizer.apply_chat_template(
            turn, add_generation_prompt=True, tokenize=False, enable_thinking=thinking
        )

    def ids(text):
        return tokenizer.encode(text, add_special_tokens=False)

    if protocol == "whole_prompt":
        return case | {"context_ids": ids(render(context + question) + prefix), "question_ids": []}
    inside, outside = (question, "") if protocol == "question_visible" else ("", question)
    head, tail = render(context + inside + marker).split(marker)
    return case | {"context_ids": ids(head), "question_ids": ids(outside + tail + prefix)}


def framing_cases(folder):
    tokenizer = transformers.TokenizersBackend.from_pretrained(folder)
    return [
        framing_case(tokenizer, context, protocol, thinking)
        for context in ("The keeper", " \n\x1f\u3000 padded \n", "ends in ##", "", " ")
        for protocol in ("question_hidden", "question_visible", "whole_prompt")
        for thinking in (False, True)
    ]


def write_cases(models):
    folder = models / "tokenizers"
    folder.mkdir(exist_ok=True)
    for name, make in PIPELINES.items():
        tokenizer = make()
        tokenizer.save(str(folder / f"{name}.json"), pretty=False)
        (folder / f"{name}.cases.json").write_text(json.dumps(tokenizer_json_cases(tokenizer)))
    for name, settings in SENTENCEPIECE_SETTINGS.items():
        model = tiny_tokenizers.sentencepiece_model(settings)
        (folder / f"{name}.model").write_bytes(model)
        (folder / f"{name}.cases.json").write_text(json.dumps(sentencepiece_cases(model)))
    for name in FRAMED_MODELS:
        (models / f"{name}.framing.json").write_text(json.dumps(framing_cases(models / name)))
    write_dialogue_cases(models)
