"""The search for every region with mass, in rounds, until it is corroborated.

It stops when a whole round has found nothing new, and every region has been reached more than once: what was reached
only once suggests more that was not reached at all (Good 1953).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fitting.inference.evidence import weigh
from fitting.inference.excursions import excursions
from fitting.inference.gaussian import Gaussian
from fitting.inference.peaks import MAX_HINTS, MAX_ORIGINS, MAX_STARTS, MIN_STARTS, Lead, Peak, PeakSearch
from fitting.inference.regions import Region, medians
from fitting.inference.runner import together
from fitting.inference.target import Target
from fitting.inference.territory import MAX_CELLS
from fitting.inference.warmup import TRIAL_CHAINS, TRIAL_WINDOWS, WINDOWS, WINDOWS_WITH_EFFECTS, starting_at, warm_up

MAX_ROUNDS = 10
RUGGED_QUIET_ROUNDS = 3  # with no find. Where peaks are many, one such round says little
CORROBORATED = 2  # separate arrivals
# Bounds on a round's work. What is left over waits for the next.
MAX_PEAKS_TRIED = 8
MAX_STRAYS_TRIED = 4
# In nats under the heaviest region. One with 1% of the mass is 4.6 under, and the rest allows for rough estimates.
WORTH_WARMING_UP = 12.0
WORTH_SAMPLING = 7.0
WORTH_EXPLORING = 5.0
_TRIAL_PROPOSALS, _WARM_PROPOSALS = 256, 2048  # for rough estimates of mass


class Effort(NamedTuple):
    rounds: int
    starts: int
    held_climbs: int
    excursions: int
    share_left_out: float  # of the mass found, in regions beyond the limit


class Found(NamedTuple):
    regions: list[Region]  # warmed up; heaviest first
    peaks: list[Peak]  # the heaviest, as hints for a similar density
    effort: Effort
    dismissed: Sequence[Region] = ()  # as too light; heaviest first


def arrivals(leads: frozenset[Lead]) -> int:
    return sum(lead.arrivals for lead in leads)


async def search(
    target: Target, spread: Gaussian, chains: int, hints: Sequence[Peak] = (), *, thorough: bool = True
) -> Found:
    """Unless `thorough`, a first round of starts that all reach one peak ends it."""
    peaks, survey = PeakSearch(target, spread), Survey(chains)
    tried: set[Lead] = set()
    await peaks.climb_from_hints(hints)
    excursions_made = 0
    for search_round in range(MAX_ROUNDS):
        here = target.named("round", search_round)
        target.progress.status(f"searching for modes: round {search_round + 1}")
        await peaks.climb_from_starts(search_round, MAX_STARTS if thorough else MIN_STARTS)
        thorough = thorough or len(peaks.peaks) > 1
        if thorough:
            await peaks.climb_held(search_round)

        untried = [peak for peak in peaks.worthwhile if peak.lead not in tried]
        if survey.regions and len(untried) > MAX_PEAKS_TRIED:  # the heaviest mostly lie in regions that are known
            untried.sort(key=lambda peak: -survey.distance(peak.gaussian.mean))
        untried = untried[:MAX_PEAKS_TRIED]
        for peak in untried:
            peak.lead.round = search_round  # one that had to wait is news only now
            tried.add(peak.lead)
        starts = await together(starting_at(target, peak.gaussian, [peak.lead]) for peak in untried)
        await survey.consider(here.named("peaks"), starts)
        if not thorough or target.out_of_time:
            break

        made, strays = await _strays(here.for_next_step(), survey, peaks, search_round)
        excursions_made += made
        await survey.consider(here.named("strays"), strays)
        # A rugged density has no end of light regions, so there only the heavy ones are news.
        news, quiet = (survey.within(WORTH_EXPLORING), RUGGED_QUIET_ROUNDS) if peaks.is_rugged else (survey.regions, 1)
        nothing_new = all(min(lead.round for lead in region.leads) <= search_round - quiet for region in news)
        if nothing_new and all(arrivals(region.leads) >= CORROBORATED for region in survey.within(WORTH_EXPLORING)):
            break
    effort = Effort(search_round + 1, peaks.starts, peaks.held_climbs, excursions_made, survey.share_left_out)
    dismissed = sorted(survey.dismissed, key=lambda region: -region.log_mass)
    return Found(survey.regions[:MAX_CELLS], peaks.peaks[:MAX_HINTS], effort, dismissed)


async def search_with_effects(
    target: Target, spread: Gaussian, chains: int, starts: list[Region], pooled: Found
) -> Found:
    """Peaks say nothing of mass once there are effects, so this goes on from the pooled search by excursions alone."""
    peaks, survey, effort = PeakSearch(target, spread), Survey(chains, WINDOWS_WITH_EFFECTS), pooled.effort
    trial, warm = (sum(length for length, _ in each) for each in (TRIAL_WINDOWS, WINDOWS_WITH_EFFECTS))
    target.progress.status(
        "warming up the effects", len(starts) * TRIAL_CHAINS * trial + len(pooled.regions) * chains * warm
    )
    await survey.consider(target, starts)
    for search_round in range(min(effort.rounds, MAX_ROUNDS - 1), MAX_ROUNDS):
        if target.out_of_time:
            break
        here, known = target.named("round", search_round), [region.leads for region in survey.regions]
        target.progress.status(f"searching for modes with the effects: round {search_round + 1}")
        made, strays = await _strays(here, survey, peaks, search_round)
        await survey.consider(here.named("strays"), strays)
        effort = effort._replace(rounds=search_round + 1, excursions=effort.excursions + made)
        if all(any(region.leads & leads for leads in known) for region in survey.regions):
            break
    left_out = max(effort.share_left_out, survey.share_left_out)
    return Found(survey.regions[:MAX_CELLS], pooled.peaks, effort._replace(share_left_out=left_out))


async def _strays(target: Target, survey: Survey, peaks: PeakSearch, search_round: int) -> tuple[int, list[Region]]:
    """The number of excursions made, and those that ended somewhere new. One that ends in another region is counted."""
    trips = await together(
        excursions(
            target.named("excursions", at), origin, peaks.spread, [origin, *survey.dismissed], share=1 / (at + 1)
        )
        for at, origin in enumerate(survey.within(WORTH_EXPLORING)[:MAX_ORIGINS])
    )
    made, strays = 0, []
    for count, away in trips:
        made += count
        for stray in away:
            if peaks.could_matter(stray.draws.log_density.mean(), survey.regions[0].log_mass):
                stray = stray._replace(leads=frozenset([Lead(search_round, arrivals=1)]))
                if not survey.credit(stray):
                    strays.append(stray)
    order = target.rng("strays").permutation(len(strays))
    return made, [strays[at] for at in order[:MAX_STRAYS_TRIED]]


class Survey:
    """The distinct regions so far, heaviest first, and those that were `dismissed` as too light."""

    def __init__(self, chains: int, windows: Sequence[tuple[int, int]] = WINDOWS) -> None:
        self.chains, self.windows = chains, windows
        self.regions: list[Region] = []
        self.dismissed: list[Region] = []

    def within(self, nats: float) -> list[Region]:
        return [region for region in self.regions if region.log_mass >= self.regions[0].log_mass - nats]

    @property
    def share_left_out(self) -> float:
        masses = np.exp([region.log_mass - self.regions[0].log_mass for region in self.regions])
        return float(masses[MAX_CELLS:].sum() / masses.sum())

    def distance(self, position: np.ndarray) -> float:
        """From the nearest region: along the coordinate where it is farthest out, in that region's widths."""
        edges = np.array([region.edges[:, 1:] for region in self.regions])
        return float((np.abs(position - edges.mean(1)) / (edges[:, 1] - edges[:, 0] + 1e-12)).max(1).min())

    def credit(self, stray: Region) -> bool:
        """Count it for the region where it lies, if there is one."""
        place = medians(stray.population.flat())
        return _hand_over(stray, self.regions, lambda region: bool(region.spans(place)))

    async def consider(self, target: Target, candidates: list[Region]) -> None:
        """Run chains from each, and keep the regions that they reach, if those are new and have some mass.

        They are warmed up one at a time, because one that is warm often proves to cover the rest.
        """
        target = target.for_next_step()
        trials = await together(
            _warmed_and_weighed(target.named("trial", at), candidate, TRIAL_CHAINS, TRIAL_WINDOWS, _TRIAL_PROPOSALS)
            for at, candidate in enumerate(candidates)
        )
        tried = sorted((each for trial in trials for each in trial), key=lambda each: -each.log_mass)
        for number, region in enumerate(tried):
            if _hand_over(region, self.regions, lambda known: known.covers(region)):  # noqa: B023
                continue
            floor = self.regions[0].log_mass - WORTH_WARMING_UP if self.regions else -np.inf
            if region.ceiling < floor:
                self.dismissed.append(region)
                continue
            here = target.named("warm-up", number).for_next_step()
            self._add(await _warmed_and_weighed(here, region, self.chains, self.windows, _WARM_PROPOSALS))

    def _add(self, warm: list[Region]) -> None:
        everything, self.regions = sorted(self.regions + warm, key=lambda region: -region.log_mass), []
        for region in everything:
            if not _hand_over(region, self.regions, lambda known: known.covers(region)):  # noqa: B023
                (self.regions if _worth_sampling(region, everything[0]) else self.dismissed).append(region)


def _worth_sampling(region: Region, heaviest: Region) -> bool:
    """On a thin ridge a rough mass can be five nats too low, and the ceiling is then far above it."""
    hopeful = (region.log_mass + region.ceiling) / 2
    return region.log_mass >= heaviest.log_mass - WORTH_SAMPLING or hopeful >= heaviest.log_mass - WORTH_EXPLORING


def _hand_over(region: Region, known: list[Region], takes_it: Callable[[Region], bool]) -> bool:
    """Give the region's leads to the first known one that takes it, if any does."""
    for at, other in enumerate(known):
        if takes_it(other):
            known[at] = other._replace(leads=other.leads | region.leads)
            return True
    return False


async def _warmed_and_weighed(
    target: Target, start: Region, chains: int, windows: Sequence[tuple[int, int]], proposals: int
) -> list[Region]:
    """The masses are somewhat low, since each proposal is fitted to the draws that it is bridged with."""
    regions = await warm_up(target, start, chains, windows)
    bridges = await together(weigh(target.named(at), region, proposals) for at, region in enumerate(regions))
    return [
        region._replace(log_mass=bridge.mass.log, ceiling=bridge.ceiling)
        for region, bridge in zip(regions, bridges, strict=True)
    ]
