"""With latent classes, trials are not independent given the parameters: a person's others say which class they are."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from fitting.models.density import Description
from fitting.study import Study


def conditional_log_likelihoods(study: Study, described: Description) -> dict[str, np.ndarray]:
    """Of one trial given the unit's others [draw, observation], which is what leaving out a trial needs.

    Impossible trials are counted apart, since a class that one trial rules out is possible again without it.
    """
    log_shares, tasks = described.log_shares.swapaxes(1, 2), {}  # [draw, class, unit]
    totals = np.stack([log_shares, np.zeros(log_shares.shape)])
    for (name, counted), terms in zip(study.counted.items(), described.terms, strict=True):
        if study.tasks[name].per:
            seen = np.flatnonzero(counted.counts)
            own, unit = counted.log_likelihoods(terms, seen), counted.data.units[counted.cell[seen]]
            parts = np.stack([np.where(np.isneginf(own), 0, own), np.isneginf(own)])
            totals += summed(parts * counted.counts[seen], unit, totals.shape[-1])
            tasks[name] = unit, parts

    def over_classes(possible: np.ndarray, impossible: np.ndarray) -> np.ndarray:
        return logsumexp(np.where(impossible > 0, -np.inf, possible), 1)

    whole = over_classes(*totals)
    return {name: whole[:, unit] - over_classes(*totals[..., unit] - parts) for name, (unit, parts) in tasks.items()}


def summed(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Within each of `count` groups, along the last axis."""
    members = csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)), shape=(len(groups), count))
    return (values.reshape(math.prod(values.shape[:-1]), len(groups)) @ members).reshape(*values.shape[:-1], count)
