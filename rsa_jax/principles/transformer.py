"""The transformer layer that every encoder shares, built around pretrained weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

type Weights = Mapping[str, Any]  # arrays, by the dotted path of the attribute that holds them


@dataclass(frozen=True)
class Architecture:
    layers: int
    heads: int
    epsilon: float
    norm_first: bool = False  # ViT normalises what enters a block, BERT what leaves it
    first_position: int = 0


class Dense(nnx.Module):
    """A linear map whose weight stays as checkpoints store it, (out, in), so that loading transposes nothing."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.weight = nnx.Param(weights[f"{name}.weight"])
        self.bias = nnx.Param(weights[f"{name}.bias"])

    def __call__(self, x: Float[Array, "... in"]) -> Float[Array, "... out"]:
        weight = self.weight[...].reshape(self.weight.shape[0], -1)
        flat = jnp.einsum("ti,oi->to", x.reshape(-1, x.shape[-1]), weight, precision="highest") + self.bias[...]
        return flat.reshape(*x.shape[:-1], -1)


class Norm(nnx.Module):
    def __init__(self, weights: Weights, name: str, epsilon: float) -> None:
        self.weight = nnx.Param(weights[f"{name}.weight"])
        self.bias = nnx.Param(weights[f"{name}.bias"])
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + self.epsilon)
        return centred * scale * self.weight[...] + self.bias[...]


class Layer(nnx.Module):
    def __init__(self, weights: Weights, name: str, architecture: Architecture) -> None:
        self.query = Dense(weights, f"{name}.query")
        self.key = Dense(weights, f"{name}.key")
        self.value = Dense(weights, f"{name}.value")
        self.mix = Dense(weights, f"{name}.mix")
        self.attention_norm = Norm(weights, f"{name}.attention_norm", architecture.epsilon)
        self.expand = Dense(weights, f"{name}.expand")
        self.contract = Dense(weights, f"{name}.contract")
        self.feed_norm = Norm(weights, f"{name}.feed_norm", architecture.epsilon)
        self.heads, self.norm_first = architecture.heads, architecture.norm_first

    def __call__(
        self,
        x: Float[Array, "row token width"],
        bias: Float[Array, "#row #head token token"] | None,
        only: Int[Array, "row read"] | None = None,
    ) -> tuple[Float[Array, "row read width"], Float[Array, "row read inner"]]:
        """The layer's output, and the activations inside its feed-forward block.

        `bias` is added to the attention scores. `only` names the tokens to compute, where no others are read.
        """
        context = queries = self.attention_norm(x) if self.norm_first else x
        if only is not None:
            x, queries = (jnp.take_along_axis(each, only[..., None], axis=1) for each in (x, context))
            bias = None if bias is None else jnp.take_along_axis(bias, only[:, None, :, None], axis=2)
        x = x + self._attend(queries, context, bias)
        if self.norm_first:
            inner = gelu(self.expand(self.feed_norm(x)))
            return x + self.contract(inner), inner
        x = self.attention_norm(x)
        inner = gelu(self.expand(x))
        return self.feed_norm(x + self.contract(inner)), inner

    def _attend(self, queries: Array, context: Array, bias: Array | None) -> Array:
        def by_head(x: Array) -> Array:
            return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

        query, key, value = by_head(self.query(queries)), by_head(self.key(context)), by_head(self.value(context))
        scores = jnp.einsum("rhqd,rhkd->rhqk", query * query.shape[-1] ** -0.5, key, precision="highest")
        attention = jax.nn.softmax(scores if bias is None else scores + bias)
        attended = jnp.einsum("rhqk,rhkd->rhqd", attention, value, precision="highest")
        return self.mix(attended.swapaxes(1, 2).reshape(queries.shape))


def gelu(x: Array) -> Array:
    """Exact, as `jax.nn.gelu(approximate=False)` is, but by erf, which XLA computes with far fewer steps than erfc."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def weights_of(module: nnx.Module, name: str) -> dict[str, Any]:
    """The weights from which `module` can be built again under `name`."""
    return {".".join(map(str, (name, *path))): value[...] for path, value in nnx.to_flat_state(nnx.state(module))}
