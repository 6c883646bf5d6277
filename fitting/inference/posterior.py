"""Sampled modes with their weights, and the checks that they must pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitting.inference.diagnostics import Diagnostics
from fitting.inference.evidence import Evidence
from fitting.inference.target import take
from fitting.inference.warmup import Mode
from fitting.settings import MAX_DIVERGENT_SHARE, MAX_R_HAT

MATTERS = 0.01  # a lighter mode is pooled, but need not converge
NEGLIGIBLE = 0.001
MIN_MODE_ESS = 200
STUCK_ACCEPTANCE = 0.2


class SampledMode(NamedTuple):
    mode: Mode
    values: np.ndarray  # the monitored quantities [chain, draw, quantity]
    diagnostics: Diagnostics
    evidence: Evidence
    weight: float = 1.0

    @property
    def length(self) -> int:
        return self.values.shape[1]

    @property
    def r_hat(self) -> float:
        return _worst(self.diagnostics.r_hat, np.max, np.inf)

    @property
    def ess(self) -> float:
        return _worst(self.diagnostics.ess_bulk, np.min, 0.0)

    @property
    def divergent_share(self) -> float:
        return float(self.mode.draws.diverging.mean())

    @property
    def sticks(self) -> bool:
        """Whether moves are nearly all refused from the densest draws, or from either tail of a quantity.

        Chains stall like this at the neck of a funnel, often without diverging, and miss the mass beyond it.
        """
        draws = self.mode.draws
        onward = draws.acceptance[:, 1:].ravel()
        origins = np.vstack([draws.log_density[:, :-1].ravel(), self.values[:, :-1].reshape(len(onward), -1).T])
        few = min(max(40, len(onward) // 100), len(onward) // 2)
        order = np.argpartition(origins, [few, -few], 1)
        return bool(min(onward[order[:, :few]].mean(1).min(), onward[order[:, -few:]].mean(1).min()) < STUCK_ACCEPTANCE)

    def thinned(self, every: int) -> "SampledMode":
        """Its diagnostics stay those of the whole chains."""
        draws = take(self.mode.draws, np.s_[:, ::every])
        return self._replace(mode=self.mode._replace(draws=draws), values=self.values[:, ::every])

    def needed_ess(self, target_ess: float) -> float:
        """Shares in proportion to weight give the pooled draws `target_ess`."""
        return max(target_ess * self.weight, min(target_ess, MIN_MODE_ESS))


def _worst(values: np.ndarray, pick: Callable[[np.ndarray], float], if_stuck: float) -> float:
    varying = values[~np.isnan(values)]
    return float(pick(varying)) if len(varying) else if_stuck


@dataclass(frozen=True)
class Posterior:
    """Modes, heaviest first."""

    modes: list[SampledMode]

    @property
    def evidence(self) -> Evidence:
        log = np.logaddexp.reduce([each.evidence.log for each in self.modes])
        errors = [each.weight * each.evidence.se for each in self.modes if each.weight >= NEGLIGIBLE]
        return Evidence(float(log), float(np.linalg.norm(errors)))

    @property
    def mattering(self) -> list[SampledMode]:
        return [each for each in self.modes if each.weight >= MATTERS]

    @property
    def divergent_share(self) -> float:
        return sum(each.weight * each.divergent_share for each in self.modes)

    def problems(self, target_ess: float) -> set[str]:
        checks = {
            "r_hat": [each.r_hat > MAX_R_HAT for each in self.mattering],
            "ess": [each.ess < each.needed_ess(target_ess) for each in self.mattering],
            "sticking": [each.sticks for each in self.mattering],
            "divergences": [self.divergent_share > MAX_DIVERGENT_SHARE],
        }
        return {name for name, failed in checks.items() if any(failed)}

    def pooled(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The mode and the draw within it, for each place in a pooled chain.

        Modes are interleaved at random in proportion to weight; each keeps its own order.
        """
        total = min(each.length / each.weight for each in self.mattering)
        counts = [min(each.length, round(total * each.weight)) for each in self.modes]
        modes = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        draws = np.zeros(len(modes), int)
        for index, (each, count) in enumerate(zip(self.modes, counts, strict=True)):
            draws[modes == index] = np.arange(count) * each.length // max(count, 1)
        return modes, draws
