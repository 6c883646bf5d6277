"""The few operations that NumPy and JAX spell differently, so that a routine is written once for both.

A routine is a function of arrays. A core runs it in NumPy, which needs no compiling. An accelerator runs it for many
fits at once, under `vmap`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from scipy import special


@jax.tree_util.register_static
@dataclass(frozen=True)
class Static[T]:
    """An argument of a routine that is part of its compiled code."""

    value: T


def namespace(array: Any) -> Any:
    return array.__array_namespace__()


def select[Tree](condition: Any, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda one, other: namespace(condition).where(condition, one, other), if_true, if_false)


def repeat_while[State](
    numpy: Any, condition: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    if numpy is not np:
        return lax.while_loop(condition, step, state)
    while condition(state):
        state = step(state)
    return state


def normal_draws(key: Any, shape: tuple[int, ...]) -> Any:
    if namespace(key) is np:
        return np.random.default_rng(key).standard_normal(shape)
    return jax.random.normal(jax.random.wrap_key_data(key, impl="threefry2x32"), shape)


def normal_quantile(shares: Any) -> Any:
    return special.ndtri(shares) if namespace(shares) is np else np.sqrt(2) * lax.erf_inv(2 * shares - 1)


def running_minimum(values: Any) -> Any:
    """Along the last axis."""
    return np.minimum.accumulate(values, -1) if namespace(values) is np else lax.cummin(values, values.ndim - 1)


def placed(values: Any, places: Any) -> Any:
    """Each row of `places` is a permutation, which says where each of `values` goes."""
    numpy = namespace(places)
    rows, result = numpy.arange(len(places))[:, None], numpy.zeros(places.shape, values.dtype)
    if numpy is not np:
        return result.at[rows, places].set(values, unique_indices=True, mode="promise_in_bounds")
    result[rows, places] = values
    return result
