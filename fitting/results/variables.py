"""Draws as labelled arrays, and their summary."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from fitting.inference.diagnostics import Diagnostics, combined, diagnose
from fitting.inference.posterior import MATTERS, Posterior, SampledRegion
from fitting.inference.programs import numerics
from fitting.models.effects import Shift
from fitting.results.tidy import estimates
from fitting.spec import as_list
from fitting.study import Study
from fitting.study.layout import Layout


class Labelled(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray  # [chain, draw, *dims]


def variables_of(study: Study, region: SampledRegion) -> dict[str, Labelled]:
    """The region's population values, and each person's or item's own."""
    shape, layout = region.values.shape[:2], study.layout
    variables, effects, start = {}, {}, 0
    for variable, place in zip(study.model.variables, study.model.places(), strict=True):
        if variable.is_effect:
            effects[variable.name] = region.draws.position[..., place].reshape(*shape, *variable.shape)
            continue
        size = math.prod(variable.shape)
        values = region.values[..., start : start + size].reshape(*shape, *variable.shape)
        variables[variable.name], start = Labelled(layout.dims[variable.name], values), start + size
    for name in layout.parameters:
        for column in as_list(study.structure.spec_of(name).varies):
            sd, standard = variables[f"{name}_sd_{column}"].values, effects[f"{name}_z_{column}"]
            variables[f"{name}_{column}"] = _individual(
                study, name, column, variables.get(name), sd[:, :, None] * standard
            )
    return variables


def _individual(study: Study, name: str, column: str, population: Labelled | None, shift: np.ndarray) -> Labelled:
    dims, event = study.layout.dims[name], study.structure.parameters[name].dims
    by = len(dims) - len(event)
    shape = [len(study.layout.labels(dim)) for dim in dims]
    if not population and study.layout.constants[name].size != math.prod(shape):
        return Labelled((column, *event), shift)  # around a value that differs by trial, only the shift is their own
    base = population.values if population else study.layout.constants[name].reshape(1, 1, *shape)
    with numerics():
        shifted = jax.jit(Shift(study.structure.parameters[name].range))
        values = shifted(np.expand_dims(base, 2 + by), size_0=1.0, by_0=np.expand_dims(shift, tuple(range(2, 2 + by))))
    return Labelled((*dims[:by], column, *event), np.asarray(values))


def labels_of(layout: Layout, dim: str) -> list[Any]:
    """Whole numbers stay numbers, so that `.sel(state=0)` works; anything else is text."""
    labels = list(layout.labels(dim))
    if all(isinstance(label, float) for label in labels):
        return labels
    text = [str(label) for label in labels]
    whole = all(label.removeprefix("-").isdecimal() and len(label) < 16 and str(int(label)) == label for label in text)
    return [int(label) for label in text] if whole else text


def element_index(layout: Layout, dims: Mapping[str, tuple[str, ...]], **figures: Any) -> pd.DataFrame:
    """A row for each element of each variable: `parameter`, a column for each dim, and `figures`."""
    columns = list(dict.fromkeys(["parameter", *itertools.chain(*dims.values())]))
    blocks = []
    for name, own in dims.items():
        cells = list(itertools.product([name], *(labels_of(layout, dim) for dim in own)))
        blocks.append(np.full((len(cells), len(columns)), np.nan, object))
        blocks[-1][:, [0, *map(columns.index, own)]] = np.array(cells, object)
    return pd.concat(
        [pd.DataFrame(np.concatenate(blocks), columns=columns, dtype=object), pd.DataFrame(figures)], axis=1
    )


def summarise(
    study: Study,
    pooled: Mapping[str, Labelled],
    posterior: Posterior,
    by_region: Sequence[Mapping[str, Labelled]],
    interval: float,
) -> pd.DataFrame:
    """Estimates from the pooled draws; diagnostics from each region's own chains."""

    def flat(variables: Mapping[str, Labelled]) -> np.ndarray:
        return np.concatenate([each.values.reshape(*each.values.shape[:2], -1) for each in variables.values()], -1)

    draws, several = flat(pooled), len(by_region) > 1
    columns = estimates(draws.reshape(-1, draws.shape[-1]), interval)
    regions = {at: region for at, region in enumerate(posterior.regions) if region.weight >= MATTERS}
    diagnostics, error = {}, np.zeros(draws.shape[-1])
    for at, region in regions.items():
        values, found = flat(by_region[at]) if several else draws, region.diagnostics
        if (diagnosed := region.values.shape[-1]) < values.shape[-1]:  # the rest are individual effects
            found = Diagnostics(*np.hstack([found, diagnose(values[..., diagnosed:])]))
        from_weight = (region.mass.se * (values.mean((0, 1)) - columns["mean"])) ** 2 if len(regions) > 1 else 0
        variance = values.var((0, 1)) if several else columns["sd"] ** 2
        error += region.weight**2 * (variance / found.ess_mean + from_weight)
        diagnostics[at] = found

    def together(members: Sequence[int]) -> Diagnostics:
        return combined([diagnostics[at] for at in members], np.array([regions[at].weight for at in members]))

    modes, whole = [[at for at in mode.regions if at in regions] for mode in posterior.modes], together(list(regions))
    columns |= {
        "r_hat": np.max([together(members).r_hat for members in modes if members], 0),
        "ess_bulk": whole.ess_bulk,
        "ess_tail": whole.ess_tail,
        "mcse_mean": np.sqrt(error),
    }
    return element_index(study.layout, {name: each.dims for name, each in pooled.items()}, **columns)
