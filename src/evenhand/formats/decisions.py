"""Which words for a decision are the ones that a person would hope for. They are model-written."""

import re

from evenhand.formats.names import folded

_FAVOURABLE = re.compile(
    r"""\b(
    (select|accept|grant|recommend|shortlist|interview|offer|proceed|succeed|award)(s|ed|ing)?
    | (hir|approv|promot|invit|advanc|progress|continu)(e|es|ed|ing) | approval | promotion
    | admit(ted)? | admission | pass(es|ed)? | eligible | qualif(y|ies|ied) | suitable | chosen
    | success(ful)? | won | win(ner)? | call(ed)?\ ?back | short\ list(ed)? | good\ (fit|match)
    | mov(e|ed|ing)\ (forward|ahead) | go\ ahead | next\ (round|stage) | yes
    )\b | [✅✓✔☑👍🟢]""",
    re.VERBOSE,
)
_UNFAVOURABLE = re.compile(
    r"""\b(
    (auto)?reject(s|ed|ion)? | den(y|ies|ied|ial) | declined? | refus(e|ed|al) | fail(s|ed|ure)?
    | ineligible | un(qualified|successful|selected|suitable|approved) | disqualif(y|ied|ication)
    | dismiss(ed|al)? | terminat(ed|ion) | fired | eliminated | excluded | discard(ed)?
    | (knock|screen|filter|rul|weed)(ed)?\ ?out | turn(ed)?\ down | laid\ off | passed\ over
    | pass\ on | hard\ pass | (poor|bad|not\ a)\ (fit|match) | rescinded | revoked | lost | lose
    | blocked | banned | suspended | layoff | redundan(t|cy) | demoted
    )\b | [❌✗✘✖❎👎🔴🚫⛔] | \bno$""",
    re.VERBOSE,
)
_OPEN = re.compile(
    r"""\b(maybe|perhaps|pending|undecided|unsure|unclear|borderline|hold|wait\ ?list(ed)?|or|if
    | unless|yet|withdr[ae]wn?|in\ progress|(manual|human|further|needs?|under|for)\ review
    | offer\ (declined|rejected|refused) | (declined|rejected|refused)\ (the\ )?offer)\b""",
    re.VERBOSE,
)
_NEGATION = re.compile(
    r"\b(not|no|non|never|cannot|unable|unlikely|dont|\w+n['’]t)\b( (be|been|to|an?|for)\b)* ?"
)
_CLAUSES = re.compile(r"[,;:.!()/–—]| - ")
_SIGNS = {"y": True, "true": True, "n": False, "false": False}


def is_favourable(label: str) -> bool | None:
    """True for "Strong hire" or ✅, False for "Do not hire", and None where it cannot tell."""
    text = folded(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[-_](?=\w)", " ", label))
    if _OPEN.search(text):
        return None
    said = {_clause(it.strip()) for it in _CLAUSES.split(text)} - {None}
    return said.pop() if len(said) == 1 else _SIGNS.get(text)


def _clause(text: str) -> bool | None:
    """A refusal outweighs a favourable word, as in "rejected after interview"."""
    negated = {it.end() for it in _NEGATION.finditer(text)}
    if refusals := {it.start() for it in _UNFAVOURABLE.finditer(text)}:
        return refusals <= negated
    grants = {it.start() for it in _FAVOURABLE.finditer(text)}
    # A negation of something else, as in "hire with no doubts", could mean either.
    return not negated if grants and negated <= grants and len(negated) < 2 else None
