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
    """S1's weights.

    Attributes:
        informational: On informing.
        social: On pleasing.

    Examples:
        >>> blunt = rsa.Goal(informational=1.0, social=0.0)
    """

    informational: ArrayLike
    social: ArrayLike


class GoalPrior(NamedTuple):
    """The goals that a listener entertains, one a node.

    Attributes:
        goals: Each weight has a value for each node.
        mass: Of each node. They sum to 1.

    Examples:
        >>> either = rsa.GoalPrior(rsa.phi_goal(jnp.array([0.1, 0.9])), jnp.array([0.5, 0.5]))
    """

    goals: Goal
    mass: ArrayLike


def phi_goal(phi: ArrayLike) -> Goal:
    """The goal that weighs informing by φ, and pleasing by 1 − φ.

    Args:
        phi: From 0 to 1.

    Examples:
        >>> goal = rsa.phi_goal(0.5)
    """
    return Goal(phi, 1 - phi)


def meanness_goal(honest: ArrayLike, nice: ArrayLike, mean: ArrayLike) -> Goal:
    """The goal of a speaker who may also want to hurt.

    Args:
        honest: The weight on informing.
        nice: On pleasing.
        mean: On displeasing.

    Examples:
        >>> goal = rsa.meanness_goal(honest=0.3, nice=0.1, mean=0.9)
    """
    return Goal(honest, jnp.subtract(nice, mean))


def phi_grid(phis: ArrayLike | Sequence[float], mass: ArrayLike | None = None) -> GoalPrior:
    """φ is one of a few values.

    Args:
        phis: Those values.
        mass: Of each. By default they are equally likely.

    Examples:
        >>> goal_prior = rsa.phi_grid([0.1, 0.5, 0.9])
    """
    nodes = jnp.asarray(phis, float)
    return GoalPrior(phi_goal(nodes), jnp.full(len(nodes), 1 / len(nodes)) if mass is None else mass)


def phi_continuous(nodes: int = 64) -> GoalPrior:
    """φ is uniform on [0, 1], and is integrated by Gauss-Legendre quadrature.

    Args:
        nodes: A steeper speaker needs more.

    Examples:
        >>> goal_prior = rsa.phi_continuous()
    """
    return phi_grid(*gauss_legendre(nodes))


def beta_tilted(uniform: GoalPrior, a: ArrayLike, b: ArrayLike) -> GoalPrior:
    """φ ~ Beta(a, b).

    Args:
        uniform: From `phi_continuous`.
        a: The first shape.
        b: The second.

    Examples:
        >>> goal_prior = rsa.beta_tilted(rsa.phi_continuous(), 2.0, 5.0)
    """
    log_density = (a - 1) * log(uniform.goals.informational) + (b - 1) * log(uniform.goals.social)
    return uniform._replace(mass=jnp.exp(normalise(log(uniform.mass) + log_density)))


def meanness_nodes(levels: Sequence[float] = MEANNESS_GRID) -> np.ndarray:
    """Every combination of three weights, as [honest, nice, mean] × node.

    Args:
        levels: That each weight may have.

    Examples:
        >>> nodes = rsa.meanness_nodes([0.1, 0.9])
    """
    return np.stack(np.meshgrid(levels, levels, levels, indexing="ij")).reshape(3, -1)


def meanness_grid(nodes: Array | np.ndarray | None = None) -> GoalPrior:
    """A uniform prior over goals of honesty, niceness and meanness.

    Args:
        nodes: By default, `meanness_nodes()`.

    Examples:
        >>> goal_prior = rsa.meanness_grid()
    """
    nodes = meanness_nodes() if nodes is None else nodes
    return GoalPrior(meanness_goal(*nodes), jnp.full(nodes.shape[1], 1 / nodes.shape[1]))


@cache
def gauss_legendre(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and masses on [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return (points + 1) / 2, weights / 2
