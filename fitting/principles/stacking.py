"""Training the default classifier.

Every judge scores each training story as if that story's group were unseen, in closed form. One small logistic
regression on those scores then weighs the judges, which both tunes and calibrates them, with no data held back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from fitting.principles.conformal import label_chances
from rsa_jax.principles.ensemble import Ensemble, directions, parts, votes

PENALTIES = np.array([0.1, 0.5, 2, 8])  # of ridge regressions on vectors of length 1
SHARPNESS = np.array([1.5, 3])  # of votes, per standard deviation of likeness
SHRINKAGE = 0.02  # keeps the judges' weights finite where the classes separate
UNSEEN = -1e4  # a likeness that gets no vote


def fit_ensemble(
    inputs: Mapping[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    widths: Mapping[str, int],
    names: Mapping[str, np.ndarray],
    classes: int,
) -> tuple[Ensemble, np.ndarray]:
    """And the probability that it would give each story's label, had it not seen that story.

    `widths` are those of each input's meaning, and `names` the classes' names as each text input embeds them.
    """
    targets = np.eye(classes)[labels]
    prior = np.log((targets.sum(0) + 0.5) / (len(labels) + 0.5 * classes))
    panels, scores = {}, [np.broadcast_to(prior, (1, *targets.shape))]
    for name, x in inputs.items():
        present = x.any(axis=1)
        # An input that never varies says nothing, and standardising it would only magnify rounding error.
        if len(np.unique(groups[present])) > 1 and (x != x[present.argmax()])[present].any():
            named = names.get(name, np.zeros((classes, widths[name])))
            panels[name] = _Panel.fit(x[present], targets[present], groups[present], named)
            scores.append(np.zeros((len(panels[name].held_out), *targets.shape)))
            scores[-1][:, present] = panels[name].held_out
    pooled = weigh(np.concatenate(scores), labels)
    chances = label_chances(softmax(np.tensordot(pooled, np.concatenate(scores), 1), axis=1), labels, groups)
    trust = np.split(pooled, np.cumsum([len(each) for each in scores])[:-1])
    weights = {"new.prior": trust[0] * prior}
    for (name, panel), share in zip(panels.items(), trust[1:], strict=True):
        weights |= {f"new.inputs.{name}.{part}": value for part, value in panel.weighted(share).items()}
    return Ensemble({name: np.asarray(value, np.float32) for name, value in weights.items()}, "new"), chances


@dataclass(frozen=True)
class _Panel:
    """One input's judges before they are weighed: a ridge for each penalty, a vote for each sharpness, the names."""

    fixed: dict[str, Any]
    detail: np.ndarray
    duals: np.ndarray
    names: np.ndarray
    held_out: np.ndarray

    @staticmethod
    def fit(x: np.ndarray, targets: np.ndarray, groups: np.ndarray, names: np.ndarray) -> _Panel:
        centre, spread = x.mean(0), x.std(0)
        scale = spread + 0.01 * spread.mean() + 1e-4  # some features are constant
        detail, gist, meaning = map(np.asarray, directions(x, centre, scale, names))
        names = (names - names.mean(0)) / parts(scale[None], names.shape[1])[2]
        names = names / np.maximum(np.linalg.norm(names, axis=1, keepdims=True), 1e-6)

        duals, fitted = ridge((detail @ detail.T).astype(float), targets, groups)
        likeness, apart = gist @ gist.T, groups[:, None] != groups
        sharpness = SHARPNESS / max(likeness[apart].std(), 0.01)
        ballots = targets / np.maximum(targets.mean(0), 1 / len(x))
        voted = votes(np.where(apart, likeness, np.float32(UNSEEN)), sharpness, ballots)

        fixed = {"centre": centre, "scale": scale, "gists": gist, "ballots": ballots, "sharpness": sharpness}
        return _Panel(fixed, detail, duals, names, np.concatenate([fitted, voted, [meaning @ names.T]]))

    def weighted(self, trust: np.ndarray) -> dict[str, Any]:
        linear = self.detail.T @ np.tensordot(trust[: len(PENALTIES)], self.duals, 1).astype(np.float32)
        return self.fixed | {"linear": linear, "trust": trust[len(PENALTIES) : -1], "names": trust[-1] * self.names}


def ridge(kernel: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each penalty: the dual coefficients, and what a fit without each row's group predicts for it.

    Predictions are less the fit's intercept.
    """
    values, vectors = np.linalg.eigh(kernel)
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    by_size = [np.array([rows for rows in members if len(rows) == size]) for size in set(map(len, members))]
    duals, held_out = np.empty((2, len(PENALTIES), *targets.shape))
    for at, penalty in enumerate(PENALTIES):
        inverse = (vectors / (values + penalty)) @ vectors.T
        # The intercept is refitted too. Centring the targets once would leak each row's label to its prediction.
        pull = inverse.sum(1)
        inverse -= np.outer(pull, pull) / pull.sum()
        duals[at] = inverse @ targets
        for rows in by_size:
            held_out[at, rows] = targets[rows] - np.linalg.solve(
                inverse[rows[..., None], rows[:, None]], duals[at, rows]
            )
        held_out[at] -= pull @ targets / pull.sum()
    return duals, held_out


def weigh(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights, none negative, under which the sum of (judge, story, class) `scores` best predicts the labels."""
    flat, chosen = scores.reshape(len(scores), -1), scores[:, np.arange(len(labels)), labels].sum(1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax((weights @ flat).reshape(scores.shape[1:]), axis=1)
        misfit = -log_p[np.arange(len(labels)), labels].sum() + SHRINKAGE * weights @ weights / 2
        return misfit, flat @ np.exp(log_p).ravel() - chosen + SHRINKAGE * weights

    bounds = [(0, None)] * len(scores)
    return minimize(loss, np.zeros(len(scores)), jac=True, bounds=bounds, options={"ftol": 1e-12}).x
