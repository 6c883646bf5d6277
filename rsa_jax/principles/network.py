"""The paper's networks. With a picture among the inputs it is image + text, and without, text only.

projection = 2 × (linear, activation, dropout, layer norm)
logits     = linear([projection([projection(embedding) for each input]), the flag's embedding])
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from rsa_jax.principles.transformer import Dense, Norm, Weights, gelu

FLAG = "upheld"  # the one input that is no embedding: one-hot over (violated, upheld), or zeros where unknown
ENCODED = ("image", "description", "quote")
WIDTH, FLAG_WIDTH, DROPOUT = 256, 16, 0.3


class Projection(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        self.linear = nnx.List([Dense(weights, f"{name}.linear.{at}") for at in range(2)])
        self.norm = nnx.List([Norm(weights, f"{name}.norm.{at}", 1e-5) for at in range(2)])

    def __call__(self, x: Float[Array, "story in"], rngs: nnx.Rngs | None) -> Float[Array, "story out"]:
        dropout = nnx.Dropout(DROPOUT, deterministic=rngs is None)
        for linear, norm in zip(self.linear, self.norm, strict=True):
            x = norm(dropout(gelu(linear(x)), rngs=rngs))
        return x


class PaperNetwork(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        used = [each for each in ENCODED if f"{name}.inputs.{each}.linear.0.weight" in weights]
        self.inputs = nnx.Dict({each: Projection(weights, f"{name}.inputs.{each}") for each in used})
        self.joint = Projection(weights, f"{name}.joint")
        self.flag = nnx.data(nnx.Param(weights[f"{name}.flag"]) if f"{name}.flag" in weights else None)
        self.output = Dense(weights, f"{name}.output")

    def __call__(self, inputs: Mapping[str, Array], rngs: nnx.Rngs | None = None) -> Float[Array, "story class"]:
        """Logits. Dropout is on when `rngs` is given."""
        projected = [self.inputs[each](inputs[each], rngs) for each in ENCODED if each in self.inputs]
        x = self.joint(jnp.concatenate(projected, axis=-1), rngs)
        if self.flag is not None:
            x = jnp.concatenate([x, inputs[FLAG] @ self.flag[...]], axis=-1)
        return self.output(x)


def new_network(sizes: Mapping[str, int], classes: int, random: np.random.Generator) -> PaperNetwork:
    """An untrained network for inputs of these sizes. NumPy draws it, which compiles nothing."""
    weights: dict[str, np.ndarray] = {}

    def linear(name: str, size: int, out: int) -> None:
        weights[f"{name}.weight"] = random.uniform(-1, 1, (out, size)) / np.sqrt(size)
        weights[f"{name}.bias"] = np.zeros(out)

    def projection(name: str, size: int) -> None:
        for at, entering in enumerate((size, WIDTH)):
            linear(f"{name}.linear.{at}", entering, WIDTH)
            weights[f"{name}.norm.{at}.weight"], weights[f"{name}.norm.{at}.bias"] = np.ones(WIDTH), np.zeros(WIDTH)

    encoded = [each for each in ENCODED if each in sizes]
    for each in encoded:
        projection(f"new.inputs.{each}", sizes[each])
    projection("new.joint", WIDTH * len(encoded))
    if FLAG in sizes:
        weights["new.flag"] = random.normal(size=(sizes[FLAG], FLAG_WIDTH))
    linear("new.output", WIDTH + FLAG_WIDTH * (FLAG in sizes), classes)
    return PaperNetwork({name: jax.device_put(value.astype(np.float32)) for name, value in weights.items()}, "new")
