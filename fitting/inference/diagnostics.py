"""Rank-normalised split R-hat and ESS (Vehtari et al. 2021).

The engine must run where ArviZ is not installed; the tests compare these with ArviZ's.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import gelman_rubin
from scipy.special import ndtri

_COLUMNS_AT_ONCE = 128  # a bound on memory


class Diagnostics(NamedTuple):
    """One value a quantity; NaN for a constant."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    ess_mean: np.ndarray

    @property
    def largest_r_hat(self) -> float:
        return _worst(self.r_hat, np.max, np.inf)

    @property
    def least_bulk(self) -> float:
        return _worst(self.ess_bulk, np.min, 0.0)

    @property
    def least_tail(self) -> float:
        return _worst(self.ess_tail, np.min, 0.0)


def _worst(values: np.ndarray, pick: Callable[[np.ndarray], float], if_stuck: float) -> float:
    varying = values[~np.isnan(values)]
    return float(pick(varying)) if len(varying) else if_stuck


def combined(parts: Sequence[Diagnostics], weights: np.ndarray) -> Diagnostics:
    """Of independent strata, pooled by weight. Each adds to the error of the whole by its squared share.

    That holds for R-hat less 1 too, which grows with the variance between chains.
    """
    squares = (weights / weights.sum()) ** 2
    r_hat, *sizes = np.array(parts).swapaxes(0, 1)
    return Diagnostics(1 + squares @ (r_hat - 1), *(1 / (squares @ (1 / size)) for size in sizes))


def diagnose(values: np.ndarray) -> Diagnostics:
    """Of values [chain, draw, quantity]."""
    parts = []
    for halves in _in_halves(values):
        low, median, high = np.quantile(halves, [0.05, 0.5, 0.95], (0, 1))
        bulk, folded = _normal_scores(halves), _normal_scores(np.abs(halves - median))
        with np.errstate(all="ignore"):
            r_hat = np.maximum(gelman_rubin(bulk), gelman_rubin(folded))
        tail = np.fmin(effective_size(halves <= low), effective_size(halves <= high))
        parts.append([r_hat, effective_size(bulk), tail, effective_size(halves)])
    return Diagnostics(*np.where(np.ptp(values, (0, 1)) > 0, np.concatenate(parts, 1), np.nan))


def _in_halves(values: np.ndarray) -> list[np.ndarray]:
    """Views [half chain, draw, quantity] on a few quantities at a time, with draws contiguous for speed."""
    half = values.shape[1] // 2
    halves = np.ascontiguousarray(np.concatenate([values[:, :half], values[:, -half:]]).transpose(2, 0, 1))
    return [halves[at : at + _COLUMNS_AT_ONCE].transpose(1, 2, 0) for at in range(0, len(halves), _COLUMNS_AT_ONCE)]


def effective_size(values: np.ndarray) -> np.ndarray:
    """Of values [chain, draw, ...], by Geyer's initial monotone sequence. NumPyro's is NaN if one chain is constant."""
    chains, draws = values.shape[:2]
    series = np.moveaxis(values, (0, 1), (-2, -1))
    means, padded = series.mean(-1, keepdims=True), 2 * draws
    spectrum = np.fft.rfft(series - means, padded)
    covariances = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(-2), padded)[..., :draws] / draws
    with np.errstate(all="ignore"):
        within, between = covariances[..., :1], means.var(-2, ddof=min(1, chains - 1))
        correlations = 1 - (within * draws / (draws - 1) - covariances) / (within + between)
    correlations[..., 0] = 1
    pairs = correlations[..., :-1:2] + correlations[..., 1::2]
    time = 2 * np.minimum.accumulate(pairs.clip(min=0), -1).sum(-1) - 1
    return chains * draws / time.clip(min=1 / np.log10(chains * draws))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    flat = values.transpose(2, 0, 1).reshape(values.shape[2], -1)
    scores = np.empty(flat.shape)
    quantiles = ndtri((np.arange(flat.shape[1]) + 5 / 8) / (flat.shape[1] + 1 / 4))
    np.put_along_axis(scores, flat.argsort(1), quantiles[None], 1)
    return scores.reshape(-1, *values.shape[:2]).transpose(1, 2, 0)
