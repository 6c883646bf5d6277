"""From the engine's draws to a `Fit`."""

import dataclasses
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fitting.inference.posterior import MATTERS, NEGLIGIBLE, Posterior
from fitting.pipeline import Inference
from fitting.results.fit import FORMAT_VERSION, Fit
from fitting.results.frames import encode_frame, netcdf_name
from fitting.results.variables import Labelled, labels_of, summarise, variables_of
from fitting.results.verdict import judge
from fitting.study import Study
from fitting.study.describe import equations, priors, task_lines
from fitting.study.export import self_contained
from fitting.study.parse import document_of

# Cells keep about this many numbers, from evenly spaced draws.
POINTWISE_NUMBERS, POINTWISE_DRAWS = 8_000_000, (100, 4000)
DISTRIBUTION_NUMBERS, DISTRIBUTION_DRAWS = 2_000_000, (200, 2000)
EFFECT_NUMBERS = 3_000_000
_NUMBERS_AT_ONCE = 8_000_000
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
        **_tasks(inference, pool("position")),
    }
    for index, mode in enumerate(posterior.modes if len(posterior.modes) > 1 else []):
        raw = by_mode[index] | {name: Labelled((), getattr(mode.mode.draws, field)) for name, field in _STATS.items()}
        groups[f"mode_{index}"] = _dataset(study, raw).assign_attrs(weight=mode.weight)
    run = _run(inference, summary) | {"verdict": judge(inference, summary)}
    document, tables = self_contained(study)
    groups["tables"] = xr.Dataset(
        {f"table_{at}": encode_frame(frame, f"table_{at}") for at, frame in enumerate(tables.values())}
        | {"summary": encode_frame(summary, "summary")},
        attrs={"names": json.dumps(list(tables)), "study": json.dumps(document), "model_source": study.source or ""},
    )
    root = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "run": json.dumps(run)})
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


def _stride(draws: int, numbers_a_draw: int, budget: int, limits: tuple[int, int]) -> int:
    return max(1, round(draws / np.clip(budget // numbers_a_draw, *limits)))


def _tasks(inference: Inference, positions: np.ndarray) -> dict[str, xr.Dataset]:
    """Each task's cells and counts, with one trial's log likelihood beside each count."""
    study, (chains, length, dimension) = inference.study, positions.shape
    counted = list(study.counted.values())
    observed = [np.flatnonzero(each.counts) for each in counted]
    stride = _stride(chains * length, sum(map(len, observed)), POINTWISE_NUMBERS, POINTWISE_DRAWS)
    draws = np.arange(0, length, stride)
    flat = positions[:, draws].reshape(-1, dimension)
    width = sum(each.data.statistics.size for each in counted)
    every = _stride(len(flat), width, DISTRIBUTION_NUMBERS, DISTRIBUTION_DRAWS)
    pointwise, distributions, log_priors = [[] for _ in counted], [[] for _ in counted], []  # type: ignore[var-annotated]
    terms_a_draw = max(width, sum(len(each.counts) * each.data.statistics.shape[1] for each in counted))
    at_once = max(8, _NUMBERS_AT_ONCE // terms_a_draw)
    for start in range(0, len(flat), at_once):
        described = inference.describe(flat[start : start + at_once])
        log_priors.append(described.log_prior)
        for at, each in enumerate(counted):
            pointwise[at].append(each.log_likelihoods(described.terms[at], observed[at]))
            distributions[at].append(
                described.distributions[at][-start % every :: every, each.cell_rows].astype(np.float32)
            )
    coords = {"chain": np.arange(chains), "draw": draws}
    groups = {
        "prior_density": xr.Dataset(
            {"log_prior": (("chain", "draw"), np.concatenate(log_priors).reshape(chains, -1))}, coords
        )
    }
    for at, (task, each, kept) in enumerate(zip(study.tasks.values(), counted, observed, strict=True)):
        cells = each.cells.reset_index(drop=True).astype(str)
        varies = [
            name
            for name in task.factors
            if any(name in study.layout.dims[v.name][:1] for v in study.model.variables if v.is_effect)
        ]
        about = {
            "name": task.name,
            "response": task.response_name,
            "size": each.model.response.size,
            "calibration": task.is_calibration,
            "option": task.agent.asks if task.response.over_options else None,
            "individual": varies,
        }
        arrays = {
            "cells": encode_frame(cells, "cells"),
            "options": encode_frame(pd.DataFrame(each.options).rename(columns=str), "options"),
            "cell": ("observation", each.cell[kept]),
            "response": (("observation", "part"), each.responses[kept]),
            "count": ("observation", each.counts[kept]),
            "trial_log_likelihood": (
                ("chain", "draw", "observation"),
                np.concatenate(pointwise[at]).reshape(chains, len(draws), -1),
            ),
            "distribution": (("sample", "cells_row", "term"), np.concatenate(distributions[at])),
        }
        groups[f"task_{at}"] = xr.Dataset(arrays, coords, {"task": json.dumps(about)})
    return groups


def _modes(posterior: Posterior) -> list[dict[str, Any]]:
    return [
        {
            "weight": each.weight,
            "log_mass": each.evidence.log,
            "log_mass_se": _finite(each.evidence.se),
            "draws": each.length,
            "max_r_hat": _finite(each.r_hat),
            "min_ess_bulk": each.ess,
            "divergences": int(each.mode.draws.diverging.sum()),
            "step_size": each.mode.step_size,
            "steps_a_draw": float(each.mode.draws.steps.mean()),
        }
        for each in posterior.modes
        if each.weight >= NEGLIGIBLE or len(posterior.modes) > 1
    ]


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _run(inference: Inference, summary: pd.DataFrame) -> dict[str, Any]:
    study, device = inference.study, inference.runner.device
    population = summary.iloc[: inference.main.posterior.modes[0].values.shape[-1]]
    versions = {name: importlib.metadata.version(name) for name in ("rsa-jax", "jax", "numpyro", "optax", "numpy")}
    tasks = {}
    for name, table in study.trials.items():
        cells = pd.util.hash_pandas_object(table.frame.set_axis(range(table.frame.shape[1]), axis=1), index=False)
        tasks[name] = {
            "source": table.name,
            "sha256": hashlib.sha256(cells.to_numpy().tobytes()).hexdigest(),
            "trials": float(study.counted[name].counts.sum()),
            "dropped": [each._asdict() for each in study.dropped[name]],
            "description": task_lines(study, name),
        }
    return {
        "format_version": FORMAT_VERSION,
        "name": inference.name,
        "study_file": study.name,
        "study": document_of(study.spec),
        "equations": equations(study),
        "priors": priors(study).to_dict("records"),
        "data": tasks,
        "calibrated": sorted(
            {name for task in study.tasks.values() if task.is_calibration for name in task.reach}
            & set(study.layout.dims)
        ),
        "fingerprint": study.fingerprint(),
        "seed": int(inference.settings.seed),
        "settings": json.loads(json.dumps(dataclasses.asdict(inference.settings), default=int))
        | {"precision": inference.runner.precision},
        "versions": versions | {"python": platform.python_version()},
        "device": {"platform": device.platform, "kind": device.kind, "count": device.number},
        "starts": inference.main.starts,
        "phi_nodes": inference.main.phi_nodes,
        "modes": _modes(inference.main.posterior),
        "max_r_hat": _finite(population["r_hat"].max()),
        "min_ess_bulk": _finite(population["ess_bulk"].min()),
        "log_evidence": _finite(inference.evidence.log),
        "log_evidence_se": _finite(inference.evidence.se),
        "timings": inference.seconds,
    }
