"""Participant and item effects, and numeric predictors: shifts of a parameter on its unconstrained scale."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

import rsa_jax
from fitting.models.family import Range

MAX_LOG_SHIFT = 60  # no data could tell a larger one apart, and float32 would overflow


@dataclass(frozen=True)
class Shift:
    """Adds each `size_N` · `by_N`: an sd times a standard effect, or a slope times a predictor."""

    range: Range

    def __call__(self, population: Array, **terms: Array) -> Array:
        shift = sum(terms[f"size_{at}"] * terms[f"by_{at}"] for at in range(len(terms) // 2))
        match self.range:
            case "positive":
                return population * jnp.exp(jnp.clip(shift, -MAX_LOG_SHIFT, MAX_LOG_SHIFT))
            case "unit":
                return jax.nn.sigmoid(rsa_jax.log(population) - rsa_jax.log(1 - population) + shift)
            case "simplex":
                return jnp.exp(rsa_jax.normalise(rsa_jax.log(population) + shift))
        return population + shift
