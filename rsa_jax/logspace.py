"""Arithmetic on log probabilities in which zero is an ordinary value: no epsilon, and no NaN in any gradient."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

type Axes = int | tuple[int, ...]


def stored[T](arrays: T) -> T:
    """Computed once. On a CPU, XLA would otherwise repeat their arithmetic in each loop that reads them."""
    return lax.platform_dependent(arrays, cpu=lax.optimization_barrier, default=lambda arrays: arrays)


def log(probability: ArrayLike) -> Array:
    """log 0 is −∞, with a gradient of 0.

    Args:
        probability: Zero or more.

    Examples:
        >>> logs = rsa.log(semantics)
    """
    zero = jnp.equal(probability, 0)
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1.0, probability)))


def or_zero(log_probability: ArrayLike) -> Array:
    return jnp.where(jnp.equal(log_probability, -jnp.inf), 0.0, log_probability)


def peak(logits: Array, axis: Axes) -> Array:
    """The largest logit, to subtract before `exp`. It cancels, so it needs no gradient."""
    return lax.stop_gradient(logits).max(axis, keepdims=True, initial=jnp.finfo(logits.dtype).min)


def logsumexp(logits: Array, axis: Axes = -1) -> Array:
    """log Σ exp, with a finite gradient where every term is −∞.

    Args:
        logits: Any may be −∞.
        axis: Along which it works.

    Examples:
        >>> total = rsa.logsumexp(L0)
    """
    shift = peak(logits, axis)
    return shift.squeeze(axis) + log(jnp.exp(logits - shift).sum(axis))


def normalise(logits: Array, axis: Axes = -1) -> Array:
    """Log probabilities ∝ exp(logits). A row with no possible option stays all −∞.

    Args:
        logits: Any may be −∞.
        axis: Along which it works.

    Examples:
        >>> sharper = rsa.normalise(2 * L0)
    """
    shifted = logits - peak(logits, axis)
    total = jnp.exp(shifted).sum(axis, keepdims=True)
    return shifted - jnp.log(total + (total == 0))


def weighted(weight: ArrayLike, log_probability: ArrayLike) -> Array:
    """weight · log p, where 0 · log 0 is 0 and a positive weight makes log 0 impossible.

    Args:
        weight: Such as α or φ.
        log_probability: Any may be −∞.

    Examples:
        >>> utility = rsa.weighted(0.5, L0)
    """
    impossible = jnp.equal(log_probability, -jnp.inf) & jnp.greater(weight, 0)
    return jnp.where(impossible, -jnp.inf, weight * or_zero(log_probability))


def expectation(log_probability: Array, values: ArrayLike) -> Array:
    """The mean of `values` along the last axis. It is a sum, because accelerators round matrix products.

    Args:
        log_probability: Normalised along its last axis.
        values: One for each option.

    Examples:
        >>> hearts = rsa.expectation(L0, values)
    """
    return (jnp.exp(log_probability) * jnp.broadcast_to(values, log_probability.shape)).sum(-1)
