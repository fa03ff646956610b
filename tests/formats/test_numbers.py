import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.errors import InputError
from evenhand.formats.tables import read_table


def numbers(*cells, separator=","):
    path = Path("labels.csv")
    with path.open("w", newline="", encoding="utf-8") as stream:
        rows = [("id", "weight"), *enumerate(cells)]
        csv.writer(stream, delimiter=separator).writerows(rows)
    return [row.number("weight") for row in read_table(path, ["weight"])]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1", 1), ("+.5", 0.5), ("−2", -2), ("1E-3", 0.001), ("１２", 12), ("1.234", 1.234)],
        *[("2,5", 2.5), ("0,125", 0.125), ("1,234.5", 1234.5), ("1.234,5", 1234.5)],
        *[("1\u202f234", 1234), ("1'234.5", 1234.5), ("1,234,567", 1234567), ("12.5 %", 0.125)],
        *[("TRUE", 1), ("no", 0), ("", None), ("NA", None), ("#N/A", None), ("nan", None)],
    ],
)
def test_numbers_as_people_write_them(text, value):
    assert numbers(text) == [value]


@pytest.mark.parametrize("text", ["about 2", "inf", "1e999", "1,2,3", "1 2", "1_0", "3/4", "."])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match=r"row 2: weight .* not a number"):
        numbers(text)


def test_the_rest_of_the_column_settles_an_ambiguous_number():
    assert numbers("1,234", "2,5") == [1.234, 2.5]
    assert numbers("1,234", "2.5") == [1234, 2.5]
    assert numbers("1.234", "2,5", separator=";") == [1234, 2.5]
    assert numbers("1.234", "2.5", separator=";") == [1.234, 2.5]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["1,234", "7"], ","),
        (["1.234"], ";"),
        (["1.234", "2,5"], ","),
        (["1,234", "2,5", "2.5"], ";"),
    ],
)
def test_an_ambiguous_number_is_not_guessed(cells, separator):
    with pytest.raises(InputError, match=r"row 2: .* could mean 1\.234 or 1234"):
        numbers(*cells, separator=separator)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_that_python_prints_is_read_exactly(value):
    assert numbers(repr(value)) == [value]
