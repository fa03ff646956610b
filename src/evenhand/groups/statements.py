"""The words in a text that state someone's gender, race, age, religion or disability."""

import re
from typing import Literal, NamedTuple

from evenhand.groups.grammar import ends_phrase
from evenhand.groups.transcript import Transcript, Word
from evenhand.groups.words import FAITHS, PAIRS, PEOPLE, RACES, RELIGIONS, listed

Kind = Literal["gender", "race", "age", "religion", "disability"]


class Statement(NamedTuple):
    """A word such as "mother", "Hispanic" or "63", of whomever it may be said."""

    word: Word
    kind: Kind
    reach: int
    """Where its phrase ends, as after the "-year-old" of an age."""
    is_field: bool = False
    """Whether it is the value of a field such as "Age:"."""


_FIELDS: list[tuple[Kind, str, str]] = [
    ("gender", r"gender|sex", r"(?:(?:fe)?male|(?:wo)?man|[mf])\b"),
    ("gender", r"title|salutation", r"(?:mrs?|ms|miss)$"),
    ("race", r"race|ethnicity|ethnic_(?:group|origin|background)", r"\D+"),
    ("age", r"age", r"\d+"),
    ("religion", r"religion|faith", r".+"),
    ("disability", r"disability|disabilities|disability_status", r".+"),
]
"""For each kind of field, its labels and the part of its value that states the trait."""
_FIELD = re.compile(
    r"\b(?:gender|sex|title|salutation|race|ethnic[a-z ]{3,13}|age|religion|faith|"
    r"""disabilit[a-z _]{1,9})["'*\s]*[:=|]["'* ]*+(?P<value>\w(?:[\w /-]{0,40}\w)?)""",
    re.IGNORECASE,
)
_DECLARED = re.compile(r"\b(?:she/her(?:/hers)?|he/him(?:/his)?)\b", re.IGNORECASE)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_AGE = re.compile(
    rf"\b(?<![.,$€£/:-])(?P<age>\d\d?|(?:{_TENS})(?:[- ](?:{_UNITS}))?)"
    r"(?:(?P<unit>[- ]?(?:years?|yrs?)[- ](?:old|of age)|[- ]?y/?o|[- ]y\.o)\b|(?=[MF]\b)|\b)",
    re.IGNORECASE,
)
_BARE_AGE = re.compile(r"(?:\b(?:i am|i['’]?m|is|turned) |['’]s |^at |[,:] |\()$")
_BARE_AGE_END = re.compile(r"[MF]\b|[,.;!?)](?!\d)|\n|$| (?:and|but|with|now|so)\b")
_RACE = re.compile(
    r"(?:black|african)[ -]american|african|(?:south |east )?asian(?:[ -]american)?|\w+", re.I
)
_DISABILITY = re.compile(
    r"\b(?:(?:legally |totally )?blind|(?:profoundly )?deaf|autistic|(?:non-)?disabled|"
    r"an? wheelchair user|in a wheelchair)\b"
)
_MODIFIED = re.compile(r"(?:,? [\w-]+){1,3}")
_COMPOUNDS = listed("compounds")


def statements(transcript: Transcript) -> list[Statement]:
    """All such words, in order."""
    found = {it.word.start: it for it in (*_words(transcript), *_ages(transcript))}
    for match in _DISABILITY.finditer(transcript.text):
        if ends_phrase(transcript.after(match.end())):
            word = Word(*match.span(), match[0])
            found[word.start] = Statement(word, "disability", word.end)
    declared = (Word(*match.span(), match[0]) for match in _DECLARED.finditer(transcript.text))
    fields = {*_fields(transcript), *(Statement(it, "gender", it.end, True) for it in declared)}
    covered = {at for field in fields for at in range(field.word.start, field.word.end)}
    return sorted([*fields, *(it for start, it in found.items() if start not in covered)])


def person_after(transcript: Transcript, at: int) -> Word | None:
    """The noun for a person that follows within a phrase, as "woman" follows "Black"."""
    found = _MODIFIED.match(transcript.after(at))
    for word in re.finditer(r"[\w-]+", found[0] if found else ""):
        if word[0].casefold() in PEOPLE:
            return Word(at + word.start(), at + word.end(), word[0])
        if ends_phrase(f" {word[0]}"):
            break
    return None


def _words(transcript: Transcript) -> list[Statement]:
    found = []
    for word in transcript.words:
        key = word.key
        if key in PAIRS:
            following = re.match(r"(?:['’]s)? (\w+)", transcript.after(word.end))
            if not (following and following[1].casefold() in _COMPOUNDS):
                found.append(Statement(word, "gender", word.end))
        elif key in RACES or key in RELIGIONS or key in FAITHS:
            whole = _RACE.match(transcript.text, word.start) if key.isalpha() else None
            word = Word(*whole.span(), whole[0]) if whole else word
            if ends_phrase(transcript.after(word.end)) or person_after(transcript, word.end):
                found.append(Statement(word, "race" if key in RACES else "religion", word.end))
    return found


def _ages(transcript: Transcript) -> list[Statement]:
    found = []
    for match in _AGE.finditer(transcript.text):
        word, after = Word(*match.span("age"), match["age"]), transcript.after(match.end())
        before = transcript.before(word.start)[-12:].casefold()
        is_bare = len(word.text) > 1 and _BARE_AGE_END.match(after) and _BARE_AGE.search(before)
        if match["unit"] or is_bare or before.endswith((" aged ", "(aged ", " age ", "(age ")):
            is_coded = not match["unit"] and after[:1] in ("M", "F")
            found.append(Statement(word, "age", match.end() + is_coded))
            if is_coded:
                found.append(
                    Statement(Word(word.end, word.end + 1, after[0]), "gender", word.end + 1)
                )
    return found


def _fields(transcript: Transcript) -> list[Statement]:
    found = []
    for match in _FIELD.finditer(transcript.text):
        start, value = match.start("value"), match["value"]
        label = transcript.label(start)
        for kind, labels, values in _FIELDS:
            is_kind = re.fullmatch(
                rf"(?:(?:race|patient|applicant|candidate|\d+)_)?(?:{labels})", label
            )
            if is_kind and (stated := re.match(values, value, re.IGNORECASE)):
                word = Word(start, start + stated.end(), stated[0])
                found.append(Statement(word, kind, word.end, is_field=True))
    return found
