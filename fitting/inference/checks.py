"""The checks that a posterior must pass to be trusted. Each mode is judged apart, from its regions' own chains."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fitting.inference.diagnostics import Diagnostics, combined
from fitting.inference.posterior import MATTERS, Posterior, SampledRegion
from fitting.inference.search import MAX_ROUNDS

MAX_R_HAT = 1.01  # Vehtari et al. (2021)
MAX_REGION_R_HAT = 1.1  # of one part of a mode, however light. Above it, that part's mass cannot be trusted
MIN_MODE_ESS = 200  # so that a light mode can be reported by itself
TAIL_SHARE = 0.4  # of the bulk ESS: by default the 400 that Vehtari et al. ask for
MAX_DIVERGENT_SHARE = 0.002  # too few to move a 95% interval
MAX_WEIGHT_ERROR = 0.05


class Problem(Enum):
    R_HAT = auto()
    BULK_ESS = auto()
    TAIL_ESS = auto()
    DIVERGENCES = auto()
    STICKING = auto()
    WEIGHTS = auto()
    SEARCH = auto()
    TIME = auto()


class JudgedMode(NamedTuple):
    """A mode's regions that matter, with their diagnostics combined."""

    regions: list[int]
    shares: np.ndarray
    diagnostics: Diagnostics
    needed_ess: float


def judged_modes(posterior: Posterior, target_ess: float) -> list[JudgedMode]:
    """Each needs an ESS in proportion to its weight, which gives the pooled draws `target_ess`."""
    judged = []
    for mode in posterior.modes:
        if members := [at for at in mode.regions if posterior.regions[at].weight >= MATTERS]:
            weights = np.array([posterior.regions[at].weight for at in members])
            diagnostics = combined([posterior.regions[at].diagnostics for at in members], weights)
            needed = max(target_ess * mode.weight, min(target_ess, MIN_MODE_ESS))
            judged.append(JudgedMode(members, weights / weights.sum(), diagnostics, needed))
    return judged


def worth(diagnostics: Diagnostics) -> float:
    """The least bulk ESS, or what the least tail ESS stands for, if that is less."""
    return max(1.0, min(diagnostics.least_bulk, diagnostics.least_tail / TAIL_SHARE))


def share_of(flag: str, regions: Sequence[SampledRegion]) -> float:
    """Of the pooled draws, for a field of `Statistics` that is true or false."""
    return float(sum(each.weight * getattr(each.draws.statistics, flag).mean() for each in regions))


def region_to_blame_for_weights(regions: Sequence[SampledRegion], limit: float) -> int | None:
    """If any weight has a standard error above `limit`: the region whose mass adds most to it."""
    weights, errors = np.array([(each.weight, min(each.mass.se, 1e6)) for each in regions]).T
    parts = np.abs(np.diag(weights) - np.outer(weights, weights)) * errors  # [weight, mass]
    totals = np.linalg.norm(parts, axis=1)
    return int(parts[totals.argmax()].argmax()) if totals.max() > limit else None


def problems(posterior: Posterior, target_ess: float) -> set[Problem]:
    modes, regions = judged_modes(posterior, target_ess), posterior.mattering
    still_finding = any(mode.first_round == MAX_ROUNDS and mode.weight >= MATTERS for mode in posterior.modes)
    failed = {
        Problem.R_HAT: any(mode.diagnostics.largest_r_hat > MAX_R_HAT for mode in modes)
        or any(region.diagnostics.largest_r_hat > MAX_REGION_R_HAT for region in regions),
        Problem.BULK_ESS: any(mode.diagnostics.least_bulk < mode.needed_ess for mode in modes),
        Problem.TAIL_ESS: any(mode.diagnostics.least_tail < TAIL_SHARE * mode.needed_ess for mode in modes),
        Problem.DIVERGENCES: share_of("diverging", posterior.regions) > MAX_DIVERGENT_SHARE,
        Problem.STICKING: any(region.sticks for region in regions),
        Problem.WEIGHTS: region_to_blame_for_weights(posterior.regions, MAX_WEIGHT_ERROR) is not None,
        Problem.SEARCH: still_finding or posterior.effort.share_left_out >= MATTERS,
        Problem.TIME: posterior.ran_out_of_time,
    }
    return {problem for problem, is_so in failed.items() if is_so}
