"""What a Python caller hands in is read as the columns of a file are."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kram_cli import KramError
from kram_cli.api.inputs import as_dataset, without_flags

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 8))
FRAME = pd.DataFrame({"sex": np.arange(300) % 2, "age": RANDOM.integers(18, 80, 300)})


def labels_of(values, **options):
    (concept,) = as_dataset(X[: len(values)], {"c": values}, **options).concepts
    return [concept.levels[code] if code >= 0 else None for code in concept.values]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["male", "male ", "", "Male", "f"], ["male", "male", None, "male", "f"]),
        (["non binary", "Nonbinary", "non binary", "f"], ["non binary"] * 3 + ["f"]),
        (["female", "female.", "female", "m"], ["female"] * 3 + ["m"]),
        (["1 2", "12", "A+", "A-"], ["1 2", "12", "A+", "A-"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["a", 1, None, np.nan, pd.NA], ["a", "1", None, None, None]),
        (np.array([["a"], ["b"]]), ["a", "b"]),
        (np.array([b"a", b"b"]), ["a", "b"]),
        (pd.Series([1, None, 2], dtype="Int64"), ["1", None, "2"]),
        (pd.Series([True, None, False], dtype="boolean"), ["True", None, "False"]),
        (pd.cut(pd.Series([5, 30]), [0, 18, 65]), ["(0, 18]", "(18, 65]"]),
        (pa.chunked_array([["a"], [None, "b"]]), ["a", None, "b"]),
    ],
)
def test_classes_in_any_usual_form(values, expected):
    assert labels_of(values) == expected


def test_missing_takes_one_value_or_several():
    assert labels_of([1, 2, -1], missing=-1) == ["1", "2", None]
    assert labels_of(["a", "b", "Unknown"], missing="unknown") == ["a", "b", None]
    assert labels_of([1.0, 2, 8, 9], missing=[8, "9"]) == ["1", "2", None, None]


def test_pandas_names_are_kept():
    assert [each.name for each in as_dataset(X, FRAME, FRAME["age"]).concepts] == ["sex", "age"]
    assert as_dataset(X, FRAME["sex"]).concepts[0].columns == ("sex",)
    (vector,) = as_dataset(X, {"both": FRAME}).concepts
    assert (vector.kind, vector.columns) == ("vector", ("sex", "age"))


def test_dates_are_numbers():
    days = pd.Series(pd.to_datetime(np.arange(300), unit="D"))
    for values in (days, days.dt.date, days.dt.tz_localize("UTC"), days.astype(str), days.values):
        assert as_dataset(X, {"c": values}).concepts[0].values[:, 0].tolist() == list(range(300))


def test_an_index_in_another_order_is_noticed():
    shuffled = FRAME.sample(frac=1, random_state=0)
    for x, labels in (pd.DataFrame(X), shuffled), (X, {"a": FRAME["sex"], "b": shuffled["age"]}):
        with pytest.raises(KramError, match="another order"):
            as_dataset(x, labels)
    assert "`by_position=True`" in as_dataset(X, shuffled).blocking_warnings[0]
    assert not as_dataset(pd.DataFrame(X), shuffled, by_position=True).warnings


def test_rows_that_were_shuffled_or_split_with_their_labels_are_ordinary():
    shuffled = FRAME.sample(frac=1, random_state=0)
    leaking = (X + FRAME[["sex"]].to_numpy())[shuffled.index]
    assert not as_dataset(leaking, shuffled).warnings
    assert not as_dataset(X[:200], shuffled[:200]).warnings
    assert not as_dataset(pd.DataFrame(X).loc[shuffled.index], shuffled).warnings


def test_labels_are_coded_as_the_examples_are():
    examples = as_dataset(X, {"sex": np.where(FRAME["sex"], "m", "f"), "age": FRAME["age"]})
    sex, age = as_dataset(X[:3], {"sex": ["M", None, "m"]}, like=examples.concepts).concepts
    assert sex.values.tolist() == [1, -1, 1] and not age.labelled.any()


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Add --missing -99 --missing 9.5.", "Add `missing=[-99, 9.5]`."),
        ("Add --missing 'no answer'; or --id COLUMN.", "Add `missing=['no answer']`; or `ids`."),
        ("It is too wide. Choose with --embedding.", "It is too wide."),
        ("It has '--x'.", "It has '--x'."),
    ],
)
def test_messages_name_keywords_and_not_flags(message, reworded):
    assert without_flags(message) == reworded
