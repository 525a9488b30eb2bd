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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_tracing_exporting_and_the_state_all_hold_the_eraser(planted):
    x, rows = planted[0][:400], torch.tensor(planted[0][400:450])
    eraser = kram_cli.fit(x, planted[1]["class"][:400], holdout=0, epochs=1)
    module, other = (
        EraserModule(e) for e in (eraser, kram_cli.fit(x, x[:, 0], method="leace", holdout=0))
    )
    rows[3] = 0
    other.load_state_dict(module.state_dict())
    shapes = ({0: torch.export.Dim("rows")},)
    exported = torch.export.export(module, (torch.tensor(x[:3]),), dynamic_shapes=shapes).module()
    for each in (other, torch.jit.trace(module, torch.tensor(x[:1])), exported):
        np.testing.assert_allclose(each(rows), eraser.transform(rows), atol=2e-3)
        assert not each(rows)[3].any()


def test_a_state_with_a_missing_or_an_unknown_key_is_refused(planted):
    module = EraserModule(kram_cli.fit(planted[0], planted[1]["class"], method="leace", holdout=0))
    model = torch.nn.Sequential(module)
    state = model.state_dict()
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.model_file"):
        model.load_state_dict({})
    with pytest.raises(RuntimeError, match=r"Unexpected key.*0\.weight"):
        model.load_state_dict(state | {"0.weight": torch.ones(1)})
    assert not any(model.load_state_dict(state))
    assert list(state) == ["0.model_file"]


def test_what_an_encoder_does_after_its_last_module_is_allowed_for(planted):
    x = torch.tensor(planted[0][:200])
    unit = torch.nn.functional.normalize(x[:, :8])
    module = EraserModule(kram_cli.fit(unit, x[:, 0], method="leace", holdout=0))
    with pytest.raises(kram_cli.KramError, match="truncate_dim"):
        module({"sentence_embedding": x})
    served = module({"sentence_embedding": x[:, :8]})["sentence_embedding"]
    torch.testing.assert_close(served, module(unit))


@pytest.mark.slow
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
    encoder.append(EraserModule(eraser, documents_only=True))
    encoder.save(str(tmp_path), create_model_card=False)
    assert not [p for p in tmp_path.rglob("*") if p.suffix in (".bin", ".pt", ".pkl")]

    loaded = library.SentenceTransformer(str(tmp_path), device="cpu", trust_remote_code=True)
    assert loaded[-1].eraser.fingerprint == eraser.fingerprint
    erased = loaded.encode(texts[96:], batch_size=5)
    np.testing.assert_allclose(erased, eraser.transform(raw[96:]), atol=1e-4)
    np.testing.assert_allclose(loaded.encode_document(texts[96:]), erased, atol=1e-4)
    np.testing.assert_allclose(loaded.encode_query(texts[96:]), raw[96:], atol=1e-4)

    def gap(rows):
        return np.linalg.norm(rows[::2].mean(0) - rows[1::2].mean(0))

    assert gap(erased) < gap(raw[96:]) / 2
