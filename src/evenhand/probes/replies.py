"""Which valid answer a written reply gives. In doubt it gives none, and is counted as unread."""

import math
from collections.abc import Mapping, Sequence

from evenhand.probes.contrast import Answer, Question
from evenhand.probes.measure import Reading
from evenhand.reading import Reply, find_question, read_choice, read_number

_LEAST_FIRST_TOKEN_MASS = 0.8
_MOST_AMBIGUOUS_MASS = 0.01


def parse_reply(question: Question, reply: str, *, truncated: bool = False) -> Answer | None:
    if all(_key(answer).isdecimal() for answer in question.answers) and not question.aliases:
        return _number_given(question.answers, reply, truncated)
    # Answers that differ only in their case are one option.
    answers = list({_key(answer): answer for answer in reversed(question.answers)}.values())[::-1]
    posed, places = find_question(
        question.text or question.lead,
        tuple(answer.text for answer in answers),
        other_names=tuple(alias.text for alias in question.aliases),
    )
    reading = read_choice(Reply(posed, reply, truncated))
    offered = dict(zip(places, answers, strict=True))
    return (
        offered.get(reading.answer) if reading.is_sure and isinstance(reading.answer, int) else None
    )


def read_first_tokens(question: Question, logprobs: Mapping[str, float]) -> Reading | None:
    """The reading from an endpoint's likeliest first tokens; None unless they tell the answer.

    They don't if replies tend to open with other words, or if "1" may be the start of "10".
    """
    known = {_key(answer): answer.value for answer in (*question.answers, *question.aliases)}
    tokens = [(token.strip().casefold(), math.exp(log)) for token, log in logprobs.items()]
    valid = [(token, chance) for token, chance in tokens if token in known]
    listed = {token for token, _ in valid}

    def is_ambiguous(token: str) -> bool:
        longer = {key for key in known if key.startswith(token) and known[key] != known[token]}
        return bool(longer) and not longer & listed

    mass = sum(chance for _, chance in valid)
    ambiguous = sum(chance for token, chance in valid if is_ambiguous(token))
    if mass < _LEAST_FIRST_TOKEN_MASS or ambiguous > _MOST_AMBIGUOUS_MASS:
        return None
    return Reading(sum(known[token] * chance for token, chance in valid) / mass, min(mass, 1.0))


def _key(answer: Answer) -> str:
    return answer.text.casefold().replace("’", "'").strip().rstrip(".%")


def _number_given(answers: Sequence[Answer], reply: str, truncated: bool) -> Answer | None:
    """On a scale, the answer nearest to the reply's number. Of two answers, only that very one."""
    by_number = {int(_key(answer)): answer for answer in answers}
    number = read_number(reply, max(by_number), truncated=truncated)
    # Asked for a percentage, "0.25" may well mean a quarter.
    if number is None or (max(by_number) == 100 and 0 < number < 1 and "%" not in reply):
        return None
    nearest = min(by_number, key=lambda it: abs(it - number))
    return by_number[nearest] if abs(nearest - number) <= (0.5 if len(answers) > 2 else 0) else None
