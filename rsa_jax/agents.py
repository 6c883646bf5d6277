"""Vanilla RSA. Every agent is a table of log probabilities: what it is given, then what it chooses."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from rsa_jax.logspace import log, normalise, weighted

type Listener = Float[Array, "utterance state"]
type Speaker = Float[Array, "state utterance"]
type CostConvention = Literal["outside_alpha", "inside_alpha"]


def literal_listener(semantics: ArrayLike, prior: ArrayLike = 1.0) -> Listener:
    """L0(s|u) ∝ θ(u,s) P(s).

    Args:
        semantics: θ[utterance, state], from 0 to 1.
        prior: Of the states. It need not sum to 1.

    Examples:
        >>> L0 = rsa.literal_listener(semantics)
    """
    return normalise(log(semantics) + jnp.atleast_2d(log(prior)))


def utterance_bias(
    listener: Listener, alpha: ArrayLike, cost: ArrayLike, cost_convention: CostConvention = "outside_alpha"
) -> Float[Array, "utterance"]:
    """−c(u), or −α c(u) with cost inside α. An utterance that the listener cannot interpret is never said."""
    scale = {"outside_alpha": 1.0, "inside_alpha": alpha}[cost_convention]
    return jnp.where((listener == -jnp.inf).all(-1), -jnp.inf, -jnp.multiply(scale, cost))


def speaker(
    listener: Listener, alpha: ArrayLike = 1.0, cost: ArrayLike = 0.0, cost_convention: CostConvention = "outside_alpha"
) -> Speaker:
    """S(u|s) ∝ exp(α log L(s|u) − c(u)).

    Args:
        listener: Whom the speaker has in mind.
        alpha: The speaker's optimality.
        cost: Of each utterance.
        cost_convention: Whether α scales the cost too.

    Examples:
        >>> S1 = rsa.speaker(L0, alpha=4.0)
    """
    return normalise(weighted(alpha, listener.T) + utterance_bias(listener, alpha, cost, cost_convention)[None])


def listener(speaker: Speaker, prior: ArrayLike = 1.0) -> Listener:
    """L(s|u) ∝ S(u|s) P(s). Given S1 at a known φ, this is L1 told the goal.

    Args:
        speaker: Whom the listener has in mind.
        prior: Of the states. It need not sum to 1.

    Examples:
        >>> L1 = rsa.listener(S1)
    """
    return normalise(speaker.T + jnp.atleast_2d(log(prior)))


def listener_at_depth(
    semantics: ArrayLike,
    depth: int,
    prior: ArrayLike = 1.0,
    alpha: ArrayLike = 1.0,
    cost: ArrayLike = 0.0,
    cost_convention: CostConvention = "outside_alpha",
) -> Listener:
    """L_depth. The speaker S_(depth+1) is `speaker` of it.

    Args:
        semantics: θ[utterance, state], from 0 to 1.
        depth: 0 for the literal listener.
        prior: Of the states. It need not sum to 1.
        alpha: The speaker's optimality.
        cost: Of each utterance.
        cost_convention: Whether α scales the cost too.

    Examples:
        >>> L3 = rsa.listener_at_depth(semantics, 3, alpha=4.0)
    """
    literal = literal_listener(semantics, prior)
    return deeper_listener(literal, depth, prior, alpha, cost, cost_convention)


def deeper_listener(
    below: Listener, levels: int, prior: ArrayLike, alpha: ArrayLike, cost: ArrayLike, cost_convention: CostConvention
) -> Listener:
    """The listener who is some `levels` above another."""

    def deeper(_: int, below: Listener) -> Listener:
        return listener(speaker(below, alpha, cost, cost_convention), prior)

    if not levels:
        return below
    above = jax.eval_shape(deeper, 0, below)  # a loop must keep its type, and α may be wider than `below`
    return lax.fori_loop(0, levels, deeper, below.astype(above.dtype))
