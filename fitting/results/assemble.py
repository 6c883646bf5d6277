"""From the engine's record to what is stored."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fitting.inference.posterior import Pooling, SampledRegion
from fitting.pipeline import Inference
from fitting.results.cells import task_groups
from fitting.results.frames import encode_frame, netcdf_name
from fitting.results.netcdf import Array, Group, coordinates
from fitting.results.record import record
from fitting.results.result import FORMAT_VERSION, Result
from fitting.results.variables import Labelled, labels_of, summarise, variables_of
from fitting.study import Study
from fitting.study.export import self_contained, with_design

type Variables = dict[str, Labelled]


def assemble(inference: Inference, **recorded: Any) -> Result:
    """`recorded` is added to run.json."""
    study, posterior, pooling, *_ = inference.main
    variables = variables_of(inference.main)
    stats = list(map(_stats, posterior.regions))
    pooled = _pooled(variables, pooling)
    summary = summarise(study, pooled, posterior, variables, inference.settings.interval)

    mode_of = {region: number for number, mode in enumerate(posterior.modes) for region in mode.regions}
    modes = np.array([mode_of[region] for region in range(len(mode_of))], np.int8)[pooling.region]
    mode_stat = {"mode": Labelled((), np.tile(modes, (inference.settings.chains, 1)))}
    prior = variables_of(inference.prior)
    precision = np.float32 if inference.compact else np.float64
    stored = [_rounded(own, precision) | more for own, more in zip(variables, stats, strict=True)]
    document, tables = self_contained(study)
    tables |= {name: with_design(study, name, tables[name]) for name in study.tasks}
    run = record(inference, summary) | recorded
    groups = {
        "/": Group({}, {"format_version": FORMAT_VERSION, "run": json.dumps(run)}),
        "posterior": _group(study, _rounded(pooled, precision)),
        "sample_stats": _group(study, _pooled(stats, pooling) | mode_stat),
        "prior": _group(study, _rounded(_pooled(prior, inference.prior.pooling), precision)),
        **task_groups(study, inference.pointwise, precision),
        **_chain_groups(inference, stored),
        "tables": Group(
            {f"table_{at}": encode_frame(frame, f"table_{at}") for at, frame in enumerate(tables.values())}
            | {"summary": encode_frame(summary, "summary")},
            {"names": json.dumps(list(tables)), "study": json.dumps(document), "model_source": study.source or ""},
        ),
    }
    return Result(groups, summary, run)


def _stats(region: SampledRegion) -> Variables:
    """By ArviZ's names."""
    statistics = region.draws.statistics
    stats = {
        "diverging": statistics.diverging.astype(bool),
        "lp": region.draws.log_density,
        "energy": statistics.energy,
        "n_steps": statistics.gradients.astype(np.int32),
        "acceptance_rate": statistics.acceptance.astype(np.float32),
        "reached_max_treedepth": statistics.saturated.astype(bool),
    }
    return {name: Labelled((), values) for name, values in stats.items()}


def _rounded(variables: Variables, precision: type) -> Variables:
    return {name: Labelled(dims, values.astype(precision)) for name, (dims, values) in variables.items()}


def _chain_groups(inference: Inference, by_region: list[Variables]) -> dict[str, Group]:
    """Each mode's chains, if there are several, and the raw chains of regions that share a mode."""
    study, posterior, _, poolings, _ = inference.main
    groups = {}
    for number, (mode, pooling) in enumerate(zip(posterior.modes, poolings, strict=True)):
        if len(posterior.modes) > 1:
            chains = _pooled([by_region[at] for at in mode.regions], pooling)
            groups[f"mode_{number}"] = _group(study, chains, weight=mode.weight)
        if len(mode.regions) > 1:
            for at in mode.regions:
                weight = posterior.regions[at].weight
                groups[f"region_{at}"] = _group(study, by_region[at], weight=weight, mode=number)
    return groups


def _pooled(by_region: Sequence[Variables], pooling: Pooling) -> Variables:
    return {
        name: Labelled(first.dims, pooling([each[name].values for each in by_region]))
        for name, first in by_region[0].items()
    }


def _group(study: Study, variables: Mapping[str, Labelled], **attrs: Any) -> Group:
    chains, draws = next(iter(variables.values())).values.shape[:2]
    labels = {netcdf_name(dim): labels_of(study.layout, dim) for each in variables.values() for dim in each.dims}
    arrays = {
        netcdf_name(name): Array(("chain", "draw", *map(netcdf_name, dims)), values)
        for name, (dims, values) in variables.items()
    }
    return Group(arrays | coordinates({"chain": np.arange(chains), "draw": np.arange(draws), **labels}), attrs)
