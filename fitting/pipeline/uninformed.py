"""Naming the parameters that no task can inform."""

import numpy as np

from fitting.inference.runner import together
from fitting.inference.target import Target
from fitting.study import Study

_POINTS = 8
_LISTED = 5


async def uninformed(study: Study, target: Target) -> list[str]:
    """A coordinate whose gradient is the prior's wherever it is tried does not reach the data."""
    points = target.rng("uninformed").normal(0, 0.5, (_POINTS, study.model.dimension))
    prior_only = target.with_data(study.data.weighted([0] * len(study.tasks)))
    with_data, without = await together([target.states(points), prior_only.states(points)])
    change = np.abs(with_data.gradient - without.gradient)
    unmoved, found = (change <= 100 * np.finfo(target.runner.precision).eps).all(0), []
    for variable, place in zip(study.model.variables, study.model.places(), strict=True):
        idle = unmoved[place].reshape(*variable.site.batch_shape, -1).all(-1)
        if idle.any() and variable.site.unit == 1:  # a large predictor can saturate its parameter at every point
            found.append(f"No task can inform {_named(study, variable.name, idle)}: the posterior will be the prior.")
    return found


def _named(study: Study, name: str, idle: np.ndarray) -> str:
    if idle.all():
        return name
    if name in study.layout.fills:
        return f"part of {name}"
    labels = [study.layout.labels(dim) for dim in study.layout.dims[name]]
    cells = [", ".join(str(each[at]) for each, at in zip(labels, index, strict=False)) for index in np.argwhere(idle)]
    return ", ".join([f"{name}[{cell}]" for cell in cells[:_LISTED]] + ["others"] * (len(cells) > _LISTED))
