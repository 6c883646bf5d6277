"""A region's mass, by bridge sampling (Meng and Wong 1996) with Frühwirth-Schnatter's (2004) error.

The bridge runs from the region's draws to independent ones from a proposal. Hardly any of those land on a thin, curved
ridge, so there it goes by stepping stones (Xie et al. 2011): chains on tempered densities between the two.
"""

from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import Static, namespace, repeat_while
from fitting.inference.arrow import AnyMetric
from fitting.inference.chains import Bias
from fitting.inference.density import Density
from fitting.inference.diagnostics import effective_size
from fitting.inference.regions import TARGET_ACCEPTANCE, Region
from fitting.inference.target import Target
from fitting.inference.territory import Territory, everywhere
from fitting.inference.warmup import adapt

ROOMS = 500, 4000  # for the draws of a bridge
PROPOSALS = 4096
WANTED_ERROR = 0.07  # in nats, of the span to the proposal. Stepping stones add about as much
TEMPERING = 4.0  # from one stone to the next, which makes a ridge twice as wide
MAX_STONES = 5
_STONE_WARMUP = 25  # draws, to tune the step size and to spread over the wider ridge
# The bridge needs moves across the ridge far more than along it. Longer trajectories were not seen to lower its error.
_STONE_MACRO_STEPS, _STONE_LEAPFROGS = 8, 8
_MAX_ITERATIONS, _TOLERANCE = 200, 1e-3  # of the bridge's fixed point, in nats


class Evidence(NamedTuple):
    log: Any
    se: Any


class Bridge(NamedTuple):
    mass: Evidence
    ratios: Any  # of the density to the proposal, in logs, at the draws
    proposed: Any  # the same, at the proposals

    @property
    def ceiling(self) -> float:
        """The log mass plus the proposal's Kullback-Leibler divergence. It holds even where the two hardly overlap."""
        return float(self.ratios.mean())


async def weigh(target: Target, region: Region, proposals: int) -> Bridge:
    """From its draws to its envelope."""
    draws = region.draws.evenly(target.room(region.draws.log_density.size, ROOMS))
    territory, count = (
        region.territory or everywhere(target.population_size),
        Static(target.room(proposals, [PROPOSALS])),
    )
    return await target.compute(
        bridge,
        target.density,
        draws.position,
        draws.log_density,
        region.envelope,
        territory,
        target.key("bridge"),
        count,
    )


async def mass(target: Target, region: Region, stone_length: int, proposals: int) -> Evidence:
    """Within its territory. The proposal is fitted to the first half of the draws, and bridged with the second."""
    half = region.draws.shape[1] // 2
    early = await region._replace(draws=region.draws.take(np.s_[:, :half])).refitted(target)
    stone = early._replace(
        draws=region.draws.take(np.s_[:, half:]),
        kernel=early.kernel._replace(metric=early.envelope),
        target_acceptance=TARGET_ACCEPTANCE,
    )
    last, ratios, proposed = await weigh(target, stone, proposals)

    power, spans = 1.0, list[Evidence]()
    while last.se > WANTED_ERROR and stone_length and len(spans) < MAX_STONES and not target.out_of_time:
        # Few fits need stones, and theirs are long chains, which a core runs faster.
        here, lower = target.named("stone", len(spans)).on_cores(), power / TEMPERING
        stone = await _tempered(here, stone, lower, stone_length)
        step, last, ratios = await target.compute(_step_down, stone, ratios, proposed, power, lower)
        spans.append(step)
        power = lower
    logs, errors = np.array([*spans, last]).T
    return Evidence(float(logs.sum()), float(np.linalg.norm(errors)))


async def _tempered(target: Target, above: Region, power: float, length: int) -> Region:
    """Chains on density^power · proposal^(1 − power), where the proposal is the kernel's metric."""
    kernel = above.kernel._replace(leapfrogs=min(above.kernel.leapfrogs, _STONE_LEAPFROGS))
    chains, most = above.draws.shape[0], _STONE_MACRO_STEPS * kernel.leapfrogs
    bias = Bias.tempered(chains, target.dimension, power)
    warm = await adapt(target.named("warm-up"), above._replace(kernel=kernel), _STONE_WARMUP, chains, most, bias)
    draws, _ = await target.sample(warm.chains(length, chains)._replace(bias=bias, max_leapfrogs=most))
    leapfrogs = max(1, round(above.kernel.leapfrogs / TEMPERING**0.5))  # the next stone's steps will be longer
    return warm._replace(draws=draws, kernel=warm.kernel._replace(leapfrogs=leapfrogs))


def _step_down(stone: Region, above: Any, proposed: Any, upper: float, lower: float) -> tuple[Evidence, Evidence, Any]:
    """The spans from the stone above to this one, and from this one to the proposal; and this one's ratios."""
    draws, gap = stone.draws.flat(), upper - lower
    ratios = draws.log_density - stone.envelope.log_density(draws.position)
    step = _span(gap * above, gap * ratios, independent=False)
    return step, _span(lower * ratios, lower * proposed, independent=True), ratios


def bridge(
    density: Density,
    positions: Any,
    log_density: Any,
    proposal: AnyMetric,
    territory: Territory,
    key: Any,
    count: Static[int],
) -> Bridge:
    """A routine. The draws are those of all chains, end to end."""
    points, log_proposal = proposal.draw(key, count.value)
    proposed = namespace(points).where(territory.contains(points), density.values(points) - log_proposal, -np.inf)
    ratios = log_density - proposal.log_density(positions)
    return Bridge(_span(ratios, proposed, independent=True), ratios, proposed)


def _span(upper: Any, lower: Any, *, independent: bool) -> Evidence:
    """The log ratio of two densities' masses, from the log ratio of the densities at draws of each.

    The upper one's draws are from chains, and the lower one's may be `independent`.
    """
    numpy = namespace(upper)

    def effective(values: Any, independent: bool) -> Any:
        if independent:
            return len(values)
        return numpy.clip(numpy.nan_to_num(effective_size(values[None], len(values)), nan=1.0), 1, len(values))

    log_ratio_of_sizes = numpy.log(effective(upper, False) / effective(lower, independent))

    def log_terms(log_mass: Any) -> tuple[Any, Any]:
        return (
            lower - numpy.logaddexp(log_ratio_of_sizes + lower, log_mass),
            -numpy.logaddexp(log_ratio_of_sizes + upper, log_mass),
        )

    def unsettled(state: tuple[Any, Any, Any]) -> Any:
        _, change, iteration = state
        return (abs(change) >= _TOLERANCE) & (iteration < _MAX_ITERATIONS)

    def improved(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        log_mass, _, iteration = state
        from_lower, from_upper = log_terms(log_mass)
        change = log_mean_exp(from_lower) - log_mean_exp(from_upper) - log_mass
        return log_mass + change / 2, change, iteration + 1  # undamped, it swings when the two samples hardly overlap

    log_mass = repeat_while(numpy, unsettled, improved, (upper.mean(), np.inf, 0))[0]
    from_lower, from_upper = (numpy.exp(terms - log_mean_exp(terms)) for terms in log_terms(log_mass))
    variance = from_lower.var() / effective(from_lower, independent) + from_upper.var() / effective(from_upper, False)
    overlap = numpy.isfinite(lower).any()
    return Evidence(numpy.where(overlap, log_mass, upper.mean())[()], numpy.where(overlap, variance**0.5, np.inf)[()])


def log_mean_exp(values: Any) -> Any:
    numpy, top = namespace(values), values.max()
    return top + numpy.log(numpy.exp(values - top).mean())
