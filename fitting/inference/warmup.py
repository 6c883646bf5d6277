"""From peaks to modes. A mode is where warmed-up chains settle, so chains are grouped by their draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitting.inference.evidence import bridge
from fitting.inference.gaussian import Gaussian
from fitting.inference.metric import Metric
from fitting.inference.nuts import MAX_TREE_DEPTH
from fitting.inference.partition import MAX_MODES, Partition
from fitting.inference.stages import Draws
from fitting.inference.target import Leg, Target, join, take

ACCEPTANCE = 0.85
SCOUTS = 2
SCOUTING_WINDOWS = (20, 30, 50)
SCOUTING_DEPTH = 7
SETTLING_WINDOWS = (75, 125)
STEP_SIZE_WINDOW = 60
APART = 1.5  # the gap between two chains' means, over the sum of their sds
DROPPED_BELOW = 10.0  # nats under the heaviest mode, by a rough estimate
_MAX_METRIC_DRAWS = 2000
_SEGMENT = 25


class Mode(NamedTuple):
    metric: Metric
    step_size: float
    draws: Draws  # [chain, draw]
    log_mass: float = 0.0
    acceptance: float = ACCEPTANCE

    def legs(self, count: int, label: tuple[object, ...], chains: int | None = None) -> list[Leg]:
        """One a chain. Further chains branch off from earlier draws of those that there are."""
        have, length = self.draws.log_density.shape
        ends = [(chain % have, -1 - chain // have * 7 % length) for chain in range(chains or have)]
        return [
            Leg(take(self.draws, end), self.metric, self.step_size, count, (*label, at)) for at, end in enumerate(ends)
        ]

    def refitted(self) -> "Mode":
        every = -(-self.draws.log_density.size // _MAX_METRIC_DRAWS)
        position, gradient = self.draws.position[:, ::every], self.draws.gradient[:, ::every]
        return self._replace(metric=Metric.fit(position, gradient, self.metric))


def scout(target: Target, starts: Sequence[Gaussian]) -> list[Mode]:
    """Short chains from the mean of each start, and the modes of some mass that they reach."""
    target.progress(f"warming up from {len(starts)} peak{'s' * (len(starts) > 1)}")
    step_size = len(starts[0].mean) ** -0.25
    states = target.states(np.array([start.mean for start in starts]))
    modes = [
        Mode(Metric.straight(start), step_size, Draws(*(np.array(field)[None, None] for field in state)))
        for start, state in zip(starts, states, strict=True)
    ]
    for window, count in enumerate(SCOUTING_WINDOWS):
        moved = adapt(target.named("scout", window), dict(enumerate(modes)), count, SCOUTS, depth=SCOUTING_DEPTH)
        modes = [mode.refitted() for mode in moved]
    return _heavy(target, regroup(modes))


def settle(target: Target, modes: list[Mode], chains: int, windows: Sequence[int] = SETTLING_WINDOWS) -> list[Mode]:
    """Each mode with `chains` chains, and a metric from their pooled draws."""
    target.progress(f"warming up in {len(modes)} mode{'s' * (len(modes) > 1)}")
    for window, count in enumerate(windows):
        moved = adapt(target.named("settle", window), dict(enumerate(modes)), count, chains)
        modes = _heavy(target, regroup(moved))
    return modes


def confine(target: Target, modes: list[Mode], chains: int, *, refit: bool) -> tuple[list[Mode], Partition]:
    """Give each mode a region, and tune its step size there. With `refit`, first relearn its metric there."""
    for window, count in enumerate([SETTLING_WINDOWS[-1]] * refit + [STEP_SIZE_WINDOW]):
        while not all(inside := [_within(mode, _partition(modes), region) for region, mode in enumerate(modes)]):
            modes = [mode for mode in inside if mode]
        partition = _partition(modes)
        modes = adapt(target.named("confine", window), dict(enumerate(filter(None, inside))), count, chains, partition)
        modes = [mode.refitted() for mode in modes] if count != STEP_SIZE_WINDOW else modes
    return modes, partition


def _partition(modes: list[Mode]) -> Partition:
    return Partition.among([mode.metric.linearised() for mode in modes], [mode.log_mass for mode in modes])


def _flat(draws: Draws) -> Draws:
    return Draws(*(field.reshape(-1, *field.shape[2:]) for field in draws))


def _within(mode: Mode, partition: Partition, region: int) -> Mode | None:
    """The mode with only those of its last draws that lie in its region."""
    last = take(mode.draws, np.s_[:, -SETTLING_WINDOWS[-1] :])
    inside = partition.region(_flat(last).position) == region
    if inside.all():
        return mode
    return mode._replace(draws=take(take(_flat(last), inside), None)) if inside.any() else None


def split(mode: Mode) -> list[Mode]:
    """In two, across the direction in which its chains move slowest. Each half then has a metric of its own."""
    draws = _flat(take(mode.draws, np.s_[:, : mode.draws.steps.shape[1] // _SEGMENT * _SEGMENT]))
    whitened = mode.metric.whiten(*draws[:3])[0]
    segments = whitened.reshape(-1, _SEGMENT, whitened.shape[1]).mean(1)
    score = whitened @ np.linalg.svd(segments - segments.mean(0), full_matrices=False)[2][0]
    ordered, below = np.sort(score - score.mean()), np.arange(1, len(score))
    between = np.cumsum(ordered)[:-1] ** 2 / (below * (len(score) - below))  # Otsu's criterion
    low = score - score.mean() <= ordered[between.argmax()]
    if min(low.sum(), (~low).sum()) < 2 * _SEGMENT:
        return [mode]
    halves = [
        mode._replace(draws=take(take(draws, side), None), log_mass=mode.log_mass + np.log(side.mean()))
        for side in (low, ~low)
    ]
    return [half.refitted() for half in halves]


def adapt(
    target: Target,
    modes: dict[int, Mode],
    count: int,
    chains: int,
    partition: Partition | None = None,
    depth: int = MAX_TREE_DEPTH,
) -> list[Mode]:
    """Run a window of draws in each mode, by its region, and tune its step size."""
    legs = [
        leg._replace(
            target_acceptance=mode.acceptance, depth=depth, partition=partition, region=region * bool(partition)
        )
        for region, mode in modes.items()
        for leg in mode.legs(count, (region,), chains)
    ]
    results = target.advance(legs)
    moved = []
    for index, mode in enumerate(modes.values()):
        draws, step_sizes = zip(*results[index * chains : (index + 1) * chains], strict=True)
        moved.append(mode._replace(draws=join(draws, np.stack), step_size=float(np.exp(np.log(step_sizes).mean()))))
    return moved


def regroup(modes: list[Mode]) -> list[Mode]:
    """Split modes whose chains lie apart, merge those whose chains overlap, and refit their metrics."""
    length = min(mode.draws.log_density.shape[1] for mode in modes)
    chains = [(mode, take(mode.draws, np.s_[at, -length:])) for mode in modes for at in range(len(mode.draws.steps))]
    groups: list[list[tuple[Mode, Draws]]] = []
    for chain in chains:
        near = [any(not _apart(chain[1], other) for _, other in group) for group in groups]
        joined = [member for group, is_near in zip(groups, near, strict=True) if is_near for member in group]
        groups = [group for group, is_near in zip(groups, near, strict=True) if not is_near] + [[*joined, chain]]
    return [group[0][0]._replace(draws=join([draws for _, draws in group], np.stack)).refitted() for group in groups]


def _apart(one: Draws, other: Draws) -> bool:
    """Whether a coordinate, or the direction that the gradients single out, separates two chains."""
    gap = one.position.mean(0) - other.position.mean(0)
    slopes = np.concatenate([one.gradient - one.gradient.mean(0), other.gradient - other.gradient.mean(0)])
    direction = slopes.T @ (slopes @ gap)  # Cov(∇ log p) estimates the precision, as in a linear discriminant
    first, second = (np.column_stack([each.position, each.position @ direction]) for each in (one, other))
    return bool((np.abs(first.mean(0) - second.mean(0)) > APART * (first.std(0) + second.std(0))).any())


def _heavy(target: Target, modes: list[Mode]) -> list[Mode]:
    if len(modes) == 1:
        return modes
    weighed = [mode._replace(log_mass=bridge(target, mode.draws, mode.metric, 256).log) for mode in modes]
    weighed.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in weighed[:MAX_MODES] if mode.log_mass > weighed[0].log_mass - DROPPED_BELOW]
