"""Tables of text as people save them. Each gives the cells that its writer meant."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kram_cli.core.errors import KramError
from kram_cli.io import sources
from kram_cli.io.interfaces import Hints


def read(text, name="l.csv"):
    Path(name).write_bytes(text.encode())
    with sources(name)[0].open(Hints(labels=True)) as table:
        columns = table.head(table.schema.names, 1000)
        assert {table.length(name) for name in columns} == set(map(len, columns.values()))
    return {name: cells.to_pylist() for name, cells in columns.items()}


CLEAN = "id,sex,age\nu1,f,20\nu2,m,31\nu3,f,42\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.csv", "Survey, wave 2\n" + CLEAN),
        ("l.csv", "Survey, wave 2, May, all staff\n" + CLEAN),
        ("l.csv", '"Survey, wave 2"\nby Jo\n\n' + CLEAN),
        ("l.csv", '"Survey"\n"id","sex","age"' + CLEAN[10:]),
        ("l.csv", CLEAN.replace("u2", "# a comment\nu2")),
        ("l.user", CLEAN.replace(",", "|")),
        ("l.dat", CLEAN.replace(",", "\t")),
        ("labels", CLEAN),
        ("l.txt", CLEAN.replace(",", " ")),
        ("l.txt", CLEAN.replace(",", "   ").replace("u2  ", " u2")),
        ("l.txt", '"id" "sex" "age"\n"1" "u1" "f" 20\n"2" "u2" "m" 31\n"3" "u3" "f" 42\n'),
        ("l.csv", "id,sex,age,n,n\nu1,f,20,1,2\nu2,m,31,1,2\nu3,f,42,1,2\n"),
    ],
)
def test_titles_separators_and_extensions(name, text):
    found = read(text, name)
    found.pop("(column 1)", None)
    assert found == {"id": ["u1", "u2", "u3"], "sex": list("fmf"), "age": ["20", "31", "42"]}


def test_r_gives_its_row_names_no_column_name():
    assert read("sex\tcity\nal\tf\tOslo\nbo\tm\tLima\n")["city"] == ["Oslo", "Lima"]


def test_aligned_columns_may_hold_single_spaces():
    found = read("ID  REGION\nu1  Upper Vale\nu2  Dale\nu3  Old Mill Town\n", "l.txt")
    assert found["REGION"] == ["Upper Vale", "Dale", "Old Mill Town"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("l.txt", ["city", "New York", "San Juan", "Las Vegas"]),
        ("l.csv", ["date of visit", "1 3 2024", "8 3 2024"]),
        ("l.csv", ["genre", "A|B", "C", "D|E", "F|G"]),
        ("l.csv", ["tag", "#one", "two"]),
    ],
)
def test_one_column_stays_one(name, cells):
    assert read("\n".join(cells), name) == {cells[0]: cells[1:]}


@pytest.mark.parametrize("stray", ['"open', '"Hi" she said', '5" disk', '"'])
def test_a_stray_quote_changes_no_other_cell(stray):
    text = f'"id","note","sex"\n"u1","a, b","f"\n"u2",{stray},"m"\n"u3","c\nd","f"\n'
    assert read(text) == {
        "id": ["u1", "u2", "u3"],
        "note": ["a, b", stray, "c\nd"],
        "sex": ["f", "m", "f"],
    }


def test_quote_marks_escaped_with_a_backslash():
    text = 'id,note\nu1,"a \\"good\\", day"\nu2,"5\\""\nu3,"C:\\"\n'
    assert read(text)["note"] == ['a "good", day', '5"', "C:\\"]


@pytest.mark.parametrize("row", ["u2,m", "u2,m,31,9", "#2,m"])
def test_an_uneven_row_is_named(row):
    with pytest.raises(KramError, match=f"the line '{row}' has . cells and the header has 3"):
        read(CLEAN.replace("u2,m,31", row))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text('a1 ,;|\t"\\\n#', min_size=1, max_size=8), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_standard_writer_wrote_is_read_back(notes, delimiter, quoting):
    rows = [[f"u{index}", note, "f"] for index, note in enumerate(notes)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["id", "note", "sex"], *rows])
    assert read(text.getvalue())["note"] == notes
