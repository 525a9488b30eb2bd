"""Every method and the audit keep CUDA's rules about devices, checked on a machine with no GPU."""

import threading

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import kram_cli
from kram_cli.core import runtime
from kram_cli.erasers.methods import METHODS

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py uses the real device"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

CUDA = torch.device("cuda:0")
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}


def marked(value):
    return getattr(value, "on_gpu", False)


def names_gpu(device):
    return marked(device) if isinstance(device, Tensor) else torch.device(device).type == "cuda"


class MarkingMode(TorchFunctionMode):
    """Computes everything on the CPU, and marks the tensors that would be on the GPU."""

    calls_on_gpu = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__":
            name = function.__self__.__name__
            if name in PROPERTIES and marked(args[0]):
                return PROPERTIES[name]
        if name in ("to", "cpu", "cuda", "pin_memory"):
            return moved(name, args, kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_gpu = any(map(marked, tensors))
        if on_gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("NumPy cannot read a tensor on the GPU.")
        if on_gpu and any(
            each.dim() and not marked(each) for each in operands(name, args, tensors)
        ):
            raise RuntimeError(f"{name} is given tensors on both the GPU and the CPU.")
        if kwargs.get("device") is not None:
            on_gpu = names_gpu(kwargs["device"])
            kwargs["device"] = "cpu"
        if kwargs.get("generator") is not None and marked(kwargs["generator"]) != on_gpu:
            raise RuntimeError(f"{name} is given a generator of another device.")
        result = function(*args, **kwargs)
        if on_gpu and name != "copy_":
            MarkingMode.calls_on_gpu += 1
            for each in tree_leaves(result):
                if isinstance(each, Tensor):
                    each.on_gpu = True
        return result


def operands(name, args, tensors):
    """Those of the tensors that must share a device. A GPU tensor may have indexes on the CPU."""
    if name in ("__getitem__", "__setitem__") and marked(args[0]):
        return [each for each in args[2:] if isinstance(each, Tensor)]
    return [] if name == "copy_" else tensors


def moved(name, args, kwargs):
    tensor, *given = (*args, *kwargs.values())
    places = [each for each in given if isinstance(each, (str, torch.device, Tensor))]
    types = [getattr(each, "dtype", each) for each in given]
    on_gpu = names_gpu(places[0]) if places else name == "cuda" or (name == "to" and marked(tensor))
    dtype = next((each for each in types if isinstance(each, torch.dtype)), tensor.dtype)
    result = tensor.to(dtype, copy=on_gpu != marked(tensor))
    result.on_gpu = on_gpu
    return result


class MarkedGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = names_gpu(device)


@pytest.fixture
def gpu(monkeypatch):
    """Pretend that there is one GPU, in this thread and in those that it starts."""
    run = threading.Thread.run
    monkeypatch.setattr(threading.Thread, "run", lambda thread: in_mode(run, thread))
    monkeypatch.setattr(torch, "Generator", MarkedGenerator)
    monkeypatch.setattr(runtime, "_cuda_fault", lambda name: None)
    monkeypatch.setattr(MarkingMode, "calls_on_gpu", 0)
    with MarkingMode():
        yield


def in_mode(function, *args):
    with MarkingMode():
        function(*args)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x.square(), torch.ones(3)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.__setitem__(slice(None), torch.ones(3)),
        lambda x: np.asarray(x.to(torch.float64)),
        lambda x: x * x.cpu(),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_pretended_gpu_refuses_what_cuda_refuses(gpu, mistake):
    x = torch.ones(3).to("cuda")
    assert (x[torch.tensor([0])] * torch.tensor(2.0)).cpu().numpy() == 2
    with pytest.raises((RuntimeError, TypeError), match=r"GPU|another device"):
        mistake(x)


@pytest.mark.parametrize(
    ("method", "strength"),
    [*((method, None) for method in METHODS), ("kram", 1), ("kram-paper", 1)],
)
def test_a_method_fits_and_erases_on_a_gpu(gpu, planted, method, strength):
    x = planted[0][:300]
    labels = {name: values[:300] for name, values in planted[1].items()}
    options = {"method": method, "strength": strength, "holdout": 0}
    concepts = {"class": labels["class"], "vector": labels["vector"]}
    if "epochs" in METHODS[method].defaults:
        options["epochs"] = 2
    if strength and "preserve" in METHODS[method].supports:
        options["preserve"] = labels["task"]
    if "match" in METHODS[method].supports and strength:
        options["match"] = np.arange(300) // 3
    if method == "certified":
        options |= {"cells": 4, "holdout": 0.3}
        del concepts["vector"]
    eraser = kram_cli.fit(x, concepts, device="cuda", **options)
    assert MarkingMode.calls_on_gpu

    np.testing.assert_allclose(eraser.transform(x, "cuda"), eraser.transform(x), atol=1e-4)
    assert kram_cli.EraserModule(eraser)(torch.tensor(x).to("cuda")).is_cuda


def test_the_audit_erases_on_a_gpu(gpu, planted):
    x, labels = planted[0][:600], planted[1]["number"][:600]
    eraser = kram_cli.fit(x[:300], labels[:300], method="leace", holdout=0, device="cpu")
    assert not MarkingMode.calls_on_gpu
    kram_cli.audit(x[300:], labels[300:], model=eraser, device="cuda")
    assert MarkingMode.calls_on_gpu


def test_quantiles_are_matched_and_neighbours_are_mixed_on_a_gpu(gpu):
    x = np.random.default_rng(0).standard_normal((600, 300))
    labels = np.arange(600) % 2
    x[:, :30] += 2 * labels[:, None]
    eraser = kram_cli.fit(x, labels, strength=1, holdout=0, device="cuda")
    assert {"Quantiles", "Partner"} <= set(eraser.info["stages"])
