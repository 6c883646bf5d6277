"""How a sampled array is shown to users, so that they see only what data can identify."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class View:
    """As it is. The methods work on the last axes, and `shown` takes NumPy or JAX arrays."""

    def shown(self, sampled: Any) -> Any:
        return sampled

    def sampled(self, shown: np.ndarray) -> np.ndarray:
        """An array that gives the same model. Raises ValueError."""
        return shown


class Centred(View):
    """Shifts of a simplex, less their mean, which renormalising cancels."""

    def shown(self, sampled: Any) -> Any:
        return sampled - sampled.mean(-1, keepdims=True)


class CentredSds(View):
    """The sds of independent shifts of a simplex, once those are centred."""

    def shown(self, sampled: Any) -> Any:
        weights, variances = sampled.shape[-1], sampled**2
        return ((1 - 2 / weights) * variances + variances.mean(-1, keepdims=True) / weights) ** 0.5

    def sampled(self, shown: np.ndarray) -> np.ndarray:
        """The nearest, if no shifts have such sds."""
        weights, variances = shown.shape[-1], shown**2
        mean = variances.mean(-1, keepdims=True)
        if weights <= 2:  # the two centred shifts are opposite, so their sds are the same
            return np.broadcast_to(np.sqrt(2 * mean), shown.shape)
        return np.sqrt(np.maximum(variances - mean / (weights - 1), 0) / (1 - 2 / weights))


class Correlations(View):
    """A Cholesky factor, as the correlation of each pair."""

    def shown(self, sampled: Any) -> Any:
        first, second = np.triu_indices(sampled.shape[-1], 1)
        return (sampled[..., first, :] * sampled[..., second, :]).sum(-1)

    def sampled(self, shown: np.ndarray) -> np.ndarray:
        size = int(np.sqrt(2 * shown.shape[-1])) + 1
        first, second = np.triu_indices(size, 1)
        matrix = np.tile(np.eye(size) * (1 + 1e-6), (*shown.shape[:-1], 1, 1))  # a margin for stored float32
        matrix[..., second, first] = matrix[..., first, second] = shown
        try:
            return np.linalg.cholesky(matrix / (1 + 1e-6))
        except np.linalg.LinAlgError:
            raise ValueError("no effects can have these correlations.") from None
