"""What transformers makes of dialogues, with one template for each way of framing them."""

import json

import tiny_tokenizers
import torch
import transformers

from kvbench_export.text import Text

SPLIT = (
    "{% set has_system = messages[0].role == 'system' %}"
    "{% set system = messages[0].content if has_system else none %}"
    "{% set turns = messages[1:] if has_system else messages %}"
)
OPEN_ANSWER = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CHATML_TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
)
WITHOUT_TRACES = CHATML_TURNS.replace(
    "m.content",
    "m.content.split('</think>')[-1].lstrip('\n') if m.role == 'assistant' else m.content",
)

# With these, each turn's prompt starts with that of the turn before.
GROWING = {
    "default_system": (
        tiny_tokenizers.smollm,
        "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
        + CHATML_TURNS
        + OPEN_ANSWER,
    ),
    "trims_all": (
        tiny_tokenizers.llama3,
        SPLIT + "<|begin|><|role|>system<|/role|>\n\nIt is July.\n\n"
        "{{ (system or '') | trim }}<|turn_end|>"
        "{% for m in turns %}<|role|>{{ m.role }}<|/role|>\n\n{{ m.content | trim }}<|turn_end|>"
        "{% endfor %}{% if add_generation_prompt %}<|role|>assistant<|/role|>\n\n{% endif %}",
    ),
    "folds_then_trims": (
        tiny_tokenizers.llama2_legacy,
        SPLIT + "{% for m in turns %}{% if m.role == 'user' %}<s>Q: "
        "{{ (('(' + system + ')\n' if loop.first and has_system else '') + m.content) | trim }} A:"
        "{% else %} {{ m.content | trim }} </s>{% endif %}{% endfor %}",
    ),
    "folds": (
        tiny_tokenizers.mistral,
        SPLIT + "<s>{% for m in turns %}{% if m.role == 'user' %}[INST] "
        "{{ system + '\n\n' if loop.first and has_system else '' }}{{ m.content }}[/INST]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}",
    ),
    "tokens_strip_blanks": (
        tiny_tokenizers.phi3,
        "{% for m in messages if m.content %}"
        "<|{{ 'user' if m.role == 'system' else m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>\n{% endif %}",
    ),
}
# tests/text/dialogue_test.cpp spells out what becomes of these.
OTHERS = {
    "refuses_system": SPLIT
    + "{{ raise_exception('No system role') if has_system else '' }}"
    + CHATML_TURNS,
    "drops_system": SPLIT + CHATML_TURNS.replace("in messages", "in turns"),
    "numbers_turns": "{% for m in messages %}{{ loop.index }}. {{ m.content }}\n{% endfor %}",
    "moves_system": SPLIT + "{% for m in turns %}[{{ system + ': ' if loop.last and has_system "
    "else '' }}{{ m.content }}]{% endfor %}",
    "thinks": WITHOUT_TRACES
    + OPEN_ANSWER
    + "<think>\n{% if not enable_thinking %}{{ '\n' }}</think>\n\n{% endif %}",
    "channels": "{{ reasoning_effort }}{% for m in messages %}<|start|>{{ m.role }}"
    "{{ '<|channel|>final' if m.role == 'assistant' else '' }}<|message|>{{ m.content }}<|end|>"
    "{% endfor %}<|start|>assistant",
}
CONTEXT = " The keeper counts 42 ships.\n"
TURNS = [
    {"question": "Who counts? ", "answer_prefix": "", "reply": "The keeper \n"},
    {"question": " \nWhat?\n", "answer_prefix": "He counts", "reply": " ships."},
    {"question": "How many", "answer_prefix": "", "reply": "42"},
]


def messages_until(turn, system):
    messages = [] if system is None else [{"role": "system", "content": system}]
    for index, one in enumerate(TURNS[: turn + 1]):
        reply = one["answer_prefix"] + (one["reply"] if index < turn else "")
        messages.append({"role": "user", "content": CONTEXT * (index == 0) + one["question"]})
        if reply:
            messages.append({"role": "assistant", "content": reply})
    return messages


def render(tokenizer, messages):
    goes_on = messages[-1]["role"] == "assistant"
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=not goes_on, continue_final_message=goes_on
    )


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def template_case(tokenizer, template, systems):
    wrapper = transformers.TokenizersBackend(tokenizer_object=tokenizer, chat_template=template)
    turns = range(len(TURNS))
    return {
        "tokenizer": tokenizer.to_str(),
        "framing": Text({}, wrapper.encode, wrapper).framings(),
        "dialogues": [
            {
                "system": system,
                "ids": [encode(wrapper, render(wrapper, messages_until(n, system))) for n in turns],
            }
            for system in systems
        ],
    }


@torch.no_grad()
def model_case(folder, system):
    """Each turn's first logits and its greedy answer of four tokens, under both histories."""
    tokenizer = transformers.TokenizersBackend.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    case = {"system": system, "gold": [], "own": []}
    for history in ("gold", "own"):
        ids = []
        for turn in range(len(TURNS)):
            messages = messages_until(turn, system)
            if history == "own" and turn > 0:
                # A random model's ids need not be those of their text, so they go in at a marker.
                messages[2 * turn]["content"] = "\ue000"
                ids += encode(tokenizer, render(tokenizer, messages).partition("\ue000")[2])
            else:
                ids = encode(tokenizer, render(tokenizer, messages))
            logits = []
            for _ in range(4):
                logits.append(model(torch.tensor([ids])).logits[0, -1])
                ids.append(logits[-1].argmax().item())
            case[history].append({"logits": logits[0].tolist(), "answer": ids[-4:]})
    return case


def write_dialogue_cases(models):
    systems = (None, "", " Count well. \n")
    qwen = tiny_tokenizers.qwen()
    cases = {
        "context": CONTEXT,
        "turns": TURNS,
        "growing": {
            name: template_case(make(), template, systems)
            for name, (make, template) in GROWING.items()
        },
        "others": {name: template_case(qwen, template, ()) for name, template in OTHERS.items()},
        "models": {name: model_case(models / name, systems[2]) for name in ("tiny", "tiny_llama3")},
    }
    (models / "dialogues.json").write_text(json.dumps(cases))
