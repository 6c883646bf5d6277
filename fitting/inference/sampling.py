"""Drawing from each region, within its territory, until all have converged or the budget ends."""

import itertools

import numpy as np

from fitting.inference import checks
from fitting.inference.chains import DRAWS_A_LAUNCH
from fitting.inference.diagnostics import combined
from fitting.inference.gaussian import DENSE_UP_TO
from fitting.inference.modes import find_modes
from fitting.inference.posterior import MATTERS, NEGLIGIBLE, Posterior, SampledRegion, total_mass
from fitting.inference.regions import Region
from fitting.inference.runner import together
from fitting.inference.search import Found
from fitting.inference.stratum import REWEIGH_AFTER, Readings, Stratum
from fitting.inference.target import Target
from fitting.inference.warmup import STEP_SIZE_WINDOW, adapt, confined
from fitting.settings import DEFAULT_ESS, Settings

FIRST_DRAWS = 500  # a chain; the fewest that give usable diagnostics
LIGHT, LIGHT_DRAWS = 3.0, 250  # a region this many nats under the heaviest supplies few of the pooled draws
CHEAP_GRADIENTS = 70_000  # take less time than importing JAX, so they are spent even if fewer would do
GRADIENTS_A_DRAW = 300  # with `max_draws`, this sets the budget. A steep speaker needs about as many
MIN_GROWTH, MAX_GROWTH = 1.2, 3  # of a chain between checks: less seldom mends R-hat, and a low ESS is uncertain
MAX_STORED_NUMBERS = 20_000_000  # of a region's positions: 160 MB
# ESS a draw, below which a region is split: wherever it is slowest, or if there is a valley there.
VERY_SLOW, SLOW = 0.05, 0.1
DRAWS_TO_REPAY_A_SPLIT = 1000  # each half is tuned, run and weighed anew
MAX_TARGET_ACCEPTANCE = 0.97  # two restarts; smaller steps than that have not been seen to help
WANTED_WEIGHT_ERROR = 0.035  # twice the error that 1,000 independent draws would leave
# A region that adds more error than this to the log evidence is weighed again, with more effort. Two fits of one
# study then seldom differ by a third of a nat.
WANTED_EVIDENCE_ERROR, SHARPER_EFFORT = 0.06, 3
_GROWTH_STEP, _FARTHEST_FORECAST = 1.1, 100
# These cover the small differences between estimators, so that ArviZ agrees with the verdict.
_ESS_MARGIN, _R_HAT_MARGIN = 1.03, 0.0005


async def sample(target: Target, found: Found, settings: Settings, readings: Readings | None = None) -> Posterior:
    target.progress.status("sampling: tuning the step size")
    sampler = _Sampler(target, found, settings, readings or Readings())
    lengths = await sampler.begin(confined(found.regions))
    while lengths:
        await sampler.extend(lengths)
        if target.out_of_time:
            return (await sampler.posterior(final=True))[0]._replace(ran_out_of_time=True)
        lengths = await sampler.next_lengths() or await sampler.lengths_after_sharper_weighing()
    return (await sampler.posterior(final=True))[0]


class _Sampler:
    """A region that diverges or sticks starts again with smaller steps, and one that mixes slowly is split in two."""

    def __init__(self, target: Target, found: Found, settings: Settings, readings: Readings) -> None:
        self.target, self.effort, self.settings, self.readings = target, found.effort, settings, readings
        self.target_ess = settings.target_ess or DEFAULT_ESS
        self.budget = GRADIENTS_A_DRAW * settings.max_draws * settings.chains  # the gradients that are left
        self.first_length = settings.draws or min(self._first_length(found.regions), settings.max_draws)
        self.strata: list[Stratum] = []
        self._labels, self._so_far = itertools.count(), ""

    def _first_length(self, regions: list[Region]) -> int:
        """Longer where draws are cheap, unless a low target asks for speed."""
        if self.target_ess < DEFAULT_ESS:
            return FIRST_DRAWS
        gradients = self.settings.chains * sum(region.draws.statistics.gradients.mean() for region in regions)
        launches = CHEAP_GRADIENTS / gradients // DRAWS_A_LAUNCH
        return int(np.clip(launches * DRAWS_A_LAUNCH, FIRST_DRAWS, 4 * FIRST_DRAWS))

    async def _adapted(self, regions: list[Region]) -> list[Region]:
        target = self.target.named("adapt", next(self._labels)).for_next_step()
        return await together(
            adapt(target.named(at), region, STEP_SIZE_WINDOW, self.settings.chains) for at, region in enumerate(regions)
        )

    async def begin(self, regions: list[Region]) -> dict[Stratum, int]:
        """New strata, with their step sizes tuned, and the draws to take in each."""
        new = [
            Stratum(self.target.named("stratum", next(self._labels)), region, self.settings.chains, self.readings)
            for region in await self._adapted(regions)
        ]
        self.strata += new
        heaviest = max(each.region.log_mass for each in self.strata)
        light = self.settings.draws or min(self.first_length, LIGHT_DRAWS)
        return {each: light if each.region.log_mass < heaviest - LIGHT else self.first_length for each in new}

    async def extend(self, lengths: dict[Stratum, int]) -> None:
        chains, longest = self.settings.chains, max(each.length + more for each, more in lengths.items())
        self.target.progress.status(
            f"sampling: {chains} chains to {longest:,} draws{self._so_far}", chains * sum(lengths.values())
        )
        expected = max(more * each.region.draws.statistics.gradients.mean() for each, more in lengths.items())
        patience = self.target.patience.for_next_step(expected)
        drawn = await together(stratum.draw(patience, more) for stratum, more in lengths.items())
        for stratum, draws in zip(lengths, drawn, strict=True):  # in turn, because readings may learn as they go
            self.budget -= draws.statistics.gradients.sum()
            await stratum.extend(draws)

    async def posterior(self, *, final: bool) -> tuple[Posterior, list[Stratum]]:
        """So far, without its negligible regions; and the stratum of each that remains."""
        regions = [each.sampled for each in self.strata]
        if final or len(regions) > 1:  # a lone region's mass is not needed until the end
            masses = await together(each.mass() for each in self.strata)
            regions = _with_weights([each._replace(mass=mass) for each, mass in zip(regions, masses, strict=True)])
        order = [at for at in np.argsort([-each.weight for each in regions]) if regions[at].weight >= NEGLIGIBLE]
        regions, strata = _with_weights([regions[at] for at in order]), [self.strata[at] for at in order]
        return Posterior(regions, find_modes(regions, [each.region.leads for each in strata]), self.effort), strata

    async def next_lengths(self) -> dict[Stratum, int]:
        """The further draws that each stratum needs, after any restart, split or retuning."""
        posterior, strata = await self.posterior(final=False)
        self._so_far = f", least ESS {posterior.regions[0].diagnostics.least_bulk:.0f}"
        growth, lengths = self._growth(posterior), dict[Stratum, int]()
        for number, (region, stratum) in enumerate(zip(posterior.regions, strata, strict=True)):
            wanted = growth[number] * region.length
            if self._is_rough(posterior, region, stratum):
                lengths |= await self._restart_with_smaller_steps(stratum)
            elif halves := await self._halves_if_slow(region, stratum, wanted):
                lengths |= await self._split(stratum, halves)
            elif more := self._affordable(region, wanted, self.budget * max(region.weight, 1 / len(strata))):
                if more > region.length:  # these draws know the slow directions better than the warm-up did
                    (stratum.region,) = await self._adapted([await stratum.region.refitted(self.target)])
                lengths[stratum] = more
        return lengths

    async def lengths_after_sharper_weighing(self) -> dict[Stratum, int]:
        """Left until the chains are long enough, so it is seldom done twice. New weights may call for more draws."""
        posterior, strata = await self.posterior(final=True)
        blurred = [
            stratum
            for region, stratum in zip(posterior.regions, strata, strict=True)
            if region.weight * region.mass.se > WANTED_EVIDENCE_ERROR and stratum.effort < SHARPER_EFFORT
        ]
        if not blurred or self.target.dimension > DENSE_UP_TO:  # there, the draws' own error is the larger
            return {}
        await together(stratum.weigh(SHARPER_EFFORT) for stratum in blurred)
        return await self.next_lengths()

    def _is_rough(self, posterior: Posterior, region: SampledRegion, stratum: Stratum) -> bool:
        """Whether it diverges or sticks, and could afford to start again."""
        limit = checks.MAX_DIVERGENT_SHARE
        diverges = checks.share_of("diverging", posterior.regions) > limit
        to_blame = checks.share_of("diverging", [region]) > limit / len(posterior.regions)
        return (
            ((diverges and to_blame) or (region.weight >= MATTERS and region.sticks))
            and stratum.region.target_acceptance < MAX_TARGET_ACCEPTANCE
            and self.budget > MAX_GROWTH * region.draws.statistics.gradients.sum()
        )

    async def _restart_with_smaller_steps(self, stratum: Stratum) -> dict[Stratum, int]:
        region = await stratum.region.refitted(self.target)
        self.strata.remove(stratum)
        return await self.begin([region._replace(target_acceptance=1 - (1 - region.target_acceptance) / 3)])

    async def _halves_if_slow(self, region: SampledRegion, stratum: Stratum, wanted: float) -> list[Region]:
        chains, length, dimension = region.draws.position.shape
        efficiency = checks.worth(region.diagnostics) / (chains * length)
        # Chains on separate branches would never agree, however few draws the region needs.
        stuck = region.weight >= MATTERS and region.diagnostics.largest_r_hat > checks.MAX_REGION_R_HAT
        worth_splitting = (
            efficiency < SLOW
            and (wanted > length + min(length, DRAWS_TO_REPAY_A_SPLIT) or (stuck and wanted > length))
            and dimension <= DENSE_UP_TO  # or the halves could not be weighed well enough
            and self.budget > region.draws.statistics.gradients.sum()
            and length + LIGHT_DRAWS <= self.settings.max_draws
        )
        if not worth_splitting:
            return []
        return (await stratum.region.refitted(self.target)).split(only_at_a_valley=efficiency > VERY_SLOW)

    async def _split(self, stratum: Stratum, halves: list[Region]) -> dict[Stratum, int]:
        self.strata.remove(stratum)
        new = await self.begin(await together(half.refitted(self.target) for half in halves))
        for half in new:
            half.inherit(stratum)
        return dict.fromkeys(new, LIGHT_DRAWS)

    def _growth(self, posterior: Posterior) -> np.ndarray:
        """For each region, how many times longer its chains should be for the posterior to pass its checks."""
        growth = np.ones(len(posterior.regions))
        if self.settings.draws:
            return growth
        for mode in checks.judged_modes(posterior, self.target_ess):
            regions = [posterior.regions[at] for at in mode.regions]
            growth[mode.regions] = _cheapest_growth(regions, _ESS_MARGIN * mode.needed_ess)
            r_hats = np.array([each.diagnostics.largest_r_hat for each in regions])
            disagrees = r_hats > checks.MAX_REGION_R_HAT
            if mode.diagnostics.largest_r_hat > checks.MAX_R_HAT - _R_HAT_MARGIN:
                disagrees[np.argmax(mode.shares**2 * (r_hats - 1))] = True
            growth[mode.regions] = np.maximum(growth[mode.regions], MIN_GROWTH * disagrees)
        if (unsure := checks.region_to_blame_for_weights(posterior.regions, WANTED_WEIGHT_ERROR)) is not None:
            growth[unsure] = max(growth[unsure], REWEIGH_AFTER)
        return growth

    def _affordable(self, region: SampledRegion, wanted: float, budget: float) -> int:
        """The further draws toward `wanted` that the limits allow."""
        chains, length, dimension = region.draws.position.shape
        launches = min(
            np.ceil((min(wanted, MAX_GROWTH * length) - length) / DRAWS_A_LAUNCH),
            budget / region.draws.statistics.gradients.mean() / chains // DRAWS_A_LAUNCH,
        )
        longest = min(self.settings.max_draws, max(MAX_STORED_NUMBERS // chains // dimension, 2 * FIRST_DRAWS))
        return int(max(0, min(launches * DRAWS_A_LAUNCH, longest - length)))


def _cheapest_growth(regions: list[SampledRegion], needed: float) -> np.ndarray:
    """For their pooled draws to be worth `needed`. In turn, the region grows that adds most for its cost."""
    weights, costs = np.array([(each.weight, each.draws.statistics.gradients.sum()) for each in regions]).T

    def worth(growth: np.ndarray) -> float:
        grown = [each.diagnostics.of_longer_chains(times) for each, times in zip(regions, growth, strict=True)]
        return checks.worth(combined(grown, weights))

    growth = np.ones(len(regions))
    while (now := worth(growth)) < needed and growth.max() < _FARTHEST_FORECAST:
        options = growth * _GROWTH_STEP ** np.eye(len(regions))
        growth = max(options, key=lambda option: (worth(option) - now) / ((option - growth) @ costs))
    return growth


def _with_weights(regions: list[SampledRegion]) -> list[SampledRegion]:
    total = total_mass(regions).log
    return [each._replace(weight=float(np.exp(each.mass.log - total))) for each in regions]
