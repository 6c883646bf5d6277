"""The meanings of phrases in a reference game."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


def graded_semantics(
    uses: Bool[ArrayLike, "utterance feature"],
    true_of: Bool[ArrayLike, "utterance object feature"],
    fidelity: Float[ArrayLike, "feature"] | float,
) -> Float[Array, "utterance object"]:
    """The product over a phrase's words, each worth its feature's fidelity x if true and 1 − x if not.

    Args:
        uses: Whether each phrase has a word for each feature.
        true_of: Whether that word is true of each object.
        fidelity: Of each feature. 1 is Boolean semantics.

    Examples:
        >>> theta = rsa.graded_semantics(jnp.array([[True]]), jnp.array([[[True], [False]]]), jnp.array([0.9]))
    """
    fidelity = jnp.reshape(fidelity, (1, 1, -1))
    worth = jnp.where(true_of, fidelity, 1 - fidelity)
    return jnp.where(jnp.expand_dims(uses, 1), worth, 1.0).prod(-1)
