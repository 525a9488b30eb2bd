import copy
from itertools import product

import numpy as np
import pytest
import torch

import kram_cli
from kram_cli import EraserModule


def test_it_erases_tensors_of_any_shape_and_half_does_not_round_its_weights(planted, tmp_path):
    x = planted[0][:60]
    eraser = kram_cli.fit(planted[0], planted[1]["class"], method="leace", holdout=0)
    eraser.save(tmp_path / "m.kram")
    model = copy.deepcopy(torch.nn.Sequential(EraserModule(tmp_path / "m.kram"))).half()
    wanted, rows = torch.from_numpy(eraser.transform(x)), torch.tensor(x, requires_grad=True)
    torch.testing.assert_close(model(rows.view(3, 20, 24)), wanted.view(3, 20, 24))
    torch.testing.assert_close(model(rows[0]), wanted[0])
    torch.testing.assert_close(model(rows.half()), wanted.half(), atol=0.01, rtol=0)


def test_a_sentence_transformer_is_saved_and_loaded_with_it(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    try:
        encoder = library.SentenceTransformer(
            "sentence-transformers/all-MiniLM-L6-v2", device="cpu"
        )
    except OSError as error:
        pytest.skip(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")
    jobs = ["nurse", "pilot", "judge", "baker", "farmer", "poet", "vet", "chef", "clerk", "monk"]
    kinds = ["good", "new", "tired", "famous", "young", "retired"]
    texts = [f"{who} is a {kind} {job}" for job, kind, who in product(jobs, kinds, ["he", "she"])]
    raw, she = encoder.encode(texts), np.arange(len(texts)) % 2 == 1
    with pytest.warns(UserWarning, match="fewer labelled"):
        eraser = kram_cli.fit(raw[:96], she[:96], holdout=0, epochs=5)
    encoder.append(EraserModule(eraser))
    encoder.save(str(tmp_path), create_model_card=False)
    assert not [p for p in tmp_path.rglob("*") if p.suffix in (".bin", ".pt", ".pkl")]

    loaded = library.SentenceTransformer(str(tmp_path), device="cpu", trust_remote_code=True)
    assert loaded[-1].eraser.fingerprint == eraser.fingerprint
    erased = loaded.encode(texts[96:], batch_size=5)
    np.testing.assert_allclose(erased, eraser.transform(raw[96:]), atol=1e-4)

    def gap(rows):
        return np.linalg.norm(rows[::2].mean(0) - rows[1::2].mean(0))

    assert gap(erased) < gap(raw[96:]) / 2
