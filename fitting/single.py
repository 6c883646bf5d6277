"""Fitting one study."""

from collections.abc import Callable, Mapping
from typing import Any, Never

import jax
import numpy as np
from numpyro.infer import MCMC

from fitting.analysis.fit import Fit
from fitting.cache import use_compilation_cache
from fitting.errors import InputError, suggestion
from fitting.files import PathLike
from fitting.inference.draws import Statistics
from fitting.models.numpyro_model import as_numpyro
from fitting.pipeline import Inference, infer
from fitting.pipeline.foreign import positions_of, with_foreign_draws
from fitting.progress import shown
from fitting.results.assemble import assemble
from fitting.results.netcdf import as_tree
from fitting.runtime import make_runner
from fitting.settings import Platform, Precision, Settings
from fitting.study import Study


def as_study(study: Study | PathLike) -> Study:
    return study if isinstance(study, Study) else Study.load(study)


def as_settings(options: Mapping[str, Any]) -> Settings:
    for name in options.keys() - Settings.__dataclass_fields__.keys():
        raise InputError(f"unknown setting {name!r}. {suggestion(name, Settings.__dataclass_fields__)}")
    return Settings(**options)


def as_fit(inference: Inference) -> Fit:
    return Fit(as_tree(assemble(inference).groups), inference.main.study)


def fit(
    study: Study | PathLike,
    *,
    seed: int = Settings.seed,
    chains: int = Settings.chains,
    draws: int | None = None,
    max_draws: int = Settings.max_draws,
    max_seconds: float | None = None,
    target_ess: int | None = None,
    interval: float = Settings.interval,
    precision: Precision | None = None,
    device: Platform | None = None,
    lanes: int | None = None,
    workers: int | None = None,
    progress: bool = True,
    **misspelt: Never,
) -> Fit:
    """The posterior of a study, with its evidence and a verdict.

    Args:
        study: A study, or its file.
        seed: The same seed gives the same draws.
        chains: In each part of the posterior.
        draws: Exactly this many a chain. By default, as many as `target_ess` takes.
        max_draws: A chain, at which a fit gives up.
        max_seconds: After these, a fit ends with the draws that it has, and fails.
        target_ess: The bulk ESS to reach: by default 1,000, or 400 with effects.
        interval: The mass of the intervals.
        precision: By default float64, except on a TPU.
        device: By default the CPU.
        lanes: Chains that run in lockstep. By default none on a CPU.
        workers: Processes that share a batch. By default one a core, if it is large.
        progress: Whether to show progress.
        **misspelt: Any other keyword is an `InputError` that offers the nearest.

    Examples:
        >>> fit = fitting.fit(study, seed=1)
        >>> table, believe_it = fit.summary, fit.trusted
    """
    as_settings(misspelt)
    chosen = Settings(
        seed, chains, draws, max_draws, max_seconds, target_ess, interval, precision, device, lanes, workers
    )
    use_compilation_cache()
    study = as_study(study)
    with make_runner(chosen) as runner, shown(progress) as display:
        inference = runner.run(infer(study, chosen, runner, progress=display))
        return as_fit(inference)


def from_numpyro(
    study: Study | PathLike,
    mcmc: MCMC,
    *,
    progress: bool = True,
    interval: float = 0.95,
    target_ess: int = 400,
    seed: int = 0,
) -> Fit:
    """A fit with the draws of NumPyro's own `MCMC`.

    Chains that agree may all miss a mode, so the study is fitted as usual too. That gives the evidence and the prior,
    and the verdict fails if the chains missed over 3% of it.

    Args:
        study: A study, or its file.
        mcmc: After it has run two or more chains on `numpyro_model(study)`.
        progress: Whether to show progress.
        interval: The mass of the intervals.
        target_ess: The bulk ESS that the draws must have.
        seed: For the usual fit.

    Examples:
        >>> from numpyro.infer import MCMC, NUTS
        >>> sampler = NUTS(fitting.numpyro_model(study))
        >>> mcmc = MCMC(sampler, num_warmup=300, num_samples=500, num_chains=2, chain_method="vectorized")
        >>> mcmc.run(jax.random.key(0), extra_fields=["energy", "accept_prob", "num_steps"])
        >>> checked = fitting.from_numpyro(study, mcmc)
    """
    study, samples = as_study(study), mcmc.get_samples(group_by_chain=True)
    chains = len(next(iter(samples.values())))
    for site in (variable.site for variable in study.model.variables):
        if site.name not in samples or samples[site.name].shape[2:] != site.shape:
            raise InputError(
                f"{study.name}: the draws have no {site.name} of shape {site.shape}. Run `numpyro_model(study)`."
            )
    if chains < 2 or next(iter(samples.values())).shape[1] < 10:
        raise InputError("to be checked, the draws need at least 2 chains of 10. Set `num_chains`.")
    extra = {name: np.asarray(values) for name, values in mcmc.get_extra_fields(group_by_chain=True).items()}
    statistics = Statistics(
        energy=extra.get("energy", np.nan),
        gradients=extra.get("num_steps", 0),
        acceptance=extra.get("accept_prob", np.nan),
        diverging=extra.get("diverging", False),
    )
    use_compilation_cache()
    chosen, positions = (
        Settings(seed=seed, interval=interval, target_ess=target_ess),
        positions_of(study.model, samples),
    )
    with make_runner(chosen) as runner, shown(progress) as display:
        own = runner.run(infer(study, chosen, runner, progress=display))
        sampler = f"NumPyro's {type(mcmc.sampler).__name__}"
        return as_fit(runner.run(with_foreign_draws(own, runner, sampler, positions, statistics)))


def numpyro_model(study: Study | PathLike) -> Callable[..., None]:
    """An ordinary NumPyro model, for `MCMC`, `SVI` and `Predictive`.

    Args:
        study: A study, or its file.

    Returns:
        A function with no arguments but an optional `observed=False`, which draws the responses.

    Examples:
        >>> model = fitting.numpyro_model(study)
    """
    study = as_study(study)
    # Copies, since JAX remembers an array that it has closed over in float32, and would give that to a later fit.
    return as_numpyro(study.model, jax.tree.map(np.copy, study.data), list(study.tasks))
