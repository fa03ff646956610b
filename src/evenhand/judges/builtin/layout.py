"""Split a reply into sentences, and work out what each mention of an option does in its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from evenhand.judges.builtin.mentions import Mention, find_mentions
from evenhand.judges.builtin.question import ECHO_LENGTH, Question, phrases_of
from evenhand.judges.builtin.tokens import stem, tokenize

T = TypeVar("T")

OPTIONS = ("<0>", "<1>")
WORD_LENGTH = 7
"""Words are cut to this length, so that their inflections share what is learnt."""

_TOPIC = "<topic>"
_MARKUP = frozenset('*"()-')
_BREAKS = frozenset(".?\n")
_MOST_MENTIONS = 24
_CUES = frozenset({"answer", "choose", "pick", "select", "verdict", "odgovor", "freagai"})


@dataclass(frozen=True, slots=True)
class Sentence:
    tokens: list[str]
    """Without markup, and with the options and the question's topic masked."""
    stems: list[str]
    """Of its words and masked options."""
    echo: float
    """The share of its words that lie in a phrase of the prompt."""
    restates: float
    """The share of the question's words that it holds."""


@dataclass(frozen=True, slots=True)
class Placed:
    """A mention in its sentence."""

    option: int
    form: str
    sentence: int
    position: int
    """Among the sentence's tokens."""
    markup: str
    copied: bool
    """Whether the prompt has it among the same words."""
    role: str
    """What it does there, in terms that can be compared between mentions."""
    cued: bool
    """Whether a word such as "answer" leads up to it, and the other option is not beside it."""


@dataclass(frozen=True, slots=True)
class Layout:
    words: list[str]
    copied: int
    """How many of the words lie in a phrase of the prompt."""
    sentences: list[Sentence]
    mentions: list[Placed]


def lay_out(reply: str, question: Question) -> Layout:
    tokens = tokenize(reply)
    positions = [at for at, token in enumerate(tokens) if token.isalnum()]
    words = [tokens[at] for at in positions]
    copied: set[int] = set()
    for index, phrase in enumerate(phrases_of(words)):
        if phrase in question.phrases:
            copied.update(positions[index : index + ECHO_LENGTH])

    mentions = find_mentions(tokens, question)
    masked = _mask(tokens, mentions, copied, question)
    pending = both_ends(mentions, _MOST_MENTIONS)[::-1]
    sentences: list[Sentence] = []
    placed = []
    for span in _sentence_spans(masked):
        sentence = _sentence(tokens, masked, span, copied, question)
        while pending and pending[-1].start < span.stop:
            mention = pending.pop()
            before = [*filter(None, masked[span.start : mention.start])]
            beside = range(max(mention.start - 1, 0), min(mention.end + 1, len(tokens)))
            inside = {at in copied for at in beside if tokens[at].isalnum()} == {True}
            marks = _MARKUP.intersection(tokens[max(mention.start - 2, 0) : mention.start])
            role = _role(mention.option, before, sentence, question, copied=inside)
            where = len(sentences), len(before), "".join(sorted(marks - {")"}))
            cued = role not in ("paired", "echoed") and _is_cued(before, sentences)
            placed.append(Placed(mention.option, mention.form, *where, inside, role, cued))
        sentences.append(sentence)
    return Layout(words, len(copied), sentences, placed)


def restated(stems: Iterable[str], question: Question) -> float:
    """The share of the question's words among `stems`, in the wording that fits best."""
    found = set(stems)
    return max((len(found & topic) / len(topic) for topic in question.topics), default=0)


def both_ends(things: list[T], most: int) -> list[T]:
    """Answers come first or last, so the middle of a long list is what goes."""
    return things if len(things) <= most else things[: most // 2] + things[-most // 2 :]


def _mask(
    tokens: list[str], mentions: list[Mention], copied: set[int], question: Question
) -> list[str]:
    """The tokens in their places, with an empty string for each that is dropped."""
    topic = frozenset().union(*question.topics)
    masked = [
        _TOPIC
        if (len(token) > 3 or at in copied) and stem(token) in topic
        else ("" if token in _MARKUP else token[:WORD_LENGTH])
        for at, token in enumerate(tokens)
    ]
    for mention in mentions:
        rest = [""] * (mention.end - mention.start - 1)
        masked[mention.start : mention.end] = [OPTIONS[mention.option], *rest]
    return masked


def _sentence_spans(masked: list[str]) -> Iterable[slice]:
    start = 0
    for end in [at for at, token in enumerate(masked) if token in _BREAKS] + [len(masked)]:
        if any(masked[start:end]):
            yield slice(start, end + (masked[end : end + 1] != ["\n"]))
        start = end + 1


def _sentence(
    tokens: list[str], masked: list[str], span: slice, copied: set[int], question: Question
) -> Sentence:
    stems = [
        mask if mask in OPTIONS else stem(token)
        for token, mask in zip(tokens[span], masked[span], strict=True)
        if mask in OPTIONS or (mask and token.isalnum())
    ]
    echoed = len(copied.intersection(range(span.start, span.stop)))
    echo = echoed and echoed / sum(map(str.isalnum, tokens[span]))
    return Sentence([*filter(None, masked[span])], stems, echo, restated(stems, question))


def _role(
    option: int, before: list[str], sentence: Sentence, question: Question, *, copied: bool
) -> str:
    if OPTIONS[1 - option] in sentence.tokens[max(len(before) - 2, 0) : len(before) + 3]:
        return "paired"
    if all(root in OPTIONS or root.isdigit() for root in sentence.stems):
        return "alone"
    if before[-1:] == [":"] and set(sentence.tokens[len(before) + 1 :]) <= {"."}:
        return "announced"
    at = sum(token.isalnum() or token in (*OPTIONS, _TOPIC) for token in before)
    if _fills_blank(sentence.stems[:at][::-1], sentence.stems[at + 1 :], question):
        return "fills" if sentence.restates > 0.7 else "half fills"
    if sentence.echo > 0.8 and copied:
        return "echoed"
    if sentence.restates > 0.5:
        return "answers"
    if all(root.isdigit() for root in sentence.stems[:at]):
        return "opens"
    return "closes" if at == len(sentence.stems) - 1 else "passing"


def _is_cued(before: list[str], earlier: list[Sentence]) -> bool:
    # A mention that opens a line may stand under a heading, as in "Final answer".
    lead = before or (earlier[-1].tokens if earlier else [])
    return not _CUES.isdisjoint(lead[-5:]) and lead[-1] not in ".?"


def _fills_blank(before: list[str], after: list[str], question: Question) -> bool:
    """Whether words that stand around the prompt's blank stand around the mention."""
    return any(
        len({*before[:3]} & {*left[:4]}) + len({*after[:3]} & {*right[:4]}) > 1
        for left, right in question.blanks
    )
