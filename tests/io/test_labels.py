"""Label files, their cells, and how they are matched to the vectors."""

import datetime
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.core.errors import KramError
from kram_cli.io import load_dataset
from kram_cli.io.loading.labels import NoColumn

NAN = np.nan


@pytest.fixture(autouse=True)
def vectors(in_tmp_path):
    x = np.eye(4, 6)
    pq.write_table(pa.table({"id": ["007", "b", "c", "007"], "v": list(x)}), "x.parquet")
    np.save("x.npy", x)


def load(text, *concepts, path="x.npy", **options):
    Path("l.csv").write_bytes(text.encode())
    return load_dataset(path, labels=["l.csv"], concepts=concepts, **options)


def names(concept):
    return [concept.levels[code] if code >= 0 else None for code in concept.values]


def column(cells, delimiter=",", spec="n:continuous", **options):
    text = "".join(f'{i}{delimiter}"{cell}"\n' for i, cell in enumerate(["n", *cells]))
    return load(text, spec, **options)


CLEAN = "age,sex\n20.5,f\n31,m\n42,f\n53,m\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("20.5", '"20,5"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n" + CLEAN.replace("31,m\n", "31,m\n\n,\n  \n") + ",\n\n",
        "Staff,\n,\n" + CLEAN,
        "Staff, May\n\n" + CLEAN.replace(",", ";").replace(".", ","),
        "# exported today\n" + CLEAN,
        CLEAN.replace("age,sex", " AGE , Sex").replace(",f", ", f "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("sex,", "sex"),
        '"age","sex"\n"1",20.5,"f"\n"2",31,"m"\n"3",42,"f"\n"4",53,"m"\n',
    ],
)
def test_a_csv_as_people_save_it(text):
    age, sex = load(text, "age", "sex").concepts
    assert age.values[:, 0].tolist() == [20.5, 31, 42, 53] and names(sex) == list("fmfm")


@pytest.mark.parametrize(
    "text", ["n\n1.5\n2\n3\n4\n\n", "n\n1,5\n2,0\n3,0\n4,0\n", "n,\n1.5,\n2,\n3,\n4,\n"]
)
def test_a_csv_of_one_column(text):
    assert load(text, "n").concepts[0].values[:, 0].tolist() == [1.5, 2, 3, 4]


def test_a_blank_row_is_an_unlabelled_one_where_the_count_needs_it():
    data = load("age,sex\n20.5,f\n,\n42,m\n53,m\n", "sex")
    assert names(data.concepts[0]) == ["f", None, "m", "m"] and "blank rows" in data.notes[0]
    assert data.labelled_rows == {"sex": 3} and "1 of 4 rows have no label" in data.notes[1]


@pytest.mark.parametrize(
    ("cells", "delimiter", "numbers"),
    [
        (["1,234.5", "2", "NA", "1e3"], ",", [1234.5, 2, NAN, 1000]),
        (["1.234,5", "2", "#N/A", "\u22123"], ";", [1234.5, 2, NAN, -3]),
        (["1,234", "2", "-", "3"], ";", [1.234, 2, NAN, 3]),
        (["1.234", "2", "NULL", "3"], ",", [1.234, 2, NAN, 3]),
        (["$1 200", "1\xa0300,5 €", "\\N", "\uff13"], ";", [1200, 1300.5, NAN, 3]),
        (["TRUE", "no", "", "1"], ",", [1, 0, NAN, 1]),
    ],
)
def test_numbers_as_people_write_them(cells, delimiter, numbers):
    np.testing.assert_array_equal(column(cells, delimiter).concepts[0].values[:, 0], numbers)


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1.234", ";")])
def test_an_ambiguous_separator_is_not_guessed(cell, delimiter):
    with pytest.raises(KramError, match="decimal or a thousands"):
        column([cell, "950", "2", "3"], delimiter)


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "1,2", "1,3"],
        ["1", "12", "12,1", "1, 98"],
        ["(4, 6)", "(25, 32)", "35", "(4, 6)"],
        ["(0, 18]", "(18, 65]", "(0, 18]", "(65, 100]"],
        ["2024-01-01", "2024-02-01"] * 2,
    ],
)
def test_ticked_boxes_bands_and_a_few_dates_are_classes(cells, delimiter):
    assert names(column(cells, delimiter, "n").concepts[0]) == cells


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M+00:00"])
def test_iso_dates_in_text_count_days_as_typed_dates_do(spelling):
    days = 100 * np.arange(-20, 20)
    dates = pd.to_datetime(days, unit="D")
    columns = {"text": dates.strftime(spelling), "time": dates, "day": dates.date}
    pq.write_table(pa.table({"v": list(np.eye(40)), **columns}), "x.parquet")
    data = load("\n".join(["csv", *columns["text"]]), *columns, "csv", path="x.parquet")
    assert all(each.values[:, 0].tolist() == days.tolist() for each in data.concepts)
    with pytest.raises(KramError, match="or dates, and has '0000-00-00'"):
        load("\n".join(["csv", "0000-00-00", *columns["text"][1:]]), "csv", path="x.parquet")


def test_a_stray_word_does_not_turn_numbers_into_classes():
    np.save("x.npy", np.eye(40))
    cells = [*range(20, 39), "refused"] * 2
    with pytest.raises(KramError, match="add --missing 'refused'"):
        column(cells, spec="n")
    (age,) = column(cells, spec="n", missing=["Refused"]).concepts
    assert age.kind == "continuous" and age.labelled.sum() == 38


def test_codes_and_doubtful_classes_stay_classes():
    assert names(column(["02134", "2134"] * 2, spec="n").concepts[0]) == ["02134", "2134"] * 2
    assert column(["1.0", "", "2.0", "1"], spec="n:categorical").concepts[0].levels == ("1", "2")
    data = column(["NA", "EU", "eu", "EU"], spec="n")
    assert names(data.concepts[0]) == ["NA", "EU", "EU", "EU"] and not data.warnings
    look_alike = ["S\xe3o Paulo", "Sa\u0303o\xa0Paulo", "Rio", "Rio"]
    assert column(look_alike, spec="n").concepts[0].levels == ("Rio", "S\xe3o Paulo")


@pytest.mark.parametrize(
    ("cells", "spec", "missing", "kind", "labelled"),
    [
        (pa.array([1.5, 2, -1, None]), "c", ["-1"], "continuous", 2),
        (pa.array([1.5, 2, -9.9, NAN], pa.float32()), "c", ["-9.9"], "continuous", 2),
        (pa.array([1, 2, -1, None]), "c:categorical", ["-1.0"], "categorical", 2),
        (pa.array(["a", "b", "Unknown", ""]), "c", ["unknown"], "categorical", 2),
        (pa.array(["eng", "nan", "null", None]), "c", [], "categorical", 3),
        (pa.array(["1.5", "2", "nan", "4"]), "c:continuous", [], "continuous", 3),
        (pa.array(["1.5", "2", "3", "4"]), "c", [], "categorical", 4),
        (pa.array(["1.5", "2", "3", "NA"]), "c:continuous", [], "continuous", 3),
        (pa.array([True, False, None, True]), "c", [], "categorical", 3),
        (
            pa.array([datetime.date(2000, 1, 1 + i) for i in range(4)]),
            "c:continuous",
            [],
            "continuous",
            4,
        ),
        (pa.array([[1, 0], [0, 0], None, [0, None]]), "c", [], "vector", 2),
        (pa.array(["[1,0]", "[0,0]", None, "[0,1]"]), "c:vector", [], "vector", 3),
    ],
)
def test_kinds_and_missing_labels(cells, spec, missing, kind, labelled):
    pq.write_table(pa.table({"v": list(np.eye(4, 6)), "c": cells}), "x.parquet")
    data = load_dataset("x.parquet", concepts=[spec], missing=missing)
    assert data.concepts[0].kind == kind
    assert data.concepts[0].labelled.sum() == data.labelled_rows["c"] == labelled


@pytest.mark.parametrize("spec", ["is_2, IS_10", "is_*"])
def test_several_columns_make_one_vector(spec):
    (both,) = load("is_10,is_2\n1,True\n0,True\n,False\n1,False\n", spec).concepts
    assert both.kind == "vector" and both.columns == ("is_2", "is_10")
    np.testing.assert_array_equal(both.values, [[1, 1], [1, 0], [0, NAN], [0, 1]])


def test_labels_in_other_formats():
    pd.DataFrame({"a": [0.5, 1, 2, 3]}).to_parquet("l.parquet")
    with h5py.File("l.h5", "w") as file:
        file["b"], file["unused"] = [1.5, 1, 2, 3], np.ones(4)
    np.save("c.npy", [2.5, 1, 2, 3]), np.save("d.npy", np.eye(4, 2))
    labels = ["l.parquet", "l.h5", "c.npy", "d.npy"]
    data = load_dataset("x.npy", labels=labels, concepts=list("abc"), tasks=["d"])
    assert [each.values[0, 0] for each in data.concepts] == [0.5, 1.5, 2.5]
    assert data.tasks[0].kind == "vector"


def test_a_join_keeps_the_order_and_counts_both_sides():
    text = "user,sex\nb,m\n7,m\n007,\n007,f\n,m\n007,f\n"
    data = load(text, "sex", path="x.parquet", id_column="id=user", group="id")
    assert names(data.concepts[0]) == ["f", "m", None, "f"]
    assert data.ids.tolist() == ["007", "b", "c", "007"] and data.groups.tolist() == [0, 1, 2, 0]
    assert "3 of 4 rows matched by id" in data.notes[0]
    assert not data.warnings
    respelled = load("id,sex\n7,m\nb,f\nc,m\n", "sex", path="x.parquet", id_column="id")
    assert "2 of 4 rows of x.parquet match no id" in respelled.blocking_warnings[0]


def test_ids_are_compared_as_text():
    big = 2**60 + 1
    pq.write_table(pa.table({"id": [1, big, None, big - 1], "v": list(np.eye(4))}), "x.parquet")
    data = load(f"id,sex\n{big},m\n1,f\n,f\n", "sex", path="x.parquet", id_column="id")
    assert names(data.concepts[0]) == ["f", "m", None, None]


def test_rows_without_a_group_are_each_their_own():
    assert load("g,n\na,1\n,2\n,1\na,2\n", "n", group="g").groups.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,sex\nb,m\n007,f\nb,f\n", {"id_column": "id"}, "the id 'b' appears more than once"),
        ("id,sex\n7,m\n8,f\n", {"id_column": "id"}, "match no id .* such as '7'"),
        ("user,sex\nb,m\n", {"id_column": "id"}, "l.csv has no column 'id'"),
        ("id,sex\nb,m\n", {"id_column": "id", "path": "x.npy"}, "x.npy has no column 'id'"),
        ("sex\nf\nm\nf\n", {}, "l.csv has 3 rows and x.parquet has 4"),
        ("ID,sex\n007,f\nc,m\nb,f\n007,f\n", {}, "another order .* row 1 .* --id id"),
        ("id,sexe\n007,f\n", {}, "no column 'sex'. Did you mean 'sexe'"),
        ("Sex,SEX\nf,m\n", {}, "ambiguous"),
    ],
)
def test_labels_that_do_not_fit_are_refused(text, options, message):
    with pytest.raises(KramError, match=message):
        load(text, "sex", **{"path": "x.parquet"} | options)


def test_label_shards_must_match_one_by_one():
    for part, (ours, theirs) in enumerate([(3, 2), (2, 3)]):
        np.save(f"x_{part}.npy", np.eye(ours, 6)), np.save(f"age_{part}.npy", np.arange(theirs))
    with pytest.raises(KramError, match=r"age_0\.npy has 2 rows and its shard of vectors has 3"):
        load_dataset("x_*.npy", labels=["age_*.npy"], concepts=["age"])


def test_label_shards_may_lie_among_the_vectors():
    Path("in").mkdir()
    for part in range(2):
        np.save(f"in/x_{part}.npy", np.eye(2, 6))
        pd.DataFrame({"n": [part, 0.5]}).to_parquet(f"in/meta_{part}.parquet")
    (n,) = load_dataset("in", labels=["in/*.parquet"], concepts=["n"]).concepts
    assert n.values[:, 0].tolist() == [0, 0.5, 1, 0.5]


def test_partition_values_are_typed_as_a_whole():
    for value in ("1.5", "2", "__HIVE_DEFAULT_PARTITION__"):
        Path(f"in/n={value}/place=a%2F{value[0]}").mkdir(parents=True)
        np.save(f"in/n={value}/place=a%2F{value[0]}/0.npy", np.eye(2, 6))
    n, place = load_dataset("in", concepts=["n", "place"]).concepts
    np.testing.assert_array_equal(n.values[:, 0], [1.5, 1.5, 2, 2, NAN, NAN])
    assert place.levels == ("a/1", "a/2", "a/_")


def test_a_plus_combines_classes_unless_a_column_has_that_name():
    text = "sex,band,n,sex+n\nf,1,1,a\nm,1,2,b\nf,,1,a\nf,2,2,b\n"
    data = load(text, "sex + band", "sex+n", by=["band"])
    both, real = data.concepts
    assert both.columns == ("sex", "band") and both.labelled.tolist() == [True, True, False, True]
    assert len(set(both.values[both.labelled])) == 3 and names(real) == list("abab")
    assert names(data.by[0]) == ["1", "1", None, "2"]
    with pytest.raises(KramError, match="repeat --concept"):
        load(text, "sex,band")


@pytest.mark.parametrize("spelling", ["{:.5E}", "{:.0E}", "{0}"])
def test_ids_that_a_spreadsheet_rounded_are_named(spelling):
    ids = 12 * 10**17 + np.arange(1, 5) * 1_111_111_111_111_111
    pq.write_table(pa.table({"id": ids, "v": list(np.eye(4))}), "x.parquet")
    lines = (f"{spelling.format(i // 10_000 * 10_000)},{i % 2}\n" for i in ids.tolist())
    with pytest.raises(KramError, match="spreadsheet has rounded"):
        load("id,n\n" + "".join(lines), "n", path="x.parquet", id_column="id")


def test_a_transposed_matrix_is_named():
    with pytest.raises(KramError, match="transpose"):
        load("n\n" + "1\n2\n" * 3, "n")


@pytest.mark.parametrize("every", [2, 3, 4, 7])
def test_a_quoted_cell_of_two_lines_is_one_cell_wherever_it_falls(people, every):
    notes = [f"Hello, team\nticket {i}, thanks" if i % every == 0 else "none" for i in range(60)]
    pd.DataFrame({"id": people.id, "note": notes, "sex": people.gender}).to_csv(
        "l.csv", index=False
    )
    pq.write_table(people.table(), "x.parquet")
    (found,) = load_dataset(
        "x.parquet", labels=["l.csv"], id_column="id", concepts=["sex"]
    ).concepts
    assert [found.levels[code] for code in found.values] == people.gender.tolist()


def test_a_missing_column_is_an_error_of_its_own_type():
    for options in ({}, {"original": "x.npy"}):
        with pytest.raises(NoColumn, match="no column 'sex'") as error:
            load_dataset("x.parquet", concepts=["sex:categorical"], **options)
        assert error.value.column == "sex"


def test_labels_are_coded_as_the_examples_are_and_may_be_absent():
    text = "sex,band,age\nf,1,20.5\nm,2,31\nx,1,42\nm,1,53\n"
    examples = load(text, "sex", "sex+band", "age", "band,age").concepts
    sex, both, age, vector = load("sex,band\nX,1\n,2\nM,2\n,1\n", like=examples).concepts
    assert sex.levels == ("f", "m", "x") and names(sex) == ["x", None, "m", None]
    assert both.levels == examples[1].levels and names(both) == ["x+1", None, "m+2", None]
    assert names(both.parts[1]) == ["1", "2", "2", "1"]
    assert np.isnan(age.values).all() and vector.values.shape == (4, 2)
    assert not any(each.labelled.any() for each in load_dataset("x.npy", like=examples).concepts)
    with pytest.raises(KramError, match="examples have no row of 'male'"):
        load("sex\nmale\nf\nf\nf\n", like=examples)
