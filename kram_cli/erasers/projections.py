"""The baselines that project directions out: LEACE, INLP, R-LACE and its kernel form, KCE."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import orth
from scipy.optimize import brentq
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.core.linalg import squared_distances
from kram_cli.erasers.problem import Problem, as_classes, design_matrix
from kram_cli.erasers.stages import Removal, Stage
from kram_cli.erasers.training import AdamW, Network, Schedule

_ROUNDING = 1e-13  # A variance below this share of the largest is float32 rounding.
_INLP_ROUNDS = 50
_PREDICTOR_STEPS = 5
_PREDICTOR_PENALTY = 0.03  # Without it, the predictor's weights could undo a partial removal.
_KCE_ROUNDS = 40
_KCE_STEPS = 300
_LANDMARKS = 384
_NEUTRALITY = 100.0  # how much more KCE's error counts along the removed directions


def leace(problem: Problem) -> list[Stage]:
    """LEACE (Belrose et al., 2023) makes the least change after which no linear probe succeeds.

    It is x - W^+ P W (x - mean), where W whitens x and P projects onto the span of W Cov(x, a).
    """
    x = problem.x
    design = torch.cat([design_matrix(concept) for concept in problem.concepts], 1).to(x.device)
    mean = x.double().mean(0)
    centred = x.double() - mean
    scales = centred.std(0).clamp_min(1e-150)  # so that no column's unit makes another negligible
    centred /= scales
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(x))
    kept = variances > _ROUNDING * variances[-1]
    axes = axes[:, kept]
    deviations = variances[kept].sqrt()
    correlation = (axes / deviations).T @ (centred.T @ design) / len(x)
    basis, strengths, _ = torch.linalg.svd(correlation, full_matrices=False)
    basis = basis[:, strengths > 1e-7]
    read = (axes / deviations) @ basis * (scales > 1e-150)[:, None] / scales[:, None]
    write = ((axes * deviations) @ basis).T * scales
    return [Removal(mean, read, write)]


def inlp(problem: Problem, *, bins: int) -> list[Stage]:
    """INLP (Ravfogel et al., 2020) removes a classifier's directions until a new one fails."""
    from sklearn.linear_model import LogisticRegression  # It takes a second to import.

    x = problem.x.double().cpu().numpy()
    width = x.shape[1]
    checked = problem.validation_slice(0.15)
    removed = np.zeros((width, 0))
    for codes in as_classes(problem, bins):
        train = (codes >= 0) & ~checked
        test = (codes >= 0) & checked
        for index in range(_INLP_ROUNDS):
            problem.progress("Removing classifiers", index / _INLP_ROUNDS)
            if removed.shape[1] == width - 1 or len(np.unique(codes[train])) < 2:
                break
            rest = x - x @ removed @ removed.T
            # The penalty is strong. With a weak one the classifier relies on faint directions,
            # whose removal leaves the classes' means as far apart as before.
            model = LogisticRegression(C=1 / train.sum(), class_weight="balanced", max_iter=1000)
            model.fit(rest[train], codes[train])
            if test.any() and index and _at_chance(model.predict(rest[test]), codes[test]):
                break
            weights = model.coef_.T - removed @ (removed.T @ model.coef_.T)
            removed = np.hstack([removed, orth(weights, rcond=1e-6)])[:, : width - 1]
    return [Removal.orthogonal(torch.from_numpy(removed))]


def _at_chance(predicted: np.ndarray, truth: np.ndarray) -> bool:
    """Return whether balanced accuracy is within one standard error of guessing."""
    classes, counts = np.unique(truth, return_counts=True)
    chance = 1 / len(classes)
    accuracy = np.mean([(predicted[truth == each] == each).mean() for each in classes])
    return accuracy <= chance + chance * np.sqrt((chance * (1 - chance) / counts).sum())


def rlace(problem: Problem, *, rank: int | None, bins: int, epochs: int) -> list[Stage]:
    """R-LACE (Ravfogel et al., 2022) plays a linear predictor against a rank-k removal."""
    return [Removal.orthogonal(_play(problem, problem.x, rank, bins, epochs))]


def _play(problem: Problem, x: Tensor, rank: int | None, bins: int, rounds: int) -> Tensor:
    """Return an orthonormal (d, rank) basis whose removal from `x` most hurts a linear classifier.

    The removal P is relaxed to the Fantope, maximises the loss that the predictor minimises, and is
    rounded to its leading eigenvectors. `rank` defaults to the classes less one, over all concepts.
    """
    width = x.shape[1]
    labels = [torch.from_numpy(codes).to(x.device) for codes in as_classes(problem, bins)]
    sizes = [int(codes.max()) + 1 for codes in labels]
    if rank is None:
        rank = max(1, min(sum(sizes) - len(sizes), width // 2))
    if rank >= width:
        raise KramError(f"--rank {rank} would leave nothing of {width} dimensions. Lower it.")
    weights = x.new_zeros(width, sum(sizes), requires_grad=True)
    biases = x.new_zeros(sum(sizes), requires_grad=True)
    # The step is one over the loss's greatest curvature. Adam's jitter in faint directions would
    # tilt the removal, and a probe that whitens would then read nearly all that it read before.
    step_size = 1 / (torch.linalg.eigvalsh(x.T @ x / len(x))[-1] / 2 + 2 * _PREDICTOR_PENALTY)

    def loss(removal: Tensor) -> Tensor:
        logits = torch.addmm(biases, x, weights - removal @ weights).split(sizes, 1)
        pairs = zip(logits, labels, strict=True)
        errors = [functional.cross_entropy(*pair, ignore_index=-1) for pair in pairs]
        return torch.stack(errors).sum() + _PREDICTOR_PENALTY * weights.square().sum()

    removal = torch.eye(width, device=x.device) * rank / width
    for index in range(rounds):
        problem.progress("Playing the minimax game", index / rounds)
        left = 1 - index / rounds
        for _ in range(_PREDICTOR_STEPS):
            gradients = torch.autograd.grad(loss(removal), [weights, biases])
            with torch.no_grad():
                weights -= step_size * gradients[0]
                biases -= step_size * gradients[1]
        (gradient,) = torch.autograd.grad(loss(removal.requires_grad_()), removal)
        gradient = gradient + gradient.T
        step = 0.3 * left**2 * gradient / gradient.norm().clamp_min(1e-12)
        values, axes = torch.linalg.eigh(removal.detach() + step)
        removal = (axes * onto_fantope(values, rank)) @ axes.T
    return axes[:, -rank:]


def onto_fantope(values: Tensor, rank: int) -> Tensor:
    """Return the nearest eigenvalues that lie in [0, 1] and sum to `rank`."""
    given = values.double().cpu().numpy()
    shift = brentq(lambda by: (given - by).clip(0, 1).sum() - rank, given.min() - 1, given.max())
    return (values - shift).clamp(0, 1)


def kce(
    problem: Problem, *, rank: int | None, bins: int, epochs: int | None, batch_size: int, lr: float
) -> list[Stage]:
    """KCE (Ravfogel et al., 2022) plays R-LACE's game on kernel features, and maps them back."""
    x = problem.x
    curved = nystrom(problem)

    def features(rows: Tensor) -> Tensor:
        """Add a linear kernel to the RBF, as landmarks miss much of a wide row's linear part."""
        return torch.cat([rows, curved(rows) * (x.shape[1] / _LANDMARKS) ** 0.5], 1)

    phi = features(x)
    removed = _play(problem, phi, rank, bins, _KCE_ROUNDS)
    wanted = phi - phi @ removed @ removed.T

    identity = torch.eye(x.shape[1], device=x.device)
    both = torch.cat([identity, -identity], 1)  # relu(x) - relu(-x) = x, so it starts as identity
    network = Network([(w, x.new_zeros(w.shape[1])) for w in (both, both.T.contiguous())])
    optimiser = AdamW(network.parameters())
    schedule = Schedule.of(problem, torch.arange(len(x)), batch_size, epochs, _KCE_STEPS)
    for batch, left in schedule.run("Learning the pre-image", optimiser):
        rows = batch.to(x.device)
        error = features(network(x[rows])) - wanted[rows]
        loss = error.square().sum() + _NEUTRALITY * (error @ removed).square().sum()
        optimiser.descend(loss / len(rows), lr * min(1, 3 * left))
    return network.stages()


def nystrom(problem: Problem) -> Callable[[Tensor], Tensor]:
    """Return a map to standardised features whose inner products approximate an RBF kernel."""
    landmarks = problem.x[problem.permutation(len(problem.x))[:_LANDMARKS]]
    bandwidth = 2 * problem.x.shape[1]  # the mean squared distance between rows

    def kernel(rows: Tensor) -> Tensor:
        return (squared_distances(rows, landmarks) / -bandwidth).exp()

    values, axes = torch.linalg.eigh(kernel(landmarks).double())
    kept = values > 1e-6 * values[-1]
    whitening = (axes[:, kept] / values[kept].sqrt()).float()
    raw = kernel(problem.x) @ whitening
    mean = raw.mean(0)
    scale = raw.var(0).mean().sqrt()
    return lambda rows: (kernel(rows) @ whitening - mean) / scale
