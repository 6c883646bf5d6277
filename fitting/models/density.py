"""A study's model, as functions of (position, data). It holds structure only, so equal models share compiled code."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rsa_jax
from fitting.models.classes import ShareData, Shares
from fitting.models.graph import Node, gather, run
from fitting.models.responses import Response
from fitting.models.sites import Variable
from rsa_jax.goals import gauss_legendre

RESPONSE_STEP = "response"
PHI_NODES = 64
FINE_PHI_NODES = 512  # for predictions, which have no draws to check the quadrature on


class TaskModel(NamedTuple):
    plan: tuple[Node, ...]
    response: Response


class TaskData(NamedTuple):
    """With latent classes, a task's cells, distributions and terms have a first axis of classes."""

    indices: dict[str, Any]
    cells: Any  # the rows of the agent's table that trials fall in, or None for all
    statistics: Any
    centre: Any  # subtracted from the terms, so that float32 sums keep their digits
    units: Any = None  # with latent classes, whose each cell is
    wanted: Any = None  # see `Response.wanted`

    def log_likelihood(self, terms: Array) -> Array:
        return self._products(terms).sum()

    def log_likelihood_by_class(self, terms: Array, units: int) -> Array:
        """[unit, class]."""
        by_cell = jax.vmap(self._products)(terms).sum(-1).T
        return jax.ops.segment_sum(by_cell, self.units, units, indices_are_sorted=True, mode="promise_in_bounds")

    def _products(self, terms: Array) -> Array:
        return self.statistics * jnp.where(self.statistics != 0, terms - self.centre, 0)


class Data(NamedTuple):
    constants: dict[str, Any]
    fills: dict[str, tuple[Any, Any]]  # a variable's fixed values, and each level's place among the free and the fixed
    tasks: tuple[TaskData, ...]
    shares: ShareData | None = None
    float32_nodes: tuple[()] | None = None  # () for yes: compiled code can depend on structure, and not on values

    @property
    def phi_nodes(self) -> int | None:
        return self.constants["quadrature"].shape[1] if "quadrature" in self.constants else None

    def with_phi_nodes(self, nodes: int, *, in_float32: bool = False) -> Data:
        constants = self.constants | {"quadrature": np.stack(gauss_legendre(nodes))}
        return self._replace(constants=constants, float32_nodes=() if in_float32 else None)

    def weighted(self, weights: Sequence[float]) -> Data:
        """Each task's trials scaled. Even a weight of 0 leaves the shapes, and so the compiled code, as they are."""
        scaled = zip(self.tasks, weights, strict=True)
        return self._replace(tasks=tuple(task._replace(statistics=task.statistics * by) for task, by in scaled))


class Description(NamedTuple):
    log_density: Any
    log_prior: Any  # of the priors that a study chooses, which leaves out the standard effects
    distributions: Any
    terms: Any
    log_likelihood: Any
    log_shares: Any  # with latent classes [unit, class]
    class_log_odds: Any  # the same, given the unit's trials; not normalised


@dataclass(frozen=True)
class Model:
    """Called, it is the log posterior density of an unconstrained position."""

    variables: tuple[Variable, ...]
    tasks: tuple[TaskModel, ...]
    shares: Shares | None = None

    @property
    def dimension(self) -> int:
        return sum(variable.site.size for variable in self.variables)

    def __call__(self, position: Array, data: Data) -> Array:
        return self.describe(position, data).log_density

    def describe(self, position: Array, data: Data) -> Description:
        values, log_priors, log_jacobian = self.constrain(position, data)
        distributions = self.distributions(values, data)
        terms = self.terms(distributions, data)
        log_likelihood, log_shares, class_log_odds = self.log_likelihood(values, terms, data)
        chosen = sum(each for each, variable in zip(log_priors, self.variables, strict=True) if not variable.is_effect)
        log_density = sum(log_priors) + log_jacobian + log_likelihood
        return Description(log_density, chosen, distributions, terms, log_likelihood, log_shares, class_log_odds)

    def terms(self, distributions: Sequence[Array], data: Data) -> list[Array]:
        tasks = zip(self.tasks, distributions, data.tasks, strict=True)
        return [task.response.terms(each, arrays.wanted) for task, each, arrays in tasks]

    def log_likelihood(self, values: Mapping[str, Any], terms: Sequence[Array], data: Data) -> tuple[Any, Any, Any]:
        """And, with latent classes, each unit's log shares and log odds."""
        tasks = list(zip(data.tasks, terms, strict=True))
        independent = sum(arrays.log_likelihood(each) for arrays, each in tasks if arrays.units is None)
        if (log_shares := self.log_shares(values, data)) is None:
            return independent, None, None
        log_odds = log_shares + sum(
            arrays.log_likelihood_by_class(each, len(log_shares)) for arrays, each in tasks if arrays.units is not None
        )
        return independent + rsa_jax.logsumexp(log_odds).sum(), log_shares, log_odds

    def log_shares(self, values: Mapping[str, Any], data: Data) -> Array | None:
        return self.shares.logs(self.sources(values, data), data.shares) if self.shares and data.shares else None

    def places(self) -> list[slice]:
        """Where each variable lies in a position."""
        ends = list(itertools.accumulate(variable.site.size for variable in self.variables))
        return list(map(slice, [0, *ends], ends, strict=False))

    def constrain(self, position: Array, data: Data) -> tuple[dict[str, Array], list[Array], Array]:
        """The variables' values, their log prior densities, and the log Jacobian."""
        samples, log_priors, log_jacobian = {}, [], jnp.zeros(())
        for variable, place in zip(self.variables, self.places(), strict=True):
            samples[variable.site.name], log_prior, own = variable.site.constrained(variable.free(position[place]))
            log_priors.append(log_prior)
            log_jacobian += own
        return self.filled(samples, data), log_priors, log_jacobian

    def monitored(self, position: Array, data: Data) -> Array:
        """All values but individual effects, as they are shown, in one vector."""
        values = self.constrain(position, data)[0]
        shown = [each.view.shown(values[each.name]) for each in self.variables if not each.is_effect]
        return jnp.concatenate([each.ravel() for each in shown])

    def filled(self, samples: Mapping[str, Any], data: Data) -> dict[str, Array]:
        values = {}
        for variable in self.variables:
            value = samples[variable.site.name]
            if variable.name in data.fills:
                fixed, places = data.fills[variable.name]
                value = gather(jnp.concatenate([value, fixed]), places).reshape(variable.shape)
            values[variable.name] = value
        return values

    def sources(self, values: Mapping[str, Any], data: Data) -> dict[str, Any]:
        """Constants and variables as steps take them, with factors flattened into one axis."""
        flat = {
            each.name: values[each.name].reshape(-1, *each.shape[each.factor_dims :])
            for each in self.variables
            if each.factor_dims
        }
        sources = {**data.constants, **values, **flat}
        if data.float32_nodes is not None:
            sources["quadrature"] = sources["quadrature"].astype(jnp.float32)
        return sources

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
