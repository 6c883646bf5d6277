"""A region: chains that have settled together, with the kernel that suits them."""

from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace, select
from fitting.inference.arrow import AnyMetric, ArrowMetric
from fitting.inference.cuts import SEGMENTS, has_valley, slowest_plane
from fitting.inference.draws import Draws
from fitting.inference.peaks import Lead
from fitting.inference.target import Chains, Kernel, Target
from fitting.inference.territory import Territory

TARGET_ACCEPTANCE = 0.8  # as in Stan
APART = 1.5  # the gap between two means, over the sum of their sds, at which two Gaussians have a deep valley
APART_AT_BEST = 3.0  # the same, along a direction chosen to separate them, which flatters slow chains
BRANCHES_APART = 2.5  # the same, along Fisher's discriminant. Two warm-ups on one curved ridge reach about 2
_DRAWS_A_COORDINATE = 4  # with fewer, a discriminant would separate any two sets
EDGE = 0.005  # of a region's draws lie beyond each of its edges, so that one brief visit does not claim a place
# Fewer macro steps place the U-turn too coarsely, and more are too often irreversible.
MACRO_STEPS_A_DRAW = 7
# Whitened effects all swing with a period of 2π, so a trajectory is seen to turn only if it ends between π and 2π.
# One that skips that range can take five times as long. Seven macro steps of this length end in the middle of it.
MACRO_TIME = 1.5 * np.pi / MACRO_STEPS_A_DRAW
MAX_LEAPFROGS = 32  # in a macro step. With more, one stiff spot has too many of them halved
# Halfway from the Fisher metric to the covariance gave the most ESS a gradient on curved ridges.
KERNEL_WIDENING = 0.5
_DRAWS_FOR_A_METRIC = 100  # as many as a trial has
ROOMS = 300, 2000  # for the draws of a metric. More cost time, and change it little


class Region(NamedTuple):
    kernel: Kernel
    draws: Draws  # [chain, draw]
    leads: frozenset[Lead] = frozenset()  # that brought chains here
    log_mass: float = 0.0
    ceiling: float = np.inf  # on the log mass, during the search
    target_acceptance: float = TARGET_ACCEPTANCE
    territory: Territory | None = None  # during the search, chains go where they will
    # These two come with each refit.
    envelope: Any = None  # a `Metric` as wide as its draws
    edges: Any = None  # [low or high, the log density and each coordinate of the population]

    @property
    def population(self) -> Draws:
        """Its draws without any effects. Regions are told apart by these."""
        return self.draws.leading(len(self.kernel.metric.width))

    def chains(self, length: int, count: int) -> Chains:
        """Its chains continued. Any further ones branch off from evenly spaced earlier draws."""
        (have, drawn), at = self.draws.shape, np.arange(count)
        starts = self.draws.take((at % have, -1 - at // have * drawn * have // count))
        return Chains(starts, self.kernel, length, territory=self.territory, may_be_cut_short=True)

    async def refitted(self, target: Target) -> Region:
        """With the metric, and the length of a macro step, that its draws call for."""
        count = min(self.draws.log_density.size, ROOMS[-1])
        draws = self.draws.evenly(target.room(count, ROOMS))
        metric, envelope, edges = await target.compute(refit, draws, count, self.kernel.metric)
        leapfrogs = self.kernel.leapfrogs * draws.statistics.macro_steps.mean() // MACRO_STEPS_A_DRAW
        kernel = Kernel(metric, self.kernel.step_size, int(max(1, min(leapfrogs, MAX_LEAPFROGS))))
        return self._replace(kernel=kernel, envelope=envelope, edges=edges).with_step_size(kernel.step_size)

    def with_step_size(self, step_size: float) -> Region:
        kernel = self.kernel._replace(step_size=step_size)
        if isinstance(kernel.metric, ArrowMetric):
            kernel = kernel._replace(leapfrogs=int(np.clip(round(MACRO_TIME / step_size), 1, MAX_LEAPFROGS)))
        return self._replace(kernel=kernel)

    def spans(self, places: np.ndarray) -> np.ndarray:
        """Whether each of `places`, from `medians`, lies within its edges."""
        return ((self.edges[0] <= places) & (places <= self.edges[1])).all(-1)

    def covers(self, other: Region) -> bool:
        ours, theirs = self.population.flat(), other.population.flat()
        if not self.spans(medians(theirs)):
            return False
        return not (_apart(ours, theirs) or _on_separate_branches(ours.position, theirs.position))

    def by_place(self) -> list[Region]:
        """A region for each group of its chains, where they have gone separate ways."""
        groups: list[list[int]] = []
        draws = self.population
        for chain in range(draws.shape[0]):
            for group in groups:
                if not all(_apart(draws.take(chain), draws.take(other)) for other in group):
                    group.append(chain)
                    break
            else:
                groups.append([chain])
        return [self._replace(draws=self.draws.take(group)) for group in groups]

    def within(self, territory: Territory) -> Region:
        """Confined to it, with only the draws that lie there."""
        draws = self.draws.flat()
        inside = territory.contains(draws.position)
        return self._replace(territory=territory, draws=self.draws if inside.all() else draws.take(inside).take(None))

    def split(self, *, only_at_a_valley: bool) -> list[Region]:
        """In two, across the direction in which its chains move slowest; or none, if it cannot be. Refit it first."""
        if not (self.territory and self.territory.can_cut and self.draws.shape[1] >= SEGMENTS):
            return []
        gaussian = self.envelope.linearised()
        plane = slowest_plane(whitened := gaussian.whiten(self.population.position))
        heights = plane.heights(whitened).ravel()
        below, above = heights[heights < 0], heights[heights >= 0]
        if min(len(below), len(above)) < _DRAWS_FOR_A_METRIC:
            return []
        if only_at_a_valley and not has_valley(heights, np.median(below), np.median(above)):
            return []
        normal = gaussian.unwhiten_gradient(plane.normal)
        offset = plane.offset + gaussian.mean @ normal
        halves = [self.within(self.territory.cut(side * normal, side * offset)) for side in (1, -1)]
        shares = [half.draws.log_density.size / self.draws.log_density.size for half in halves]
        return [
            half._replace(log_mass=self.log_mass + np.log(share)) for half, share in zip(halves, shares, strict=True)
        ]


def refit(draws: Draws, count: Any, fallback: AnyMetric) -> tuple[AnyMetric, AnyMetric, Any]:
    """A routine: the metric, envelope and edges of `count` distinct draws. `fallback` serves if they never moved."""
    numpy, positions, gradients = namespace(draws.table), draws.position, draws.gradient
    draws = draws.leading(len(fallback.width))
    width, steepness = draws.position.std(0), draws.gradient.std(0)
    moved = ((width > 1e-9 * fallback.width) & (steepness > 0) & numpy.isfinite(steepness)).all()
    harmless = numpy.sin(numpy.arange(positions.size)).reshape(positions.shape)
    fitted = fallback.fit(*select(moved, (positions, gradients), (harmless, -harmless)), count, (KERNEL_WIDENING, 1.0))
    metric, envelope = select(moved, fitted, [fallback, fallback])
    edge = round(EDGE * len(positions))
    return metric, envelope, numpy.sort(_with_log_density(draws).T)[:, np.array([edge, -1 - edge])].T


def medians(draws: Draws) -> np.ndarray:
    """Of draws [..., draw]: the log density's, and each coordinate's."""
    return np.sort(_with_log_density(draws).swapaxes(-1, -2))[..., draws.shape[-1] // 2]


def _with_log_density(draws: Draws) -> Any:
    return namespace(draws.table).concatenate([draws.log_density[..., None], draws.position], -1)


def _apart(one: Draws, other: Draws) -> bool:
    """Whether a coordinate, the log density, or the direction that the gradients single out separates two sets."""
    gap = one.position.mean(0) - other.position.mean(0)
    slopes = np.concatenate([one.gradient - one.gradient.mean(0), other.gradient - other.gradient.mean(0)])
    direction = slopes.T @ (slopes @ gap)  # Cov(∇ log p) estimates the precision, as in a linear discriminant
    first, second = (np.column_stack([_with_log_density(each), each.position @ direction]) for each in (one, other))
    limits = np.append(np.full(first.shape[1] - 1, APART), APART_AT_BEST)
    return bool((np.abs(first.mean(0) - second.mean(0)) > limits * (first.std(0) + second.std(0))).any())


def _on_separate_branches(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether Fisher's discriminant separates two sets of positions.

    Thin, curved ridges can overlap in every coordinate, and their gradients tell only of their thinness.
    """
    if len(one) + len(other) < _DRAWS_A_COORDINATE * one.shape[1]:
        return False
    gap = one.mean(0) - other.mean(0)
    direction = np.linalg.lstsq(np.atleast_2d(np.cov(one.T) + np.cov(other.T)), gap)[0]
    return bool(gap @ direction > BRANCHES_APART * ((one @ direction).std() + (other @ direction).std()))
