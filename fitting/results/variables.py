"""Draws as labelled arrays, and their summary."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from fitting.inference.diagnostics import diagnose, mean_and_tail_ess
from fitting.inference.posterior import SampledMode
from fitting.inference.programs import numerics
from fitting.models.effects import Shift
from fitting.results.tidy import estimates
from fitting.spec import as_list
from fitting.study import Study
from fitting.study.layout import Layout


class Labelled(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray  # [chain, draw, *dims]


def variables_of(study: Study, mode: SampledMode) -> dict[str, Labelled]:
    """The mode's population values, and each person's or item's own."""
    shape, layout = mode.values.shape[:2], study.layout
    variables, effects, start = {}, {}, 0
    for variable, place in zip(study.model.variables, study.model.places(), strict=True):
        if variable.is_effect:
            effects[variable.name] = mode.mode.draws.position[..., place].reshape(*shape, *variable.shape)
            continue
        size = math.prod(variable.shape)
        values = mode.values[..., start : start + size].reshape(*shape, *variable.shape)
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


def element_index(layout: Layout, dims: Mapping[str, tuple[str, ...]]) -> pd.DataFrame:
    """A row for each element of each variable: `parameter`, and a column for each dim."""
    frames = []
    for name, own in dims.items():
        cells = itertools.product([name], *(labels_of(layout, dim) for dim in own))
        frames.append(pd.DataFrame(cells, columns=["parameter", *own], dtype=object))
    return pd.concat(frames, ignore_index=True)


def summarise(
    study: Study,
    pooled: Mapping[str, Labelled],
    modes: Sequence[tuple[SampledMode, Mapping[str, Labelled]]],
    interval: float,
) -> pd.DataFrame:
    """Estimates from the pooled draws; diagnostics from each mode's own chains."""

    def flat(variables: Mapping[str, Labelled]) -> np.ndarray:
        return np.concatenate([each.values.reshape(*each.values.shape[:2], -1) for each in variables.values()], -1)

    draws = flat(pooled)
    columns = estimates(draws.reshape(-1, draws.shape[-1]), interval)
    r_hats, (inverse_bulk, inverse_tail, error) = [], np.zeros((3, draws.shape[-1]))
    for mode, variables in modes:
        values = flat(variables)
        own = mode.values.shape[-1]  # the engine has diagnosed these
        r_hat, bulk = (
            np.hstack([mode.diagnostics, diagnose(values[..., own:])]) if own < values.shape[-1] else mode.diagnostics
        )
        of_mean, tail = mean_and_tail_ess(values)
        r_hats.append(r_hat)
        inverse_bulk, inverse_tail = inverse_bulk + mode.weight**2 / bulk, inverse_tail + mode.weight**2 / tail
        from_weight = (mode.evidence.se * (values.mean((0, 1)) - columns["mean"])) ** 2 if len(modes) > 1 else 0
        error = error + mode.weight**2 * (values.var((0, 1)) / of_mean + from_weight)
    columns |= {
        "r_hat": np.max(r_hats, 0),
        "ess_bulk": 1 / inverse_bulk,
        "ess_tail": 1 / inverse_tail,
        "mcse_mean": np.sqrt(error),
    }
    return element_index(study.layout, {name: each.dims for name, each in pooled.items()}).assign(**columns)
