import warnings

import numpy as np
import pytest
import torch

import kram_cli
from kram_cli.erasers.methods import METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("method", METHODS)
def test_a_model_from_either_device_gives_the_same_rows_on_both(planted, erase, method, device):
    x, labels = planted[0], {name: planted[1][name] for name in ("class", "vector")}
    brief = {"epochs": 3} if "epochs" in METHODS[method].defaults else {}
    brief |= {"cells": 8} if method == "certified" else {}
    eraser, on_cpu = erase(x, labels, method=method, device=device, **brief)
    on_gpu = eraser.transform(x[1500:], device="cuda")
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-4)
    np.testing.assert_allclose(eraser.transform(x[:1499:-7], "cuda"), on_gpu[::-7], atol=2e-4)


def test_a_model_wide_enough_to_pair_gives_the_same_rows_on_both(planted, erase):
    x = planted[0] @ np.random.default_rng(0).standard_normal((24, 128), "f4") / 5
    eraser, on_cpu = erase(x, planted[1]["class"], device="cuda", strength=1, epochs=3)
    np.testing.assert_allclose(eraser.transform(x[1500:], device="cuda"), on_cpu, atol=2e-3)


def test_the_default_erases_and_is_reproducible_on_cuda(planted, erase, readable):
    x, labels = planted[0], planted[1]["class"]
    (first, z), (second, _) = (erase(x, labels, device="cuda") for _ in range(2))
    assert readable(z, labels) < 0.15
    assert first.fingerprint == second.fingerprint


@pytest.mark.parametrize("name", ["class", "number"])
@pytest.mark.parametrize("method", ["kram", "kram-paper", "kram-linear", "farm", "kce"])
def test_more_steps_do_not_mean_more_waits_for_the_device(planted, method, name):
    def waits(epochs):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                options = {"method": method, "epochs": epochs, "batch_size": 100, "holdout": 0}
                kram_cli.fit(planted[0], planted[1][name], device="cuda", **options)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(each.message) for each in caught)

    few, many = waits(1), waits(3)
    assert few > 0
    assert many - few < 6  # over 60 more steps
