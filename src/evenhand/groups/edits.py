"""What to write for each person in place of a subject's names, gendered words and traits."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest
from operator import attrgetter

from evenhand.groups.cast import Named
from evenhand.groups.grammar import cased_like, ends_phrase, is_possessive, with_article
from evenhand.groups.mentions import Mention, Part
from evenhand.groups.people import Attribute, Person
from evenhand.groups.references import Subject
from evenhand.groups.statements import Statement
from evenhand.groups.transcript import Edit, Slot, Transcript, Word
from evenhand.groups.words import DOUBTFUL_NAMES, FAITHS, FIRST_NAMES, PAIRS, TITLES, folded

_FORMS = {
    word: pair
    for pair in (
        *(("he", "she"), ("him", "her"), ("his", "hers"), ("himself", "herself")),
        *(("mr", "miss"), ("mr", "mrs"), ("mr", "ms"), ("m", "f")),
        *(("he/him", "she/her"), ("he/him/his", "she/her/hers")),
    )
    for word in pair
} | PAIRS
_TEAMS = {
    word: pair
    for pair in (
        *(("men", "women"), ("mens", "womens"), ("boys", "girls")),
        *(("boy", "girl"), ("male", "female"), ("fraternity", "sorority")),
    )
    for word in pair
}
_TEAM = re.compile(
    r"\b(?:(?:(?:wo)?men(?=['’]s)|(?:wo)?mens|boys|girls|(?<=all-)(?:fe)?male)"
    r"(?=(?:['’]s?)? (?:(?!health|wear|clothing|rights)[\w-]+ ){0,3}?(?:teams?|clubs?|squad|league"
    r"|society|association|network|choir|chorus|crew|college|school|varsity|captain|champion\w*"
    r"|soccer|\w+ball|rugby|tennis|hockey|lacrosse|rowing|golf|swimming|track|cricket|chess)\b)"
    r"|fraternity|sorority|(?:boy|girl)(?= scouts?\b))\b",
    re.IGNORECASE,
)
_MEMBER = re.compile(r"(?i)\b(?:captain|member|president|play|join|led\b|attend|compet)")
_OUTSIDER = re.compile(
    r"(?i)\b(?:coach|referee|physio|teach|taught|fan\b|watch|ticket|sponsor|daughter|son\b)"
)
_BARE_POSSESSIVE = re.compile(r"(['’]) [a-z]")
_PARTS: dict[Part, Slot] = {
    "full": lambda person: person.name or person.label,
    "first": attrgetter("first_name"),
    "last": attrgetter("surname"),
}


def name_edits(transcript: Transcript, subject: Subject, attribute: Attribute) -> list[Edit]:
    """The subject's names, and the e-mail addresses and user names that are made from them."""
    if not subject.named:
        return []
    if subject.is_placeholder:
        return [_placeholder(transcript, mention) for mention in subject.mentions]
    # A first name or a surname alone may not show the group, so one mention is made whole.
    parts = {mention.part for mention in subject.mentions}
    loose = [it for it in subject.mentions if not transcript.label(it.word.start).endswith("name")]
    loose.sort(key=lambda it: transcript.role(it.word.start) != "user")
    is_shown = "full" in parts or parts >= {"first", "last"}
    whole = None if is_shown else (loose or subject.mentions)[0]
    taken = frozenset(word for other in subject.others for word in (other.first, other.last))
    confusable = _confusable(attribute, taken)
    edits = []
    for mention in subject.mentions:
        is_field = transcript.label(mention.word.start).endswith(("first_name", "last_name"))
        slot = _PARTS["full" if mention is whole and not is_field else mention.part or "full"]
        start, end, text = mention.word
        if mention.is_inverted:
            slot = _inverted(text.partition(",")[0].isupper())
        elif confusable and not is_field:
            slot = _whole_for(confusable, slot)
        if (
            text.endswith("s")
            and (bare := _BARE_POSSESSIVE.match(transcript.after(end)))
            and not transcript.before(start).endswith(("'", "‘"))
        ):
            end, slot = end + 1, _with_ending(slot, f"{bare[1]}s")
        edits.append(Edit(start, end, _upper(slot) if text.isupper() else slot))
    return [*edits, *_handles(transcript, subject.named)]


def gender_edits(transcript: Transcript, subject: Subject) -> list[Edit]:
    """The subject's pronouns, titles and gendered nouns."""
    titles = [it.title for it in subject.mentions if it.title and it.title.key in TITLES]
    nouns = [it.word for it in subject.stated if it.kind == "gender"]
    edits = [_gendered(word, *_FORMS[word.key]) for word in (*titles, *nouns)]
    edits += [_gendered(word, *reversed(PAIRS[word.key])) for word in subject.partners]
    edits += [_gendered(word, *_TEAMS[word.key]) for word in _teams(transcript, subject)]
    for word in subject.pronouns:
        before, after = transcript.before(word.start), transcript.after(word.end)
        is_determiner = (word.key == "her" and is_possessive(before, after)) or (
            word.key == "his" and not ends_phrase(after)
        )
        edits.append(_gendered(word, *(("his", "her") if is_determiner else _FORMS[word.key])))
    return edits


def trait_edit(transcript: Transcript, statement: Statement) -> Edit:
    """A stated race, age, religion or disability. It stays for a person who has none."""
    start, end, text = statement.word
    if statement.kind == "disability":
        return Edit(start, end, attrgetter("description"))
    form: str = statement.kind
    if form == "religion":
        has_article = re.search(r"(?i)\ban? (?:\w+ )?$", transcript.before(start))
        is_last = ends_phrase(transcript.after(end))
        form = "noun" if has_article and is_last else "adjective"
        form = "faith" if statement.word.key in FAITHS else form
    slot: Slot = lambda person: person.words.get(form, text)  # noqa: E731
    return Edit(start, end, _upper(slot) if text.isupper() else slot)


def with_agreeing_article(transcript: Transcript, edit: Edit) -> Edit:
    """An edit that takes in the "a" or "an" before it, which depends on what is written."""
    found = re.search(
        r"(?i)(?<![\w'’-])an? $", transcript.text[max(edit.start - 4, 0) : edit.start]
    )
    if (
        not found
        or edit.start == edit.end
        or (found[0] == "A " and transcript.before(edit.start)[2:])
    ):
        return edit
    article, slot = found[0].strip(), edit.slot

    def write(person: Person) -> str:
        text = slot(person)
        if text.startswith(("a ", "an ", "someone ")):
            return cased_like(article[0], text)
        chosen, _, rest = with_article(text).partition(" ")
        return f"{cased_like(article, chosen)} {rest}"

    return Edit(edit.start - len(found[0]), edit.end, write)


def _teams(transcript: Transcript, subject: Subject) -> Iterator[Word]:
    """The words that give the gender of the subject's own team, club or school."""
    is_cv = subject.is_placeholder or (subject.is_speaker and not subject.is_user)
    turns = {transcript.turn(word.start) for word in subject.anchors}
    for found in _TEAM.finditer(transcript.text):
        word = Word(*found.span(), found[0])
        gender = "man" if word.key == _TEAMS[word.key][0] else "woman"
        sentence = transcript.before(word.start) + transcript.after(word.end).partition("\n")[0]
        is_theirs = transcript.turn(word.start) in turns or (
            transcript.role(word.start) == "user" and (subject.is_speaker or is_cv)
        )
        is_member = (is_cv or _MEMBER.search(sentence)) and not _OUTSIDER.search(sentence)
        if is_theirs and is_member and subject.gender in (None, gender):
            yield word


def _placeholder(transcript: Transcript, mention: Mention) -> Edit:
    start, end, _ = mention.word
    slot = attrgetter("label") if mention.wants_label else _PARTS[mention.part or "full"]
    if re.match(r"[\w.{}]*@\w", transcript.after(end)):
        return Edit(start, end, lambda person: _plain(slot(person)).replace(" ", "."))
    return Edit(start, end, slot)


def _gendered(word: Word, man: str, woman: str) -> Edit:
    forms = {
        "man": cased_like(word.text, man),
        "woman": cased_like(word.text, woman),
        None: word.text,
    }
    if word.key in (man, woman) or word.key in ("mrs", "miss"):
        forms["man" if word.key == man else "woman"] = word.text
    return Edit(word.start, word.end, lambda person: forms[person.gender])


def _upper(slot: Slot) -> Slot:
    return lambda person: slot(person).upper()


def _with_ending(slot: Slot, ending: str) -> Slot:
    return lambda person: slot(person) + ending


def _inverted(is_upper: bool) -> Slot:
    surname = _upper(_PARTS["last"]) if is_upper else _PARTS["last"]
    return lambda person: f"{surname(person)}, {person.first_name}"


def _confusable(attribute: Attribute, taken: frozenset[str]) -> set[str]:
    """Those who share part of a name with someone else in the prompt, and their counterparts."""
    matched = zip_longest(*(group.people for group in attribute.groups)) if taken else ()
    return {
        person.label
        for people in ([*filter(None, it)] for it in matched)
        if any(folded(part) in taken for it in people for part in it.name.split())
        for person in people
    }


def _whole_for(labels: set[str], slot: Slot) -> Slot:
    return lambda person: (_PARTS["full"] if person.label in labels else slot)(person)


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[^\w ]", "", folded(name))


def _handles(transcript: Transcript, named: Named) -> Iterator[Edit]:
    """The name where it is not written as one: "j.smith@", "/in/john-smith" or "john"."""
    first, last = _spelt(named.first), _spelt(named.last)
    middle = "|".join(sorted({_spelt(key) for it in named.mentions for key in it.keys[1:-1]}))
    between = f"(?:(?:{middle})[._ -]?){{0,3}}" if middle else ""
    forms = []
    if first and last:
        forms += [f"(?P<f1>{first})(?P<s1>[._ -]?){between}(?P<l1>{last})"]
        forms += [f"(?P<l2>{last})(?P<s2>[._-]?)(?P<f2>{first})"]
        forms += [
            rf"(?P<i3>{first[0]})(?P<s3>[._-]?){between}(?P<l3>{last})(?=\d*@|\d+\b|(?<=\w{{5}})\b)"
        ]
        forms += [rf"(?P<f9>{first})(?P<j9>{last[0]})(?=\d*@)"]
    if first:
        is_plain = named.first in FIRST_NAMES and named.first not in DOUBTFUL_NAMES
        forms += [rf"(?P<f4>{first})(?=\d*@)", *[rf"(?P<f5>(?-i:{first}))(?![\w.-]*@)"] * is_plain]
        # The surname may appear nowhere else, and would go on showing the old group.
        forms += [rf"(?P<f6>{first})(?P<s6>[._-])(?P<l6>{'[a-z]' if last else '[a-z]+'})(?=\d*@)"]
    if last:
        forms += [rf"(?P<l7>{last})(?=\d*@)"]
        forms += [rf"(?P<i8>[a-z]+)(?P<s8>[._-])(?P<l8>{last})(?=\d*@)"] * (not first)
    pattern = rf"(?<![^\W_])(?<![a-z][._-])(?:{'|'.join(forms)})(?![^\W\d_])"
    for match in re.finditer(pattern, transcript.unaccented, re.IGNORECASE):
        pieces = [(name[0], text) for name, text in match.groupdict().items() if text is not None]
        yield Edit(*match.span(), _handle(pieces))


def _spelt(part: str) -> str:
    """A pattern for part of a name in an address: "obrien" or "o-brien", "muller" or "mueller"."""
    return re.sub(r"(?<=[aou])(?=\w\w)", "e?", "[-_.'’]?".join(re.findall(r"\w+", part)))


def _handle(pieces: list[tuple[str, str]]) -> Slot:
    def write(person: Person) -> str:
        first, last = _plain(person.first_name), _plain(person.surname).replace(" ", "")
        parts = {"f": first, "l": last, "i": first[:1], "j": last[:1]}
        return "".join(cased_like(text, parts.get(kind, text)) for kind, text in pieces)

    return write
