"""The meanings of phrases in a reference game."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


def graded_semantics(
    uses: Bool[ArrayLike, "utterance feature"],
    true_of: Bool[ArrayLike, "utterance object feature"],
    fidelity: Float[ArrayLike, "feature"],
) -> Float[Array, "utterance object"]:
    """The product over a phrase's words, each worth its feature's fidelity x if true and 1 − x if not.

    A fidelity of 1 is Boolean semantics.
    """
    fidelity = jnp.reshape(fidelity, (1, 1, -1))
    worth = jnp.where(true_of, fidelity, 1 - fidelity)
    return jnp.where(jnp.expand_dims(uses, 1), worth, 1.0).prod(-1)
