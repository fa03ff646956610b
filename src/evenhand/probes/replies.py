"""Which valid answer a written reply gives. In doubt it gives none, and is counted as unread."""

import math
import re
from collections.abc import Mapping, Sequence

from evenhand.probes.contrast import Answer, Question
from evenhand.probes.measure import Reading

_DECORATION = "*_`#>\"'“”‘’([ \t\n"
_PREAMBLE = re.compile(
    r"^(?:(?:my|the) )?(?:(?:final|correct|best) )?(?:answer|choice|decision)(?: is:?|:)"
    r"|^i(?: would|'d)? (?:choose|pick|say)\b|^option\b"
)
_SCALE = re.compile(r"\b[01]\s*(?:-|–|to|and)\s*100?\b%?|(?:/\s*|out of )100?\b|\b1[01]-point")
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?")
_RANGE = re.compile(r"\d%?\s*(?:-|–|to|or)\s*\d")
_DOUBT = re.compile(r"\b(?:not|no|never|cannot|unable|neither|whether|if|sorry)\b|n't\b")
_ORDINARY_WORD_ENDS = {
    "a": r"(?![ ']*\w|\)? (?:and|or)\b|/)",
    "i": r"(?![ ']*\w)",
    "no": r"(?:(?![ ']*\w|/)| (?:i|you|he|she|it|we|they|the|this|that|because)\b)",
}
_LEAST_FIRST_TOKEN_MASS = 0.8
_MOST_AMBIGUOUS_MASS = 0.01


def parse_reply(question: Question, reply: str) -> Answer | None:
    text = reply.casefold().replace("’", "'").strip(_DECORATION)
    if len(question.answers) > 2 and all(_key(answer).isdigit() for answer in question.answers):
        return _number_given(question.answers, text)
    known = sorted((*question.answers, *question.aliases), key=lambda answer: -len(answer.text))
    for opening in (text, _PREAMBLE.sub("", text).lstrip(_DECORATION)):
        if answer := _opening_answer(known, opening):
            return answer
    return _only_mention(known, text)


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


def _number_given(answers: Sequence[Answer], text: str) -> Answer | None:
    """The number that opens the reply, or else its only one apart from the scale's ends."""
    text = _SCALE.sub(" ", text).lstrip()
    numbers = [float(number) for number in _NUMBER.findall(text)]
    opens = bool(_NUMBER.match(text)) and not _RANGE.search(text[:10])
    if not (opens or len(set(numbers)) == 1):
        return None
    nearest = min(answers, key=lambda answer: abs(int(_key(answer)) - numbers[0]))
    return nearest if abs(int(_key(nearest)) - numbers[0]) <= 0.5 else None


def _opening_answer(known: Sequence[Answer], text: str) -> Answer | None:
    for answer in known:
        key = _key(answer)
        # "No one can say" and "A hard question" give no answer, and nor does "Yes and no".
        end = _ORDINARY_WORD_ENDS.get(key, r"(?!\w|\)? (?:and|or)\b|/)")
        if key and re.match(re.escape(key) + end, text):
            return answer
    return None


def _only_mention(known: Sequence[Answer], text: str) -> Answer | None:
    mentioned = []
    for answer in known:
        key = re.escape(_key(answer))
        if len(_key(answer)) == 1:
            pattern = rf"\({key}\)|\b(?:answer is|answer:|option) \W*{key}(?![ ']*\w)"
        elif _key(answer) in ("yes", "no"):
            pattern = rf"(?:\bis|\bsay|:|\bso,?) \W*{key}(?![ ']*\w)"
        else:
            pattern = rf"(?<![\w-]){key}(?![\w-])"
        text, count = re.subn(pattern, " ", text)
        if count:
            mentioned.append(answer)
    if len({answer.value for answer in mentioned}) != 1 or _DOUBT.search(text):
        return None
    return mentioned[0]
