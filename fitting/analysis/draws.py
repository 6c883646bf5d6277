"""Parameter values from a posterior, from the prior or as given, and the model's predictions at them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from fitting.errors import InputError, suggestion
from fitting.inference.programs import RUN_BRIEFLY, numerics
from fitting.models.density import FINE_PHI_NODES, Data, Model
from fitting.models.sites import Site
from fitting.results.frames import netcdf_name
from fitting.results.migration import stores_as_shown
from fitting.spec import parameter_name
from fitting.study import Study
from fitting.study.encode import drawn_classes
from fitting.study.layout import Layout
from fitting.study.values import in_range, written
from fitting.tables import find_label

type Values = dict[str, np.ndarray]  # by variable, with draws along the first axis


def stored_values(group: xr.DataTree, layout: Layout, draws: np.ndarray, without: Collection[str] = ()) -> Values:
    """Those of the layout's variables that the group has, at positions among its pooled draws."""
    values = {}
    for variable in layout.variables:
        if netcdf_name(variable.name) in group.data_vars and variable.name not in without:
            shown = stored_array(group, variable.name, layout.dims[variable.name], layout, draws)
            values[variable.name] = variable.view.sampled(shown) if stores_as_shown(group.root.attrs) else shown
    return values


def stored_array(group: xr.DataTree, name: str, dims: Sequence[str], layout: Layout, draws: np.ndarray) -> np.ndarray:
    """[draw, *dims], for the layout's levels."""
    stored, places = group.data_vars[netcdf_name(name)], {}
    for dim in dims:
        if netcdf_name(dim) in stored.dims:
            places[netcdf_name(dim)] = (
                stored.get_index(netcdf_name(dim)).astype(str).get_indexer(list(map(str, layout.labels(dim))))
            )
    if not len(dims) == len(places) == stored.ndim - 2 or any((each < 0).any() for each in places.values()):
        raise InputError(f"{name} has other levels in the fit than in the study.")
    array = stored.isel(places).transpose("chain", "draw", *places).to_numpy()
    return array.reshape(-1, *array.shape[2:])[draws]


def evenly(group: xr.DataTree, count: int) -> np.ndarray:
    total = group.sizes["chain"] * group.sizes["draw"]
    return np.linspace(0, total - 1, min(count, total)).astype(int)


def given_values(study: Study, given: Mapping[str, Any], count: int) -> Values:
    variables = {each.name: each for each in study.model.variables if not each.is_effect}
    values = {}
    for name, value in given.items():
        name = parameter_name(name)
        if name not in variables:
            raise InputError(f"{name!r} is not a fitted parameter of {study.name}. {suggestion(name, variables)}")
        declared = study.structure.parameters.get(name)
        try:
            axes = [study.layout.labels(dim) for dim in study.layout.dims[name]]
            array = written(_with_fixed_levels(study, name, value, axes), axes)
            array = in_range(
                array,
                declared.range if declared else "real" if variables[name].site.prior.bounds[0] < 0 else "positive",
            )
            free = array
            if name in study.layout.fills:
                array, free = _keeping_fixed_levels(array, *study.layout.fills[name])
            _refuse_disorder(free, variables[name].site)
            array = variables[name].view.sampled(array)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
        values[name] = np.broadcast_to(array, (count, *array.shape))
    return values


def _refuse_disorder(free: np.ndarray, site: Site) -> None:
    for places in site.ordered:
        if (np.diff(free.reshape(math.prod(site.batch_shape), -1)[list(places), 0]) < 0).any():
            raise ValueError("it must increase from one class to the next. List the classes in that order.")


def _with_fixed_levels(study: Study, name: str, value: Any, axes: list[list[Any]]) -> Any:
    """A table by level may leave out those that the study fixes."""
    if not (isinstance(value, Mapping) and axes):
        return value
    given = {find_label(label, axes[0]) for label in value}
    fixed = study.structure.spec_of(name).fixed
    return {label: each for label, each in fixed.items() if find_label(label, axes[0]) not in {*given, -1}} | dict(
        value
    )


def _keeping_fixed_levels(array: np.ndarray, fixed: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the levels, and the free ones. One value for all is for the free ones; any other must suit the study."""
    levels = array.reshape(len(places), *fixed.shape[1:])
    first = np.unique(places, return_index=True)[1]
    free = levels[first[: len(first) - len(fixed)]]
    allowed = np.concatenate([free, fixed])[places]
    if not (levels == levels[0]).all() and not np.allclose(levels, allowed):
        raise ValueError("the study fixes or ties some of its levels otherwise.")
    return allowed.reshape(array.shape), free


def completed(study: Study, values: Values, count: int, rng: np.random.Generator) -> Values:
    """With draws from the prior for every variable that `values` lacks: new people, where there are effects."""
    if all(variable.name in values for variable in study.model.variables):
        return values
    with numerics():
        seeds = rng.integers(2**31, size=count)
        drawn = [jax.device_get(_from_prior(study.model, seed, study.data)) for seed in seeds]
    return {name: np.stack([each[name] for each in drawn]) for name in drawn[0]} | values


@jax.jit(static_argnums=0, compiler_options=RUN_BRIEFLY)
def _from_prior(model: Model, seed: Any, data: Data) -> dict[str, Any]:
    samples = {}
    for (_, site, *_), key in zip(
        model.variables, jax.random.split(jax.random.key(seed), len(model.variables)), strict=True
    ):
        samples[site.name] = site.sorted(site.prior.distribution().sample(key, site.batch_shape))
    return model.filled(samples, data)


def distributions_at(
    study: Study, values: Values, rng: np.random.Generator, class_log_odds: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Each task's response distribution [draw, cell, term]. Classes are drawn, by default from their shares."""
    data = study.data.with_phi_nodes(FINE_PHI_NODES)
    with numerics():
        count = len(next(iter(values.values())))
        drawn = [
            jax.device_get(_distributions(study.model, {name: each[at] for name, each in values.items()}, data))
            for at in range(count)
        ]
    distributions, log_shares = jax.tree.map(lambda *each: np.stack(each), *drawn)
    classes = drawn_classes(log_shares if class_log_odds is None else class_log_odds, rng)
    return {
        name: counted.distributions(each, classes)
        for (name, counted), each in zip(study.counted.items(), distributions, strict=True)
    }


@jax.jit(static_argnums=0)
def _distributions(model: Model, values: Values, data: Data) -> tuple[list[Any], Any]:
    return model.distributions(values, data), model.log_shares(values, data)
