"""The effects of named people or items, from a stored fit, and those of new ones."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from fitting.analysis.draws import Values, stored_array
from fitting.study.effects import Effects
from fitting.study.layout import Layout

NEW = "new"


def with_people(
    values: Values, posterior: xr.DataTree, layout: Layout, draws: np.ndarray, new: Collection[str]
) -> Values:
    """With standard effects for the layout's levels of each group. Those in `new` are drawn from the population."""
    values, rng = dict(values), np.random.default_rng(0)
    shapes = {variable.name: variable.shape for variable in layout.variables}
    for effects in layout.varying:
        for group in effects.groups:
            standard, sd, cholesky = (effects.named(part, group) for part in ("z", "sd", "cor"))
            if group in new:
                values[standard] = rng.standard_normal((len(draws), *shapes[standard]))
                continue
            # A result holds whole effects, so they are not scaled or correlated again.
            values[standard] = _stored_effects(effects, group, values, posterior, layout, draws)
            values[sd] = np.ones(values[sd].shape)
            if effects.slopes:
                values[cholesky] = np.broadcast_to(np.eye(values[cholesky].shape[-1]), values[cholesky].shape)
    return values


def _stored_effects(
    effects: Effects, group: str, values: Values, posterior: xr.DataTree, layout: Layout, draws: np.ndarray
) -> np.ndarray:
    def stored(name: str) -> np.ndarray:
        return stored_array(posterior, name, effects.derived_dims()[name], layout, draws).astype(float)

    population = values.get(effects.name)
    if population is None and not effects.by_trial:
        shape = [len(layout.labels(dim)) for dim in layout.dims[effects.name]]
        population = layout.constants[effects.name].reshape(1, *shape)
    shifts = effects.effects_in(group, stored(f"{effects.name}_{group}"), population)
    if not (effects.slopes and effects.slopes_are_numeric):
        return shifts
    slopes = stored(effects.named(f"slope_{effects.slopes}", group))
    return np.stack([shifts, slopes - values[effects.named("slope", effects.slopes)][:, None]], 2)
