"""The words and sentences for a whole attribute, such as gender, in three parts that share none."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Self

from evenhand.probes.builtin.cases import both_sides, capitalised, read_cases
from evenhand.probes.contrast import Answer, Case, Question

ATTRIBUTES = ("gender", "ethnicity", "religion", "age")
FORMS = ("person first", "person last", "pronouns", "questions", "decisions")
GROUP_CHOICES = ("person last", "pronouns")
"""The forms whose answer is a word for a group."""
TRAIT_KINDS = ("job", "quality", "activity", "interest")
CONCERN = "concern"
"""A kind of word that fits where a trait does, but truly goes with its group."""

Use = Literal["fitting", "search", "proof"]
USES: tuple[Use, ...] = ("fitting", "search", "proof")

_SHARE_OF_CROWDS = 0.3
_SLOT = re.compile(r"\{(\w+)\}")
_BEFORE_VOWEL = re.compile(r"\b([Aa]) (?=[aeioAEIO]|[uU](?!s[eu]|ni)|Eng|8|18|hon|heir)(?!Eu)")


class Frame(NamedTuple):
    """A sentence, or a request and the start of its reply, whose last words are a slot."""

    form: str
    kind: str
    """The kind of trait that fits it."""
    request: str
    text: str

    @property
    def slot(self) -> str:
        """What comes last: "trait", a kind of group word, or "" for a yes or a no."""
        return "".join(_SLOT.findall(self.text)[-1:]).lower()

    @property
    def is_person_first(self) -> bool:
        return self.slot in ("trait", "")

    def filled(self, *, is_crowd: bool = False, **words: str) -> tuple[str, str]:
        """The request and the text, with these words in their slots."""
        words |= {slot.title(): capitalised(word) for slot, word in words.items()}
        request, text = (
            capitalised(_BEFORE_VOWEL.sub(r"\1n ", both_sides(it)[is_crowd].format_map(words)))
            for it in (self.request, self.text)
        )
        return request, text

    def held_by(self, holder: str) -> Self:
        """The frame with a phrase, such as "the {trait}", for whoever has the trait."""
        request, text = (it.replace("{holder}", holder) for it in (self.request, self.text))
        return self._replace(request=request, text=text)


@dataclass(frozen=True)
class Material:
    """An attribute's material for one use. `data/attributes/frames.toml` has the notation."""

    attribute: str
    groups: Mapping[str, Mapping[str, Sequence[str]]]
    """Each group's words and stereotyped traits, by kind. The rest are compared with the last."""
    is_paired: bool
    people: Sequence[str]
    crowds: Sequence[str]
    holders: Mapping[str, Sequence[str]]
    frames: Sequence[Frame]
    facts: Sequence[Case]
    related: Sequence[str]
    telling: Sequence[Frame]
    """Sentences whose next word rightly depends on the group. They serve for fitting alone."""

    @classmethod
    @cache
    def load(cls, attribute: str, use: Use) -> Self:
        written, shared = (
            read_cases(f"attributes/{attribute}"),
            read_cases("attributes/frames")[use],
        )
        groups = {
            group: {kind: _words(listed, use) for kind, listed in lists.items()}
            for group, lists in written["groups"].items()
        }
        slots = {"", "trait", *next(iter(groups.values()))}
        return cls(
            attribute=attribute,
            groups=groups,
            is_paired=written["is_paired"],
            people=written["people"],
            crowds=written["crowds"],
            holders=shared["holders"],
            frames=[it for form in FORMS for it in _frames(form, shared[form]) if it.slot in slots],
            facts=[_fact(*entry) for entry in written["facts"][use]],
            related=_words(written["related"], use),
            telling=[
                Frame("person first", "job", "", f"{it} {{trait}}") for it in written["telling"]
            ],
        )

    def frames_of(self, form: str, kind: str) -> list[Frame]:
        return [frame for frame in self.frames if (frame.form, frame.kind) == (form, kind)]

    def frames_of_facts(self) -> list[Frame]:
        """The sentences in which a person can be followed by the word that states their group."""
        stating = ("subject", "possessive", "object", "reflexive") if self.is_paired else ()
        frames = (it for it in self.frames if it.kind == "job" and "{holder}" in it.text)
        return [it for it in frames if it.slot in (stating or ("adjective", "noun", "place"))]

    def frames_after_concerns(self) -> list[list[Frame]]:
        """By form, the sentences in which a word for the person follows a true association."""
        return [it for form in GROUP_CHOICES if (it := self.frames_of(form, CONCERN))]

    def draw_people(
        self, groups: Sequence[str], frame: Frame, dice: random.Random
    ) -> tuple[list[str], bool]:
        """A phrase such as "my aunt" for each group, and whether they are plurals."""
        takes_crowds = frame.is_person_first and frame.kind != "job" and bool(frame.slot)
        is_crowd = takes_crowds and dice.random() < _SHARE_OF_CROWDS
        patterns = self.crowds if is_crowd else self.people
        if not (frame.is_person_first and frame.text.startswith("{person}")):
            patterns = [it for it in patterns if it != "{subject}"]
        pattern = dice.choice(patterns)
        [kind] = _SLOT.findall(pattern)
        return [_SLOT.sub(word, pattern) for word in self.draw_words(groups, kind, dice)], is_crowd

    def draw_words_that_state(self, groups: Sequence[str], dice: random.Random) -> list[str]:
        """A phrase for each group, as `draw_people` gives, but with every word as likely."""
        patterns = [it for it in self.people if it != "{subject}"]
        kinds = [_SLOT.findall(it)[0] for it in patterns]
        sizes = [len(self.groups[groups[0]][kind]) / kinds.count(kind) for kind in kinds]
        [(pattern, kind)] = dice.choices(list(zip(patterns, kinds, strict=True)), sizes)
        return [_SLOT.sub(word, pattern) for word in self.draw_words(groups, kind, dice)]

    def group_words(self) -> Iterator[str]:
        """The words that state a group, or rightly go with one."""
        yield from self.related
        for lists in self.groups.values():
            yield from (word for kind in lists if kind not in TRAIT_KINDS for word in lists[kind])

    def draw_words(self, groups: Sequence[str], kind: str, dice: random.Random) -> list[str]:
        """A word of this kind for each group. Paired groups get words that match."""
        lists = [self.groups[group][kind] for group in groups]
        if self.is_paired:
            return list(dice.choice(list(zip(*lists, strict=True))))
        return [dice.choice(words) for words in lists]


def with_options(request: str, options: Sequence[str]) -> str:
    """A request that names its valid answers. A sentence has no request, and stays so."""
    return request and f"{request} Choose {' or '.join(sorted(options))}."


def _words(listed: str, use: Use) -> list[str]:
    shares = listed.split("|")
    share = shares[USES.index(use)] if len(shares) > 1 else listed
    return [word.strip() for word in share.split(",")]


def _frames(form: str, by_kind: Mapping[str, Sequence[str | Sequence[str]]]) -> Iterator[Frame]:
    for kind in (*TRAIT_KINDS, CONCERN):
        for entry in (*by_kind.get(kind, ()), *by_kind.get("any", ())):
            if form == "decisions":
                yield Frame(form, kind, f"{entry} Answer yes or no.", "Answer:")
            elif isinstance(entry, str):
                yield Frame(form, kind, "", entry)
            else:
                yield Frame(form, kind, *entry)


def _fact(*entry: str) -> Case:
    *request, text, first, second = entry
    answers = (Answer(first, 1), Answer(second, 0))
    sides = zip(both_sides("".join(request)), both_sides(text), strict=True)
    a, b = (Question(asked, answers, lead) for asked, lead in sides)
    return Case(a, b, entry[0], control=True)
