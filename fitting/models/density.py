"""A study's model, as functions of (position, data). It holds structure only, so equal models share compiled code."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to
from numpyro.distributions.transforms import AffineTransform, ComposeTransform, Transform

from fitting.models.graph import Node, gather, run
from fitting.models.priors import Prior
from fitting.models.responses import Response
from rsa_jax.goals import gauss_legendre

RESPONSE_STEP = "response"
PHI_NODES = 64
FINE_PHI_NODES = 512  # for predictions, which have no draws to check the quadrature on


class Site(NamedTuple):
    """One NumPyro sample statement."""

    name: str
    shape: tuple[int, ...]
    prior: Prior
    unit: float = 1.0  # the size of a value whose coordinate is near 1

    def transform(self, support: Any) -> Transform:
        """From the coordinates."""
        bounds = [bound for bound in self.prior.bounds if np.isfinite(bound)]
        if self.unit == 1 or len(bounds) == 2:
            return biject_to(support)
        return ComposeTransform([biject_to(support), AffineTransform(sum(bounds) * (1 - self.unit), self.unit)])

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """Of independent draws from the prior."""
        return self.shape[:-1] if self.prior.name == "Dirichlet" else self.shape

    @property
    def free_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] - 1) if self.prior.name == "Dirichlet" else self.shape

    @property
    def size(self) -> int:
        return math.prod(self.free_shape)


class Variable(NamedTuple):
    """A fitted array. If some of its levels are fixed or tied, its site holds only the others."""

    name: str
    site: Site
    shape: tuple[int, ...]
    factor_dims: int  # how many leading dims are factors
    is_effect: bool = False


class TaskModel(NamedTuple):
    plan: tuple[Node, ...]
    response: Response


class TaskData(NamedTuple):
    indices: dict[str, Any]
    cells: Any  # the rows of the agent's table that trials fall in, or None for all
    statistics: Any
    centre: Any  # subtracted from the terms, so that float32 sums keep their digits

    def log_likelihood(self, terms: Array) -> Array:
        return (self.statistics * jnp.where(self.statistics != 0, terms - self.centre, 0)).sum()


class Data(NamedTuple):
    constants: dict[str, Any]
    fills: dict[str, tuple[Any, Any]]  # a variable's fixed values, and each level's place among the free and the fixed
    tasks: tuple[TaskData, ...]

    @property
    def phi_nodes(self) -> int | None:
        return self.constants["quadrature"].shape[1] if "quadrature" in self.constants else None

    def with_phi_nodes(self, nodes: int) -> "Data":
        return self._replace(constants=self.constants | {"quadrature": np.stack(gauss_legendre(nodes))})

    def weighted(self, weights: Sequence[float]) -> "Data":
        """Each task's trials scaled. Even a weight of 0 leaves the shapes, and so the compiled code, as they are."""
        scaled = zip(self.tasks, weights, strict=True)
        return self._replace(tasks=tuple(task._replace(statistics=task.statistics * by) for task, by in scaled))


class Description(NamedTuple):
    log_density: Any
    log_prior: Any  # of the priors that a study chooses, which leaves out the standard effects
    distributions: Any
    terms: Any


@dataclass(frozen=True)
class Model:
    """Called, it is the log posterior density of an unconstrained position."""

    variables: tuple[Variable, ...]
    tasks: tuple[TaskModel, ...]

    @property
    def dimension(self) -> int:
        return sum(variable.site.size for variable in self.variables)

    def __call__(self, position: Array, data: Data) -> Array:
        return self.describe(position, data).log_density

    def describe(self, position: Array, data: Data) -> Description:
        values, log_priors, log_jacobian = self.constrain(position, data)
        distributions = self.distributions(values, data)
        terms = [task.response.terms(each) for task, each in zip(self.tasks, distributions, strict=True)]
        log_likelihood = sum(arrays.log_likelihood(each) for arrays, each in zip(data.tasks, terms, strict=True))
        chosen = sum(each for each, variable in zip(log_priors, self.variables, strict=True) if not variable.is_effect)
        return Description(sum(log_priors) + log_jacobian + log_likelihood, chosen, distributions, terms)

    def places(self) -> list[slice]:
        """Where each variable lies in a position."""
        ends = list(itertools.accumulate(variable.site.size for variable in self.variables))
        return list(map(slice, [0, *ends], ends))

    def constrain(self, position: Array, data: Data) -> tuple[dict[str, Array], list[Array], Array]:
        """The variables' values, their log prior densities, and the log Jacobian."""
        samples, log_priors, log_jacobian = {}, [], jnp.zeros(())
        for (_, site, *_), place in zip(self.variables, self.places(), strict=True):
            prior = site.prior.distribution()
            transform, free = site.transform(prior.support), position[place].reshape(site.free_shape)
            samples[site.name] = value = transform(free)
            log_priors.append(prior.log_prob(value).sum())
            log_jacobian += transform.log_abs_det_jacobian(free, value).sum()
        return self.filled(samples, data), log_priors, log_jacobian

    def monitored(self, position: Array, data: Data) -> Array:
        """All values but individual effects, as one vector."""
        values = self.constrain(position, data)[0]
        return jnp.concatenate([values[each.name].ravel() for each in self.variables if not each.is_effect])

    def filled(self, samples: Mapping[str, Any], data: Data) -> dict[str, Array]:
        values = {}
        for variable in self.variables:
            value = samples[variable.site.name]
            if variable.name in data.fills:
                fixed, places = data.fills[variable.name]
                value = gather(jnp.concatenate([value, fixed]), places)
            values[variable.name] = value.reshape(variable.shape)
        return values

    def sources(self, values: Mapping[str, Any], data: Data) -> dict[str, Any]:
        """Constants and variables as steps take them, with factors flattened into one axis."""
        flat = {
            each.name: values[each.name].reshape((-1,) * bool(each.factor_dims) + each.shape[each.factor_dims :])
            for each in self.variables
        }
        return data.constants | flat

    def distributions(self, values: Mapping[str, Any], data: Data) -> list[Array]:
        """Each task's response distribution [cell, its parameters]."""
        sources, distributions = self.sources(values, data), []
        for task, arrays in zip(self.tasks, data.tasks, strict=True):
            table = run(task.plan, sources, arrays.indices)[RESPONSE_STEP]
            table = table.reshape(-1, table.shape[-1])
            distributions.append(table if arrays.cells is None else gather(table, arrays.cells))
        return distributions


@dataclass(frozen=True)
class Method:
    """A method of a model that, unlike a bound method, equals the same method of an equal model."""

    model: Model
    name: str

    def __call__(self, position: Array, data: Data) -> Any:
        return getattr(self.model, self.name)(position, data)
