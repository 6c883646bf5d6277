"""Drawing from each mode within its own region, until it has converged or the budget ends."""

from collections.abc import Callable

import numpy as np

from fitting.inference.diagnostics import diagnose
from fitting.inference.evidence import Evidence, bridge
from fitting.inference.gaussian import DENSE_UP_TO
from fitting.inference.partition import MAX_MODES
from fitting.inference.posterior import MATTERS, NEGLIGIBLE, Posterior, SampledMode
from fitting.inference.stages import BLOCK_DRAWS
from fitting.inference.target import Target, join, take
from fitting.inference.warmup import STEP_SIZE_WINDOW, Mode, adapt, confine, split
from fitting.settings import DEFAULT_ESS, MAX_DIVERGENT_SHARE, MAX_R_HAT, Settings

type Monitor = Callable[[np.ndarray], np.ndarray]

FIRST_DRAWS = 500
CHEAP_GRADIENTS = 45_000
PROPOSALS = 4096
MAX_SPLITS = 3
SLOW = 0.04  # ESS a draw
MAX_ACCEPTANCE = 0.98
STEPS_A_DRAW = 80  # with `max_draws`, this sets the budget of gradients
MAX_STORED_NUMBERS = 20_000_000


def sample(target: Target, modes: list[Mode], settings: Settings, monitor: Monitor = lambda x: x) -> Posterior:
    """A mode that diverges or sticks starts again with smaller steps, and one that mixes slowly is split in two."""
    gradients: float = STEPS_A_DRAW * settings.max_draws * settings.chains
    for splits in range(MAX_SPLITS + 1):
        sampler = _Sampler(target.named("split", splits), modes, settings, monitor, gradients)
        finer = sampler.run(may_split=splits < MAX_SPLITS)
        if finer is None:
            break
        modes, gradients = finer, sampler.gradients
    return Posterior(sorted(sampler.weighed(), key=lambda each: -each.weight))


class _Sampler:
    """Samples under one partition. `gradients` is what is left of the budget."""

    def __init__(
        self, target: Target, modes: list[Mode], settings: Settings, monitor: Monitor, gradients: float
    ) -> None:
        self.target, self.settings, self.monitor, self.gradients = target, settings, monitor, gradients
        just_split = any(len(mode.draws.steps) == 1 for mode in modes)
        self.modes, self.partition = confine(target, modes, settings.chains, refit=just_split)
        self.sampled: dict[int, SampledMode] = {}
        self.first = settings.draws or min(self._first_draws(), settings.max_draws)

    def _first_draws(self) -> int:
        """Where draws cost little beside compiling, take more at once, unless a low target asks for speed."""
        if (self.settings.target_ess or DEFAULT_ESS) < DEFAULT_ESS:
            return FIRST_DRAWS
        steps = self.settings.chains * sum(mode.draws.steps.mean() for mode in self.modes)
        return int(np.clip(CHEAP_GRADIENTS / steps // BLOCK_DRAWS * BLOCK_DRAWS, FIRST_DRAWS, 4 * FIRST_DRAWS))

    def run(self, may_split: bool) -> list[Mode] | None:
        """Returns other modes to start again from, if a split should help."""
        counts = dict.fromkeys(range(len(self.modes)), self.first)
        while counts:
            self._extend(counts)
            # With one mode, the evidence is not needed until the end.
            current = self.weighed() if len(self.modes) > 1 else [self.sampled[0]]
            if may_split and self._can_redo(current) and (finer := self._split_slow(current)):
                return finer
            diverging = Posterior(current).divergent_share > MAX_DIVERGENT_SHARE
            counts = {}
            for region, each in enumerate(current):
                allowed = MAX_DIVERGENT_SHARE * max(1, 0.25 / max(each.weight, 1e-9))
                rough = (diverging and each.divergent_share > allowed) or (each.weight >= MATTERS and each.sticks)
                if rough and each.mode.acceptance < MAX_ACCEPTANCE and self._can_redo([each]):
                    self._restart_with_smaller_steps(region)
                    counts[region] = self.first
                elif further := self._further_draws(each, self.gradients / len(current)):
                    counts[region] = further
                    if each.length == self.first:  # these know the slowest directions better than the warm-up did
                        self.modes[region] = each.mode.refitted()
        return None

    def _can_redo(self, modes: list[SampledMode]) -> bool:
        return self.gradients > 3 * sum(each.mode.draws.steps.sum() for each in modes)

    def _restart_with_smaller_steps(self, region: int) -> None:
        mode = self.sampled.pop(region).mode
        cut = 2.5 if mode.draws.diverging.mean() < 10 * MAX_DIVERGENT_SHARE else 5
        mode = mode.refitted()._replace(acceptance=1 - (1 - mode.acceptance) / cut)
        target = self.target.named("restart", mode.acceptance)
        (self.modes[region],) = adapt(target, {region: mode}, STEP_SIZE_WINDOW, self.settings.chains, self.partition)

    def _extend(self, counts: dict[int, int]) -> None:
        chains = self.settings.chains
        lengths = {region: self.sampled[region].length if region in self.sampled else 0 for region in counts}
        so_far = f", least ESS {self.sampled[0].ess:.0f}" if 0 in self.sampled else ""
        self.target.progress(
            f"sampling: {chains} chains to {max(lengths[at] + counts[at] for at in counts):,} draws{so_far}"
        )
        legs = [
            leg._replace(partition=self.partition, region=region)
            for region, count in counts.items()
            for leg in self.modes[region].legs(count, (region, self.modes[region].acceptance, lengths[region]), chains)
        ]
        results = iter(self.target.advance(legs))
        for region, count in counts.items():
            draws = join([next(results)[0] for _ in range(chains)], np.stack)
            self.gradients -= draws.steps.sum()
            values = self.monitor(draws.position.reshape(chains * count, -1)).reshape(chains, count, -1)
            if before := self.sampled.get(region):
                draws, values = join([before.mode.draws, draws], axis=1), np.concatenate([before.values, values], 1)
            self.modes[region] = mode = self.modes[region]._replace(draws=draws)
            self.sampled[region] = SampledMode(mode, values, diagnose(values), Evidence(np.nan, np.nan))

    def weighed(self) -> list[SampledMode]:
        for region, each in self.sampled.items():
            if np.isnan(each.evidence.log):
                early, late = (
                    take(each.mode.draws, part) for part in (np.s_[:, : each.length // 3], np.s_[:, each.length // 3 :])
                )
                proposal = each.mode._replace(draws=early).refitted().metric
                evidence = bridge(
                    self.target, late, proposal, PROPOSALS, self.partition if len(self.modes) > 1 else None, region
                )
                self.sampled[region] = each._replace(evidence=evidence)
        current = [self.sampled[region] for region in range(len(self.modes))]
        total = np.logaddexp.reduce([each.evidence.log for each in current])
        return [each._replace(weight=float(np.exp(each.evidence.log - total))) for each in current]

    def _wanted_length(self, each: SampledMode) -> float:
        """The chain length at which the mode should pass its checks."""
        # The margins cover the small differences between estimators of ESS and R-hat.
        shortfall = 1.03 * each.needed_ess(self.settings.target_ess or DEFAULT_ESS) / max(each.ess, 1)
        if self.settings.draws or each.weight < MATTERS or (shortfall <= 1 and each.r_hat <= MAX_R_HAT - 0.0005):
            return 0
        return each.length * max(1.05 * shortfall, 1.2)

    def _further_draws(self, each: SampledMode, gradients: float) -> int:
        chains, _, dimension = each.mode.draws.position.shape
        wanted = -(-(min(self._wanted_length(each), 3 * each.length) - each.length) // BLOCK_DRAWS) * BLOCK_DRAWS
        longest = min(self.settings.max_draws, max(MAX_STORED_NUMBERS // chains // dimension, 2 * FIRST_DRAWS))
        affordable = gradients / each.mode.draws.steps.mean() / chains // BLOCK_DRAWS * BLOCK_DRAWS
        return int(max(0, min(wanted, longest - each.length, affordable)))

    def _split_slow(self, current: list[SampledMode]) -> list[Mode] | None:
        kept = [each for each in current if each.weight >= NEGLIGIBLE]
        modes: list[Mode] = []
        for at, each in enumerate(kept):
            mode = each.mode._replace(log_mass=np.log(each.weight))
            room = len(modes) + len(kept) - at < MAX_MODES
            modes += split(mode) if room and self._is_slow(each) else [mode]
        return [mode.refitted() for mode in modes] if len(modes) > len(kept) else None

    def _is_slow(self, each: SampledMode) -> bool:
        if len(each.mode.metric.centre) > DENSE_UP_TO:  # regions could not be weighed well enough for a split to help
            return False
        efficiency = each.ess / (each.length * self.settings.chains)
        return self._wanted_length(each) > 3 * each.length and efficiency < (
            SLOW if each.length > self.first else SLOW / 5
        )
