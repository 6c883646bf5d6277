"""Fitting one study."""

from collections.abc import Callable
from typing import Any

from fitting.cache import use_compilation_cache
from fitting.errors import InputError, suggestion
from fitting.files import PathLike
from fitting.models.numpyro_model import as_numpyro
from fitting.pipeline import infer
from fitting.progress import shown
from fitting.results import Fit
from fitting.results.assemble import as_fit
from fitting.runtime import make_runner
from fitting.settings import Settings
from fitting.study import Study


def as_study(study: Study | PathLike) -> Study:
    return study if isinstance(study, Study) else Study.load(study)


def as_settings(options: dict[str, Any]) -> Settings:
    for name in options.keys() - Settings.__dataclass_fields__.keys():
        raise InputError(f"unknown setting {name!r}. {suggestion(name, Settings.__dataclass_fields__)}")
    return Settings(**options)


def fit(study: Study | PathLike, *, progress: bool = True, **settings: Any) -> Fit:
    """The posterior of a study. `settings` are the fields of `Settings`: seed, chains, draws, target_ess, and so on."""
    chosen = as_settings(settings)
    use_compilation_cache()
    study = as_study(study)
    with make_runner(chosen) as runner, shown(progress) as display:
        inference = runner.run(infer(study, chosen, runner, progress=display))
        return as_fit(inference)


def numpyro_model(study: Study | PathLike) -> Callable[..., None]:
    """An ordinary NumPyro model, which takes no arguments but an optional `observed=False`."""
    study = as_study(study)
    return as_numpyro(study.model, study.data, list(study.tasks))
