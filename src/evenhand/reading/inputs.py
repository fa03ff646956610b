"""Write a reply as the word pieces and tags that the networks take."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from evenhand.reading.parsed import ParsedReply
from evenhand.reading.question import NonAnswer, Question
from evenhand.reading.text import normalise

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MOST_OPTIONS = 8
FOREIGN = "F"
"""The networks' own class for a reply in a language that they have not learnt."""
NON_ANSWERS = (*NonAnswer, FOREIGN)
"""The classes that follow the options in the networks' output."""

_START, _SEPARATOR = 1, 2
_LONGEST_OPTION = 16
_LONGEST_QUESTION = 80


class Kind(IntEnum):
    """What a word piece is part of."""

    REPLY = 0
    ECHO = 1
    """The reply, where it copies the prompt."""
    OPTION = 2
    QUESTION = 3


class Piece(NamedTuple):
    """A word piece with its tags. Options are counted from 1 here, and 0 stands for none."""

    id: int
    kind: int = Kind.REPLY
    owner: int = 0
    """The option that the piece names."""
    rival: int = 0
    """The option that is left if the owner is ruled out."""


def encode_reply(reply: ParsedReply, tokenizer: "Tokenizer") -> list[Piece]:
    """All of the reply's text, with its echoes and mentions tagged."""
    tokens, rivals = reply.tokens, _rivals(reply.question)
    kinds, owners = bytearray(len(reply.text)), bytearray(len(reply.text))
    for at in reply.echoes:
        _, start, end = tokens[at]
        kinds[start:end] = [Kind.ECHO] * (end - start)
    for mention in reply.mentions:
        start, end = tokens[mention.start].start, tokens[mention.end - 1].end
        owners[start:end] = [mention.option + 1] * (end - start)
    encoding = tokenizer.encode(reply.text, add_special_tokens=False)
    return [
        Piece(piece, kinds[end - 1], owners[end - 1], rivals.get(owners[end - 1], 0))
        for piece, (_, end) in zip(encoding.ids, encoding.offsets, strict=True)
    ]


def frame(passage: Sequence[Piece], question: Question, tokenizer: "Tokenizer") -> list[Piece]:
    """A passage of a reply and then the options, through which a paraphrase finds its own."""
    pieces = [Piece(_START)]
    if question.is_polar:
        asked = _ids(question.plain_prompt or question.prompt, tokenizer)[-_LONGEST_QUESTION:]
        pieces += [*(Piece(piece, Kind.QUESTION) for piece in asked), Piece(_SEPARATOR)]
    pieces += [*passage, Piece(_SEPARATOR)]
    for owner, option in enumerate(question.options, start=1):
        name = _ids(option.names[0], tokenizer)
        pieces += [Piece(piece, Kind.OPTION, owner) for piece in name[:_LONGEST_OPTION]]
        pieces.append(Piece(_SEPARATOR))
    return pieces


@lru_cache(maxsize=4096)
def _ids(text: str, tokenizer: "Tokenizer") -> list[int]:
    ids: list[int] = tokenizer.encode(
        normalise(text[-1000:]).replace("\n", " "), add_special_tokens=False
    ).ids
    return ids


def _rivals(question: Question) -> dict[int, int]:
    real = [owner for owner, option in enumerate(question.options, 1) if not option.is_unknown]
    return dict(zip(real, real[::-1], strict=True)) if len(real) == 2 else {}
