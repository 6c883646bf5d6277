"""A fit as ArviZ expects it, with a value for each trial. It is built on demand, since results hold only counts."""

import math
import warnings
from typing import Any

import numpy as np
import xarray as xr

from fitting.analysis.checks import prior_distributions
from fitting.analysis.draws import distributions_at, stored_array, stored_values
from fitting.analysis.people import with_people
from fitting.analysis.trials import Trials, trials_of
from fitting.cache import use_compilation_cache
from fitting.errors import InputError
from fitting.models.classes import CLASS
from fitting.outputs import SIGNATURE
from fitting.results import StoredFit
from fitting.results.frames import netcdf_name
from fitting.results.stored_task import StoredTask
from fitting.study.encode import slider_ends
from fitting.tables.labels import with_numbers

MAX_NUMBERS = 20_000_000  # in a group: 160 MB
LEAST_DRAWS = 100
PRIOR_DRAWS = 500


def arviz_tree(fit: StoredFit, seed: int = 0) -> xr.DataTree:
    use_compilation_cache()
    rng, every = np.random.default_rng(seed), _thinning(fit)
    log_prior = fit.tree["prior_density"].to_dataset().isel(draw=slice(None, None, every))
    posterior, stats = (
        fit.tree[name].to_dataset().isel(draw=log_prior["draw"]) for name in ("posterior", "sample_stats")
    )
    prior = fit.tree["prior"].to_dataset()
    prior_every = math.ceil(_count(prior) / min(PRIOR_DRAWS, _count(posterior)))
    prior = prior.isel(draw=slice(None, None, prior_every))
    distributions = {
        "posterior_predictive": (posterior, _posterior_distributions(fit, _pooled(fit, "posterior", posterior), rng)),
        "prior_predictive": (prior, prior_distributions(fit, _pooled(fit, "prior", prior), rng)),
    }

    by_task: dict[str, dict[str, xr.DataArray]] = {
        name: {} for name in ("log_likelihood", "observed_data", "constant_data", *distributions)
    }
    for name, task in fit.tasks.items():
        trials, key = _one_by_one(trials_of(fit, name)), netcdf_name(name)
        responses, cells = task.responses[trials.observation], trials.study_cells[task.cell[trials.observation]]
        observed = by_task["observed_data"][key] = _labelled(fit, task, responses, None)
        by_task["log_likelihood"][key] = xr.DataArray(
            task.log_likelihood[:, ::every][..., trials.observation].astype(float),
            [posterior["chain"], posterior["draw"], observed[observed.dims[0]]],
        )
        for group, (draws, of_tasks) in distributions.items():
            drawn = [task.response.simulate(each[cells], rng, responses.sum(1)) for each in of_tasks[name]]
            by_task[group][key] = _labelled(fit, task, np.stack(drawn), draws)
        for column, labels in _design(task, trials).items():
            by_task["constant_data"][netcdf_name(f"{name}_{column}")] = xr.DataArray(
                labels, [observed[observed.dims[0]]]
            )

    groups = {"posterior": posterior, "sample_stats": stats, "prior": prior, "log_prior": log_prior}
    tree = xr.DataTree.from_dict(groups | {name: xr.Dataset(arrays) for name, arrays in by_task.items()})
    tree.attrs = {"source": SIGNATURE, "verdict": fit.verdict}
    if _count(posterior) < (whole := _count(fit.tree["posterior"])):
        tree.attrs["thinning"] = (
            f"The draws are thinned to {_count(posterior):,} of {whole:,}. `fit.tree` has them all."
        )
        warnings.warn(tree.attrs["thinning"], stacklevel=3)
    return tree


def _count(draws: xr.Dataset | xr.DataArray | xr.DataTree) -> int:
    return draws.sizes["chain"] * draws.sizes["draw"]


def _thinning(fit: StoredFit) -> int:
    """Of the draws at which log likelihoods are stored."""
    for task in (task for task in fit.tasks.values() if (task.counts % 1).any()):
        raise InputError(f"task {task.name} has fractional counts, so it has no single trials for ArviZ.")
    numbers = int(sum(task.counts.sum() * task.responses.shape[1] for task in fit.tasks.values()))
    if numbers * LEAST_DRAWS > MAX_NUMBERS:
        raise InputError(
            f"the fit has {numbers:,} responses, and the limit for ArviZ is {MAX_NUMBERS // LEAST_DRAWS:,}. "
            "`fit.tree` has the draws, and `compare` works from counts."
        )
    return math.ceil(_count(fit.tree["prior_density"]) * numbers / MAX_NUMBERS)


def _pooled(fit: StoredFit, group: str, kept: xr.Dataset) -> np.ndarray:
    """The positions of the kept draws among all of a group's, chain after chain."""
    return (kept["chain"].to_numpy()[:, None] * fit.tree[group].sizes["draw"] + kept["draw"].to_numpy()).ravel()


def _posterior_distributions(fit: StoredFit, draws: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """For the people who were fitted, with their own effects and classes."""
    study, posterior, log_odds = fit.study, fit.tree.children["posterior"], None
    values = with_people(stored_values(posterior, study.layout, draws), posterior, study.layout, draws, new=())
    if classes := study.structure.classes:
        with np.errstate(divide="ignore"):
            log_odds = np.log(
                stored_array(posterior, f"{CLASS}_{classes.per}", (classes.per, CLASS), study.layout, draws)
            )
    return distributions_at(study, values, rng, log_odds)


def _one_by_one(trials: Trials) -> Trials:
    rows = np.repeat(np.arange(len(trials.counts)), trials.counts.astype(int))
    return trials._replace(
        design=trials.design.iloc[rows], observation=trials.observation[rows], counts=np.ones(len(rows))
    )


def _design(task: StoredTask, trials: Trials) -> dict[str, np.ndarray]:
    design = trials.design
    if task.option and task.responses.shape[1] == 1:
        chosen = task.responses[trials.observation, 0].astype(int)
        design = design.assign(**{task.option: task.options[task.cell[trials.observation], chosen]})
    return {str(name): np.array(cells.tolist()) for name, cells in with_numbers(design, design.columns).items()}


def _labelled(fit: StoredFit, task: StoredTask, responses: np.ndarray, draws: xr.Dataset | None) -> xr.DataArray:
    """Responses [..., trial, part], in the study's own units."""
    fitted, key = fit.study.tasks[task.name], netcdf_name(task.name)
    coordinates: dict[str, Any] = {} if draws is None else {"chain": draws["chain"], "draw": draws["draw"]}
    coordinates[f"{key}_observation"] = np.arange(responses.shape[-2])
    if fitted.response_name == "slider":
        low, high = slider_ends(fit.study.structure, fitted)
        responses = low + (high - low) * responses
    elif fitted.response_name == "rating":
        scale = fit.study.structure.rating_scale(fitted.spec, task.name)
        are_numbers = all(isinstance(point, int | float) for point in scale)
        responses = np.array(scale if are_numbers else range(1, len(scale) + 1))[responses.astype(int)]
    else:
        responses = responses.astype(np.int32)
    if fitted.response_name == "points":
        same_options = (task.options == task.options[0]).all()
        coordinates[f"{key}_option"] = task.options[0].astype(str) if same_options else np.arange(responses.shape[-1])
    return xr.DataArray(responses.reshape(list(map(len, coordinates.values()))), coordinates, list(coordinates))
