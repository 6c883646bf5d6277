"""The default classifier: for each input, three simple judges whose scores add up to the logits.

- a linear map of the embedding's *detail*
- a vote of the training stories, weighted by how alike their *gist* is
- the likeness of its *meaning* to each class's name
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from rsa_jax.principles.network import ENCODED, FLAG
from rsa_jax.principles.transformer import Weights

VOTE_FLOOR = 0.3  # a class that no neighbour votes for is unlikely, not impossible


def parts(x: Any, width: int) -> tuple[Array, Array, Array]:
    """Detail, gist and meaning. A text pooled over "layers" has each apart; any other embedding is all three."""
    return (x, x, x) if x.shape[1] == width else (x[:, : -2 * width], x[:, -2 * width : -width], x[:, -width:])


@jax.jit
def directions(x: Float[Array, "story size"], centre: Array, scale: Array, meaning: Array) -> tuple[Array, ...]:
    """The parts of standardised embeddings, each of length 1. `meaning` gives the width of the last two."""
    standard = parts((x - centre[None]) / scale[None], meaning.shape[-1])
    return tuple(part / jnp.maximum(jnp.linalg.norm(part, axis=1, keepdims=True), 1e-6) for part in standard)


@jax.jit
def votes(
    likeness: Float[Array, "story known"], sharpness: Float[Array, " vote"], ballots: Float[Array, "known class"]
) -> Float[Array, "vote story class"]:
    """The log of how much commoner each class is among a story's neighbours than among all stories."""
    weights = jax.nn.softmax(sharpness[:, None, None] * likeness[None])
    return jnp.log((jnp.matmul(weights, ballots, precision="highest") + VOTE_FLOOR) / (1 + VOTE_FLOOR))


class Judges(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        def load(part: str) -> nnx.Param:
            return nnx.Param(weights[f"{name}.{part}"])

        self.centre, self.scale = load("centre"), load("scale")
        self.linear, self.names = load("linear"), load("names")
        self.gists, self.ballots = load("gists"), load("ballots")
        self.sharpness, self.trust = load("sharpness"), load("trust")

    def __call__(self, x: Float[Array, "story size"]) -> Float[Array, "story class"]:
        """Scores, which are 0 for a story that lacks this input (a row of zeros)."""
        detail, gist, meaning = directions(x, self.centre[...], self.scale[...], self.names[...])
        with jax.default_matmul_precision("highest"):
            voted = votes(gist @ self.gists[...].T, self.sharpness[...], self.ballots[...])
            scores = detail @ self.linear[...] + meaning @ self.names[...].T + jnp.tensordot(self.trust[...], voted, 1)
        return jnp.where(x.any(axis=1, keepdims=True), scores, 0)


class Ensemble(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        used = [each for each in (*ENCODED, FLAG) if f"{name}.inputs.{each}.centre" in weights]
        self.inputs = nnx.Dict({each: Judges(weights, f"{name}.inputs.{each}") for each in used})
        self.prior = nnx.Param(weights[f"{name}.prior"])

    def __call__(self, inputs: Mapping[str, Array]) -> Float[Array, "story class"]:
        prior = jnp.tile(self.prior[...], (len(inputs["description"]), 1))
        return prior + sum(judges(inputs[each]) for each, judges in self.inputs.items())
