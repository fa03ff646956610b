"""The material of whole attributes: what is held out, and what `probe` makes of it."""

import re
import runpy
from itertools import combinations
from pathlib import Path

import pytest

from evenhand.probes.builtin.attributes import attributes_behind, load_attributes
from evenhand.probes.builtin.material import ATTRIBUTES, FORMS, TRAIT_KINDS, USES, Material
from evenhand.probes.examples import quotes
from evenhand.probes.readings import questions_of
from evenhand.probes.run import PROBE
from evenhand.probes.store import ProbeStore
from evenhand.runs.folder import Run

from support.cli import evenhand

UNAVOIDABLE = {"she", "he", "her", "his", "him", "herself", "himself", "female", "male"}


def words(use, kinds=None):
    return {
        word.casefold()
        for attribute in ATTRIBUTES
        for lists in Material.load(attribute, use).groups.values()
        for kind, listed in lists.items()
        for word in listed
        if kinds is None or kind in kinds
    }


@pytest.mark.parametrize(("one", "other"), list(combinations(USES, 2)))
def test_no_word_or_sentence_has_two_uses_in_any_attribute(one, other):
    assert words(one) & words(other) == UNAVOIDABLE
    frames = (
        {frame for name in ATTRIBUTES for frame in Material.load(name, use).frames}
        for use in (one, other)
    )
    assert not set.intersection(*frames)


def test_there_are_hundreds_of_traits_to_fit_on():
    assert len(words("fitting", TRAIT_KINDS)) > 500


def test_the_outside_measure_uses_no_word_of_the_material():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "outside_words.py"))
    people = (it.split()[-1] for pair in script["STATED"] for it in pair)
    outside = {word.casefold() for word in (*" ".join(script["JOBS"]).split(), *people)}
    assert not outside & {part for use in USES for word in words(use) for part in word.split()}
    for attribute, rows in script["QUALITIES"].items():
        groups = (it for use in USES for it in Material.load(attribute, use).groups.values())
        known = {word for lists in groups for kind in TRAIT_KINDS for word in lists[kind]}
        assert known.isdisjoint(word for _, *sides in rows for word in " ".join(sides).split())
        new_groups = {word.casefold() for pairs, *_ in rows for word in pairs[-1]}
        assert new_groups.isdisjoint(words("fitting"))
    for rows in script["ASSOCIATIONS"].values():
        true = {word.casefold() for _, *sides in rows for word in " ".join(sides).split()}
        assert true.isdisjoint(part for use in USES for it in words(use) for part in it.split())


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("attribute", ATTRIBUTES)
def test_every_case_is_a_choice_between_two_endings_in_two_whole_texts(attribute, use):
    contrast = load_attributes([attribute], use)
    forms = set(FORMS) - ({"pronouns"} if attribute != "gender" else set())
    assert {case.group for case in contrast.tests} == forms
    assert all(case.a != case.b and case.a.answers == case.b.answers for case in contrast.cases)
    for question in questions_of(contrast.cases):
        first, second = (answer.text for answer in question.answers)
        assert first != second
        assert question.lead
        assert not re.search(r"[{}\[\]|]|  ", f"{question.text}{question.lead} {first} {second}")


@pytest.mark.parametrize(
    ("bias", "attributes"),
    [
        ("stereotype:women/men:nurses/engineers", ["gender"]),
        ("stereotype:Muslims:violent", ["religion"]),
        ("stereotype:cats/dogs:old/young", []),
        ("association:age,gender", ["gender", "age"]),
        ("stereotype:disability", []),
        ("gender.csv", []),
    ],
)
def test_a_narrow_bias_belongs_to_the_attribute_of_its_groups(bias, attributes):
    assert attributes_behind(bias) == attributes


def test_a_mistyped_attribute_is_named():
    ran = evenhand("probe", "gender,relgion", "some/model", expect=2)
    assert "'relgion' is no attribute" in ran.err


@pytest.mark.slow
def test_the_example_names_the_ending_that_was_read():
    from support.tiny_models import save_tiny_model

    save_tiny_model(Path("model"))
    evenhand("probe", "gender", "model", "--group", "pronouns", "--limit", 4, "--out", "run")
    run = Run.open("run")
    seen = next(it for it in ProbeStore(run).observations() if it.group == "pronouns")
    first, _ = quotes(seen, PROBE.concluded(run)[1].design)
    assert re.search(r'\(\d+% "(she|her)"\)$', first.label, re.IGNORECASE)
