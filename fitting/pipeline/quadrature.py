"""Checking the listener's integral over φ, by doubling its nodes."""

from typing import Any

import numpy as np

from fitting.inference.target import Target
from fitting.inference.warmup import Mode
from fitting.models.density import Method

MAX_NODES = 1024
# In nats. The sd of the error over draws bounds how far any posterior mean moves, in posterior sds.
TOLERANCE = 0.05
_DRAWS = 128


def with_nodes(target: Target, nodes: int | None) -> Target:
    return target.with_data(target.data.with_phi_nodes(nodes)) if nodes else target


def finer(target: Target) -> Target:
    return with_nodes(target, 2 * (target.data.phi_nodes or 0))


def can_refine(target: Target) -> bool:
    return (target.data.phi_nodes or MAX_NODES) < MAX_NODES


def describe(target: Target, positions: np.ndarray) -> Any:
    """With the doubled nodes, so that one compiled program serves both the check and the results."""
    return finer(target).apply(Method(target.log_density, "describe"), positions)  # type: ignore[arg-type]


def error(target: Target, modes: list[Mode]) -> float:
    """The root mean square change in the log density of draws, when the nodes are doubled, beyond rounding."""
    if not target.data.phi_nodes:
        return 0.0
    errors = []
    for mode in modes:
        positions, coarse = mode.draws.position.reshape(-1, len(mode.metric.centre)), mode.draws.log_density.ravel()
        some = np.linspace(0, len(coarse) - 1, _DRAWS).astype(int)
        errors.append(np.sqrt(np.mean((describe(target, positions[some]).log_density - coarse[some]) ** 2)))
    return float(np.maximum(np.max(errors) - 2 * target.rounding, 0))
