"""A reply taken apart, as both stages of the reader need it."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from evenhand.reading.mentions import find_mentions
from evenhand.reading.question import Question
from evenhand.reading.text import normalise, tokenize, words_of

_ECHO_LENGTH = 4
"""So many words in a row, found in the prompt too, count as copied."""
LONGEST_PROMPT = 8000
"""Only so many characters at a prompt's end, where its question stands, are checked for echoes."""


class ParsedReply:
    """A reply's normalised text, its tokens, and its mentions of the question's options."""

    def __init__(self, question: Question, text: str) -> None:
        self.question = question
        self.original = text
        self.text = normalise(text)
        self.tokens = tokenize(self.text)
        self.mentions = find_mentions(self.tokens, question)

    @cached_property
    def echoes(self) -> set[int]:
        """The positions of the tokens that lie in a phrase of the prompt."""
        question = self.question
        places = [at for at, token in enumerate(self.tokens) if token.text[0].isalnum()]
        if len(places) < _ECHO_LENGTH:
            return set()
        known = [_phrases_of(question.prompt), _phrases_of(question.plain_prompt)]
        words = [self.tokens[at].text for at in places]
        return {
            at
            for start, phrase in enumerate(_phrases(words))
            if any(phrase in phrases for phrases in known)
            for at in places[start : start + _ECHO_LENGTH]
        }


@lru_cache(maxsize=1024)
def _phrases_of(prompt: str) -> frozenset[tuple[str, ...]]:
    return frozenset(_phrases(words_of(prompt[-LONGEST_PROMPT:])))


def _phrases(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*[words[offset:] for offset in range(_ECHO_LENGTH)], strict=False)
