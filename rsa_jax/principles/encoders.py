"""Pretrained encoders of text (BERT, DistilBERT, RoBERTa, MPNet) and of pictures (ViT).

Python walks the layers and each runs the same small compiled program, so depth costs no compile time.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from rsa_jax.principles.transformer import Architecture, Dense, Layer, Norm, Weights

type Pooling = Literal["cls", "mean", "layers"]

HIDDEN = -1e30  # an attention bias that leaves exactly no weight
FARTHEST_BUCKETED = 128


class PackedText(NamedTuple):
    """Rows that each hold several texts end to end, so that one shape fits every length with little padding."""

    tokens: Int[Array, "row token"]
    positions: Int[Array, "row token"]  # within the token's own text
    slots: Int[Array, "row token"]  # which of the row's texts the token belongs to; -1 for padding
    starts: Int[Array, "row slot"]


class Encoder(nnx.Module):
    size: int  # of an embedding

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self.layers = nnx.List([Layer(weights, f"layer.{at}", architecture) for at in range(architecture.layers)])
        self.size = self.width = len(weights["layer.0.mix.bias"])

    def __call__(self, batch: Any, top: Sequence[Layer] = ()) -> Float[Array, "row slot size"]:
        """One embedding for each text or picture. Fine-tuned `top` layers stand in for that many of the last."""
        return self._encode(batch, [*list(self.layers)[: len(self.layers) - len(top)], *top])

    def _encode(self, batch: Any, layers: Sequence[Layer]) -> Array:
        raise NotImplementedError


@jax.jit
def _run(layer: Layer, x: Array, bias: Array | None, only: Array | None = None) -> Array:
    return layer(x, bias, only)[0]


def _cls(layers: Sequence[Layer], x: Array, bias: Array | None, starts: Array) -> Array:
    for layer in layers[:-1]:
        x = _run(layer, x, bias)
    return _run(layers[-1], x, bias, starts)


@jax.jit
def _run_and_average(layer: Layer, x: Array, bias: Array, batch: PackedText) -> tuple[Array, Array, Array]:
    """The output, its mean over each text's tokens, and the same mean of the feed-forward activations."""
    x, inner = layer(x, bias)
    member = jax.nn.one_hot(batch.slots, batch.starts.shape[1], dtype=x.dtype, axis=1)
    share = member / jnp.maximum(member.sum(-1, keepdims=True), 1)
    return x, jnp.matmul(share, x, precision="highest"), jnp.matmul(share, inner, precision="highest")


@jax.jit
def _join(inner: list[Array], outputs: list[Array]) -> Array:
    return jnp.concatenate([*inner, jnp.stack(outputs).mean(0), outputs[-1]], axis=-1)


class TextEmbedding(nnx.Module):
    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self.words = nnx.Param(weights["words.weight"])
        self.positions = nnx.Param(weights["positions.weight"])
        self.types = nnx.data(nnx.Param(weights["types.weight"]) if "types.weight" in weights else None)
        self.distances = nnx.data(nnx.Param(weights["distances.weight"]) if "distances.weight" in weights else None)
        self.norm = Norm(weights, "norm", architecture.epsilon)
        self.first_position = architecture.first_position

    @jax.jit
    def __call__(self, batch: PackedText) -> tuple[Array, Array]:
        """The first layer's input, and the attention bias that keeps a row's texts apart."""
        x = self.words[...][batch.tokens] + self.positions[...][batch.positions + self.first_position]
        if self.types is not None:
            x = x + self.types[...][:1, None]
        bias = jnp.where(batch.slots[:, None, :, None] == batch.slots[:, None, None, :], 0, HIDDEN).astype(x.dtype)
        if self.distances is not None:  # distances within a text are the same wherever it lies in the row
            bias = bias + self.distances[...].T[:, _distance_buckets(x.shape[1], self.distances.shape[0])][None]
        return self.norm(x), bias


def _distance_buckets(length: int, buckets: int) -> np.ndarray:
    """MPNet's relative positions: half the buckets for each direction, exact when near and logarithmic when far."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    distance, half, exact = np.abs(ahead), buckets // 2, buckets // 4
    far = exact + np.log2(np.maximum(distance, 1) / exact) / np.log2(FARTHEST_BUCKETED / exact) * (half - exact)
    return half * (ahead > 0) + np.where(distance < exact, distance, np.minimum(far.astype(int), half - 1))


class TextEncoder(Encoder):
    """Pooling "cls" and "mean" read the last layer. "layers" joins three means over tokens, in this order:

    the feed-forward activations of up to four middle layers, the output averaged over all layers, and the last's.
    """

    def __init__(self, weights: Weights, architecture: Architecture, pooling: Pooling) -> None:
        super().__init__(weights, architecture)
        self.embedding = TextEmbedding(weights, architecture)
        self.pooling = pooling
        self.middle = tuple(sorted({max(architecture.layers * sixth // 6 - 1, 0) for sixth in (2, 3, 4, 5)}))
        if pooling == "layers":
            self.size = len(self.middle) * len(weights["layer.0.expand.bias"]) + 2 * self.width

    def _encode(self, batch: PackedText, layers: Sequence[Layer]) -> Array:
        x, bias = self.embedding(batch)
        if self.pooling == "cls":
            return _cls(layers, x, bias, batch.starts)
        outputs, inner = [], []
        for layer in layers:
            x, output, activations = _run_and_average(layer, x, bias, batch)
            outputs.append(output)
            inner.append(activations)
        return outputs[-1] if self.pooling == "mean" else _join([inner[at] for at in self.middle], outputs)


class PatchEmbedding(nnx.Module):
    def __init__(self, weights: Weights) -> None:
        self.patches = Dense(weights, "patches")
        self.cls = nnx.Param(weights["cls"])
        self.positions = nnx.Param(weights["positions"])

    @jax.jit
    def __call__(self, pixels: Float[Array, "row down across 3"]) -> Float[Array, "row token width"]:
        rows, side = len(pixels), self.patches.weight.shape[-1]
        grid = pixels.reshape(rows, pixels.shape[1] // side, side, -1, side, 3)
        x = self.patches(grid.transpose(0, 1, 3, 5, 2, 4).reshape(rows, -1, 3 * side * side))
        return jnp.concatenate([jnp.tile(self.cls[...], (rows, 1, 1)), x], axis=1) + self.positions[...]


class PictureEncoder(Encoder):
    """ViT's CLS token, from pixels that are already resized and normalised."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        super().__init__(weights, architecture)
        self.embedding = PatchEmbedding(weights)
        self.norm = Norm(weights, "norm", architecture.epsilon)

    def _encode(self, batch: Float[Array, "row down across 3"], layers: Sequence[Layer]) -> Array:
        return _normalise(self.norm, _cls(layers, self.embedding(batch), None, jnp.zeros((len(batch), 1), jnp.int32)))


_normalise = jax.jit(Norm.__call__)
