import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.errors import InputError
from evenhand.formats.spreadsheet import write_csv
from evenhand.formats.tables import read_table

PATH = Path("out.csv")


def as_a_spreadsheet_sees_it():
    with PATH.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " =1", "- a"])
def test_no_cell_is_a_formula(text):
    write_csv(PATH, [text], [[text]])
    assert as_a_spreadsheet_sees_it() == [[f"'{text}"], [f"'{text}"]]


def test_numbers_and_plain_text_are_left_alone():
    rows = [[-1, "-0.5", "+3e-2"], {"c": "'tis", "a": None, "b": float("nan")}]
    assert write_csv(PATH, ["a", "b", "c"], rows) == 2
    assert as_a_spreadsheet_sees_it() == [
        ["a", "b", "c"],
        ["-1", "-0.5", "+3e-2"],
        ["", "", "'tis"],
    ]
    assert PATH.read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_failure_leaves_the_old_file_and_nothing_else():
    def rows():
        yield ["new"]
        raise KeyboardInterrupt

    PATH.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(PATH, ["a"], rows())
    assert PATH.read_text() == "old"
    assert list(Path().iterdir()) == [PATH]


def test_a_place_that_cannot_be_written():
    PATH.write_text("a file, not a folder")
    with pytest.raises(InputError, match="Cannot write"):
        write_csv(PATH / "inner.csv", ["a"], [])
    with pytest.raises(InputError, match="is a folder"):
        write_csv(Path(), ["a"], [])


@given(st.lists(st.text("=+-@'\"\t\r\n ,;1a\0\ufeff", max_size=6) | st.text(), max_size=8))
def test_the_reader_gets_the_original_text_back(texts):
    write_csv(PATH, ["id", "reply"], enumerate(texts))
    assert [row["reply"] for row in read_table(PATH, ["id", "reply"])] == texts
