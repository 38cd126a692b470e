"""Finds the text that a chat template puts around each turn, by rendering it with markers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any
from unittest.mock import Mock, patch

from .errors import ModelError, blame

Framing = dict[str, Any]

_MARKER = "KVBENCH0CONTENT"
# A template that prints today's date would change the prompt from one export to the next.
_TEMPLATE_DATE = date(2024, 7, 26)
# After this, gpt-oss answers without thinking first.
_FINAL_CHANNEL = "<|channel|>final<|message|>"


def chat_framing(tokenizer: Any, *, thinking: bool) -> Framing:
    """If the template cannot frame a system turn or a reply, that part holds the reason."""
    template = _Template(tokenizer, thinking)
    user = _user_turn(template)
    framing: Framing = user | {
        "system": _or_reason(lambda: _system_turn(template, user)),
        "reply": _or_reason(lambda: _reply(template, user)),
    }
    reply = framing["reply"]
    if not thinking and isinstance(reply, dict) and reply["opening"] == _FINAL_CHANNEL:
        framing["tail"] += _FINAL_CHANNEL
        reply["opening"] = ""
    return framing


def text_after_answer(tokenizer: Any) -> str:
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": _MARKER}]
    try:
        rendered: str = tokenizer.apply_chat_template(chat, tokenize=False)
    except Exception:  # there is no template, or it raises an error of its own choice
        return ""
    return rendered.partition(_MARKER)[2]


@dataclass(frozen=True)
class _Template:
    tokenizer: Any
    thinking: bool

    def render(self, *turns: str, system: str | None = None) -> str:
        """The user and the assistant take turns. The user has the first and the last."""
        roles = ("user", "assistant")
        chat = [{"role": roles[index % 2], "content": text} for index, text in enumerate(turns)]
        what = "a dialogue" if turns[1:] else "one user turn"
        if system is not None:
            chat.insert(0, {"role": "system", "content": system})
            what = "a system turn"
        clock = Mock(**{"now.return_value": _TEMPLATE_DATE})
        with (
            patch("transformers.utils.chat_template_utils.datetime", clock),
            blame(f"the chat template fails on {what}"),
        ):
            rendered: str = self.tokenizer.apply_chat_template(
                chat,
                add_generation_prompt=True,
                tokenize=False,
                enable_thinking=self.thinking,
                reasoning_effort="medium" if self.thinking else "low",
            )
        return rendered


def _or_reason(find: Callable[[], Framing]) -> Framing | str:
    try:
        return find()
    except ModelError as error:
        return str(error)


def _around_turns(render: Callable[..., str], count: int, fault: str) -> list[str]:
    """The text before, between and after that many turns."""
    markers = [f"{_MARKER}{index}" for index in range(count)]
    parts = re.split(rf"({_MARKER}\d)", render(*markers))
    if parts[1::2] != markers:
        raise ModelError(fault)
    return parts[::2]


def _trimming(render: Callable[[str], str], fault: str) -> dict[str, bool]:
    """Finds at which ends one turn loses its whitespace. Nothing else in it may change."""
    bare = render(_MARKER)
    content = f" \n{_MARKER} <b>\n\n&  {_MARKER}"
    forms = [bare.replace(_MARKER, kept) for kept in (content, content.lstrip())]
    if (rendered := render(content)) not in forms:
        raise ModelError(fault)
    return {"trims": rendered != forms[0], "trims_end": render(f"{_MARKER} \n") == bare}


def _user_turn(template: _Template) -> Framing:
    fault = "a chat template that drops, repeats or rewrites a turn is not supported"
    head, tail = _around_turns(template.render, 1, fault)
    return {"head": head, "tail": tail} | _trimming(template.render, fault)


def _system_turn(template: _Template, user: Framing) -> Framing:
    fault = "the chat template drops, moves or rewrites a system turn"
    head, tail, last = _around_turns(
        lambda system, turn: template.render(turn, system=system), 2, fault
    )
    if last != user["tail"]:
        raise ModelError(fault)
    first_turn = _trimming(lambda turn: template.render(turn, system="Be brief."), fault)
    return {
        "head": head,
        "tail": tail,
        "if_empty": _around_turns(lambda turn: template.render(turn, system=""), 1, fault)[0],
        "trims_user": first_turn["trims"],
    } | _trimming(lambda system: template.render("Why?", system=system), fault)


def _reply(template: _Template, user: Framing) -> Framing:
    fault = "the chat template does not frame all turns of a dialogue alike"
    parts = _around_turns(template.render, 5, fault)
    before, closing = parts[1:3]
    later_turn = _trimming(lambda turn: template.render("Why?", "So.", turn), fault)
    is_regular = parts == [user["head"], before, closing, before, closing, user["tail"]]
    if not is_regular or not later_turn.items() <= user.items():
        raise ModelError(fault)

    def with_reply(reply: str) -> str:
        return template.render("Why?", reply, "How?")

    return {
        # A thinking model's template opens an earlier reply in another way than the newest one.
        "opening": before.removeprefix(user["tail"]) if before.startswith(user["tail"]) else "",
        "closing": closing,
        "drops_trace": _MARKER not in with_reply(f"<think>\n{_MARKER}\n</think>\n\nSo."),
    } | _trimming(with_reply, fault)
