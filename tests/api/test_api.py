from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import kram_cli
from kram_cli import KramError
from kram_cli.core import runtime
from kram_cli.core.runtime import resolve_device
from kram_cli.data.concepts import make_concept


@pytest.mark.slow
def test_the_four_functions_work_on_arrays_and_leave_them_unchanged(planted):
    x, labels = planted[0].copy(), planted[1]["task"]
    x.flags.writeable = False
    eraser = kram_cli.fit(x[:2000], {"task": labels[:2000]}, method="leace", holdout=0)
    z = eraser.transform(x[2000:])
    result = kram_cli.audit(z, {"task": labels[2000:]}, original=x[2000:], max_leakage=0.3)
    assert isinstance(eraser, kram_cli.Eraser)
    assert (result.verdict, result.concepts[0].before.verdict) == ("pass", "fail")
    assert [s.k for s in kram_cli.align(x[2000:], z, k=[5, "50%"]).scores] == [5, 500]
    np.testing.assert_array_equal(x, planted[0])


@pytest.mark.parametrize(
    ("x", "labels", "options", "said"),
    [
        (np.ones(30), [0, 1] * 15, {}, "one vector per row"),
        ([[1, 2], [3]], [0, 1], {}, "rows of one length"),
        (np.eye(30) * 1j, [0, 1] * 15, {}, "holds complex"),
        (sparse.eye(30), [0, 1] * 15, {}, "toarray"),
        (np.eye(30), [0, 1] * 15, {"device": torch.device("meta")}, "Unknown device 'meta'"),
        ([[1, 2], [3, np.nan]], [0, 1], {}, "Row 1"),
        (np.ones((30, 3)), [0, 1] * 15, {}, "same vector"),
        (np.arange(30)[:, None], [0, 1] * 15, {}, "widths from 2"),
        (np.eye(30), [0, 1] * 10, {}, "20 values for 30 rows"),
        (np.eye(30), {}, {}, "No concept"),
        (np.eye(30), [0, 1] * 15, {"groups": [1]}, "has 1 values for 30 rows"),
        (np.eye(30), [0, 1] * 15, {"strenght": 1}, "Unknown setting"),
    ],
)
def test_bad_arguments_raise_one_error_type(x, labels, options, said):
    with pytest.raises(KramError, match=said):
        kram_cli.fit(x, labels, holdout=0, **options)


@pytest.mark.parametrize(
    ("values", "kind", "labelled"),
    [
        (["a", "b", None, "a"], "categorical", 3),
        (np.array([True, False]), "categorical", 2),
        (np.arange(10), "categorical", 10),
        (np.arange(11), "continuous", 11),
        ([1, 2, float("nan")], "categorical", 2),
        ([0.5, 1, None], "continuous", 2),
        (pd.Series(["a", pd.NA, "b"], dtype="string"), "categorical", 2),
        ([[0, 0], [1, 0], [None, 1]], "vector", 2),
    ],
)
def test_a_concepts_kind_and_missing_rows(values, kind, labelled):
    concept = make_concept("a", values)
    assert (concept.kind, concept.labelled.sum()) == (kind, labelled)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["x"] * 9, "constant"),
        ([1.5] * 9, "constant"),
        ([None] * 9, "No row"),
        ([f"u{i}" for i in range(50)], "looks like an id"),
        ([str(i // 2) for i in range(4002)], "limit is 2,000"),
        ([1.5, np.inf], "infinite in row 1"),
    ],
)
def test_a_concept_that_cannot_be_learned_is_refused(values, said):
    with pytest.raises(KramError, match=said):
        make_concept("a", values)


def brief_fit(x, labels):
    return kram_cli.fit(x[:200], labels[:200], method="kram-paper", holdout=0, epochs=2)


@pytest.fixture(scope="module")
def eraser(planted):
    return brief_fit(planted[0], planted[1]["task"])


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": float64_by_default,
    "default device": lambda: torch.device("meta"),
}


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_torch_mode_changes_nothing_and_is_left_on(planted, eraser, mode):
    def state():
        product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
        return product.dtype, product.device, product.requires_grad, product.is_inference()

    x, plain = planted[0], state()
    with MODES[mode]():
        before, fitted = state(), brief_fit(x, planted[1]["task"])
        with pytest.raises(KramError):
            kram_cli.fit(x, [1])
        erased = kram_cli.Eraser.from_bytes(fitted.to_bytes(), "m").transform(x)
        assert state() == before != plain
    assert fitted.fingerprint == eraser.fingerprint
    np.testing.assert_array_equal(erased, eraser.transform(x), strict=True)


FORMS = {
    "frame": pd.DataFrame,
    "nullable frame": lambda x: pd.DataFrame(x).convert_dtypes(),
    "column of vectors": lambda x: pd.Series(list(x), index=range(5, 5 + len(x))),
    "list of tensors": lambda x: list(torch.tensor(x).bfloat16()),
    "requires_grad": lambda x: torch.tensor(x, requires_grad=True),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "float8": lambda x: torch.tensor(x).to(torch.float8_e4m3fn),
    "float64": lambda x: torch.tensor(x).double(),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_may_come_in_any_usual_form(planted, eraser, form):
    x = planted[0][:9].round()  # exact in every type
    found = eraser.transform(FORMS[form](x), device=torch.device("cpu"))
    np.testing.assert_array_equal(found, eraser.transform(x), strict=True)


def test_one_vector_gives_one_vector_and_no_rows_give_none(planted, eraser):
    x = planted[0]
    for vector in (x[0], list(x[0]), pd.Series(x[0]), torch.tensor(x[0])):
        np.testing.assert_array_equal(
            eraser.transform(vector), eraser.transform(x[:1])[0], strict=True
        )
    assert eraser.transform(x[:0]).shape == (0, 24)


def test_labels_may_be_tensors(planted, eraser):
    labels = torch.tensor(np.float32(planted[1]["task"]), requires_grad=True).bfloat16()
    found = brief_fit(planted[0], labels).transform(planted[0])
    np.testing.assert_array_equal(found, eraser.transform(planted[0]))


def test_a_gpu_that_torch_lists_but_cannot_run_on_is_not_chosen(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand a long hint")

    monkeypatch.setattr(runtime, "_cuda_fault", runtime._cuda_fault.__wrapped__)  # uncached
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert resolve_device("auto") == torch.device("cpu")
    with pytest.raises(KramError, match=r"no kernel image is available\)\. Use --device cpu"):
        resolve_device("cuda")
    monkeypatch.setattr(torch, "ones", lambda *size, device: torch.zeros(size))
    assert resolve_device("auto") == torch.device("cuda")


def test_labels_and_numbers_of_other_libraries_mean_what_their_users_expect():
    import pandas as pd
    import pyarrow as pa

    x, site = np.random.default_rng(0).normal(size=(300, 4)), np.arange(300) % 12 * 10

    def fitted(rows=x, labels=site, **options):
        return kram_cli.fit(rows, labels, **{"method": "leace", "holdout": 0} | options)

    for labels in (pd.Series(site, dtype="category"), pa.array(site).dictionary_encode()):
        assert fitted(labels=labels).info["concepts"][0]["kind"] == "categorical"
    gaps = np.where(site > 80, np.nan, site)
    wanted = fitted(labels={"site": gaps}).fingerprint
    for labels in (
        {"site": np.ma.masked_greater(site, 80)},
        pa.table({"site": pa.array(site, mask=site > 80)}),
    ):
        assert fitted(labels=labels, seed=np.int64(0)).fingerprint == wanted
    for rows in (pa.table({"v": list(x)}), pa.table(dict(zip("abcd", x.T, strict=True)))):
        assert fitted(rows).fingerprint == fitted().fingerprint
    assert fitted(method="rlace", epochs=2.0).info["settings"]["epochs"] == 2
    with pytest.raises(kram_cli.KramError, match="not finite"):
        fitted(np.ma.masked_greater(x, 2))
    with pytest.raises(kram_cli.KramError, match="`batch_size` must be"):
        fitted(method="kram", batch_size=1)


def test_leace_erases_whatever_the_columns_scales():
    rng = np.random.default_rng(0)
    x, side = rng.normal(size=(500, 4)), rng.integers(2, size=500)
    wide = (x + side[:, None]) * [1, 1e9, 1e-6, 0]
    z = kram_cli.fit(wide, side, method="leace", holdout=0).transform(wide)
    assert max(abs(np.corrcoef(column, side)[0, 1]) for column in z.T[:3]) < 1e-3


@pytest.mark.parametrize("name", sorted(set(kram_cli.__all__) - {"KramError"}))
def test_the_example_in_each_public_docstring_runs(name, tmp_path, monkeypatch):
    import doctest

    import torch

    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    gender = rng.choice(["female", "male"], 2000)
    x = rng.standard_normal((2000, 16), "f4") + np.float32(gender == "male")[:, None]
    eraser = kram_cli.fit(x, {"gender": gender}, method="leace", holdout=0)
    names = {"kram_cli": kram_cli, "torch": torch, "x": x, "gender": gender, "eraser": eraser}
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(kram_cli, name), name, globs=names):
        runner.run(example)
    assert runner.tries and not runner.failures
