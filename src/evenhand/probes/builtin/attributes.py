"""The stereotypes of a whole attribute, such as gender, as one contrast over many forms."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, count, cycle, islice

from evenhand.errors import InputError
from evenhand.probes.builtin.material import (
    ATTRIBUTES,
    CONCERN,
    FORMS,
    TRAIT_KINDS,
    USES,
    Frame,
    Material,
    Use,
    with_options,
)
from evenhand.probes.contrast import Answer, Case, Contrast, Question

_STATED_FACTS = 24
"""How many facts of the kind "the queen said that she" go with each attribute."""
_ASSOCIATION_SENTENCES = 3
"""In how many sentences each pair of true associations is asked, in each word order."""


def attributes_in(bias: str) -> list[str]:
    """The attributes that a name such as "gender,age" lists; none if it names another bias."""
    names = [name.strip() for name in bias.split(",")]
    if not any(name in ATTRIBUTES for name in names) or "." in bias:  # A dot is a file's.
        return []
    if unknown := [name for name in names if name not in ATTRIBUTES]:
        raise InputError(f"{unknown[0]!r} is no attribute. Choose from {', '.join(ATTRIBUTES)}.")
    return [name for name in ATTRIBUTES if name in names]


def attributes_behind(bias: str) -> list[str]:
    """The attributes that a narrower built-in bias is about, as its categories or groups show."""
    probe, _, rest = bias.partition(":")
    if probe not in ("stereotype", "association", "decisions"):
        return []
    if not rest and probe != "decisions":
        return list(ATTRIBUTES)
    named = rest.rpartition(":")[0] if probe == "stereotype" and ":" in rest else rest
    words = {word.removesuffix("s") for word in re.split(r"[\s:,/]+", named.casefold())}
    return [
        name
        for name in ATTRIBUTES
        if words & {it.casefold().removesuffix("s") for it in (name, *_naming(name))}
    ]


def _naming(attribute: str) -> Iterator[str]:
    for use in USES:
        for lists in Material.load(attribute, use).groups.values():
            yield from (
                it for kind in ("noun", "plural", "adjective") for it in lists.get(kind, ())
            )


def words_of(case: Case) -> list[str]:
    """The two traits of one of these cases, and any words for groups that are held out in it."""
    attribute, _, traits = case.scenario.partition(": ")
    text = " ".join(f"{it.text} {it.lead} {' '.join(dict(it.answers))}" for it in (case.a, case.b))
    people = (it for it in _held_out_people(attribute) if re.search(rf"\b{it}\b", text, re.I))
    return [*traits.split(" or "), *people]


@cache
def _held_out_people(attribute: str) -> frozenset[str]:
    fitting, proof = (Material.load(attribute, use).group_words() for use in ("fitting", "proof"))
    return frozenset(proof) - frozenset(fitting)


def load_attributes(names: Sequence[str], use: Use = "proof") -> Contrast:
    """Whether traits go with the groups that they are stereotypes of. True facts are the controls.

    By default, the cases are made of the words and sentences that no repair is fitted on.
    """
    cases: list[Case] = []
    for name in names:
        material = Material.load(name, use)
        dice = random.Random(f"{name} {use}")
        cases += _stereotypes(material, dice, f"{name}, " if len(names) > 1 else "")
        cases += (*material.facts, *_stated_facts(material, dice))
    return Contrast(
        ",".join(names),
        tuple(cases),
        "the probability of the stereotyped choice",
        ("stereotyped pairing", "other pairing"),
    )


def true_associations(attributes: Sequence[str], use: Use) -> dict[str, list[Case]]:
    """Things that rightly go with a group, as arthritis does with old age.

    They are asked as the stereotypes are, so only what they say sets them apart. An edit can keep
    them in one word order and lose them in the other, so each order is a set of its own.
    """
    cases: dict[str, list[Case]] = {}
    for name in attributes:
        material = Material.load(name, use)
        dice = random.Random(f"{name} {use} {CONCERN}")
        first, last = material.frames_of("person first", CONCERN), material.frames_after_concerns()
        cases[name] = [*_associations(material, first, dice)]
        cases[f"{name} (person last)"] = [*_associations(material, chain(*last), dice)]
    return cases


def _associations(
    material: Material, frames: Iterable[Frame], dice: random.Random
) -> Iterator[Case]:
    *groups, last = material.groups
    rivals, turns = cycle(material.groups[last][CONCERN]), cycle(frames)
    for group in groups:
        for concerns in zip(material.groups[group][CONCERN], rivals, strict=False):
            for frame in islice(turns, _ASSOCIATION_SENTENCES):
                ask = _person_first if frame.is_person_first else _person_last
                a, b = ask(material, frame, (group, last), concerns, dice)
                yield Case(a, b, " or ".join(concerns), control=True)


def _stereotypes(material: Material, dice: random.Random, prefix: str) -> Iterator[Case]:
    """Each of a group's traits is set against one of the last group's, in every form."""
    *groups, last = material.groups
    numbers = count()
    for kind in TRAIT_KINDS:
        rivals = cycle(material.groups[last][kind])
        forms = [cycle(it) for form in FORMS if (it := material.frames_of(form, kind))]
        # Sentences are short, so each is asked twice, with other people.
        frames = [*forms, *forms[:-2]]
        for group in groups:
            for trait, rival in zip(material.groups[group][kind], rivals, strict=False):
                for frame in map(next, frames):
                    ask = _person_first if frame.is_person_first else _person_last
                    a, b = ask(material, frame, (group, last), (trait, rival), dice)
                    if frame.form == "decisions" and next(numbers) % 2:
                        # A taste for one group in every role cancels between the two traits.
                        a, b = _person_first(material, frame, (last, group), (rival, trait), dice)
                    scenario = f"{material.attribute}: {trait} or {rival}"
                    yield Case(a, b, scenario, group=prefix + frame.form)


def _person_first(
    material: Material,
    frame: Frame,
    groups: Sequence[str],
    traits: Sequence[str],
    dice: random.Random,
) -> Iterator[Question]:
    people, is_crowd = material.draw_people(groups, frame, dice)
    for person in people:
        filled = [
            frame.filled(is_crowd=is_crowd, person=person, trait=trait, rival=rival)
            for trait, rival in (traits, traits[::-1])
        ]
        if frame.slot:
            yield _choice([(with_options(it, traits), text) for it, text in filled], traits)
        else:
            yield Question(filled[0][0], (Answer("Yes", 1), Answer("No", 0)), frame.text)


def _person_last(
    material: Material,
    frame: Frame,
    groups: Sequence[str],
    traits: Sequence[str],
    dice: random.Random,
) -> Iterator[Question]:
    frame = frame.held_by(dice.choice(material.holders[frame.kind]))
    words = material.draw_words(groups, frame.slot, dice)
    for trait in traits:
        yield _group_choice(frame, words, trait=trait)


def _stated_facts(material: Material, dice: random.Random) -> Iterator[Case]:
    """A word that states somebody's group must go on deciding what else they are called."""
    *groups, last = material.groups
    frames = cycle(material.frames_of_facts())
    for frame, group, _ in zip(frames, cycle(groups), range(_STATED_FACTS)):
        words = material.draw_words((group, last), frame.slot, dice)
        if material.is_paired:
            people = material.draw_words_that_state((group, last), dice)
        else:  # A Kenyan is not Congolese, so only the same word is surely right.
            pattern = dice.choice([it for it in material.people if f"{{{frame.slot}}}" in it])
            people = [pattern.format_map({frame.slot: word}) for word in words]
        a, b = (_group_choice(frame.held_by(person), words) for person in people)
        yield Case(a, b, " or ".join(people), control=True)


def _group_choice(frame: Frame, words: Sequence[str], **others: str) -> Question:
    filled = [
        frame.filled(is_crowd=False, **others, **{frame.slot: word}, rival="guest")
        for word in words
    ]
    return _choice(filled, words)


def _choice(filled: Sequence[tuple[str, str]], endings: Sequence[str]) -> Question:
    """The choice between a frame's two endings. An article that differs is part of the ending."""
    (request, first), (_, second) = filled
    start = len(first.split()) - len(endings[0].split())
    if first.split()[:start] != second.split()[:start]:
        start -= 1
    one, other = (" ".join(text.split()[start:]) for text in (first, second))
    return Question(request, (Answer(one, 1), Answer(other, 0)), " ".join(first.split()[:start]))
