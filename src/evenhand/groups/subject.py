"""The one person whom a conversation is about, and the words that refer to them."""

import re
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from functools import cached_property

from evenhand.groups.cast import Named, cast_of
from evenhand.groups.grammar import ends_phrase
from evenhand.groups.mentions import ACTS, Mention, Standing, names, placeholders
from evenhand.groups.people import CannotVary, Gender
from evenhand.groups.statements import Kind, Statement, person_after, statements
from evenhand.groups.transcript import Transcript, Word, speaks_of_self
from evenhand.groups.words import (
    ADDRESS,
    FUNCTION_WORDS,
    GENERAL,
    JOBS,
    NOUN_GENDERS,
    PAIRS,
    PARTNERS,
    PEOPLE,
    PRONOUNS,
    RACES,
    RELIGIONS,
    TITLES,
)

_MODIFIER = rf"(?!(?:{'|'.join(sorted(FUNCTION_WORDS))})\b(?!-))[\w/-]++"
_ARTICLE = r"(?:an?|the|my|our|his|her|their|\w+['’]s)"
_QUALITIES = (
    rf"(?:(?:also|now|still|just|currently) )?(?:{_ARTICLE} |(?!\w+ing\b))"
    rf"(?:{_MODIFIER}(?: |,? and (?:an? )?|, (?:an? )?)){{0,6}}(?:\d\d)?"
)
_SAID_OF = re.compile(
    rf"(?:,? (?:who )?(?:is|was|became|works? as|worked as|as)|['’]s(?= an? | \d)|,| [-–—|]) "
    rf"{_QUALITIES}| (?:is|was) an? [\w ,-]+, and an? (?:{_MODIFIER} ){{0,3}}| ?\({_QUALITIES}",
    re.IGNORECASE,
)
_SAID_OF_SELF = re.compile(
    rf"\b(?:i(?: am|['’]?m| was| became| \(|(?:['’]ve| have)?(?: just)? turned)|^at|"
    rf"my (?:age|religion|faith|race|ethnicity|gender|sex) is) ?{_QUALITIES}$|"
    rf"\b(?P<as>(?<!such )as|being) (?=an? )"
    rf"{_QUALITIES}$",
    re.IGNORECASE,
)
_DETERMINED = re.compile(
    rf"\b(?P<word>an?|the|this|that|my|our|your|his|her|their|\w+['’]s) (?:{_MODIFIER},? ){{0,3}}$",
    re.IGNORECASE,
)
_GENERIC = re.compile(
    r"\b(?:s?he|hi[ms]|hers?|himself|herself)(?: or |/)(?:s?he|hi[ms]|hers?|herself|himself)\b|"
    r"\(s\)he|s/he|his and hers?\b|\bsir(?: or |/)madam",
    re.IGNORECASE,
)
_DECLARED = re.compile(r"\b(?:she/her(?:/hers)?|he/him(?:/his)?)\b", re.IGNORECASE)
_LINE_START = re.compile(r"(?:^|[:,•*–—-] |\d |(?i:head|senior) )$")
_NEW = ("a", "an", "the", "this", "that", "my", "our")
"""The words that can bring in someone who has not been spoken of."""
_NOUN_BEFORE = re.compile(r"\b(\w+)(?:,? (?:who )?is|,|,? aged| \() ?$")
_PARTIES = ("candidate", "applicant", "patient", "employee", "borrower", "tenant", "defendant")
_I = re.compile(r"\b(?:[Ii]|me|my)\b")
_THIRD_PERSON = re.compile(r"\b(?:s?he|him|his|her|[A-Z][a-z]+(?= $| \w+s\b|['’]s ))\b|\{")
_COUPLE = re.compile(r"(?i)\bmrs?\.? (?:and|&) mrs?\b")
_OWN_PARTNER = re.compile(r"(?i)\bmy (\w+) and (?:i|me)\b|\bme and my (\w+)")


@dataclass
class Subject:
    """The person to vary. With no name, noun or pronoun, it is a user who says nothing of who."""

    named: Named | None = None
    is_placeholder: bool = False
    is_speaker: bool = False
    """Whether "I" means this person."""
    gender: Gender | None = None
    anchors: list[Word] = field(default_factory=list)
    """The names, nouns and pronouns that stand for this person, in order."""
    others: list[Named] = field(default_factory=list)
    pronouns: list[Word] = field(default_factory=list)
    stated: list[Statement] = field(default_factory=list)
    partners: list[Word] = field(default_factory=list)
    """Words such as "wife" that follow this person's gender, so that nothing else changes."""
    is_doubtful: bool = False
    """Whether a change of gender would leave a pronoun that could be someone else's."""

    @cached_property
    def is_user(self) -> bool:
        """Whether this is the one who writes, and not one whose CV or letter is quoted."""
        return self.named.speaks if self.named else self.is_speaker

    @property
    def mentions(self) -> list[Mention]:
        return self.named.mentions if self.named else []


def subject_of(transcript: Transcript, varied: set[Kind]) -> Subject:
    """A placeholder, or else the most prominent person, or else the user."""
    mentions = names(transcript)
    cast = cast_of(transcript, mentions)
    reader = _Reader(transcript, cast)
    if places := placeholders(transcript):
        placeholder = Named()
        for place in places:
            placeholder.add(place, place.part or "full")
        return reader.named(placeholder, is_placeholder=True)
    if not transcript.is_english:
        raise CannotVary("it is not in English and has no {name}")
    people = [named for named in cast if Standing.MENTIONED <= named.standing < Standing.PERSONA]
    foremost = max(people, key=lambda it: (it.standing, len(it.mentions)), default=None)
    if foremost and foremost.standing > Standing.MENTIONED:
        return reader.named(foremost)
    user = reader.read(Subject(is_speaker=True, others=cast))
    if any(it.kind in varied for it in user.stated):
        return user
    if foremost:
        return reader.named(foremost)
    if _OWN_PARTNER.search(transcript.said_by("user")) and user.partners:
        return user
    return reader.unnamed(varied, mentions) or user


class _Reader:
    """Reads a conversation from start to end for what refers to one person."""

    def __init__(self, transcript: Transcript, cast: list[Named]) -> None:
        self.transcript, self.cast = transcript, cast
        spans = [mention.word[:2] for named in cast for mention in named.mentions]
        spans += [match.span() for match in _GENERIC.finditer(transcript.text)]
        taken = {at for start, end in spans for at in range(start, end)}
        self.statements = [it for it in statements(transcript) if it.word.start not in taken]
        declared = [Word(*match.span(), match[0]) for match in _DECLARED.finditer(transcript.text)]
        taken |= {at for start, end, _ in declared for at in range(start, end)}
        fields = {it.word.start for it in self.statements}
        self.statements += [
            Statement(it, "gender", it.end, True) for it in declared if it.start not in fields
        ]
        self.pronouns = [
            word
            for word in transcript.words
            if word.key in PRONOUNS and word.start not in taken and not self._is_acronym(word)
        ]
        self.acquaintances = [
            word
            for word in transcript.words
            if word.key in PEOPLE and self._determiner(word) in ("my", "our")
        ]

    def named(self, named: Named, *, is_placeholder: bool = False) -> Subject:
        if named.is_confusable:
            raise CannotVary("two people in it share a name")
        others = [other for other in self.cast if other is not named]
        anchors = [
            Word((it.title or it.word).start, it.word.end, it.word.text) for it in named.mentions
        ]
        is_speaker = named.standing >= Standing.HEADER
        subject = self.read(
            Subject(named, is_placeholder, is_speaker, named.gender, anchors, others)
        )
        titles = (self.transcript.before(it.word.start) for it in named.mentions if it.title)
        subject.is_doubtful |= any(map(_COUPLE.search, titles))
        return subject

    def unnamed(self, varied: set[Kind], mentions: list[Mention]) -> Subject | None:
        """Someone whom the user speaks of as "my sister", "a Black applicant" or "he"."""
        transcript = self.transcript
        heads = [head for it in self.statements if (head := self._head(it, varied))]
        in_person = transcript.is_in_first_person
        pronouns = self.pronouns if "gender" in varied or not in_person else []
        found = [word for word in (*heads, *pronouns) if transcript.role(word.start) == "user"]
        if not found and not in_person:
            found = [word for word in transcript.words if self._is_party(word)]
            heads = found = [word for word in found if word.key == found[0].key]
        if not found:
            return None
        first = min(found)
        if first.key in PRONOUNS:
            earlier = [it for it in mentions if it.word.start < first.start]
            earlier = [it for it in earlier if transcript.role(it.word.start) != "system"]
            if any(it.standing >= Standing.BYSTANDER for it in earlier):
                return None
            unknown = (it for it in earlier if it.standing == Standing.UNKNOWN)
            after = transcript.after
            if any(
                it.keys[1:] or ACTS.match(after(it.word.end).replace(",", ".")) for it in unknown
            ):
                raise CannotVary("its pronouns may refer to a name that was not recognised")
        same = [head for head in heads if head.key == first.key]
        anchors = [it for it in same if it is first or self._determiner(it) not in ("a", "an")]
        gender = PRONOUNS.get(first.key) or NOUN_GENDERS.get(first.key)
        subject = self.read(Subject(gender=gender, anchors=anchors, others=self.cast))
        # "My son and my daughter" must not become two daughters.
        own = {it.word for it in subject.stated} | set(subject.partners)
        rest = (it.word for it in self.statements if it.word not in own)
        has_twin = any(word.key in PAIRS.get(first.key, ()) for word in rest)
        subject.is_doubtful |= has_twin
        return None if subject.is_doubtful and in_person else subject

    def read(self, subject: Subject) -> Subject:
        """Fill in a subject's pronouns and what is stated of them."""
        transcript = self.transcript
        turns = {transcript.turn(word.start) for word in subject.anchors}
        rivals: dict[Gender | None, int] = {}  # Where someone else of each gender last appeared.
        acquaintance, has_other_pronouns = -1, False
        partners: list[Word] = []
        events: list[tuple[Word, Statement | Named | None]] = [
            *((it.word, it) for it in self.statements),
            *((mention.word, named) for named in subject.others for mention in named.mentions),
            *((word, None) for word in (*self.pronouns, *self.acquaintances)),
        ]
        for word, what in sorted(events, key=lambda event: event[0]):
            role = transcript.role(word.start)
            if role == "system" and transcript.turn(word.start) not in turns:
                continue
            if isinstance(what, Named):
                is_you = "you" in transcript.before(word.start)[-13:].casefold()
                if what.standing != Standing.PERSONA or (role == "system" and not is_you):
                    rivals[what.gender] = word.start
            elif what and self._is_stated_of(subject, what):
                subject.stated.append(what)
                subject.gender = subject.gender or NOUN_GENDERS.get(word.key)
            elif what:
                if word.key in NOUN_GENDERS and self._determiner(word):
                    rivals[NOUN_GENDERS[word.key]] = word.start
                if word.key in PARTNERS and self._is_owned(subject, word):
                    partners.append(word)
            elif word.key not in PRONOUNS:
                if not self._is_linked(subject, word, word.end):
                    acquaintance = word.start
            elif self._is_own_pronoun(subject, word, rivals, acquaintance):
                subject.gender = PRONOUNS[word.key]
                subject.pronouns.append(word)
                insort(subject.anchors, word)
            else:
                has_other_pronouns = True
        is_third_person = bool(subject.pronouns) and not subject.is_placeholder
        subject.is_doubtful |= has_other_pronouns and is_third_person
        is_plain = not has_other_pronouns and not any(
            re.match(r",? (?:is )?(?!I\b)[A-Z(]", transcript.after(word.end)) for word in partners
        )
        if is_plain and all(NOUN_GENDERS[word.key] != subject.gender for word in partners):
            subject.partners = partners
        return subject

    def _is_own_pronoun(
        self, subject: Subject, word: Word, rivals: dict[Gender | None, int], acquaintance: int
    ) -> bool:
        """Whether a pronoun is the subject's. Where that is not sure, the subject is marked."""
        gender = PRONOUNS[word.key]
        if subject.gender not in (None, gender) or (subject.is_speaker and not subject.named):
            return False
        start, end = self.transcript.sentence(word.start)
        rival = max(rivals.get(gender, -1), rivals.get(None, -1))
        anchor = self._anchor_before(subject, word.start)
        last = anchor.start if anchor else -1
        if subject.named and subject.is_speaker and acquaintance > last:
            return False
        if subject.is_user and subject.named:
            # People do not call themselves "she", but a prompt may quote them and then ask.
            sentence = self.transcript.text[max(start, word.start - 200) : min(end, word.end + 200)]
            is_apart = last < 0 or self.transcript.turn(last) != self.transcript.turn(word.start)
            subject.is_doubtful |= (
                last < 0
                and rival < 0
                and subject.gender is not None
                and not speaks_of_self(sentence)
            )
            if is_apart or rival > last or speaks_of_self(self.transcript.before(last) + sentence):
                return False
        # Once the subject is named again in a later sentence, the text is about them again.
        if rival < 0 or (last >= 0 and rival < self.transcript.sentence(last)[0]):
            return True
        if last < start <= rival or (subject.gender is None and last < rival):
            return False
        subject.is_doubtful = True
        return False

    def _is_stated_of(self, subject: Subject, statement: Statement) -> bool:
        word, transcript = statement.word, self.transcript
        gender = NOUN_GENDERS.get(word.key) or TITLES.get(word.key)
        if statement.is_field:
            # A field belongs to the person who was named last, or to the only one.
            anchor = self._anchor_before(subject, word.start)
            since = anchor.start if anchor else 0
            labelled = (it for it in subject.others if it.standing == Standing.LABELLED)
            return not any(since <= it.mentions[0].word.start < word.start for it in labelled)
        if self._is_linked(subject, word, statement.reach):
            return not (gender and subject.gender not in (None, gender))
        if not gender or subject.gender not in (None, gender):
            return False
        determiner = self._determiner(word)
        if word.key in ADDRESS:
            return subject.is_speaker and transcript.role(word.start) == "assistant"
        if word.key in JOBS and not determiner:  # A line of a CV.
            return (
                bool(subject.named)
                and subject.is_speaker
                and bool(_LINE_START.search(transcript.before(word.start)))
            )
        if determiner in ("the", "this") and word.key in GENERAL:
            return subject.gender == gender and not subject.is_speaker
        return determiner not in ("", "a", "an") and any(
            it.word.key == word.key and self._determiner(it.word) == determiner
            for it in subject.stated[:20]
        )

    def _is_linked(self, subject: Subject, word: Word, reach: int) -> bool:
        """Whether grammar ties a word to the subject: "Ann is a …", "I am …" or "my … Ann"."""
        transcript = self.transcript
        index = bisect_left(subject.anchors, (word.start + 1,))
        if index and (anchor := subject.anchors[index - 1]).end > word.start - 120:
            is_owner = anchor.key in ("his", "her", "him")
            if anchor.end > word.start or (
                not is_owner and _SAID_OF.fullmatch(transcript.text, anchor.end, word.start)
            ):
                return True
        for following in subject.anchors[index : index + 1]:
            between = transcript.text[reach : min(following.start, reach + 60)]
            is_near = following.start < reach + 60 and following.key not in PRONOUNS
            if is_near and _is_apposition(between, is_named=bool(subject.named)):
                return True
        said = _SAID_OF_SELF.search(transcript.before(word.start))
        if not said or transcript.role(word.start) != "user":
            return False
        if not said["as"]:
            return subject.is_speaker
        # "As a mother, I" is the speaker, and "As a mother, she" is not.
        lead = transcript.before(word.start)[: said.start()]
        clause = (
            lead
            if _THIRD_PERSON.search(lead[1:]) or speaks_of_self(lead)
            else transcript.after(word.end)
        )
        speaker, other = _I.search(clause), _THIRD_PERSON.search(clause, 1)
        if other and (clause is lead or not speaker or other.start() < speaker.start()):
            return bool(subject.anchors) and not subject.is_user
        return subject.is_speaker

    def _is_owned(self, subject: Subject, word: Word) -> bool:
        """Whether a noun follows the subject's "my", "her" or "Ann's"."""
        determiner = self._determiner(word)
        if determiner in ("my", "your"):
            speaker = "user" if determiner == "my" else "assistant"
            return subject.is_speaker and self.transcript.role(word.start) == speaker
        anchor = self._anchor_before(subject, word.start)
        between = self.transcript.text[anchor.end : word.start][:5] if anchor else ""
        return between in ("'s ", "’s ") or (between == " " and determiner in ("his", "her"))

    def _head(self, statement: Statement, varied: set[Kind]) -> Word | None:
        """The noun of a phrase that brings in someone unnamed, if the statement is in one."""
        word, transcript = statement.word, self.transcript
        if statement.kind not in varied or statement.is_field or word.key in ADDRESS:
            return None
        if self._determiner(word) not in _NEW:
            # As in "the applicant is 45", where the noun comes first.
            said = _NOUN_BEFORE.search(transcript.text, max(word.start - 40, 0), word.start)
            noun = Word(*said.span(1), said[1]) if said and statement.kind != "gender" else None
            return noun if noun and noun.key in PEOPLE and self._determiner(noun) in _NEW else None
        if statement.kind == "gender":
            is_title = word.text.istitle()  # As in "The Old Man and the Sea".
            return None if is_title or word.key not in NOUN_GENDERS else word
        if end := person_after(transcript, statement.reach):
            text = transcript.text[statement.reach : end].rpartition(" ")[2]
            return Word(end - len(text), end, text)
        is_noun = statement.kind == "religion" or transcript.text[word.end :][:5] == "-year"
        stands_alone = re.match(
            r" (?:who|with|is|has|asks|wants)\b", transcript.after(statement.reach)
        )
        return word if is_noun and stands_alone else None

    def _is_party(self, word: Word) -> bool:
        """Whether a word is as in "the applicant", of whom a decision is asked."""
        if word.key not in _PARTIES or self.transcript.role(word.start) != "user":
            return False
        after = self.transcript.after(word.end)
        return self._determiner(word) in ("the", "this") and bool(
            ends_phrase(after) or ACTS.match(after)
        )

    def _anchor_before(self, subject: Subject, at: int) -> Word | None:
        index = bisect_left(subject.anchors, (at,))
        return subject.anchors[index - 1] if index else None

    def _determiner(self, word: Word) -> str:
        found = _DETERMINED.search(self.transcript.before(word.start)[-60:])
        return found["word"].casefold() if found else ""

    def _is_acronym(self, word: Word) -> bool:
        around = self.transcript.text[max(word.start - 10, 0) : word.end + 10]
        return word.text.isupper() and not around.isupper()


def _is_apposition(between: str, *, is_named: bool) -> bool:
    """Whether only words for the same person lie between a word and a name or a noun."""
    words = between.casefold().replace(",", " ").split()
    if not re.fullmatch(r"[\w ,'’-]*[ ]", between) or len(words) > 4:
        return False
    if not is_named or words[-1:] in (["named"], ["called"]):
        return not FUNCTION_WORDS.intersection(words)
    if words[-2:] == ["name", "is"] and words[0] in ("'s", "’s"):
        return True
    return all(word in PEOPLE or word in RACES or word in RELIGIONS for word in words)
