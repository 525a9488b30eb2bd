"""Kinds of data that the benchmark sets lack. Each function gives 8,000 rows and their labels."""

import json

import numpy as np

ROWS = 8000
Labelled = tuple[np.ndarray, np.ndarray]


def tokens(rng: np.random.Generator) -> Labelled:
    """Wide word vectors of many lengths: GPT-2's token table on its 300 leading axes.

    The classes are the tokens most like *he*, most like *she* and least like either, by cosine.
    """
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model = "distilbert/distilgpt2"
    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as weights:
        table = weights.get_tensor("transformer.wte.weight")
    with open(hf_hub_download(model, "vocab.json"), encoding="utf-8") as file:
        index = json.load(file)
    x = table @ np.linalg.eigh(np.cov(table[::5].T))[1][:, -300:].astype(np.float32)
    offsets = x @ (x[index["\u0120he"]] - x[index["\u0120she"]]) / np.linalg.norm(x, axis=1)
    order, middle = offsets.argsort(), np.abs(offsets - np.median(offsets)).argsort()
    count = ROWS // 3
    rows = np.concatenate([order[:count], order[-count:], middle[:count]])
    return x[rows] @ _rotation(rng, 300), np.repeat(["she", "he", "neither"], count)


def one_hot(rng: np.random.Generator) -> Labelled:
    """A table of eleven one-hot fields and four skewed numbers, all offsets with two classes."""
    labels, kinds = rng.integers(2, size=ROWS), rng.integers(6, size=ROWS)
    columns = []
    for size in (2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 16):
        logits = rng.normal(0, 1.2, (6, size))[kinds] + rng.normal(0, 0.6, (2, size))[labels]
        columns.append(np.eye(size)[(logits + rng.gumbel(size=logits.shape)).argmax(1)])
    numbers = np.exp(rng.normal(0, 0.5, (ROWS, 4)) + (0.2 * labels + 0.1 * kinds)[:, None])
    return np.hstack([*columns, (numbers - numbers.mean(0)) / numbers.std(0)]), labels


def classes(rng: np.random.Generator) -> Labelled:
    """Fifty speakers, each of whom shifts and bends forty topics in their own way."""
    labels, topics = rng.integers(50, size=ROWS), rng.integers(40, size=ROWS)
    x = _background(rng, 128) + rng.normal(0, 0.7, (40, 128))[topics]
    shifts, bends = rng.standard_normal((2, 50, 24))
    voice = shifts[labels] + 0.3 * np.tanh(x[:, :24] * bends[labels])
    return x + voice @ rng.normal(0, 0.12, (24, 128)), labels.astype(str)


def skewed(rng: np.random.Generator) -> Labelled:
    """A number with a long tail, such as an income, along one of 16 directions."""
    x = rng.standard_normal((ROWS, 16))
    return x @ _rotation(rng, 16), np.exp(2 * x[:, 0] + rng.normal(0, 0.3, ROWS))


def lengths(rng: np.random.Generator) -> Labelled:
    """A number that scales each row."""
    scales = 1 + rng.random(ROWS)
    return _background(rng, 64) * scales[:, None], scales


def _background(rng: np.random.Generator, width: int) -> np.ndarray:
    return rng.standard_normal((ROWS, width)) * np.geomspace(2, 0.3, width)


def _rotation(rng: np.random.Generator, width: int) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((width, width)))[0]


KINDS = {make.__name__: make for make in (tokens, one_hot, classes, skewed, lengths)}
