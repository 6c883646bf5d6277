"""Draws as one table, in the form that R's `posterior` package reads."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr


def tidy_draws(group: xr.DataTree) -> pd.DataFrame:
    names, blocks = [], []
    for name, variable in group.data_vars.items():
        if variable.dims[:2] == ("chain", "draw"):
            # R numbers trials from 1.
            axes = [variable[dim].to_numpy() for dim in variable.dims[2:]]
            axes = [
                each + 1 if str(dim).endswith("_observation") else each
                for dim, each in zip(variable.dims[2:], axes, strict=True)
            ]
            names += [
                f"{name}[{','.join(map(str, labels))}]" if labels else name for labels in itertools.product(*axes)
            ]
            blocks.append(variable.to_numpy().reshape(group.sizes["chain"] * group.sizes["draw"], -1))
    chain, iteration = np.indices((group.sizes["chain"], group.sizes["draw"])).reshape(2, -1) + 1
    places = pd.DataFrame({".chain": chain, ".iteration": iteration, ".draw": np.arange(len(chain)) + 1})
    return pd.concat([places, pd.DataFrame(np.concatenate(blocks, 1), columns=names)], axis=1)
