"""Finding peaks: by climbs from dispersed starts, and from known places with one parameter moved and held.

A narrow peak may draw one start in a thousand, but one held climb in twenty.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace
from fitting.inference.ascent import Climbed
from fitting.inference.density import Density
from fitting.inference.gaussian import Gaussian, from_factor
from fitting.inference.runner import together
from fitting.inference.target import Target

# A round's starts cost about this many gradients, so a density with short climbs gets more of them.
GRADIENTS_A_ROUND = 24_000
MIN_STARTS, MAX_STARTS = 128, 4096
START_WIDTHS = (1, 2)  # in sds of the spread: data often pull a parameter into its prior's tail
HELD_CLIMBS = 128  # a round; at one in twenty, two rounds miss a peak twice in a million
HELD_COORDINATES = 16  # those that the data narrow most, since the rest follow them
HELD_MOVES = (0.3, 1.3)  # in sds of the spread
HELD_STEPS = 60  # the rest need only reach the new basin, not its top
# So many peaks that were reached only once suggest many more that were not (Good 1953). Held climbs then go farther,
# along more coordinates, and also from lesser peaks.
RUGGED = 10
RUGGED_COORDINATES, RUGGED_MOVES = 32, (0.5, 4.0)
# Bounds on a round's work, where a ridge has hundreds of small peaks.
MAX_ORIGINS = 4
MAX_EXAMINED = 12
MAX_POLISHES = 4
MAX_HINTS = 10
MAX_WIDENING = 10.0  # at each polish, where the density is flat
MASS_MARGIN = 20.0  # in nats. Laplace's approximation has misjudged one RSA mode against another by 12


class NoFiniteDensityError(ValueError):
    """The log density was −∞ or NaN at every start."""


@dataclass(eq=False)
class Lead:
    """A place that the search came upon: in which round, and how many separate attempts have arrived there since."""

    round: int
    arrivals: int = 0


class Peak(NamedTuple):
    gaussian: Gaussian  # Laplace's approximation
    height: float
    lead: Lead
    sds: np.ndarray
    log_mass: float

    def holds(self, positions: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Within an sd of it in every coordinate, and not clearly higher. Climbs stall about that far from a top."""
        near = (np.abs(positions - self.gaussian.mean) < self.sds).all(-1)
        return near & (heights < self.height + 1)


def leading_coordinates(sds: np.ndarray, spread: Gaussian, count: int) -> np.ndarray:
    return np.argsort(sds / spread.scale, kind="stable")[:count]


@dataclass
class PeakSearch:
    """`spread` says where to look: roughly the prior, with independent coordinates."""

    target: Target
    spread: Gaussian
    peaks: list[Peak] = field(default_factory=list)  # heaviest first
    starts: int = 0
    held_climbs: int = 0

    @property
    def worthwhile(self) -> list[Peak]:
        return [peak for peak in self.peaks if peak.log_mass > self.peaks[0].log_mass - MASS_MARGIN]

    @property
    def is_rugged(self) -> bool:
        return sum(peak.lead.arrivals <= 1 for peak in self.worthwhile) >= RUGGED

    def could_matter(self, log_density: np.ndarray | float, log_mass: float) -> np.ndarray:
        """Beside `log_mass`, if a region as wide as the starts had this log density throughout."""
        log_volume = len(self.spread.mean) * np.log(START_WIDTHS[1]) / 2 - self.spread.log_peak()
        return np.asarray(log_density + log_volume > log_mass - MASS_MARGIN)

    async def climb_from_hints(self, hints: Sequence[Peak]) -> None:
        """`hints` are the peaks of a similar density. What arrived at one counts for the peak that it leads to."""
        for hint in hints:
            if peak := await self._polish(hint.gaussian, 0):
                peak.lead.arrivals += hint.lead.arrivals

    async def climb_from_starts(self, search_round: int, max_starts: int = MAX_STARTS) -> None:
        rng = self.target.rng("starts", search_round)
        gradients = await self._climb_from_starts(MIN_STARTS, rng, search_round)
        affordable = int(MIN_STARTS * GRADIENTS_A_ROUND / gradients) // (MIN_STARTS // 2) * (MIN_STARTS // 2)
        if (more := min(affordable, max_starts) - MIN_STARTS) > 0:
            await self._climb_from_starts(more, rng, search_round)
        if not self.peaks:
            raise NoFiniteDensityError

    async def _climb_from_starts(self, count: int, rng: np.random.Generator, search_round: int) -> int:
        noise = rng.standard_normal((count, len(self.spread.mean))) * rng.uniform(*START_WIDTHS, (count, 1))
        ends = await self.target.climb(noise, self.spread)
        self.starts += count
        await self._examine(ends._replace(position=self.spread.unwhiten(ends.position)), rng, search_round)
        return int(ends.steps.sum())

    async def climb_held(self, search_round: int) -> None:
        """From the heaviest peaks. The heavier get more climbs."""
        origins, rng = self.worthwhile[:MAX_ORIGINS], self.target.rng("held", search_round)
        shares = 1 / np.arange(1, len(origins) + 1)
        if self.is_rugged:
            origins = [self.worthwhile[at] for at in rng.choice(len(self.worthwhile), 2 * MAX_ORIGINS, replace=False)]
            shares = np.ones(len(origins))
        counts = np.ceil(HELD_CLIMBS * shares / shares.sum()).astype(int)
        self.held_climbs += int(counts.sum())
        climbs = map(self._held_and_let_go, origins, counts, rng.spawn(len(origins)), strict=True)
        for origin, ends in zip(origins, await together(climbs), strict=True):
            await self._examine(ends, rng, search_round, origin)

    async def _held_and_let_go(self, origin: Peak, count: int, rng: np.random.Generator) -> Climbed:
        """In the peak's own metric, which halves the steps."""
        metric = origin.gaussian
        coordinates, reach = (RUGGED_COORDINATES, RUGGED_MOVES) if self.is_rugged else (HELD_COORDINATES, HELD_MOVES)
        held = np.resize(rng.permutation(leading_coordinates(origin.sds, self.spread, coordinates)), count)
        moves = rng.choice([-1, 1], count) * rng.uniform(*reach, count) * self.spread.scale[held]
        starts = np.tile(metric.mean, (count, 1))
        starts[np.arange(count), held] += moves
        moved = await self.target.climb(metric.whiten(starts), metric, held, HELD_STEPS)
        ends = await self.target.climb(moved.position, metric)
        return ends._replace(position=metric.unwhiten(ends.position))

    async def _examine(
        self, ends: Climbed, rng: np.random.Generator, search_round: int, origin: Peak | None = None
    ) -> None:
        """Count each end for its peak, unless it only came back to its `origin`, and add the peaks that are new."""
        unexplained = np.isfinite(ends.log_density)

        def credit(peak: Peak, index: int | None = None) -> None:
            arrived = unexplained & peak.holds(ends.position, ends.log_density)
            if index is not None:
                arrived[index] = True
            unexplained[arrived] = False
            if peak is not origin:
                peak.lead.arrivals += int(arrived.sum())

        for peak in self.peaks:
            credit(peak)
        for examined in range(MAX_EXAMINED):
            if self.peaks:
                unexplained &= self.could_matter(ends.log_density, self.peaks[0].log_mass)
            if not unexplained.any():
                return
            # In turn the highest, and one at random: a low peak with a wide basin may hold the most.
            indices = np.flatnonzero(unexplained)
            index = int(rng.choice(indices) if examined % 2 else indices[ends.log_density[indices].argmax()])
            near = await _laplace(self.target, self.spread._replace(mean=ends.position[index]), step=1e-2)
            if found := await self._polish(near, search_round):
                credit(found, index)
            unexplained[index] = False

    async def _polish(self, near: Gaussian, search_round: int) -> Peak | None:
        """The peak above `near`, added if it is new. A climb that stalled finishes once the curvature is taken out."""
        for _ in range(MAX_POLISHES):
            climbed = await self.target.climb(np.zeros((1, len(near.mean))), near)
            top, height = near.unwhiten(climbed.position[0]), climbed.log_density[0]
            if not np.isfinite(height):
                return None
            if known := next((peak for peak in self.peaks if peak.holds(top, height)), None):
                return known
            before, near = near, await _laplace(self.target, near._replace(mean=top), step=0.25)
            if np.abs(np.log(near.scale / before.scale)).max() < 1:
                break
        new = Peak(near, float(height), Lead(search_round), near.sds(), height - near.log_peak())
        self.peaks = sorted([*self.peaks, new], key=lambda peak: -peak.log_mass)
        return new


async def quick_peaks(target: Target, spread: Gaussian, rounds: int, hints: Sequence[Peak] = ()) -> list[Peak]:
    """The heaviest, from climbs alone, to serve as hints."""
    search = PeakSearch(target, spread)
    await search.climb_from_hints(hints)
    for search_round in range(rounds):
        await search.climb_from_starts(search_round)
        await search.climb_held(search_round)
    return search.peaks[:MAX_HINTS]


async def _laplace(target: Target, guess: Gaussian, step: float) -> Gaussian:
    gaussian, finite = await target.compute(laplace, target.density, guess, step)
    if finite:
        return gaussian
    return await _laplace(target, guess, step / 10) if step > 1e-4 else guess


def laplace(density: Density, guess: Gaussian, step: Any) -> tuple[Gaussian, Any]:
    """A routine: the Gaussian with the curvature at `guess.mean`, by differences of gradients along `guess`'s axes,
    and whether those were finite.
    """
    numpy = namespace(guess.mean)
    axes = numpy.eye(len(guess.mean))
    gradients = density.gradients(guess.unwhiten(step * numpy.concatenate([axes, -axes])))
    ahead, behind = numpy.split(guess.whiten_gradient(gradients), 2)
    curvature = (behind - ahead) / (2 * step)
    finite = numpy.isfinite(curvature).all()
    values, vectors = numpy.linalg.eigh(numpy.where(finite, (curvature + curvature.T) / 2, axes))
    sds = numpy.maximum(abs(values), MAX_WIDENING**-2) ** -0.5
    return from_factor(guess.mean, guess._replace(mean=0.0).unwhiten((vectors * sds).T)), finite
