"""A polite speaker's goal, and a listener's prior over goals."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from rsa_jax.logspace import log, normalise

MEANNESS_GRID = (0.1, 0.3, 0.5, 0.7, 0.9)


class Goal(NamedTuple):
    """S1's weights on informing and on pleasing."""

    informational: ArrayLike
    social: ArrayLike


class GoalPrior(NamedTuple):
    """The goals that a listener entertains, one a node, and their prior masses."""

    goals: Goal
    mass: ArrayLike


def phi_goal(phi: ArrayLike) -> Goal:
    return Goal(phi, 1 - phi)


def meanness_goal(honest: ArrayLike, nice: ArrayLike, mean: ArrayLike) -> Goal:
    return Goal(honest, jnp.subtract(nice, mean))


def phi_grid(phis: ArrayLike | Sequence[float], mass: ArrayLike | None = None) -> GoalPrior:
    """φ is one of `phis`, each as likely as the next unless `mass` is given."""
    nodes = jnp.asarray(phis, float)
    return GoalPrior(phi_goal(nodes), jnp.full(len(nodes), 1 / len(nodes)) if mass is None else mass)


def phi_continuous(nodes: int = 64) -> GoalPrior:
    """φ is uniform on [0, 1], and is integrated by Gauss-Legendre quadrature."""
    return phi_grid(*gauss_legendre(nodes))


def beta_tilted(uniform: GoalPrior, a: ArrayLike, b: ArrayLike) -> GoalPrior:
    """φ ~ Beta(a, b), on the nodes of `phi_continuous`."""
    log_density = (a - 1) * log(uniform.goals.informational) + (b - 1) * log(uniform.goals.social)
    return uniform._replace(mass=jnp.exp(normalise(log(uniform.mass) + log_density)))


def meanness_nodes(levels: Sequence[float] = MEANNESS_GRID) -> np.ndarray:
    """Every combination of levels, as [honest, nice, mean] × node."""
    return np.stack(np.meshgrid(levels, levels, levels, indexing="ij")).reshape(3, -1)


def meanness_grid(nodes: Array | np.ndarray | None = None) -> GoalPrior:
    """Uniform over `meanness_nodes`."""
    nodes = meanness_nodes() if nodes is None else nodes
    return GoalPrior(meanness_goal(*nodes), jnp.full(nodes.shape[1], 1 / nodes.shape[1]))


@cache
def gauss_legendre(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and masses on [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return (points + 1) / 2, weights / 2
