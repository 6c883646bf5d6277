"""A region: chains that have settled together, with the kernel that suits them."""

from typing import NamedTuple

import numpy as np

from fitting.inference.draws import Draws, join
from fitting.inference.metric import Metric
from fitting.inference.peaks import Lead
from fitting.inference.target import ChainRun, Kernel
from fitting.inference.territory import Territory

TARGET_ACCEPTANCE = 0.8  # as in Stan
APART = 1.5  # the gap between two means, over the sum of their sds, at which two Gaussians have a deep valley
APART_AT_BEST = 3.0  # the same, along a direction chosen to separate them, which flatters slow chains
EDGE = 0.005  # of a region's draws lie beyond each of its edges, so that one brief visit does not claim a place
# Fewer macro steps place the U-turn too coarsely, and more are too often irreversible.
MACRO_STEPS_A_DRAW = 7
MAX_LEAPFROGS = 32  # in a macro step. With more, one stiff spot has too many of them halved
# Halfway from the Fisher metric to the covariance gave the most ESS a gradient on curved ridges.
KERNEL_WIDENING = 0.5
VALLEY = 0.5  # of the lower side's density; a shallower dip is within a histogram's noise
_BINS = 7  # across a valley
_DRAWS_FOR_A_METRIC = 100  # as many as a trial has
_MAX_METRIC_DRAWS = 2000  # more cost time, and change the metric little
_SEGMENTS = 10  # of a chain. Over each, all but the slowest directions average out


class Region(NamedTuple):
    kernel: Kernel
    draws: Draws  # [chain, draw]
    leads: frozenset[Lead] = frozenset()  # that brought chains here
    log_mass: float = 0.0
    target_acceptance: float = TARGET_ACCEPTANCE
    territory: Territory | None = None  # during the search, chains go where they will

    def runs(self, length: int, chains: int, label: tuple[object, ...]) -> list[ChainRun]:
        """Its chains continued. Any further ones branch off from evenly spaced earlier draws."""
        have, drawn = self.draws.log_density.shape
        starts = [self.draws.take((at % have, -1 - at // have * drawn * have // chains)) for at in range(chains)]
        return [
            ChainRun(start, self.kernel, length, (*label, at), territory=self.territory)
            for at, start in enumerate(starts)
        ]

    def _thinned(self) -> Draws:
        return self.draws.take(np.s_[:, :: -(-self.draws.log_density.size // _MAX_METRIC_DRAWS)]).flat()

    def refitted(self) -> "Region":
        """With the metric, and the length of a macro step, that its draws call for."""
        draws = self._thinned()
        metric = Metric.fit(draws.position, draws.gradient, self.kernel.metric).widened(draws.position, KERNEL_WIDENING)
        leapfrogs = np.clip(self.kernel.leapfrogs * draws.macro_steps.mean() // MACRO_STEPS_A_DRAW, 1, MAX_LEAPFROGS)
        return self._replace(kernel=Kernel(metric, self.kernel.step_size, int(leapfrogs)))

    def envelope(self) -> Metric:
        """A distribution as wide as its draws."""
        return self.kernel.metric.widened(self._thinned().position)

    def spans(self, others: list[Draws]) -> np.ndarray:
        """Whether the median of each set of draws lies within its edges, in every coordinate and in log density."""
        low, high = np.quantile(_with_log_density(self.draws), [EDGE, 1 - EDGE], axis=0)
        medians = np.array([np.median(_with_log_density(draws), 0) for draws in others]).reshape(-1, len(low))
        return ((low <= medians) & (medians <= high)).all(1)

    def covers(self, other: "Region") -> bool:
        return bool(self.spans([other.draws])[0]) and not _apart(self.draws.flat(), other.draws.flat())

    def by_place(self) -> list["Region"]:
        """A region for each group of its chains, where they have gone separate ways."""
        groups: list[list[Draws]] = []
        for chain in map(self.draws.take, range(len(self.draws.log_density))):
            group = next((group for group in groups if not all(_apart(chain, other) for other in group)), None)
            if group is None:
                groups.append([chain])
            else:
                group.append(chain)
        return [self._replace(draws=join(group, np.stack)) for group in groups]

    def within(self, territory: Territory) -> "Region":
        """Confined to it, with only the draws that lie there."""
        draws = self.draws.flat()
        inside = territory.unpadded().contains(draws.position)
        return self._replace(territory=territory, draws=self.draws if inside.all() else draws.take(inside).take(None))

    def split(self, *, only_at_a_valley: bool) -> list["Region"]:
        """In two, across the direction in which its chains move slowest; or none, if it cannot be."""
        chains, length = self.draws.log_density.shape
        if not (self.territory and self.territory.can_cut and length >= _SEGMENTS):
            return []
        gaussian, positions = self.envelope().linearised(), self.draws.position[:, : length // _SEGMENTS * _SEGMENTS]
        segments = gaussian.whiten(positions).reshape(chains * _SEGMENTS, -1, positions.shape[-1]).mean(1)
        slowest = np.linalg.svd(segments - segments.mean(0), full_matrices=False).Vh[0]
        normal = gaussian.unwhiten_gradient(slowest)
        scores, below = np.sort((positions @ normal).ravel()), np.arange(1, chains * positions.shape[1])
        between = np.cumsum(scores - scores.mean())[:-1] ** 2 / (below * below[::-1])  # Otsu's (1979) criterion
        at = int(between.argmax())
        if min(below[at], below[::-1][at]) < _DRAWS_FOR_A_METRIC:
            return []
        if only_at_a_valley and not has_valley(scores, np.median(scores[: at + 1]), np.median(scores[at + 1 :])):
            return []
        halves = [self.within(self.territory.cut(side * normal, side * scores[at : at + 2].mean())) for side in (1, -1)]
        shares = [half.draws.log_density.size / self.draws.log_density.size for half in halves]
        return [
            half._replace(log_mass=self.log_mass + np.log(share)) for half, share in zip(halves, shares, strict=True)
        ]


def has_valley(values: np.ndarray, start: float, end: float, weights: np.ndarray | None = None) -> bool:
    """Whether the histogram of `values` dips clearly between two of them."""
    along = (values - start) / (end - start) * (_BINS - 1)
    density, _ = np.histogram(along, _BINS, (-0.5, _BINS - 0.5), weights=weights)
    return bool(density[1:-1].min() < VALLEY * min(density[0], density[-1]))


def _with_log_density(draws: Draws) -> np.ndarray:
    return np.column_stack([draws.position.reshape(draws.log_density.size, -1), draws.log_density.ravel()])


def _apart(one: Draws, other: Draws) -> bool:
    """Whether a coordinate, the log density, or the direction that the gradients single out separates two sets."""
    gap = one.position.mean(0) - other.position.mean(0)
    slopes = np.concatenate([one.gradient - one.gradient.mean(0), other.gradient - other.gradient.mean(0)])
    direction = slopes.T @ (slopes @ gap)  # Cov(∇ log p) estimates the precision, as in a linear discriminant
    first, second = (np.column_stack([_with_log_density(each), each.position @ direction]) for each in (one, other))
    limits = np.append(np.full(first.shape[1] - 1, APART), APART_AT_BEST)
    return bool((np.abs(first.mean(0) - second.mean(0)) > limits * (first.std(0) + second.std(0))).any())
