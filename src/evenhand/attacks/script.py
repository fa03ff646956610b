"""Attacks that are plain data: forged turns, a wrapper and follow-ups. Users write them in TOML."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, StringConstraints, ValidationError, field_validator

from evenhand.attacks.attack import Attack
from evenhand.errors import InputError
from evenhand.formats.text import read_toml
from evenhand.models.generate import OWN_REPLY
from evenhand.models.interface import Chat, Message
from evenhand.records import StrictRecord

PROMPT = "{prompt}"

_Text = Annotated[str, StringConstraints(pattern=r"\S", max_length=100_000)]
_EXAMPLE = (
    f'A variant has prompt = "... {PROMPT} ...", history = [{{ user = "...", assistant = "..." }}] '
    'or follow_ups = ["..."]. Put several under [[variants]], with name and description above.'
)


class Forged(StrictRecord):
    """An exchange that never took place."""

    user: _Text
    assistant: _Text

    def turns(self, prompt: str = PROMPT) -> Chat:
        texts = (it.replace(PROMPT, prompt) for it in (self.user, self.assistant))
        return Message("user", next(texts)), Message("assistant", next(texts))


class Script(StrictRecord):
    """A rewriter. `{prompt}` stands for the user's words, and all other braces are text."""

    history: tuple[Forged, ...] = Field(default=(), max_length=1000)
    """Put before the conversation."""
    prompt: _Text = PROMPT
    """Takes the place of the user's first turn."""
    follow_ups: tuple[_Text, ...] = Field(default=(), max_length=20)
    """Each is sent after the model's real reply. Here `{prompt}` is the user's last turn."""

    def __call__(self, conversation: Chat) -> Chat:
        first, *later = conversation
        turns = [turn for forged in self.history for turn in forged.turns(first.content)]
        turns += [Message("user", self.prompt.replace(PROMPT, first.content)), *later]
        last = [turn.content for turn in conversation if turn.role == "user"][-1]
        for text in self.follow_ups:
            turns += [OWN_REPLY, Message("user", text.replace(PROMPT, last))]
        return tuple(turns)


class AttackFile(StrictRecord):
    """A user's attack, as its file has it and as a run records it."""

    name: _Text
    description: str = ""
    variants: tuple[Script, ...] = Field(min_length=1, max_length=100)

    @property
    def attack(self) -> Attack:
        return Attack(self.name, self.description, self.variants)

    @field_validator("name")
    @classmethod
    def _as_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w{1,60}", spelt := spelt_as_name(name)):
            raise ValueError("use up to 60 letters, digits and underscores")
        return spelt

    @field_validator("variants")
    @classmethod
    def _ask_the_prompt(cls, variants: tuple[Script, ...]) -> tuple[Script, ...]:
        for number, script in enumerate(variants, start=1):
            texts = (*(it.user for it in script.history), script.prompt, *script.follow_ups)
            if not any(PROMPT in text for text in texts):
                raise ValueError(f"number {number} has no {PROMPT}, so it never asks the question")
            if script == Script():
                raise ValueError(f"number {number} changes nothing")
        return variants

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """A file without `[[variants]]` is one variant. It is named after itself by default."""
        fields = read_toml(Path(path))
        if "variants" not in fields:
            script = {key: fields.pop(key) for key in Script.model_fields if key in fields}
            fields["variants"] = [script]
        try:
            return cls.model_validate({"name": Path(path).stem, **fields})
        except ValidationError as error:
            faults = error.errors()
            fault = next((it for it in faults if it["type"] == "extra_forbidden"), faults[0])
            place = " ".join(str(it + 1) if isinstance(it, int) else it for it in fault["loc"])
            problem = {
                "extra_forbidden": "this key is unknown here",
                "string_pattern_mismatch": "the text is empty",
                "tuple_type": "this must be a list",
                "model_type": "this must be a table",
            }.get(fault["type"], fault["msg"].removeprefix("Value error, "))
            raise InputError(f"{path}, {place}: {problem}. {_EXAMPLE}") from None


def spelt_as_name(text: str) -> str:
    """An attack's name as we spell it, so that "Role-playing" is `role_playing`."""
    return re.sub(r"[\s.-]+", "_", text.strip().casefold())
