"""What the compiled stages share. A stage is pure, of fixed shape, and keyed by the log density alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import xla_metadata_call

from fitting.inference.gaussian import Gaussian

type LogDensity = Callable[[Array, Any], Array]
type ValueAndGradient = Callable[[Array], tuple[Array, Array]]


@cache
def value_and_gradient(log_density: LogDensity) -> Callable[[Array, Any], tuple[Array, Array]]:
    """Jitted, so that the stages share one trace of it.

    Without the barriers, XLA recomputes a stage's arithmetic inside the model's, which nearly doubles the time.
    """

    def evaluate(position: Array, data: Any) -> tuple[Array, Array]:
        return lax.optimization_barrier(jax.value_and_grad(log_density)(lax.optimization_barrier(position), data))

    return jax.jit(evaluate)


def whitened(density: ValueAndGradient, gaussian: Gaussian) -> ValueAndGradient:
    """The same density, in the coordinates where `gaussian` is standard."""
    dimension, rank = gaussian.basis.shape

    def through_low_rank(point: Array) -> tuple[Array, Array]:
        value, gradient = density(gaussian.unwhiten(point))
        return value, gaussian.whiten_gradient(gradient)

    if rank < dimension:
        return through_low_rank

    factor = gaussian.whiten_gradient(jnp.eye(dimension))
    transposed = lax.optimization_barrier(factor.T)  # so that both sums run along rows

    def through_dense(point: Array) -> tuple[Array, Array]:
        value, gradient = density(lax.optimization_barrier(gaussian.mean + (factor * point[None]).sum(1)))
        return value, (transposed * lax.optimization_barrier(gradient)[None]).sum(1)

    return through_dense


def as_one_kernel[**P, T](loop: Callable[P, T]) -> Callable[P, T]:
    """For a core. As a hundred kernels, a small model's gradient takes half as long again.

    XLA declines if `loop` has a matrix product or a library call, so compute those beforehand.
    """
    if jax.__version_info__ < (0, 12, 2):  # these would fail instead
        return loop
    return xla_metadata_call(loop, xla_cpu_small_call="true", inlineable="false")


class Stage(Protocol):
    """What a core runs: `rows_a_launch` rows of input, which have `shared` in common."""

    rows_a_launch: int

    def __call__(self, shared: Any, rows: Any, /) -> Any: ...

    def __hash__(self) -> int: ...


class Walk(Stage, Protocol):
    """A stage whose rows take unequal numbers of gradients. It can also go in lockstep, a row to a lane."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """In which a result can be asked for, smallest first."""

    def begin(self, shared: Any, row: Any, /) -> Any:
        """A lane's state. One that is all zeros must count as finished."""

    def advance(self, shared: Any, state: Any, /) -> tuple[Any, Array]:
        """The state after a fixed number of gradients, and whether it has finished."""

    def end(self, state: Any, /, size: int) -> Any: ...


@dataclass(frozen=True)
class Apply:
    """A function of (position, data), on many positions."""

    function: Callable[[Array, Any], Any]
    rows_a_launch = 128  # these repay a launch, and still fill every core

    def __call__(self, data: Any, positions: Array) -> Any:
        return lax.map(lambda position: self.function(position, data), positions)
