"""The one record between the engine and the results. It holds arrays and numbers, and can run nothing."""

from typing import NamedTuple

import numpy as np

from fitting.inference.checks import Problem, problems
from fitting.inference.evidence import Evidence
from fitting.inference.posterior import Pooling, Posterior
from fitting.inference.runner import Device
from fitting.settings import Settings
from fitting.study import Study


class Sampled(NamedTuple):
    study: Study
    posterior: Posterior
    pooling: Pooling
    mode_poolings: list[Pooling]  # each of that mode's regions alone
    derived: list[dict[str, np.ndarray]]  # by region, such as each person's own values [chain, draw, ...]


class Pointwise(NamedTuple):
    """At evenly spaced `draws` of each pooled chain. The lists have an array for each task."""

    draws: np.ndarray
    log_prior: np.ndarray  # [chain, draw]
    log_likelihood: np.ndarray  # of all the trials
    log_likelihoods: list[np.ndarray]  # of one trial with each distinct response [chain, draw, observation]
    distributions: list[np.ndarray]  # at fewer draws still [sample, cell, term]


class Foreign(NamedTuple):
    """Of draws that another sampler made."""

    sampler: str
    share_missed: float  # of the engine's own draws, which lie beyond them


class Inference(NamedTuple):
    name: str
    compact: bool  # for a batch, whose results are many
    settings: Settings  # with the target ESS and the precision that were used
    device: Device
    main: Sampled
    prior: Sampled  # given the calibration tasks alone
    evidence: Evidence  # of the main tasks, given the calibration tasks
    whole_evidence: Evidence  # of all the tasks
    pointwise: Pointwise
    phi_nodes: int | None
    quadrature_error: float
    notices: list[str]
    seconds: dict[str, float]
    foreign: Foreign | None = None

    @property
    def problems(self) -> set[Problem]:
        """The checks that the posterior fails."""
        return problems(self.main.posterior, self.settings.target_ess or 0)
