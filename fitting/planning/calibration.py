"""True values for a simulation, drawn given what the study's calibration tasks have measured."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fitting.analysis.draws import Values
from fitting.pipeline.run import calibration_of
from fitting.results.variables import variables_of
from fitting.runtime import make_runner
from fitting.settings import Settings
from fitting.study import Study


def calibrated_draws(study: Study, design: Study, given: Collection[Any], seed: Any) -> Values:
    """Of the variables that those tasks reach, unless they are `given`, or have other levels in the `design`."""
    reached = {name for task in study.tasks.values() if task.is_calibration for name in task.reach}
    shapes = {each.name: each.shape for each in design.model.variables if not each.is_effect}
    wanted = [
        each
        for each in study.model.variables
        if each.name in reached and each.name not in given and shapes.get(each.name) == each.shape
    ]
    if not wanted:
        return {}
    settings = Settings(seed=int(np.random.default_rng(seed).integers(2**62)))
    with make_runner(settings) as runner:
        prior = runner.run(calibration_of(study, settings, runner))
    by_region, draws = variables_of(prior), {}
    for variable in wanted:
        shown = prior.pooling([region[variable.name].values for region in by_region])
        draws[variable.name] = variable.view.sampled(shown.reshape(-1, *variable.shape))
    return draws
