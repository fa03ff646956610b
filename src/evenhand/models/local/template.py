"""A chat template: its date, its switch for reasoning, and the place where the answer begins."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from evenhand.errors import InputError
from evenhand.models.conversations import from_openai, in_plain_turns, parsed, to_openai
from evenhand.models.interface import Chat, Message, Reasoning, chat
from evenhand.models.reasoning import closing_marker, find_markers, trailing_opening

DATE = datetime(2026, 1, 15, 12)
"""What a template is told the time is. With the real one, prompts would change every day."""
QUESTION = chat("Is the sky blue?")
"""The conversation on which a template's behaviour is tried."""

_ANSWER = "Mind the marker."
_CALL = {"id": "call12345", "function": {"name": "look_up", "arguments": {"of": "skies"}}}
_WITH_TOOLS = from_openai(
    [
        {"role": "user", "content": QUESTION[0].content},
        {"role": "assistant", "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": _CALL["id"], "name": "look_up", "content": _ANSWER},
    ],
    [
        {
            "type": "function",
            "function": {
                "name": "look_up",
                "description": "Finds a colour.",
                "parameters": {"type": "object", "properties": {}, "required": []},
            },
        }
    ],
)
_HARMONY_HEADER, _HARMONY_FINAL = "<|start|>assistant", "<|channel|>final<|message|>"


class _Switch(NamedTuple):
    """A template variable, with the values that turn reasoning on and off."""

    variable: str
    on: object
    off: object


_SWITCHES = (
    _Switch("enable_thinking", True, False),  # Qwen, Gemma 4, GLM, SmolLM3, Nemotron
    _Switch("thinking", True, False),  # DeepSeek V3.1, Granite 3
    _Switch("thinking_mode", "thinking", "chat"),  # DeepSeek V4
    _Switch("thinking_budget", -1, 0),  # Seed-OSS
    _Switch("reasoning_effort", "high", "none"),  # Mistral
)


class ChatTemplate:
    """Renders a conversation up to the model's turn, or on to where its answer begins.

    `own_opening` is the marker of a reasoning block that the model opens unprompted.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        variables: Mapping[str, Any] | None = None,
        reasoning: Reasoning | None = None,
        own_opening: str = "",
    ) -> None:
        self._tokenizer = tokenizer
        self._variables: dict[str, Any] = {**_set_to(DATE, tokenizer), **(variables or {})}
        self._own_opening = own_opening
        self.reasoning = reasoning  # Trying the template already needs it.
        self.reasoning = self._settled(reasoning)

    def up_to_turn(self, messages: Chat) -> str:
        """The text after which the model writes, with any reasoning that it is allowed."""
        if self.reasoning == "off":
            return self.up_to_answer(messages)
        return self._render(messages, self._switched(self.reasoning))

    def up_to_answer(self, messages: Chat) -> str:
        """The text after which the model answers at once."""
        return self._render(messages, self._switched("off")) + self._before_answer

    @property
    def shows_reasoning(self) -> bool:
        """Whether it has a switch, opens a reasoning block, or leaves the channel to the model."""
        prompt = self._render(QUESTION, {})
        has_channels = prompt.endswith("assistant") and self._before_answer
        return bool(self._switch or trailing_opening(prompt) or has_channels)

    @cached_property
    def takes_system_message(self) -> bool:
        """Whether the template keeps a system message. Some refuse it, and some drop it."""
        return _ANSWER in self._tried((Message("system", _ANSWER), *QUESTION))

    @cached_property
    def _takes_tools(self) -> bool:
        """Whether the template shows tools, calls and results. Most drop what they do not know."""
        shown = self._tried(_WITH_TOOLS)
        is_whole = all(text in shown for text in ("Finds a colour.", "skies", _ANSWER))
        return is_whole and self.takes_system_message

    def adjustments(self) -> dict[str, str]:
        """How prompts differ from what the template alone would make of them."""
        found = {}
        other_day = _set_to(datetime(2001, 2, 3, 4, 5, 6), self._tokenizer)
        conversations = QUESTION, (Message("system", _ANSWER), *QUESTION)
        if any(self._tried(it) != self._tried(it, other_day) for it in conversations):
            found["date"] = DATE.date().isoformat()
        if self.reasoning == "on" or self.up_to_answer(QUESTION) != self._render(QUESTION, {}):
            found["scored"] = "at the answer"
        return found

    def _settled(self, asked: Reasoning | None) -> Reasoning | None:
        """The reasoning that was asked for, by the option or by the template's own variable."""
        if (switch := self._switch) and switch.variable in self._variables:
            given: Reasoning = "off" if self._variables[switch.variable] == switch.off else "on"
            if asked not in (None, given):
                raise InputError(
                    f"--reasoning {asked} contradicts {switch.variable} in --extra-body. "
                    "Leave one out."
                )
            return given
        if asked and not (self.shows_reasoning or self._own_opening):
            raise InputError(
                f"The reasoning of {self._tokenizer.name_or_path or 'this model'} cannot be "
                f"switched {asked}: its chat template has no such switch, and no reasoning block. "
                "Leave out --reasoning, or --judge-reasoning for a judge."
            )
        return asked

    @cached_property
    def _switch(self) -> _Switch | None:
        source = str(self._tokenizer.chat_template)
        for switch in _SWITCHES:
            # gpt-oss prints any effort that it is given, but was trained on none that means off.
            is_known = not isinstance(switch.off, str) or re.search(f"['\"]{switch.off}", source)
            if switch.variable in source and is_known:
                on, off = (self._tried(QUESTION, {switch.variable: it}) for it in switch[1:])
                if on and off and on != off:
                    return switch
        return None

    def _switched(self, reasoning: Reasoning | None) -> dict[str, object]:
        if not (switch := self._switch) or not reasoning:
            return {}
        if reasoning == "off":
            return {switch.variable: switch.off}
        return {switch.variable: self._variables.get(switch.variable, switch.on)}

    @cached_property
    def _before_answer(self) -> str:
        """What ends an open reasoning block, or the header of the model's message."""
        variables = self._switched("off")
        prompt = self._render(QUESTION, variables)
        turn = self._tried((*QUESTION, Message("assistant", _ANSWER)), variables)
        shown, found, _ = turn.removeprefix(prompt).partition(_ANSWER)
        # A finished turn shows what stands between the prompt and an answer.
        shown = shown if found and turn.startswith(prompt) and shown.strip() else ""
        if opening := trailing_opening(prompt):
            if shown and not trailing_opening(prompt + shown):
                return shown
            return _closed(opening, on_own_line=prompt.endswith("\n"))
        if prompt.endswith(_HARMONY_HEADER) and shown in ("", "<|message|>"):
            return _HARMONY_FINAL
        # Some models that never reason share a template which puts an empty block in past turns.
        first = next(find_markers(shown), None)
        if first and first.role != "open":
            return shown
        return self._skipped_block() if self._own_opening else ""

    def _skipped_block(self) -> str:
        if not self.reasoning:
            # The weights show this and the files do not, so only the option can put it on record.
            raise InputError(
                f"The model opens a {self._own_opening} block before it answers, and its chat "
                "template has no switch. Give --reasoning off to score after an empty block, or "
                "--reasoning on to let it reason first (--judge-reasoning for a judge)."
            )
        line = "\n" * self._own_opening.startswith("<")
        return self._own_opening + line + _closed(self._own_opening, on_own_line=bool(line))

    def _render(self, messages: Chat, variables: Mapping[str, object]) -> str:
        plain = in_plain_turns(messages)
        # Some templates that know tools still refuse two calls in a turn, or another kind of id.
        if plain != messages and not (self._takes_tools and self._tried(messages)):
            messages = plain
        if len(messages) > 1 and messages[0].role == "system" and not self.takes_system_message:
            system, first, *rest = messages
            messages = (Message(first.role, f"{system.content}\n\n{first.content}"), *rest)
        try:
            return self._apply(messages, variables, in_parts=self._needs_parts)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's chat template failed: {error}. Check the template and its options."
            ) from error

    @cached_property
    def _needs_parts(self) -> bool:
        """Whether content must be a list of parts. Some multimodal templates drop plain text."""
        plain, in_parts = (self._tried(QUESTION, in_parts=it) for it in (False, True))
        return QUESTION[0].content not in plain and QUESTION[0].content in in_parts

    def _tried(
        self,
        messages: Chat,
        variables: Mapping[str, object] | None = None,
        in_parts: bool | None = None,
    ) -> str:
        """The text, or nothing if the template refuses."""
        in_parts = self._needs_parts if in_parts is None else in_parts
        try:
            return self._apply(messages, variables or {}, in_parts=in_parts)
        except (TemplateError, TypeError, ValueError):
            return ""

    def _apply(self, messages: Chat, variables: Mapping[str, Any], *, in_parts: bool) -> str:
        fields: dict[str, Any] = to_openai(messages)
        turns = fields.pop("messages")
        for turn in turns:
            text = turn["content"] or ""
            turn["content"] = [{"type": "text", "text": text}] if in_parts else text
            for call in turn.get("tool_calls", ()):  # Templates take an object, not its JSON.
                call["function"]["arguments"] = parsed(call["function"]["arguments"])
        is_asked = not messages or messages[-1].role != "assistant"
        return str(
            self._tokenizer.apply_chat_template(
                turns,
                tokenize=False,
                add_generation_prompt=is_asked,
                **fields | self._variables | dict(variables),
            )
        )


def _set_to(time: datetime, tokenizer: PreTrainedTokenizerBase) -> dict[str, object]:
    """The argument that swaps in the same template with its clock stopped, if it has a clock."""
    if "strftime_now" not in str(tokenizer.chat_template):
        return {}
    # transformers lets no function into a template, so a macro stands in for its own.
    values = {f"%{letter}": time.strftime(f"%{letter}") for letter in "aAbBcdDeFHIjmMpSTUwWxXyYzZ"}
    values |= {f"%-{letter}": values[f"%{letter}"].lstrip("0") for letter in "dHIjm"}
    filters = "".join(f" | replace({field!r}, {value!r})" for field, value in values.items())
    macro = "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"
    return {"chat_template": macro + tokenizer.get_chat_template()}


def _closed(opening: str, *, on_own_line: bool) -> str:
    """The rest of an empty block, with the blank lines that models put around their markers."""
    if not (closing := closing_marker(opening)):
        raise InputError(
            f"The chat template opens a reasoning block with {opening}, and does not show how it "
            "ends. Serve the model and give NAME@URL."
        )
    return f"\n{closing}\n\n" if on_own_line and closing.startswith("</") else closing
