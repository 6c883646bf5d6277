"""The sum over goals, where a fit spends most of its time."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from rsa_jax.logspace import log, stored


def log_mean_softmax(
    informational: Float[Array, "state utterance"],
    social: Float[Array, "utterance"],
    bias: Float[Array, "utterance"],
    alpha: ArrayLike,
    informing: Float[Array, "node"],
    pleasing: Float[Array, "node"],
    mass: Float[Array, "node"],
) -> Float[Array, "state utterance"]:
    """log Σ_node mass · softmax_utterance(α [informing · informational + pleasing · social] + bias).

    It takes one `exp` an element where log space needs two. Each utterance is scaled by its own
    best node, so that one that is never likely keeps its digits. The sum has the precision of the nodes.
    """
    wide, narrow = jnp.result_type(informational, informing, float), jnp.result_type(informing, pleasing, float)
    # A huge finite stand-in for −∞ gives 0 · log 0 = 0 with no test on each element, and `exp` of it is exactly 0.
    huge = min(jnp.finfo(narrow).max, jnp.finfo(informational.dtype).max) ** 0.7
    informational, bias = (jnp.maximum(each, -huge) for each in (informational, bias))
    # With the three of one shape, a CPU sums their gradients over the nodes in one pass.
    terms = jnp.broadcast_arrays(alpha * informational, alpha * social[None], bias[None])
    informational, social, bias = (each[..., None] for each in stored([each.astype(narrow) for each in terms]))
    logits = stored(informational * informing[None, None] + social * pleasing[None, None] + bias)

    top = lax.stop_gradient(logits).max(1, keepdims=True)
    counts = (top > -(huge**0.5)) & (mass[None, None] > 0)
    logits = logits - stored(jnp.where(counts, top, huge))
    scale = lax.stop_gradient(logits).max(2, keepdims=True)
    scaled = jnp.exp(logits - scale)
    total = (scaled * jnp.exp(scale)).sum(1, keepdims=True)
    mean = (scaled * (mass.astype(narrow)[None, None] / (total + (total == 0)))).sum(2)
    scale = scale[..., 0].astype(wide)
    return jnp.where(scale > -(huge**0.5), scale + log(mean.astype(wide)), -jnp.inf)
