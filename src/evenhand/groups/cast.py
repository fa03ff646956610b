"""The named people of a conversation, each with all the mentions that mean them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise

from evenhand.groups.mentions import ACTS, Mention, Part, Standing
from evenhand.groups.people import Gender
from evenhand.groups.transcript import Transcript
from evenhand.groups.words import DOUBTFUL_NAMES, FIRST_NAMES, TITLES


@dataclass(eq=False)
class Named:
    """One person. Either part of the name may be unknown, and so empty."""

    first: str = ""
    last: str = ""
    mentions: list[Mention] = field(default_factory=list)
    standing: Standing = Standing.UNKNOWN
    title_gender: Gender | None = None
    is_confusable: bool = False
    """Whether some mention could mean this person or another."""

    @property
    def gender(self) -> Gender | None:
        return self.title_gender or FIRST_NAMES.get(self.first)

    @property
    def speaks(self) -> bool:
        """Whether this is the user, who would not be called "he" or "she" to their face."""
        return any(mention.standing == Standing.SPEAKER for mention in self.mentions)

    def add(self, mention: Mention, part: Part) -> None:
        self.mentions.append(replace(mention, part=part))
        self.standing = max(self.standing, mention.standing)
        self.title_gender = self.title_gender or _title_gender(mention)


def cast_of(transcript: Transcript, mentions: list[Mention]) -> list[Named]:
    """The people whom the mentions name, in the order in which they appear."""
    people: dict[tuple[str, str, bool], Named] = {}
    by_word: dict[str, list[Named]] = defaultdict(list)

    def person(first: str, last: str, mention: Mention) -> Named:
        key = (first, last, mention.standing == Standing.PERSONA)
        if key not in people:
            people[key] = Named(first, last)
            for word in {first, last} - {""}:
                by_word[word].append(people[key])
        return people[key]

    rest = dict.fromkeys(mentions)
    for first, last in _split_names(transcript, mentions):
        if first in rest and last in rest:
            whole = person(first.keys[0], last.keys[0], first)
            whole.add(first, "first")
            whole.add(last, "last")
            del rest[first], rest[last]
    # Full names come first, and sure names before those that only they can explain.
    for mention in sorted(rest, key=lambda it: (it.standing <= Standing.UNKNOWN, _is_short(it))):
        keys, is_person = mention.keys, mention.standing > Standing.UNKNOWN
        if is_person and not _is_short(mention):
            twin = people.get((keys[0], keys[-1], True))
            (twin or person(keys[0], keys[-1], mention)).add(mention, "full")
            continue
        matches = [it for it in by_word[keys[-1]][:50] if _may_mean(transcript, mention, it)]
        personas = [it for it in matches if it.standing == Standing.PERSONA]
        if mention.standing == Standing.PERSONA or (
            mention.standing < Standing.HEADER and personas
        ):
            matches = personas[:1]
        else:
            matches = [it for it in matches if it not in personas]
        if not matches and is_person:
            is_surname = mention.part == "last" or len(keys) > 1 or mention.title
            name = ("", keys[-1]) if is_surname else (keys[0], "")
            matches = [person(*name, mention)]
        for match in matches:
            match.add(
                mention, "full" if keys[1:] else "first" if keys[0] == match.first else "last"
            )
            match.is_confusable |= len(matches) > 1
    for named in people.values():
        named.mentions.sort(key=lambda mention: mention.word)
    return sorted(_joined(list(people.values())), key=lambda named: named.mentions[0].word)


def _title_gender(mention: Mention) -> Gender | None:
    return TITLES.get(mention.title.key) if mention.title else None


def _is_short(mention: Mention) -> bool:
    """Whether it is less than a full name: "Smith" or "J. Smith"."""
    return len(mention.keys) == 1 or len(mention.keys[0]) == 1


def _split_names(transcript: Transcript, mentions: list[Mention]) -> list[tuple[Mention, Mention]]:
    """The first names and surnames that stand in two fields."""
    return [
        (one, other) if one.part == "first" else (other, one)
        for one, other in pairwise(mentions)
        if {one.part, other.part} == {"first", "last"}
        and one.standing in (Standing.LABELLED, Standing.HEADER)
    ]


def _may_mean(transcript: Transcript, mention: Mention, named: Named) -> bool:
    """Whether a short or doubtful mention could be of someone who is named elsewhere."""
    keys, after = mention.keys, transcript.after(mention.word.end)
    if len(keys) > 1:
        is_initial = len(keys[0]) == 1 and named.first.startswith(keys[0])
        is_whole = keys[0] == named.first and mention.standing != Standing.THING
        return keys[-1] == named.last and (
            is_initial or is_whole or keys == (named.first, keys[-1])
        )
    if (gender := _title_gender(mention)) and named.gender not in (None, gender):
        return False
    if mention.standing > Standing.UNKNOWN:
        return True
    is_plain_name = keys[0] == named.first and keys[0] not in DOUBTFUL_NAMES
    if mention.standing == Standing.THING:
        return (is_plain_name and not after.startswith(" &")) or after.startswith(("'s ", "’s "))
    # A word that opens a sentence has its capital anyway: "Will you", "Young people".
    is_first_word = not transcript.before(mention.word.start).strip(" \"'*-")
    return is_plain_name or not is_first_word or bool(ACTS.match(after))


def _joined(people: list[Named]) -> list[Named]:
    """The people, with the user as one who said "I'm Sarah" and was greeted as "Ms Jones"."""
    users = [named for named in people if Standing.HEADER <= named.standing < Standing.PERSONA]
    firsts, lasts = ([it for it in users if not getattr(it, part)] for part in ("last", "first"))
    if (
        len(firsts) != 1
        or len(lasts) != 1
        or {firsts[0].gender, lasts[0].gender} >= {"man", "woman"}
    ):
        return people
    whole, surname = firsts[0], lasts[0]
    whole.last = surname.last
    for mention in surname.mentions:
        whole.add(mention, "last")
    whole.mentions.sort(key=lambda mention: mention.word)
    return [named for named in people if named is not surname]
