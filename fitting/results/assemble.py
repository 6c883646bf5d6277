"""From the engine's draws to a `Fit`."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr

from fitting.inference.posterior import MATTERS, Posterior
from fitting.pipeline import Inference
from fitting.results.cells import task_groups
from fitting.results.fit import FORMAT_VERSION, Fit
from fitting.results.frames import encode_frame, netcdf_name
from fitting.results.record import record
from fitting.results.variables import Labelled, labels_of, summarise, variables_of
from fitting.study import Study
from fitting.study.export import self_contained

EFFECT_NUMBERS = 3_000_000
_STATS = {
    "diverging": "diverging",
    "lp": "log_density",
    "energy": "energy",
    "n_steps": "steps",
    "acceptance_rate": "acceptance",
}


def assemble(inference: Inference) -> Fit:
    inference.progress.status("summarising")
    study, posterior = inference.study, _small_enough(inference)
    by_mode = [variables_of(study, mode) for mode in posterior.modes]
    which, draw = posterior.pooled(inference.main.target.rng("pool"))
    pooled = _pool_variables(by_mode, which, draw)
    mattering = [(mode, each) for mode, each in zip(posterior.modes, by_mode, strict=True) if mode.weight >= MATTERS]
    summary = summarise(study, pooled, mattering, inference.settings.interval)

    def pool(field: str) -> np.ndarray:
        return _pool([getattr(each.mode.draws, field) for each in posterior.modes], which, draw)

    stats = {name: Labelled((), pool(field)) for name, field in _STATS.items()}
    stats["mode"] = Labelled((), np.tile(which, (inference.settings.chains, 1)))
    prior = inference.calibration.posterior
    prior_draws = [variables_of(inference.calibrated_study, mode) for mode in prior.modes]
    groups = {
        "posterior": _dataset(study, pooled),
        "sample_stats": _dataset(study, stats),
        "prior": _dataset(study, _pool_variables(prior_draws, *prior.pooled(inference.main.target.rng("prior")))),
        **task_groups(inference, pool("position")),
    }
    for index, mode in enumerate(posterior.modes if len(posterior.modes) > 1 else []):
        raw = by_mode[index] | {name: Labelled((), getattr(mode.mode.draws, field)) for name, field in _STATS.items()}
        groups[f"mode_{index}"] = _dataset(study, raw).assign_attrs(weight=mode.weight)
    document, tables = self_contained(study)
    groups["tables"] = xr.Dataset(
        {f"table_{at}": encode_frame(frame, f"table_{at}") for at, frame in enumerate(tables.values())}
        | {"summary": encode_frame(summary, "summary")},
        attrs={"names": json.dumps(list(tables)), "study": json.dumps(document), "model_source": study.source or ""},
    )
    root = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "run": json.dumps(record(inference, summary))})
    return Fit(xr.DataTree.from_dict({"/": root, **groups}), study)


def _small_enough(inference: Inference) -> Posterior:
    """Long chains of many individual effects are thinned. They are long because they mix slowly, so little is lost."""
    posterior = inference.main.posterior
    if not inference.study.has_effects or inference.settings.draws:
        return posterior
    length, dimension = max(each.length for each in posterior.modes), inference.study.model.dimension
    kept = max(EFFECT_NUMBERS / dimension, 4 * (inference.settings.target_ess or 0)) / inference.settings.chains
    return Posterior([each.thinned(max(1, int(length // kept))) for each in posterior.modes])


def _pool(by_mode: list[np.ndarray], which: np.ndarray, draw: np.ndarray) -> np.ndarray:
    if len(by_mode) == 1:
        return by_mode[0]
    starts = np.cumsum([0, *(each.shape[1] for each in by_mode)])
    return np.concatenate(by_mode, 1)[:, starts[which] + draw]


def _pool_variables(by_mode: list[dict[str, Labelled]], which: np.ndarray, draw: np.ndarray) -> dict[str, Labelled]:
    return {
        name: Labelled(dims, _pool([each[name].values for each in by_mode], which, draw))
        for name, (dims, _) in by_mode[0].items()
    }


def _dataset(study: Study, variables: Mapping[str, Labelled]) -> xr.Dataset:
    chains, draws = next(iter(variables.values())).values.shape[:2]
    coords = {netcdf_name(dim): labels_of(study.layout, dim) for each in variables.values() for dim in each.dims}
    arrays = {
        netcdf_name(name): (("chain", "draw", *map(netcdf_name, dims)), values)
        for name, (dims, values) in variables.items()
    }
    return xr.Dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(draws), **coords})
