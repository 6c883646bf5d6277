"""The politeness model of Yoon, Tessler, Goodman and Frank (2016, 2020). Agents are log probabilities."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from rsa_jax.agents import CostConvention, Listener, Speaker, utterance_bias
from rsa_jax.goals import Goal, GoalPrior
from rsa_jax.integrate import log_mean_softmax
from rsa_jax.logspace import expectation, log, logsumexp, normalise, or_zero, weighted

UTILITIES = ("informational", "social", "presentational")


class Stakes(NamedTuple):
    """All that S1 weighs, whatever the goal.

    Attributes:
        informational: log L0(s|u).
        social: λ E_L0[V|u].
        bias: Minus the cost.
        alpha: The speaker's optimality.

    Examples:
        >>> kindness = rsa.stakes(L0, values, alpha=4.0).social
    """

    informational: Float[Array, "state utterance"]
    social: Float[Array, "utterance"]
    bias: Float[Array, "utterance"]
    alpha: ArrayLike


def social_utility(listener: Listener, values: ArrayLike, lambda_: ArrayLike) -> Float[Array, "utterance"]:
    """λ E_L(·|u)[V].

    Args:
        listener: Whose belief counts.
        values: How good each state is.
        lambda_: The scale of social utility.

    Examples:
        >>> social = rsa.social_utility(L1, values, 1.0)
    """
    return expectation(listener, values) * lambda_


def stakes(
    L0: Listener,
    values: ArrayLike,
    alpha: ArrayLike,
    lambda_: ArrayLike = 1.0,
    cost: ArrayLike = 0.0,
    cost_convention: CostConvention = "outside_alpha",
) -> Stakes:
    """All that S1 weighs, computed once for every goal.

    Args:
        L0: The literal listener.
        values: How good each state is.
        alpha: The speaker's optimality.
        lambda_: The scale of social utility.
        cost: Of each utterance.
        cost_convention: Whether α scales the cost too.

    Examples:
        >>> stakes = rsa.stakes(L0, values, alpha=4.0)
    """
    return Stakes(L0.T, social_utility(L0, values, lambda_), utterance_bias(L0, alpha, cost, cost_convention), alpha)


def _logits(stakes: Stakes, goal: Goal) -> Float[Array, "state utterance node"]:
    """α [φ log L0(s|u) + (1−φ) λ E_L0[V]] − c(u), for one goal or for each node of a prior."""
    informational, social = (stakes.alpha * jnp.reshape(weight, (1, 1, -1)) for weight in goal)
    rest = social * stakes.social[None, :, None] + stakes.bias[None, :, None]
    return weighted(informational, stakes.informational[..., None]) + rest


def polite_speaker(stakes: Stakes, goal: Goal) -> Speaker:
    """S1(u|s,φ).

    Args:
        stakes: From `stakes`.
        goal: One goal.

    Examples:
        >>> S1 = rsa.polite_speaker(stakes, rsa.phi_goal(0.5))
    """
    return normalise(_logits(stakes, goal)[..., 0])


def average_speaker(stakes: Stakes, goal_prior: GoalPrior) -> Speaker:
    """Σ_φ S1(u|s,φ) P(φ). Its `listener` is L1(s|u).

    Args:
        stakes: From `stakes`.
        goal_prior: The goals that the listener entertains.

    Examples:
        >>> average_S1 = rsa.average_speaker(stakes, rsa.phi_continuous())
    """
    return log_mean_softmax(*stakes, *map(jnp.asarray, (*goal_prior.goals, goal_prior.mass)))


def goal_odds(stakes: Stakes, goal_prior: GoalPrior) -> Float[Array, "utterance state node"]:
    """log S1(u|s,φ) P(φ). Normalised over nodes, it is L1 told the state."""
    return normalise(_logits(stakes, goal_prior.goals), 1).swapaxes(0, 1) + log(goal_prior.mass)[None, None]


def joint_listener(
    stakes: Stakes, goal_prior: GoalPrior, prior: ArrayLike = 1.0
) -> Float[Array, "utterance state node"]:
    """L1(s,φ|u) ∝ S1(u|s,φ) P(s) P(φ). Normalised over nodes, it is L1 told the state.

    Args:
        stakes: From `stakes`.
        goal_prior: The goals that the listener entertains.
        prior: Of the states. It need not sum to 1.

    Examples:
        >>> joint = rsa.joint_listener(stakes, rsa.phi_grid([0.1, 0.9]))
    """
    return normalise(goal_odds(stakes, goal_prior) + log(prior).reshape(1, -1, 1), (1, 2))


def presentational_utility(S1: Speaker, average_S1: Speaker, prior: ArrayLike = 1.0) -> Float[Array, "utterance"]:
    """log L1(φ|u) − log P(φ): the log density when φ is continuous and uniform.

    P(φ) is the same for every utterance, so S2 does not need it.

    Args:
        S1: At the φ that the speaker wants to project.
        average_S1: From `average_speaker`.
        prior: Of the states. It need not sum to 1.

    Examples:
        >>> presentational = rsa.presentational_utility(S1, average_S1)
    """
    log_prior = log(prior).reshape(-1, 1)
    return logsumexp(S1 + log_prior, 0) - or_zero(logsumexp(average_S1 + log_prior, 0))


def self_presenting_speaker(
    L1: Listener,
    omega: Mapping[str, ArrayLike],
    alpha: ArrayLike,
    social: ArrayLike = 0.0,
    presentational: ArrayLike = 0.0,
    cost: ArrayLike = 0.0,
    cost_convention: CostConvention = "outside_alpha",
) -> Speaker:
    """S2(u|s,φ,ω) ∝ exp(α [ω_inf log L1(s|u) + ω_soc λ E_L1[V] + ω_pres log L1(φ|u)] − c(u)).

    Args:
        L1: The pragmatic listener.
        omega: A weight for each utility in use: informational, social or presentational.
        alpha: The speaker's optimality.
        social: `social_utility` of L1.
        presentational: From `presentational_utility`.
        cost: Of each utterance.
        cost_convention: Whether α scales the cost too.

    Examples:
        >>> S2 = rsa.self_presenting_speaker(L1, {"informational": 0.4, "social": 0.6}, 4.0, social)
    """
    utilities = dict(zip(UTILITIES, (L1.T, jnp.atleast_2d(social), jnp.atleast_2d(presentational)), strict=True))
    logits = jnp.broadcast_to(utterance_bias(L1, alpha, cost, cost_convention), L1.T.shape)
    for name, weight in omega.items():
        logits += weighted(alpha * weight, utilities[name])
    return normalise(logits)
