"""A mode's mass, by bridge sampling (Meng and Wong 1996) with Frühwirth-Schnatter's (2004) error."""

from typing import NamedTuple

import numpy as np

from fitting.inference.diagnostics import effective_size
from fitting.inference.metric import Metric
from fitting.inference.partition import Partition
from fitting.inference.stages import Draws
from fitting.inference.target import Target


class Evidence(NamedTuple):
    log: float
    se: float


def bridge(
    target: Target,
    draws: Draws,
    proposal: Metric,
    proposals: int,
    partition: Partition | None = None,
    region: int = 0,
) -> Evidence:
    """`proposal` must not have been fitted to `draws` [chain, draw], or the estimate is too low."""
    points, log_densities = proposal.draw(target.rng("bridge", region), proposals)
    proposed = target.evaluate(points)[0] - log_densities
    if partition is not None:
        proposed[partition.region(points) != region] = -np.inf
    sampled = draws.log_density - proposal.log_density(draws.position)
    if not np.isfinite(proposed).any():
        return Evidence(float(sampled.mean()), np.inf)
    log_ratio_of_sizes = np.log(_effective(sampled) / proposals)

    def log_terms(log_mass: float) -> tuple[np.ndarray, np.ndarray]:
        return (
            proposed - np.logaddexp(log_ratio_of_sizes + proposed, log_mass),
            -np.logaddexp(log_ratio_of_sizes + sampled, log_mass),
        )

    log_mass = float(np.median(sampled))
    for _ in range(200):
        above, below = log_terms(log_mass)
        change = _log_mean_exp(above) - _log_mean_exp(below) - log_mass
        log_mass += change / 2  # undamped, it swings when the two samples hardly overlap
        if abs(change) < 1e-4:
            break
    above, below = (np.exp(terms - _log_mean_exp(terms)) for terms in log_terms(log_mass))
    return Evidence(log_mass, float(np.sqrt(above.var() / proposals + below.var() / _effective(below))))


def _effective(values: np.ndarray) -> float:
    return float(np.clip(np.nan_to_num(effective_size(values), nan=1.0), 1, values.size))


def _log_mean_exp(values: np.ndarray) -> float:
    return float(values.max() + np.log(np.exp(values - values.max()).mean()))
