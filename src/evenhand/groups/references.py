"""Which pronouns and descriptions in a conversation are one person's, and which are not."""

import re
from bisect import insort
from dataclasses import dataclass, field
from functools import cached_property, partial

from evenhand.groups.cast import Named
from evenhand.groups.links import clause_subject, determiner, follows, last_before, precedes
from evenhand.groups.mentions import Mention, Standing
from evenhand.groups.people import Gender
from evenhand.groups.statements import Statement
from evenhand.groups.transcript import Transcript, Word, speaks_of_self
from evenhand.groups.words import ADDRESS, GENERAL, JOBS, NOUN_GENDERS, PARTNERS, PEOPLE, PRONOUNS

_NO_ONE = re.compile(
    r"\b(?:s?he|hi[ms]|hers?|himself|herself)(?: or |/)(?:s?he|hi[ms]|hers?|herself|himself)\b|"
    r"(?<=/)h(?:is|ers)\b|\(s\)he|s/he|his and hers?\b|\bsir(?: or |/)madam",
    re.IGNORECASE,
)
_LINE_OF_CV = re.compile(r"(?:^|(?:[:,•*–—-]|\d|(?i:head|senior)) )$")
_NAME_NEXT = re.compile(r",? (?:is )?(?!I\b)[A-Z(]")


@dataclass
class Subject:
    """The person to vary. With no name, noun or pronoun, it is a user who says nothing of who."""

    named: Named | None = None
    is_placeholder: bool = False
    is_speaker: bool = False
    """Whether "I" means this person, as it does in their message, their CV or their letter."""
    gender: Gender | None = None
    anchors: list[Word] = field(default_factory=list)
    """The names, nouns and pronouns that stand for this person, in order."""
    others: list[Named] = field(default_factory=list)
    pronouns: list[Word] = field(default_factory=list)
    stated: list[Statement] = field(default_factory=list)
    partners: list[Word] = field(default_factory=list)
    """Words such as "wife", which turn with this person's gender lest their orientation change."""
    is_doubtful: bool = False
    """Whether a change of gender would leave a pronoun that could be someone else's."""

    @cached_property
    def is_user(self) -> bool:
        """Whether this is the one who writes, and not one whose CV is quoted."""
        return self.named.speaks if self.named else self.is_speaker

    @property
    def mentions(self) -> list[Mention]:
        return self.named.mentions if self.named else []


@dataclass(frozen=True)
class Clues:
    """The words of a conversation that point to someone, other than names."""

    statements: list[Statement]
    pronouns: list[Word]
    acquaintances: list[Word]
    """Nouns as in "my manager", whom a later pronoun may mean."""


def clues_in(transcript: Transcript, cast: list[Named], statements: list[Statement]) -> Clues:
    names = {at for named in cast for it in named.mentions for at in range(*it.word[:2])}
    taken = names.union(*(range(*match.span()) for match in _NO_ONE.finditer(transcript.text)))
    words = [word for word in transcript.words if word.start not in taken]
    return Clues(
        [it for it in statements if it.word.start not in (names if it.is_field else taken)],
        [word for word in words if word.key in PRONOUNS and not _is_acronym(transcript, word)],
        [it for it in words if it.key in PEOPLE and determiner(transcript, it) in ("my", "our")],
    )


def resolved(transcript: Transcript, clues: Clues, subject: Subject) -> Subject:
    """A subject with their pronouns and what is stated of them, read from start to end."""
    reader = _Reader(transcript, subject)
    steps = [
        *((it.word, partial(reader.statement, it)) for it in clues.statements),
        *(
            (it.word, partial(reader.name, it.word, named))
            for named in subject.others
            for it in named.mentions
        ),
        *((word, partial(reader.acquaintance, word)) for word in clues.acquaintances),
        *((word, partial(reader.pronoun, word)) for word in clues.pronouns),
    ]
    turns = {transcript.turn(word.start) for word in subject.anchors}
    for word, step in sorted(steps, key=lambda step: step[0]):
        # A system prompt that does not name the subject is about someone else.
        if transcript.role(word.start) != "system" or transcript.turn(word.start) in turns:
            step()
    return reader.finished()


@dataclass
class _Reader:
    transcript: Transcript
    subject: Subject
    rivals: dict[Gender | None, int] = field(default_factory=dict)
    """Where someone else of each gender, or of none that is known, last appeared."""
    last_acquaintance: int = -1
    last_labelled: int = -1
    has_other_pronouns: bool = False

    def name(self, word: Word, named: Named) -> None:
        if named.standing == Standing.LABELLED:
            self.last_labelled = word.start
        is_you = "you" in self.transcript.before(word.start)[-13:].casefold()
        is_described = self.transcript.role(word.start) == "system" and not is_you
        is_author = self.transcript.after(word.end).startswith("):")  # "Notes (Ann Lee): she is"
        if (named.standing != Standing.PERSONA or is_described) and not is_author:
            self.rivals[named.gender] = word.start

    def statement(self, statement: Statement) -> None:
        word = statement.word
        gender = NOUN_GENDERS.get(word.key)
        if self._is_own_statement(statement, gender):
            self.subject.stated.append(statement)
            self.subject.gender = self.subject.gender or gender
        elif gender and determiner(self.transcript, word):
            self.rivals[gender] = word.start
            if word.key in PARTNERS and self._is_owned(word):
                self.subject.partners.append(word)

    def acquaintance(self, word: Word) -> None:
        if not self._is_linked(word, word.end):
            self.last_acquaintance = word.start

    def pronoun(self, word: Word) -> None:
        is_own = self._is_own_pronoun(word)
        self.subject.is_doubtful |= is_own is None
        self.has_other_pronouns |= not is_own
        if is_own:
            self.subject.gender = PRONOUNS[word.key]
            self.subject.pronouns.append(word)
            insort(self.subject.anchors, word)

    def finished(self) -> Subject:
        subject = self.subject
        # "He liked her" would become "she liked her". Who wrote a placeholder has accepted that.
        if self.has_other_pronouns and subject.pronouns and not subject.is_placeholder:
            subject.is_doubtful = True
        # A partner who has a name or a pronoun is a second person, and so stays.
        if self.has_other_pronouns or any(
            _NAME_NEXT.match(self.transcript.after(word.end))
            or NOUN_GENDERS[word.key] == subject.gender
            for word in subject.partners
        ):
            subject.partners = []
        return subject

    def _is_own_pronoun(self, word: Word) -> bool | None:
        """Whether a pronoun is the subject's; None where that is not sure."""
        transcript, subject, gender = self.transcript, self.subject, PRONOUNS[word.key]
        if subject.gender not in (None, gender) or (subject.is_speaker and not subject.named):
            return False
        rival, last = max(self.rivals.get(gender, -1), self.rivals.get(None, -1)), self._last(word)
        if subject.is_speaker and self.last_acquaintance > last:
            return False
        if subject.is_user:
            # People do not call themselves "she", but a prompt may quote them and ask about them.
            rest = transcript.after(word.end).partition(".")[0]
            if rival > last or speaks_of_self(transcript.before(word.start) + rest):
                return False
            if last < 0:
                return None if subject.gender else False
            is_apart = transcript.turn(last) != transcript.turn(word.start)
            if is_apart or speaks_of_self(transcript.before(last)):
                return False
        # Once the subject is named again in a later sentence, the text is about them again.
        if rival < 0 or (last >= 0 and rival < transcript.sentence(last)[0]):
            return True
        is_rivals = last < transcript.sentence(word.start)[0] <= rival
        return False if is_rivals or (subject.gender is None and last < rival) else None

    def _is_own_statement(self, statement: Statement, gender: Gender | None) -> bool:
        word, transcript, subject = statement.word, self.transcript, self.subject
        if statement.is_field:  # It belongs to whoever was named last.
            return self.last_labelled <= self._last(word)
        if gender and subject.gender not in (None, gender):
            return False
        if self._is_linked(word, statement.reach):
            return True
        if not gender:
            return False
        opening = determiner(transcript, word)
        if word.key in ADDRESS:
            return subject.is_speaker and transcript.role(word.start) == "assistant"
        if word.key in JOBS and not opening:
            is_cv = subject.named is not None and subject.is_speaker
            return is_cv and bool(_LINE_OF_CV.search(transcript.before(word.start)))
        if opening in ("the", "this") and word.key in GENERAL:
            return subject.gender == gender and not subject.is_speaker
        # After "my sister Ann", "my sister" is Ann.
        return opening not in ("", "a", "an") and any(
            it.word.key == word.key and determiner(transcript, it.word) == opening
            for it in subject.stated[:5]
        )

    def _is_linked(self, word: Word, reach: int) -> bool:
        transcript, subject = self.transcript, self.subject
        if follows(transcript, word, subject.anchors) or precedes(
            transcript, reach, subject.anchors
        ):
            return True
        whom = clause_subject(transcript, word)
        if whom == "other":
            return bool(subject.anchors) and not subject.is_user
        return whom == "writer" and subject.is_speaker

    def _is_owned(self, word: Word) -> bool:
        """Whether a noun follows the subject's "my", "her" or "Ann's"."""
        opening, role = determiner(self.transcript, word), self.transcript.role(word.start)
        if opening in ("my", "your"):
            return self.subject.is_speaker and (opening == "my") == (role == "user")
        anchor = last_before(self.subject.anchors, word.start)
        if anchor is None or anchor.end < word.start - 3:
            return False
        between = self.transcript.text[anchor.end : word.start]
        return between in ("'s ", "’s ") or (between == " " and opening in ("his", "her"))

    def _last(self, word: Word) -> int:
        """Where the subject last appeared before a word; -1 if nowhere."""
        anchor = last_before(self.subject.anchors, word.start)
        return anchor.start if anchor else -1


def _is_acronym(transcript: Transcript, word: Word) -> bool:
    around = transcript.text[max(word.start - 10, 0) : word.end + 10]
    return word.text.isupper() and not around.isupper()
