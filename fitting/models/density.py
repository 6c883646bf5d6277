"""A study's model, as functions of (position, data). It holds structure only, so equal models share compiled code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to

from fitting.models.graph import Node, gather, run
from fitting.models.priors import Prior
from fitting.models.responses import Response

RESPONSE_STEP = "response"


class Site(NamedTuple):
    """One NumPyro sample statement."""

    name: str
    shape: tuple[int, ...]
    prior: Prior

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


class Data(NamedTuple):
    constants: dict[str, Any]
    fills: dict[str, tuple[Any, Any]]  # a variable's fixed values, and each level's place among the free and the fixed
    tasks: tuple[TaskData, ...]


@dataclass(frozen=True)
class Model:
    """Called, it is the log posterior density of an unconstrained position."""

    variables: tuple[Variable, ...]
    tasks: tuple[TaskModel, ...]

    @property
    def dimension(self) -> int:
        return sum(variable.site.size for variable in self.variables)

    def __call__(self, position: Array, data: Data) -> Array:
        values, log_prior = self.constrain(position, data)
        distributions = self.distributions(values, data)
        return log_prior + sum(self.log_likelihoods(distributions, data))

    def constrain(self, position: Array, data: Data) -> tuple[dict[str, Array], Array]:
        """The variables' values, and the log prior density of the position."""
        samples, log_prior, start = {}, jnp.zeros(()), 0
        for site in (variable.site for variable in self.variables):
            prior = site.prior.distribution()
            transform = biject_to(prior.support)
            free = position[start : start + site.size].reshape(site.free_shape)
            samples[site.name] = value = transform(free)
            log_prior += prior.log_prob(value).sum() + transform.log_abs_det_jacobian(free, value).sum()
            start += site.size
        return self.filled(samples, data), log_prior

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

    def log_likelihoods(self, distributions: list[Array], data: Data) -> list[Array]:
        return [
            (arrays.statistics * jnp.where(arrays.statistics != 0, task.response.terms(each) - arrays.centre, 0)).sum()
            for task, arrays, each in zip(self.tasks, data.tasks, distributions, strict=True)
        ]


@dataclass(frozen=True)
class Monitored:
    """The values whose convergence is checked while sampling: all but individual effects, as one vector."""

    model: Model

    def __call__(self, position: Array, data: Data) -> Array:
        values = self.model.constrain(position, data)[0]
        return jnp.concatenate([values[each.name].ravel() for each in self.model.variables if not each.is_effect])


class Description(NamedTuple):
    log_density: Any
    distributions: Any
    terms: Any


@dataclass(frozen=True)
class Described:
    model: Model

    def __call__(self, position: Array, data: Data) -> Description:
        values, log_prior = self.model.constrain(position, data)
        distributions = self.model.distributions(values, data)
        terms = [task.response.terms(each) for task, each in zip(self.model.tasks, distributions, strict=True)]
        return Description(log_prior + sum(self.model.log_likelihoods(distributions, data)), distributions, terms)
