"""Rank-normalised split R-hat and ESS (Vehtari et al. 2021).

The engine must run where ArviZ is not installed; the tests compare these with ArviZ's.
"""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import gelman_rubin
from scipy.special import ndtri

_COLUMNS_AT_ONCE = 128


class Diagnostics(NamedTuple):
    """One value a quantity; NaN for a constant."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray


def diagnose(values: np.ndarray) -> Diagnostics:
    """Of values [chain, draw, quantity]."""
    parts = []
    for halves in _in_halves(values):
        bulk = _normal_scores(halves)
        folded = _normal_scores(np.abs(halves - np.median(halves, (0, 1))))
        parts.append([np.maximum(gelman_rubin(bulk), gelman_rubin(folded)), effective_size(bulk)])
    return Diagnostics(*np.where(np.ptp(values, (0, 1)) > 0, np.concatenate(parts, 1), np.nan))


def mean_and_tail_ess(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parts = []
    for halves in _in_halves(values):
        tails = [effective_size(halves <= bound) for bound in np.quantile(halves, [0.05, 0.95], (0, 1))]
        parts.append([effective_size(halves), np.minimum(*tails)])
    mean, tail = np.concatenate(parts, 1)
    return mean, tail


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
