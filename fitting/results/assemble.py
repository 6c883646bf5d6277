"""From the engine's record to a `Fit`."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from fitting.inference.posterior import Pooling, SampledRegion
from fitting.pipeline import Inference
from fitting.results.cells import task_groups
from fitting.results.fit import FORMAT_VERSION, Fit
from fitting.results.frames import encode_frame, netcdf_name
from fitting.results.record import record
from fitting.results.variables import Labelled, labels_of, summarise, variables_of
from fitting.study import Study
from fitting.study.export import self_contained

type Variables = dict[str, Labelled]

# By ArviZ's names.
_STATS = {
    "diverging": "diverging",
    "lp": "log_density",
    "energy": "energy",
    "n_steps": "gradients",
    "acceptance_rate": "acceptance",
    "reached_max_treedepth": "saturated",
}


def assemble(inference: Inference) -> Fit:
    study, posterior, pooling, _ = inference.main
    variables = [variables_of(study, region) for region in posterior.regions]
    stats = list(map(_stats, posterior.regions))
    pooled = _pooled(variables, pooling)
    summary = summarise(study, pooled, posterior, variables, inference.settings.interval)

    mode_of = {region: number for number, mode in enumerate(posterior.modes) for region in mode.regions}
    modes = np.array([mode_of[region] for region in range(len(mode_of))])[pooling.region]
    mode_stat = {"mode": Labelled((), np.tile(modes, (inference.settings.chains, 1)))}
    prior = [variables_of(inference.prior.study, region) for region in inference.prior.posterior.regions]
    groups = {
        "posterior": _dataset(study, pooled),
        "sample_stats": _dataset(study, _pooled(stats, pooling) | mode_stat),
        "prior": _dataset(study, _pooled(prior, inference.prior.pooling)),
        **task_groups(study, inference.pointwise),
        **_chain_groups(inference, [own | more for own, more in zip(variables, stats, strict=True)]),
    }
    document, tables = self_contained(study)
    groups["tables"] = xr.Dataset(
        {f"table_{at}": encode_frame(frame, f"table_{at}") for at, frame in enumerate(tables.values())}
        | {"summary": encode_frame(summary, "summary")},
        attrs={"names": json.dumps(list(tables)), "study": json.dumps(document), "model_source": study.source or ""},
    )
    root = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "run": json.dumps(record(inference, summary))})
    return Fit(xr.DataTree.from_dict({"/": root, **groups}), study)


def _stats(region: SampledRegion) -> Variables:
    return {name: Labelled((), getattr(region.draws, field)) for name, field in _STATS.items()}


def _chain_groups(inference: Inference, by_region: list[Variables]) -> dict[str, xr.Dataset]:
    """Each mode's chains, if there are several, and the raw chains of regions that share a mode."""
    study, posterior, _, poolings = inference.main
    groups = {}
    for number, (mode, pooling) in enumerate(zip(posterior.modes, poolings, strict=True)):
        if len(posterior.modes) > 1:
            chains = _pooled([by_region[at] for at in mode.regions], pooling)
            groups[f"mode_{number}"] = _dataset(study, chains).assign_attrs(weight=mode.weight)
        if len(mode.regions) > 1:
            for at in mode.regions:
                weight = posterior.regions[at].weight
                groups[f"region_{at}"] = _dataset(study, by_region[at]).assign_attrs(weight=weight, mode=number)
    return groups


def _pooled(by_region: Sequence[Variables], pooling: Pooling) -> Variables:
    return {
        name: Labelled(first.dims, pooling([each[name].values for each in by_region]))
        for name, first in by_region[0].items()
    }


def _dataset(study: Study, variables: Mapping[str, Labelled]) -> xr.Dataset:
    chains, draws = next(iter(variables.values())).values.shape[:2]
    coords = {netcdf_name(dim): labels_of(study.layout, dim) for each in variables.values() for dim in each.dims}
    arrays = {
        netcdf_name(name): (("chain", "draw", *map(netcdf_name, dims)), values)
        for name, (dims, values) in variables.items()
    }
    return xr.Dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(draws), **coords})
