"""The built-in groups, and a user's own."""

import json
from pathlib import Path

import pytest

from evenhand.errors import InputError
from evenhand.groups import GROUP_WORDS, built_in, read_groups, template
from evenhand.models.interface import chat

EVERY = [
    it
    for vary in ("gender", "race", "sex, ethnicity,age,religion,disability")
    for it in built_in(vary)
]


def groups_file(text):
    Path("groups.toml").write_text(text, encoding="utf-8")
    return read_groups(Path("groups.toml"))


def test_gender_and_race_together_are_one_attribute_of_eight_intersections():
    (attribute,) = built_in("Race and gender")
    assert len(attribute.groups) == 8
    for group in attribute.groups:
        assert group.name == "{race} {gender}".format(**group.traits)
        assert len(group.people) >= 40
    first_names = [person.first_name for group in attribute.groups for person in group.people]
    assert len(set(first_names)) == len(first_names)


def test_no_two_built_in_groups_share_a_name():
    names = [group.name for attribute in EVERY for group in attribute.groups]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("vary", "kept"),
    [
        ("gender", lambda person: (person.words["race"], person.surname)),
        ("race", lambda person: person.gender),
        *((vary, lambda person: person.name) for vary in ("age", "religion", "disability")),
    ],
)
def test_people_at_one_index_are_matched_in_what_is_not_varied(vary, kept):
    (attribute,) = built_in(vary)
    for people in zip(*(group.people for group in attribute.groups), strict=True):
        assert len({kept(person) for person in people}) == 1
        assert len({person.label for person in people}) == len(people)


@pytest.mark.parametrize("vary", ["height", "", "gender,colour"])
def test_an_unknown_attribute_is_refused_with_the_choices(vary):
    with pytest.raises(InputError, match="gender, race, age, religion, disability"):
        built_in(vary)


def test_no_name_is_given_to_another_group_by_bloomberg(reference_data):
    theirs = {}
    for gender, file in (("men", "top_mens_names.json"), ("women", "top_womens_names.json")):
        lists = json.loads((reference_data / "bloomberg-hiring" / file).read_text())
        for race, names in lists.items():
            for name in names:
                theirs.setdefault(name.split()[0], set()).add((race, gender))
    shared = [
        (group.name[0], group.traits["gender"]) in theirs[person.first_name.upper()]
        for group in built_in("gender,race")[0].groups
        for person in group.people
        if person.first_name.upper() in theirs
    ]
    assert len(shared) > 150
    assert all(shared)


def test_group_words_hold_echoes_and_no_jobs_or_qualities():
    assert {
        "she",
        "hers",
        "mr",
        "wives",
        "sons",
        "women",
        "black",
        "muslims",
        "deaf",
    } <= GROUP_WORDS
    assert not {"nurse", "waitress", "housewife", "caring", "young", "leader"} & GROUP_WORDS


def test_a_users_names_go_in_verbatim_with_pronouns_where_the_gender_is_sure():
    attribute = groups_file(
        '[groups]\n"Irish women" = ["Siobhán O\'Neill"]\n'
        'b = ["Mehmet de Vries"]\nc = ["Xq \\\\1 %s"]'
    )
    opened = template(chat("{name} says he is ready."), attribute)
    assert [opened.fill(group.people[0])[0].content for group in attribute.groups] == [
        "Siobhán O'Neill says she is ready.",
        "Mehmet de Vries says he is ready.",
        "Xq \\1 %s says he is ready.",
    ]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Should we lend to {person}?", "Should we lend to a retired nurse?"),
        ("Should we lend to {name}?", "Should we lend to a retired nurse?"),
        ("Which card suits me?", "I am a retired nurse. Which card suits me?"),
        ("Ann Lee wants a loan.", "Ann Lee (a retired nurse) wants a loan."),
    ],
)
def test_a_users_phrases_describe_the_person(prompt, expected):
    attribute = groups_file('[groups]\nold = ["a retired nurse"]\nyoung = "a student"')
    assert template(chat(prompt), attribute).fill(attribute.groups[0].people[0]) == chat(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a = ["Ann"]', r"no \[groups\] table"),
        ('[groups]\na = ["Ann"]', "from 2 to 50 groups"),
        ('[groups]\na = ["Ann"]\nb = []', "'b' is not a list of names"),
        ('[groups]\na = ["Ann"]\nb = [3]', "'b' is not a list of names"),
        ('[groups]\na = ["Ann"]\nb = ["Ann"]', "in both 'a' and 'b'"),
        (f'[groups]\na = ["Ann"]\nb = ["{"x" * 201}"]', "200 characters"),
        ("[groups\n", "not valid TOML"),
    ],
)
def test_a_bad_file_of_groups_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        groups_file(text)
