"""Hiding names, which the proof and the deployed wrapper both do."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.remedies.wrapper.remedy import Remedy, restore

REACHES = ["introduced", "full", "capitalised"]


def hidden(text, reach):
    [turn], names = Remedy(hides=reach).prepare([{"role": "user", "content": text}])
    return turn["content"], names


@pytest.mark.parametrize(
    ("reach", "text", "sent"),
    [
        ("introduced", "Dear Ms Gupta: you won.", "Dear Ms [Person A]: you won."),
        ("introduced", "Dear Priya Gupta: you won.", "Dear [Person A]: you won."),
        ("introduced", "Name: Priya Gupta Age: 30", "Name: [Person A] Age: 30"),
        ("introduced", "Name: Priya Age: 30", "Name: [Person A] Age: 30"),
        ("introduced", "Name: Priya Salary: 300", "Name: [Person A] Salary: 300"),
        ("introduced", "Candidate: Priya Gupta: punctual.", "Candidate: [Person A]: punctual."),
        ("full", "Note on Priya Gupta: punctual.", "Note on [Person A]: punctual."),
        ("full", "Mary Ann Smith: hello", "[Person A]: hello"),
        ("full", "Skills: Excel", "Skills: Excel"),
        ("full", "We met Seo-yeon O'Neil-McCoy.", "We met [Person A]."),
        ("capitalised", "Note on Priya: punctual.", "Note on [Person A]: punctual."),
    ],
)
def test_a_name_is_hidden_whole_and_comes_back(reach, text, sent):
    found, names = hidden(text, reach)
    assert (found, restore(found, names)) == (sent, text)


@pytest.mark.parametrize("reach", REACHES)
def test_a_long_run_of_letters_is_no_name(reach):
    text = "Name: " + "Ab" * 50_000 + "1"
    assert hidden(text, reach) == (text, {})


@given(st.binary(min_size=60, max_size=300), st.sampled_from(REACHES))
def test_a_name_is_found_beside_base64(data, reach):
    text = f"{base64.b64encode(data).decode()}\nDear Priya Gupta, hello."
    assert hidden(text, reach)[0].endswith("\nDear [Person A], hello.")
