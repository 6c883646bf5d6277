"""The sum over goals, where a fit spends most of its time."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rsa_jax.logspace import log, peak


def log_mean_softmax(
    logits: Float[Array, "state utterance node"], mass: Float[Array, "node"]
) -> Float[Array, "state utterance"]:
    """log Σ_node mass · softmax over utterances, with one `exp` an element where log space needs two.

    Each utterance is scaled by its own best node, so that one that is never likely keeps its digits.
    """
    mass = mass[None, None]
    logits = jnp.where(mass > 0, logits, -jnp.inf)
    logits = logits - peak(logits, 1)
    scale = peak(logits, 2)
    scaled = jnp.exp(logits - scale)
    total = (scaled * jnp.exp(scale)).sum(1, keepdims=True)
    return scale[..., 0] + log((scaled * (mass / jnp.where(total > 0, total, 1.0))).sum(2))
