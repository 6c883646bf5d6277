"""Drawing from each mode within its own region, until it has converged or the budget ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitting.inference.diagnostics import Diagnostics, diagnose
from fitting.inference.evidence import Evidence, bridge
from fitting.inference.gaussian import DENSE_UP_TO
from fitting.inference.partition import MAX_MODES, Partition
from fitting.inference.stages import BLOCK_DRAWS
from fitting.inference.target import Target, join, take
from fitting.inference.warmup import Mode, confine, split
from fitting.settings import DEFAULT_ESS, MAX_DIVERGENT_SHARE, MAX_R_HAT, Settings

type Monitor = Callable[[np.ndarray], np.ndarray]

FIRST_DRAWS = 500
ATTEMPTS = 6
SLOW = 0.05  # ESS a draw
MATTERS = 0.01  # a lighter mode is pooled, but need not converge
NEGLIGIBLE = 0.001
MIN_MODE_ESS = 200
MAX_GRADIENTS = 10_000_000
MAX_STORED_NUMBERS = 20_000_000
PROPOSALS = 4096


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

    def problems(self, target_ess: float) -> set[str]:
        checks = {
            "r_hat": [each.r_hat > MAX_R_HAT for each in self.mattering],
            "ess": [each.ess < each.needed_ess(target_ess) for each in self.mattering],
            "divergences": [each.divergent_share > MAX_DIVERGENT_SHARE for each in self.mattering],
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


def sample(target: Target, modes: list[Mode], settings: Settings, monitor: Monitor = lambda x: x) -> Posterior:
    """Sample settled modes. Trouble that tuning can mend starts a new attempt, informed by the last one's draws."""
    for attempt in range(ATTEMPTS):
        sampler = _Attempt(target.named("attempt", attempt), settings, monitor)
        posterior, mended = sampler.run(modes, may_retry=attempt + 1 < ATTEMPTS)
        if mended is None:
            break
        modes = mended
    return posterior


@dataclass(frozen=True)
class _Attempt:
    target: Target
    settings: Settings
    monitor: Monitor

    def run(self, modes: list[Mode], may_retry: bool) -> tuple[Posterior, list[Mode] | None]:
        just_split = any(len(mode.draws.steps) == 1 for mode in modes)
        modes, partition = confine(self.target, modes, self.settings.chains, refit=just_split)
        sampled: list[SampledMode | None] = [None] * len(modes)
        counts = [self.settings.draws or min(FIRST_DRAWS, self.settings.max_draws)] * len(modes)
        while any(counts):
            current = self._extended(modes, sampled, counts, partition)
            # With one mode, the evidence is not needed until the end.
            current = self._weighed(current, partition) if len(modes) > 1 else current
            sampled = list(current)
            if may_retry and (mended := self._mended(current)):
                return Posterior(current), mended
            counts = [self._further_draws(each) for each in current]
            # The first draws know the slowest directions better than the warm-up did.
            modes = [each.mode.refitted() if count and each.length == FIRST_DRAWS else each.mode for each, count in zip(current, counts, strict=True)]
        current = current if len(modes) > 1 else self._weighed(current, partition)
        return Posterior(sorted(current, key=lambda each: -each.weight)), None

    def _extended(
        self, modes: list[Mode], sampled: list[SampledMode | None], counts: list[int], partition: Partition
    ) -> list[SampledMode]:
        lengths, chains = [each.length if each else 0 for each in sampled], self.settings.chains
        so_far = f", least ESS {sampled[0].ess:.0f}" if sampled[0] else ""
        self.target.progress(f"sampling: {chains} chains to {max(np.add(lengths, counts)):,} draws{so_far}")
        legs = [
            leg._replace(partition=partition, region=region)
            for region, mode in enumerate(modes)
            if counts[region]
            for leg in mode.legs(counts[region], (region, lengths[region]), chains)
        ]
        results = iter(self.target.advance(legs))
        extended = []
        for mode, before, count in zip(modes, sampled, counts, strict=True):
            if before and not count:
                extended.append(before)
                continue
            draws = join([next(results)[0] for _ in range(chains)], np.stack)
            values = self.monitor(draws.position.reshape(chains * count, -1)).reshape(chains, count, -1)
            if before:
                draws, values = join([mode.draws, draws], axis=1), np.concatenate([before.values, values], 1)
            extended.append(SampledMode(mode._replace(draws=draws), values, diagnose(values), Evidence(np.nan, np.nan)))
        return extended

    def _weighed(self, sampled: list[SampledMode], partition: Partition) -> list[SampledMode]:
        evidences = []
        for region, (mode, values, _, evidence, _) in enumerate(sampled):
            if np.isnan(evidence.log):
                split = values.shape[1] // 3
                proposal = mode._replace(draws=take(mode.draws, np.s_[:, :split])).refitted().metric
                rest = take(mode.draws, np.s_[:, split:])
                evidence = bridge(self.target, rest, proposal, PROPOSALS, partition if len(sampled) > 1 else None, region)
            evidences.append(evidence)
        total = np.logaddexp.reduce([evidence.log for evidence in evidences])
        return [
            each._replace(evidence=evidence, weight=float(np.exp(evidence.log - total)))
            for each, evidence in zip(sampled, evidences, strict=True)
        ]

    def _wanted_length(self, each: SampledMode) -> float:
        """The chain length at which the mode should pass its checks."""
        if each.weight < MATTERS:
            return 0
        # The margin covers the small differences between estimators of ESS.
        shortfall = 1.03 * each.needed_ess(self.settings.target_ess or DEFAULT_ESS) / max(each.ess, 1)
        if shortfall <= 1 and each.r_hat <= MAX_R_HAT - 0.0005:
            return 0
        return each.length * max(1.1 * shortfall, 1.25)

    def _budget(self, each: SampledMode) -> float:
        chains, _, quantities = each.values.shape
        by_time = MAX_GRADIENTS / each.mode.draws.steps.mean() / chains
        by_memory = max(MAX_STORED_NUMBERS / chains / quantities, 2 * FIRST_DRAWS)
        return min(self.settings.max_draws, by_time, by_memory)

    def _further_draws(self, each: SampledMode) -> int:
        wanted = min(self._wanted_length(each), 3 * each.length)
        if self.settings.draws or wanted <= each.length:
            return 0
        further = -(-(wanted - each.length) // BLOCK_DRAWS) * BLOCK_DRAWS
        return int(max(0, min(further, self._budget(each) - each.length)))

    def _mended(self, sampled: list[SampledMode]) -> list[Mode] | None:
        """Modes to try again with: smaller steps where chains diverge, and two regions where they mix slowly."""
        troubled, modes = False, []
        kept = [each for each in sampled if each.weight >= NEGLIGIBLE]
        room = MAX_MODES - len(kept)
        for each in kept:
            mode = each.mode._replace(log_mass=np.log(each.weight))
            diverges = each.weight >= MATTERS and each.divergent_share > MAX_DIVERGENT_SHARE
            if diverges:
                mode = mode._replace(acceptance=min(0.995, 1 - (1 - mode.acceptance) / 2.5))
            parts = split(mode) if room and self._is_slow(each) else [mode]
            troubled, room = troubled or diverges or len(parts) > 1, room - len(parts) + 1
            modes += parts
        return [mode.refitted() for mode in modes] if troubled else None

    def _is_slow(self, each: SampledMode) -> bool:
        """In many dimensions, regions could not be weighed well enough for a split to help."""
        if self.settings.draws or each.weight < MATTERS or len(each.mode.metric.centre) > DENSE_UP_TO:
            return False
        efficiency = each.ess / (each.length * self.settings.chains)
        return self._wanted_length(each) > 2 * each.length and efficiency < (SLOW if each.length > FIRST_DRAWS else SLOW / 4)
