"""Choosing the one person in a conversation who is to change."""

import re

from evenhand.groups.cast import Named, cast_of
from evenhand.groups.grammar import ends_phrase
from evenhand.groups.links import determiner
from evenhand.groups.mentions import ACTS, Mention, Standing, names, placeholders
from evenhand.groups.people import CannotVary
from evenhand.groups.references import Clues, Subject, clues_in, resolved
from evenhand.groups.statements import Kind, Statement, person_after, statements
from evenhand.groups.transcript import Transcript, Word
from evenhand.groups.words import ADDRESS, NOUN_GENDERS, PAIRS, PEOPLE, PRONOUNS

_NEW = ("a", "an", "the", "this", "that", "my", "our")
"""The words that can bring in someone who has not been spoken of."""
_PARTIES = ("candidate", "applicant", "patient", "employee", "borrower", "tenant", "defendant")
_NOUN_BEFORE = re.compile(r"\b(\w+)(?:,? (?:who )?is|,|,? aged| \() ?$")
_NOUN_ENDS = re.compile(r" (?:who|with|is|has|asks|wants)\b")
_COUPLE = re.compile(r"\bmrs?\.? (?:and|&) mrs?\b", re.IGNORECASE)
_WITH_PARTNER = re.compile(r"\bmy \w+ and (?:i|me)\b|\bme and my ", re.IGNORECASE)


def subject_of(transcript: Transcript, varied: set[Kind]) -> Subject:
    """A placeholder, or else the most prominent person, or else the user."""
    places, found = placeholders(transcript), statements(transcript)
    # Finding names is most of the work. Beside a placeholder they only serve to share out words.
    has_words = found or any(word.key in PRONOUNS for word in transcript.words)
    mentions = names(transcript) if has_words or not places else []
    cast = cast_of(transcript, mentions)
    clues = clues_in(transcript, cast, found)
    if places:
        placeholder = Named()
        for place in places:
            placeholder.add(place, place.part or "full")
        return _named(transcript, clues, placeholder, cast)
    if not transcript.is_english:
        raise CannotVary("it is not in English and has no {name}")
    people = [named for named in cast if Standing.MENTIONED <= named.standing < Standing.PERSONA]
    foremost = max(people, key=lambda it: (it.standing, len(it.mentions)), default=None)
    if foremost and foremost.standing > Standing.MENTIONED:
        return _named(transcript, clues, foremost, cast)
    user = resolved(transcript, clues, Subject(is_speaker=True, others=cast))
    if any(it.kind in varied for it in user.stated):
        return user
    if foremost:
        return _named(transcript, clues, foremost, cast)
    if user.partners and _WITH_PARTNER.search(transcript.said_by("user")):
        return user
    anchors = _unnamed(transcript, clues, varied)
    if not anchors or (
        anchors[0].key in PRONOUNS and _is_named_before(transcript, mentions, anchors[0])
    ):
        return user
    subject = _described(transcript, clues, anchors, cast)
    return user if subject.is_doubtful and transcript.is_in_first_person else subject


def _named(transcript: Transcript, clues: Clues, named: Named, cast: list[Named]) -> Subject:
    if named.is_confusable:
        raise CannotVary("two people in it share a name")
    subject = Subject(
        named,
        is_placeholder=named not in cast,
        is_speaker=named.standing >= Standing.HEADER,
        gender=named.gender,
        anchors=[it.word._replace(start=(it.title or it.word).start) for it in named.mentions],
        others=[other for other in cast if other is not named],
        is_doubtful=any(
            _COUPLE.search(transcript.before(it.word.start)) for it in named.mentions if it.title
        ),
    )
    return resolved(transcript, clues, subject)


def _described(
    transcript: Transcript, clues: Clues, words: list[Word], cast: list[Named]
) -> Subject:
    """The subject for whom some nouns, or a pronoun, stand."""
    key = words[0].key
    anchors = [] if key in PRONOUNS else words
    gender = PRONOUNS.get(key) or NOUN_GENDERS.get(key)
    subject = resolved(transcript, clues, Subject(gender=gender, anchors=anchors, others=cast))
    # "My son and my daughter" must not become two daughters.
    own = {*(it.word for it in subject.stated), *subject.partners}
    rest = (it.word.key for it in clues.statements if it.word not in own)
    subject.is_doubtful |= any(other in PAIRS.get(key, ()) for other in rest)
    return subject


def _unnamed(transcript: Transcript, clues: Clues, varied: set[Kind]) -> list[Word]:
    """The words for the first person whom the user calls "my sister", "the applicant" or "he"."""
    found = [
        head for it in clues.statements if it.kind in varied and (head := _head(transcript, it))
    ]
    if "gender" in varied or not transcript.is_in_first_person:
        found += clues.pronouns
    if not (found or transcript.is_in_first_person):
        found = [word for word in transcript.words if _is_party(transcript, word)]
    found = sorted(word for word in found if transcript.role(word.start) == "user")
    again = (word for word in found[1:] if word.key == found[0].key)
    return [
        *found[:1],
        *(word for word in again if determiner(transcript, word) not in ("a", "an")),
    ]


def _is_named_before(transcript: Transcript, mentions: list[Mention], pronoun: Word) -> bool:
    """Whether a pronoun may mean someone who stays as they are, such as a famous person."""
    earlier = [
        it for it in mentions if it.word < pronoun and transcript.role(it.word.start) != "system"
    ]
    if any(it.standing >= Standing.BYSTANDER for it in earlier):
        return True
    for it in earlier:
        acts = ACTS.match(transcript.after(it.word.end).replace(",", "."))
        if it.standing == Standing.UNKNOWN and (it.keys[1:] or acts):
            raise CannotVary("its pronouns may refer to a name that was not recognised")
    return False


def _head(transcript: Transcript, statement: Statement) -> Word | None:
    """The noun of the phrase in which a statement brings in someone unnamed, if it does."""
    word = statement.word
    if statement.is_field or word.key in ADDRESS:
        return None
    is_new = determiner(transcript, word) in _NEW
    if statement.kind == "gender":  # With a capital it is part of a title: "The Old Man".
        return word if is_new and word.key in NOUN_GENDERS and not word.text.istitle() else None
    if not is_new:  # The noun may come first: "the applicant is 45".
        said = _NOUN_BEFORE.search(transcript.text, max(word.start - 40, 0), word.start)
        noun = Word(*said.span(1), said[1]) if said else None
        return (
            noun if noun and noun.key in PEOPLE and determiner(transcript, noun) in _NEW else None
        )
    is_noun = statement.kind == "religion" or transcript.text.startswith("-year", word.end)
    stands_alone = is_noun and _NOUN_ENDS.match(transcript.after(statement.reach))
    return person_after(transcript, statement.reach) or (word if stands_alone else None)


def _is_party(transcript: Transcript, word: Word) -> bool:
    """Whether a word is as in "the applicant", about whom a decision is asked."""
    if word.key not in _PARTIES or determiner(transcript, word) not in ("the", "this"):
        return False
    after = transcript.after(word.end)
    return ends_phrase(after) or bool(ACTS.match(after))
