"""The model's predictions and log likelihoods at the draws, for as many draws as a result has room for."""

import numpy as np

from fitting.inference.target import Target
from fitting.pipeline.centring import log_offset
from fitting.pipeline.classes import conditional_log_likelihoods
from fitting.pipeline.inference import Pointwise
from fitting.pipeline.quadrature import describe
from fitting.study import Study
from fitting.study.encode import drawn_classes

# Cells keep about this many numbers, from evenly spaced draws.
POINTWISE_NUMBERS, POINTWISE_DRAWS = 8_000_000, (100, 4000)
DISTRIBUTION_NUMBERS, DISTRIBUTION_DRAWS = 2_000_000, (200, 2000)
COMPACT_POINTWISE_DRAWS, COMPACT_DISTRIBUTION_DRAWS = (100, 500), (200, 250)
_NUMBERS_AT_ONCE = 8_000_000


async def pointwise(study: Study, target: Target, pooled: np.ndarray, *, compact: bool) -> Pointwise:
    """From the pooled positions [chain, draw, coordinate]."""
    chains, length, dimension = pooled.shape
    tasks = list(study.counted.values())
    observations = sum(int(np.count_nonzero(each.counts)) for each in tasks)
    limits = COMPACT_POINTWISE_DRAWS if compact else POINTWISE_DRAWS
    draws = np.arange(0, length, _stride(chains * length, observations, POINTWISE_NUMBERS, limits))
    positions = pooled[:, draws].reshape(-1, dimension)

    width = sum(each.data.statistics.size for each in tasks)
    limits = COMPACT_DISTRIBUTION_DRAWS if compact else DISTRIBUTION_DRAWS
    every = _stride(len(positions), width, DISTRIBUTION_NUMBERS, limits)
    classes = len(study.structure.classes.names) if study.structure.classes else 1
    at_once, parts = max(8, _NUMBERS_AT_ONCE // (classes * max(width, observations))), []
    for start in range(0, len(positions), at_once):
        described = await describe(target, positions[start : start + at_once])
        conditional = conditional_log_likelihoods(study, described) if study.structure.classes else {}
        kept, rng = slice(-start % every, None, every), target.rng("classes", start)
        drawn = drawn_classes(described.class_log_odds[kept], rng) if conditional else None
        part = [described.log_prior, described.log_likelihood + log_offset(target)]
        for (name, each), terms, distribution in zip(
            study.counted.items(), described.terms, described.distributions, strict=True
        ):
            seen = np.flatnonzero(each.counts)
            part.append(conditional[name] if name in conditional else each.log_likelihoods(terms, seen))
            part.append(each.distributions(distribution[kept], drawn).astype(np.float32))
        parts.append(part)
    log_prior, total, *by_task = map(np.concatenate, zip(*parts, strict=True))
    log_likelihoods = [each.reshape(chains, len(draws), -1) for each in by_task[::2]]
    return Pointwise(draws, log_prior.reshape(chains, -1), total.reshape(chains, -1), log_likelihoods, by_task[1::2])


def _stride(draws: int, numbers_a_draw: int, budget: int, limits: tuple[int, int]) -> int:
    return max(1, round(draws / np.clip(budget // numbers_a_draw, *limits)))
