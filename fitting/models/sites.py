"""The fitted arrays: their priors, and how each lies in the unconstrained coordinates."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to
from numpyro.distributions.transforms import AffineTransform, ComposeTransform, Transform

from fitting.models.priors import Prior
from fitting.models.views import View


class Site(NamedTuple):
    """One NumPyro sample statement."""

    name: str
    shape: tuple[int, ...]
    prior: Prior
    unit: float = 1.0  # the size of a value whose coordinate is near 1
    ordered: tuple[tuple[int, ...], ...] = ()  # sets of its independent draws, whose first elements increase

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """Of independent draws from the prior."""
        return {"Dirichlet": self.shape[:-1], "LKJCholesky": ()}.get(self.prior.name, self.shape)

    @property
    def free_shape(self) -> tuple[int, ...]:
        match self.prior.name:
            case "Dirichlet":
                return (*self.shape[:-1], self.shape[-1] - 1)
            case "LKJCholesky":
                return (math.comb(self.shape[-1], 2),)
        return self.shape

    @property
    def size(self) -> int:
        return math.prod(self.free_shape)

    def constrained(self, free: Array) -> tuple[Array, Array, Array]:
        """The value, its log prior density, and the log Jacobian."""
        prior = self.prior.distribution()
        transform = self._transform(prior.support)
        free, from_ordering = self._in_order(free)
        value = transform(free)
        with jax.ensure_compile_time_eval():  # or a normalising constant's log Γ is a library call in every gradient
            log_prior = prior.log_prob(value)
        return value, log_prior.sum(), transform.log_abs_det_jacobian(free, value).sum() + from_ordering

    def unconstrained(self, value: Array) -> Array:
        """The inverse of `constrained`."""
        free = self._transform(self.prior.distribution().support).inv(value)
        rows = free.reshape(math.prod(self.batch_shape), -1)
        for places in map(np.array, self.ordered):
            rows = rows.at[places[1:], 0].set(jnp.log(jnp.abs(jnp.diff(rows[places, 0]))))
        return rows.reshape(self.free_shape)

    def sorted(self, drawn: Array) -> Array:
        """From the prior without the order, to the prior with it."""
        rows = jnp.asarray(drawn).reshape(math.prod(self.batch_shape), -1)
        for places in map(np.array, self.ordered):
            rows = rows.at[places].set(rows[places][jnp.argsort(rows[places, 0])])
        return rows.reshape(self.shape)

    def _transform(self, support: Any) -> Transform:
        bounds = [bound for bound in self.prior.bounds if np.isfinite(bound)]
        if self.unit == 1 or len(bounds) == 2:
            return biject_to(support)
        return ComposeTransform([biject_to(support), AffineTransform(sum(bounds) * (1 - self.unit), self.unit)])

    def _in_order(self, free: Array) -> tuple[Array, Any]:
        """After the first of a set, each coordinate is the log of a step up. One order of the n! has all the mass."""
        if not self.ordered:
            return free, 0.0
        rows, log_jacobian = jnp.asarray(free).reshape(math.prod(self.batch_shape), -1), jnp.zeros(())
        low, high = self.prior.bounds
        up = -1 if np.isinf(low) and np.isfinite(high) else 1  # NumPyro counts down from a lone upper bound
        for places in map(np.array, self.ordered):
            first, log_steps = rows[places[0], 0], rows[places[1:], 0]
            rows = rows.at[places[1:], 0].set(first + up * jnp.cumsum(jnp.exp(log_steps)))
            log_jacobian += log_steps.sum() + math.lgamma(len(places) + 1)
        return rows.reshape(self.free_shape), log_jacobian


class Variable(NamedTuple):
    """A fitted array. If some of its levels are fixed or tied, its site holds only the others."""

    name: str
    site: Site
    shape: tuple[int, ...]  # as it is shown
    factor_dims: int  # how many leading dims are factors
    is_effect: bool = False
    view: View = View()

    def free(self, coordinates: Array) -> Array:
        """An effect's coordinates run along the people first, so that the sampler's arithmetic on them vectorises."""
        if self.is_effect:
            coordinates = coordinates.reshape(-1, self.shape[0]).T
        return coordinates.reshape(self.site.free_shape)

    def coordinates(self, free: Array) -> Array:
        """The inverse of `free`."""
        return (free.reshape(self.shape[0], -1).T if self.is_effect else free).ravel()
