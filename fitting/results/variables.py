"""Draws as labelled arrays, and their summary."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fitting.inference.diagnostics import Diagnostics, combined, diagnose
from fitting.inference.posterior import MATTERS, Posterior
from fitting.pipeline.inference import Sampled
from fitting.results.tidy import estimates
from fitting.study import Study
from fitting.study.derived import Derived
from fitting.study.layout import Layout
from fitting.study.quantities import quantities


class Labelled(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray  # [chain, draw, *dims]


def variables_of(sampled: Sampled) -> list[dict[str, Labelled]]:
    """For each region: the population's values, and then those that follow from a draw."""
    study, found = sampled.study, []
    dims, named = Derived.of(study).dims, quantities(study)
    for region, derived in zip(sampled.posterior.regions, sampled.derived, strict=True):
        variables, start = {}, 0
        for variable in (each for each in study.model.variables if not each.is_effect):
            size = math.prod(variable.shape)
            values = region.values[..., start : start + size].reshape(*region.values.shape[:2], *variable.shape)
            variables[variable.name], start = Labelled(study.layout.dims[variable.name], values), start + size
        variables |= {name: Labelled(dims[name], values) for name, values in derived.items()}
        for name, expression in named.items():
            variables[name] = Labelled((), expression(_flat(variables)))
        found.append(variables)
    return found


def _flat(variables: Mapping[str, Labelled]) -> np.ndarray:
    return np.concatenate([each.values.reshape(*each.values.shape[:2], -1) for each in variables.values()], -1)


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
    draws, several = _flat(pooled), len(by_region) > 1
    columns = estimates(draws.reshape(-1, draws.shape[-1]), interval)
    regions = {at: region for at, region in enumerate(posterior.regions) if region.weight >= MATTERS}
    diagnostics, error = {}, np.zeros(draws.shape[-1])
    for at, region in regions.items():
        values, found = _flat(by_region[at]) if several else draws, region.diagnostics
        if (diagnosed := region.values.shape[-1]) < values.shape[-1]:  # the rest are derived
            found = Diagnostics(*np.hstack([found, diagnose(_untied(values[..., diagnosed:]))]))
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


def _untied(values: np.ndarray) -> np.ndarray:
    """A probability may round to 1 in most draws. Ranks would order those by chain, as if the chains disagreed."""
    varies = np.ptp(values, (0, 1)) > 0
    return values + 1e-12 * varies * np.abs(values).max((0, 1)) * np.random.default_rng(0).random(values.shape)
