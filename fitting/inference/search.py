"""Finding the peaks that may hold mass, from many dispersed starts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitting.inference.gaussian import Gaussian, from_factor
from fitting.inference.target import Target

STARTS_A_ROUND = 128
MAX_ROUNDS = 8
MAX_PEAKS = 10
EXAMINED_A_ROUND = 16
MAX_POLISHES = 4
MAX_WIDENING = 10.0  # at each polish, where the density is flat
SAME_PEAK = 1.0  # in sds
# In nats. A peak's height says little of its mass, and Laplace's approximation is off by several.
HEIGHT_MARGIN = 60.0
MASS_MARGIN = 14.0


class NoFiniteDensityError(ValueError):
    """The log density was −∞ or NaN at every start."""


class Peak(NamedTuple):
    gaussian: Gaussian
    height: float

    @property
    def log_mass(self) -> float:
        return self.height - self.gaussian.log_peak()

    def holds(self, position: np.ndarray) -> bool:
        return bool(np.linalg.norm(self.gaussian.whiten(position)) < SAME_PEAK)


class Search(NamedTuple):
    peaks: list[Peak]  # heaviest first
    starts: int

    @property
    def worthwhile(self) -> list[Gaussian]:
        return [peak.gaussian for peak in _worthwhile(self.peaks)]


def find_peaks(target: Target, spread: Gaussian, hints: Sequence[Gaussian] = ()) -> Search:
    """Rounds of starts go on until one finds no new peak worth sampling. `hints` are peaks of a similar density."""
    peaks: list[Peak] = []
    for hint in hints:
        _polish(target, peaks, hint)
    for search_round in range(MAX_ROUNDS):
        target.progress(f"searching for modes: {search_round * STARTS_A_ROUND} starts, {len(peaks)} peaks")
        rng = target.rng("starts", search_round)
        noise = rng.standard_normal((STARTS_A_ROUND, len(spread.mean)))
        ends, heights = target.climb(spread.colour(noise * rng.uniform(1, 2, (STARTS_A_ROUND, 1))), spread)
        known = len(peaks)
        _add_new_peaks(target, peaks, ends, heights, spread)
        if not peaks:
            raise NoFiniteDensityError
        if search_round and not any(new is peak for new in peaks[known:] for peak in _worthwhile(peaks)):
            break
    return Search(sorted(peaks, key=lambda peak: -peak.log_mass), (search_round + 1) * STARTS_A_ROUND)


def _worthwhile(peaks: list[Peak]) -> list[Peak]:
    heaviest = sorted(peaks, key=lambda peak: -peak.log_mass)[:MAX_PEAKS]
    return [peak for peak in heaviest if peak.log_mass > heaviest[0].log_mass - MASS_MARGIN]


def _add_new_peaks(target: Target, peaks: list[Peak], ends: np.ndarray, heights: np.ndarray, spread: Gaussian) -> None:
    floor = max([heights.max(), *(peak.height for peak in peaks)]) - HEIGHT_MARGIN
    examined = 0
    for index in np.argsort(-heights):
        if not heights[index] > floor or examined == EXAMINED_A_ROUND:
            return
        if not any(peak.holds(ends[index]) for peak in peaks):
            examined += 1
            _polish(target, peaks, _laplace(target, spread._replace(mean=ends[index]), step=1e-2))


def _polish(target: Target, peaks: list[Peak], near: Gaussian) -> None:
    """Add the peak above `near`, if it is new. A climb that stalled finishes once the local curvature is taken out."""
    for _ in range(MAX_POLISHES):
        (top,), (height,) = target.climb(near.mean[None], near)
        if not np.isfinite(height) or any(peak.holds(top) for peak in peaks):
            return
        before, near = near, _laplace(target, near._replace(mean=top), step=0.25)
        if np.abs(np.log(near.scale / before.scale)).max() < 1:
            break
    peaks.append(Peak(near, float(height)))


def _laplace(target: Target, guess: Gaussian, step: float) -> Gaussian:
    """The Gaussian with the curvature at `guess.mean`, by differences of gradients along `guess`'s axes."""
    axes = np.eye(len(guess.mean))
    _, gradients = target.evaluate(guess.colour(step * np.concatenate([axes, -axes])))
    ahead, behind = np.split(guess.whiten_gradient(gradients), 2)
    curvature = (behind - ahead) / (2 * step)
    if not np.isfinite(curvature).all():
        return _laplace(target, guess, step / 10) if step > 1e-4 else guess
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    sds = np.maximum(np.abs(values), MAX_WIDENING**-2) ** -0.5
    return from_factor(guess.mean, guess._replace(mean=0.0).colour((vectors * sds).T))
