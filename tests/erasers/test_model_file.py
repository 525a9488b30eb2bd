import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from safetensors import safe_open

import kram_cli
from kram_cli.core.errors import KramError
from kram_cli.erasers import model_file
from kram_cli.erasers.methods import METHODS
from kram_cli.erasers.stages import Affine, Blend, Shift, Stage

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = sorted(FIXTURES.glob("format-*/*.kram"))


def fitted(planted, method, **options):
    x, labels = planted
    brief = {"epochs": 2} if "epochs" in METHODS[method].defaults else {}
    brief |= {"strength": 0.5} if method == "kram" else {}
    brief |= {"cells": 8} if method == "certified" else {}
    concepts = {name: labels[name][:600] for name in ("class", "number")}
    return kram_cli.fit(x[:600], concepts, method=method, holdout=0, **brief, **options)


@pytest.fixture(scope="module")
def eraser(planted):
    return fitted(planted, "kram")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_every_method_is_reproducible_and_survives_saving(planted, tmp_path, method):
    state = torch.get_rng_state()
    model = fitted(planted, method)
    assert torch.equal(state, torch.get_rng_state())
    model.save(tmp_path / "m.kram")
    assert (tmp_path / "m.kram").read_bytes() == fitted(planted, method).to_bytes()
    loaded = kram_cli.load(tmp_path / "m.kram")
    assert (loaded.info, loaded.fingerprint) == (model.info, model.fingerprint)
    np.testing.assert_array_equal(loaded.transform(planted[0]), model.transform(planted[0]))


def test_another_seed_gives_another_model(planted, eraser):
    assert fitted(planted, "kram", seed=1).fingerprint != eraser.fingerprint


@pytest.mark.parametrize("size", [1, 7, 513, 2000])
def test_a_rows_batch_changes_its_result_by_rounding_alone(planted, eraser, size):
    x = planted[0]
    rows = np.random.default_rng(size).permutation(len(x))[:size]
    # float32's 1e-7, on angles of up to a few hundred radians
    np.testing.assert_allclose(eraser.transform(x[rows]), eraser.transform(x)[rows], atol=1e-4)


def test_its_owner_can_pickle_it(planted, eraser):
    copy = pickle.loads(pickle.dumps(eraser))
    np.testing.assert_array_equal(copy.transform(planted[0]), eraser.transform(planted[0]))


def test_it_is_safetensors_with_one_key_of_sorted_json_and_no_row(planted, eraser, tmp_path):
    eraser.save(tmp_path / "m.kram")
    with safe_open(tmp_path / "m.kram", "numpy") as file:
        (text,) = file.metadata().values()
    info = json.loads(text)
    assert list(info) == sorted(info)
    assert (info["format_version"], info["method"], info["width"]) == (4, "kram", 24)
    data = (tmp_path / "m.kram").read_bytes()
    assert not any(row.tobytes() in data for row in planted[0][:600])


def test_it_knows_its_training_rows(planted, eraser):
    assert eraser.trained_on(planted[0][:600]).all()
    assert eraser.trained_on(np.random.default_rng(0).random((50_000, 24))).mean() < 0.001


def test_it_notices_drifted_and_already_erased_rows(planted):
    fresh, model = planted[0][600:], fitted(planted, "leace")
    assert model.input_warnings(fresh) == []
    for rows in (fresh + 2, fresh * 3):
        assert "another encoder" in model.input_warnings(rows)[0]
    assert "already erased" in model.input_warnings(model.transform(fresh))[0]


def test_every_kind_of_damage_is_refused(eraser):
    data = eraser.to_bytes()
    cut = [data[:size] for size in (0, 5, 200, len(data) - 1)]
    spots = np.linspace(0, len(data) - 1, 40).astype(int).tolist() + list(range(9, 2000, 97))
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in spots]
    foreign = [safetensors.numpy.save({"w": np.ones(3)}), pickle.dumps({"w": 1})]
    for bad in (*cut, *flipped, *foreign):
        with pytest.raises(KramError, match=r"m\.kram is damaged or is not a kram model"):
            kram_cli.Eraser.from_bytes(bad, "m.kram")


@pytest.mark.parametrize("path", RELEASED, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_no_tensor_is_trusted_because_its_checksum_matches(path):
    tensors, info = model_file.decode(path.read_bytes(), "m")
    for name, tensor in tensors.items():
        others = {key: value for key, value in tensors.items() if key != name}
        edits = [tensor[None], tensor.half(), tensor.flatten()[:0]]
        edits += [tensor[..., :1]] if name != "seen" and tensor.shape[-1:] > (1,) else []
        edits += [tensor * np.nan] if tensor.is_floating_point() else []
        edits += [tensor + 1000, tensor - 1000] if name.endswith("owners") else []
        edits += [tensor * 0] if name == "profile.spread" else []
        for edited in (others, *(others | {name: edit} for edit in edits)):
            with pytest.raises(ValueError):
                model_file.assemble(edited, info)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"width": 23}, r"profile\.mean has shape"),
        ({"width": 24.0}, "width has the wrong type"),
        ({"format_version": 0}, "format_version is 0"),
        ({"format_version": "3"}, "TypeError"),
        ({"method": None}, "method has the wrong type"),
        ({"held_out": []}, "held_out has the wrong type"),
        ({"held_out": {"rows": 9, "concepts": [1]}}, r"held_out.concepts\[\] has the wrong type"),
        ({"model": "another's"}, "claims a fingerprint"),
        ({"concepts": []}, "concepts is empty"),
        ({"concepts": [{"name": "a"}]}, "kind is missing"),
        ({"concepts": [{"name": "a", "kind": "vector", "columns": "ab"}]}, "columns has the wrong"),
        ({"stages": []}, "stages is empty"),
        ({"stages": ["Router"]}, "nothing uses the tensor"),
        ({"stages": ["Stage"]}, "unknown kind 'Stage'"),
    ],
)
def test_metadata_is_not_trusted_because_its_checksum_matches(eraser, edit, said):
    tensors, info = model_file.decode(eraser.to_bytes(), "m")
    with pytest.raises(KramError, match=f"m is damaged.*{said}"):
        kram_cli.Eraser.from_bytes(model_file.encode(tensors, info | edit), "m")


def test_held_out_figures_as_format_2_wrote_them_are_accepted(eraser):
    concepts = [{"name": "class", "before": None, "leakage": None, "interval": [0, 1]}]
    held = {"rows": 20, "a10": 0.5, "max_leakage": None, "concepts": concepts, "tasks": []}
    data = replace(eraser, info=eraser.info | {"held_out": held}).to_bytes()
    assert kram_cli.Eraser.from_bytes(data, "m").info["held_out"] == held


def test_stages_must_fit_each_other(eraser):
    narrowing = Affine(torch.ones(24, 1), torch.ones(1))
    for stages, said in [
        ([Shift(torch.ones(3, 24))], "offsets has shape"),
        ([narrowing], "width 24 into 1"),
        ([narrowing, Blend(torch.tensor(0.5))], "stage 1 gets width 1"),
    ]:
        with pytest.raises(KramError, match=said):
            kram_cli.Eraser.from_bytes(replace(eraser, stages=stages).to_bytes(), "m")


def test_a_newer_format_asks_for_an_upgrade(eraser):
    tensors, info = model_file.decode(eraser.to_bytes(), "m")
    with pytest.raises(KramError, match=r"format 5, newer.*Upgrade"):
        kram_cli.Eraser.from_bytes(model_file.encode(tensors, info | {"format_version": 5}), "m")


def test_rows_of_another_width_are_refused(eraser):
    with pytest.raises(KramError, match=r"width 5.*width 24"):
        eraser.transform(np.ones((2, 5)))


@pytest.mark.parametrize("path", RELEASED, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_released_model_gives_the_vectors_it_always_gave(path):
    recorded = np.load(path.parent / "vectors.npz")
    model = kram_cli.load(path)
    atol = 5e-4 if "SmoothNoise" in model.info["stages"] else 2e-5  # its waves magnify rounding
    np.testing.assert_allclose(model.transform(recorded["input"]), recorded[path.stem], atol=atol)
    assert model.trained_on(recorded["input"]).tolist() == recorded["trained"].tolist()


def test_the_released_models_cover_every_format_and_stage():
    models = [kram_cli.load(path) for path in RELEASED]
    formats = {model.info["format_version"] for model in models}
    assert formats == set(range(1, model_file.FORMAT_VERSION + 1))
    assert {stage.saved_as for model in models for stage in model.stages} == set(Stage.kinds)
