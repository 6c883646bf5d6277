"""A region's mass, by bridge sampling (Meng and Wong 1996) with Frühwirth-Schnatter's (2004) error.

The bridge runs from the region's draws to independent ones from a proposal. Hardly any of those land on a thin, curved
ridge, so there it goes by stepping stones (Xie et al. 2011): chains on tempered densities between the two.
"""

from typing import NamedTuple

import numpy as np

from fitting.inference.chains import Bias
from fitting.inference.diagnostics import effective_size
from fitting.inference.draws import Draws, join
from fitting.inference.metric import Metric
from fitting.inference.regions import TARGET_ACCEPTANCE, Region
from fitting.inference.target import Target
from fitting.inference.territory import Territory

PROPOSALS = 4096
WANTED_ERROR = 0.07  # in nats, of the span to the proposal. Stepping stones add about as much
TEMPERING = 4.0  # from one stone to the next, which makes a ridge twice as wide
MAX_STONES = 5
_STONE_WARMUP = 25  # draws, to tune the step size and to spread over the wider ridge
_STONE_MACRO_STEPS = 8  # the bridge needs moves across the ridge far more than along it


class Evidence(NamedTuple):
    log: float
    se: float


def log_mass_ceiling(draws: Draws, proposal: Metric) -> float:
    """The log mass plus the proposal's Kullback-Leibler divergence. It holds even where the two hardly overlap."""
    return float(_log_ratios(draws, proposal).mean())


def rough_mass(target: Target, region: Region, proposals: int) -> float:
    """Somewhat low, since the proposal is fitted to the draws that it is bridged with."""
    proposal = region.envelope()
    return _span(_log_ratios(region.draws, proposal), _proposed(target, proposal, proposals, None)).log


def mass(target: Target, region: Region, stone_length: int) -> Evidence:
    """Within its territory. The proposal is fitted to the first half of the draws, and bridged with the second."""
    half = region.draws.log_density.shape[1] // 2
    early = region._replace(draws=region.draws.take(np.s_[:, :half])).refitted()
    proposal = early.envelope()
    proposed = _proposed(target, proposal, PROPOSALS, region.territory)
    stone = region._replace(draws=region.draws.take(np.s_[:, half:]), kernel=early.kernel._replace(metric=proposal))

    spans: list[Evidence] = []
    power, ratios = 1.0, _log_ratios(stone.draws, proposal)
    while True:
        last = _span(power * ratios, power * proposed)
        if last.se <= WANTED_ERROR or not stone_length or len(spans) == MAX_STONES:
            break
        stone = _tempered(target.named("stone", len(spans)), stone, power / TEMPERING, stone_length)
        gap, below = power - power / TEMPERING, _log_ratios(stone.draws, proposal)
        spans.append(_span(gap * ratios, gap * below))
        power, ratios = power / TEMPERING, below
    logs, errors = np.array([*spans, last]).T
    return Evidence(float(logs.sum()), float(np.linalg.norm(errors)))


def _tempered(target: Target, above: Region, power: float, length: int) -> Region:
    """Chains on density^power · proposal^(1 − power), where the proposal is the kernel's metric."""
    chains, bias = len(above.draws.log_density), Bias.tempered(above.draws.position.shape[-1], power)
    most = _STONE_MACRO_STEPS * above.kernel.leapfrogs
    runs = [run._replace(bias=bias, max_leapfrogs=most) for run in above.runs(_STONE_WARMUP, chains, ("warm-up",))]
    warm = target.sample([run._replace(target_acceptance=TARGET_ACCEPTANCE) for run in runs])
    kernel = above.kernel._replace(step_size=float(np.median([each.step_size for each in warm])))
    runs = [
        run._replace(start=each.draws.take(-1), kernel=kernel, length=length, label=("kept", at))
        for at, (run, each) in enumerate(zip(runs, warm, strict=True))
    ]
    draws = join([each.draws for each in target.sample(runs)], np.stack)
    leapfrogs = max(1, round(kernel.leapfrogs / TEMPERING**0.5))  # the next stone's steps will be longer
    return above._replace(draws=draws, kernel=kernel._replace(leapfrogs=leapfrogs))


def _log_ratios(draws: Draws, proposal: Metric) -> np.ndarray:
    return draws.log_density - proposal.log_density(draws.position)


def _proposed(target: Target, proposal: Metric, count: int, territory: Territory | None) -> np.ndarray:
    points, log_densities = proposal.draw(target.rng("proposals"), count)
    ratios = target.evaluate(points).log_density - log_densities
    return np.where(territory.unpadded().contains(points), ratios, -np.inf) if territory else ratios


def _span(upper: np.ndarray, lower: np.ndarray) -> Evidence:
    """The log ratio of two densities' masses, from the log ratio of the densities at draws of each.

    Draws are [chain, draw], or [draw] if independent.
    """
    if not np.isfinite(lower).any():
        return Evidence(float(upper.mean()), np.inf)
    log_ratio_of_sizes = np.log(_effective(upper) / _effective(lower))

    def log_terms(log_mass: float) -> tuple[np.ndarray, np.ndarray]:
        return (
            lower - np.logaddexp(log_ratio_of_sizes + lower, log_mass),
            -np.logaddexp(log_ratio_of_sizes + upper, log_mass),
        )

    log_mass = float(np.median(upper))
    for _ in range(200):
        from_lower, from_upper = log_terms(log_mass)
        change = log_mean_exp(from_lower) - log_mean_exp(from_upper) - log_mass
        log_mass += change / 2  # undamped, it swings when the two samples hardly overlap
        if abs(change) < 1e-3:
            break
    relative = [np.exp(terms - log_mean_exp(terms)) for terms in log_terms(log_mass)]
    return Evidence(log_mass, float(np.sqrt(sum(terms.var() / _effective(terms) for terms in relative))))


def _effective(values: np.ndarray) -> float:
    if values.ndim == 1:
        return len(values)
    return float(np.clip(np.nan_to_num(effective_size(values), nan=1.0), 1, values.size))


def log_mean_exp(values: np.ndarray) -> float:
    return float(values.max() + np.log(np.exp(values - values.max()).mean()))
