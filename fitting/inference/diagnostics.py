"""Rank-normalised split R-hat and ESS (Vehtari et al. 2021). The tests compare them with ArviZ's.

They are routines, so chains may be padded: only the first `length` draws of each count.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fitting.inference.arrays import namespace, normal_quantile, placed, running_minimum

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

    def of_longer_chains(self, times: float) -> Diagnostics:
        """A forecast."""
        return Diagnostics(1 + (self.r_hat - 1) / times, *(times * size for size in self[1:]))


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


def diagnose(values: Any, length: Any = None) -> Diagnostics:
    """Of values [chain, draw, quantity]."""
    numpy, room = namespace(values), values.shape[1] // 2
    length = values.shape[1] if length is None else length
    half, parts = length // 2, []
    for start in range(0, values.shape[2], _COLUMNS_AT_ONCE):
        some = values[..., start : start + _COLUMNS_AT_ONCE]
        halves = numpy.concatenate([some[:, :room], some[:, length - half + numpy.arange(room)]])
        parts.append(_of_halves(halves.transpose(2, 0, 1).copy(), half))
    return Diagnostics(*numpy.concatenate(parts, 1))


def _of_halves(halves: Any, length: Any) -> Any:
    """Of [quantity, half chain, draw]."""
    numpy, count = namespace(halves), halves.shape[1] * length
    filled = numpy.arange(halves.shape[2]) < length
    scores = normal_quantile(numpy.minimum(numpy.arange(halves[0].size) + 5 / 8, count) / (count + 1 / 4))

    def ranked(values: Any) -> tuple[Any, Any]:
        """The order of each quantity's values, and their normal scores."""
        order = numpy.argsort(numpy.where(filled, values, np.inf).reshape(len(values), -1), stable=False)
        return order, placed(scores, order).reshape(values.shape)

    order, bulk = ranked(halves)

    def quantile(share: float) -> Any:
        place = share * (count - 1)
        below = numpy.floor(place).astype(int)
        ends = numpy.take_along_axis(halves.reshape(len(order), -1), order[:, below + numpy.arange(2)], 1)
        return (ends[:, 0] + (place - below) * (ends[:, 1] - ends[:, 0]))[:, None, None]

    _, folded = ranked(abs(halves - quantile(0.5)))
    r_hat = numpy.maximum(_r_hat(bulk, length), _r_hat(folded, length))
    series = numpy.stack([bulk, halves <= quantile(0.05), halves <= quantile(0.95), halves])
    bulk_ess, low_ess, high_ess, mean_ess = effective_size(series, length)
    varies = (filled & (halves != halves[:, :1, :1])).any((1, 2))
    return numpy.where(varies, numpy.stack([r_hat, bulk_ess, numpy.fmin(low_ess, high_ess), mean_ess]), np.nan)


def _centred(series: Any, length: Any) -> tuple[Any, Any]:
    """Each chain's mean, and its deviations from that, with zeros for padding."""
    filled = namespace(series).arange(series.shape[-1]) < length
    means = (series * filled).sum(-1, keepdims=True) / length
    return means, (series - means) * filled


def _r_hat(series: Any, length: Any) -> Any:
    means, deviations = _centred(series, length)
    within = (deviations**2).sum(-1).mean(-1) / (length - 1)
    return ((length - 1) / length + means[..., 0].var(-1, ddof=1) / within) ** 0.5


def effective_size(series: Any, length: Any) -> Any:
    """Of [..., chain, draw], by Geyer's initial monotone sequence. NumPyro's is NaN if one chain is constant."""
    numpy, (chains, room) = namespace(series), series.shape[-2:]
    means, deviations = _centred(series, length)
    spectrum = numpy.fft.rfft(deviations, 2 * room)
    covariances = numpy.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(-2), 2 * room)[..., :room] / length
    within, between, lags = covariances[..., :1], means.var(-2, ddof=min(1, chains - 1)), numpy.arange(room)
    with np.errstate(all="ignore"):
        correlations = 1 - (within * length / (length - 1) - covariances) / (within + between)
    correlations = numpy.where(lags == 0, 1, correlations)
    pairs = numpy.where(lags[1::2] < length, correlations[..., :-1:2] + correlations[..., 1::2], 0)
    time = 2 * running_minimum(pairs.clip(min=0)).sum(-1) - 1
    return chains * length / time.clip(min=1 / numpy.log10(chains * length))
