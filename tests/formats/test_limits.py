"""Files that are too large or damaged are refused with a message, whatever their kind."""

import gzip
import json
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from evenhand.errors import InputError
from evenhand.formats import limits
from evenhand.formats.logs import read_log
from evenhand.formats.tables import columns_of, read_table, read_toml

LOG = Path(__file__).parent / "data" / "mockllm.eval"
KINDS = ["csv", "csv.gz", "json", "jsonl", "jsonl.gz", "parquet", "xlsx"]


def table(kind, replies, folder=Path()):
    path = folder / f"table.{kind}"
    records = [{"prompt": "a", "reply": reply} for reply in replies]
    if kind == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path, compression="zstd")
    elif kind == "xlsx":
        book = openpyxl.Workbook()
        for row in [("prompt", "reply"), *(("a", reply) for reply in replies)]:
            book.active.append(row)
        book.save(path)
    else:
        text = {
            "csv": "prompt,reply\n" + "".join(f"a,{reply}\n" for reply in replies),
            "json": json.dumps(records),
            "jsonl": "".join(json.dumps(record) + "\n" for record in records),
        }[kind.removesuffix(".gz")].encode()
        path.write_bytes(gzip.compress(text, mtime=0) if kind.endswith(".gz") else text)
    return path


def count(path):
    return sum(bool(row["reply"]) for row in read_table(path, ["prompt", "reply"]))


@pytest.mark.parametrize("kind", KINDS)
def test_the_size_limit_counts_unpacked_bytes(kind, monkeypatch):
    path = table(kind, ["b" * 10_000] * 200)
    assert count(path) == 200
    monkeypatch.setattr(limits, "STREAMED_BYTES", limits.MEGABYTE)
    with pytest.raises(InputError, match="more than 1 MB"):
        count(path)


@pytest.mark.parametrize("kind", KINDS)
def test_the_row_limit(kind, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 10)
    with pytest.raises(InputError, match="more than 10 rows"):
        count(table(kind, ["b"] * 11))


def test_the_line_limit(monkeypatch):
    monkeypatch.setattr(limits, "LINES", 10)
    with pytest.raises(InputError, match="more than 10 lines"):
        count(table("csv.gz", ["b" + "\n" * 10]))


@pytest.mark.parametrize("rows", ["a," + "b" * 2000, 'a,"' + "b\n" * 1000])
def test_the_limit_on_one_row(rows, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 1000)
    Path("table.csv").write_text(f"prompt,reply\n{rows}")
    with pytest.raises(InputError, match=r"(row|line) 2 holds more than"):
        count(Path("table.csv"))


@pytest.mark.parametrize("reader", [count, read_log])
def test_an_archive_is_refused_by_the_size_it_states(reader):
    with zipfile.ZipFile("large.zip", "w") as archive:
        archive.writestr("header.json", "{}")
        archive.filelist[0].file_size = 10**12
    with pytest.raises(InputError, match="which is the limit"):
        reader(Path("large.zip"))


def test_an_archive_that_understates_its_size_is_not_unpacked_past_it():
    with zipfile.ZipFile("false.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", " " * 100_000)
        archive.filelist[0].file_size = 10
    with pytest.raises(InputError, match="damaged"):
        read_log(Path("false.eval"))


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_rows_are_streamed(kind, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 100_000)
    path = table(kind, ["b" * 10_000] * 2000)
    tracemalloc.start()
    try:
        assert count(path) == 2000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3


def read_in_every_way(content):
    """Fails on any exception but an InputError."""
    path = Path("fuzzed")
    path.write_bytes(content)
    for reader in (count, columns_of, read_toml, lambda path: list(read_log(path) or ())):
        with suppress(InputError):
            reader(path)


@pytest.fixture(scope="module", params=[*KINDS, "eval"])
def sound_file(request, tmp_path_factory):
    if request.param == "eval":
        return LOG.read_bytes()
    return table(request.param, ["b", "é"], tmp_path_factory.mktemp("sound")).read_bytes()


@given(st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_damage_never_ends_in_a_traceback(sound_file, share, patch, cut):
    at = int(share * len(sound_file))
    read_in_every_way(sound_file[:at] + patch + (b"" if cut else sound_file[at + len(patch) :]))


KEYS = st.sampled_from(["prompt", "reply", "columns", "data", "0", "results", "version", "raw", ""])
VALUES = st.recursive(
    st.none() | st.floats() | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@given(VALUES)
def test_no_shape_of_json_ends_in_a_traceback(value):
    read_in_every_way(json.dumps(value).encode())
