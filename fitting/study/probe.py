"""Trying the model at a few interior points, to refuse what would make every draw fail."""

from typing import Any

import jax
import numpy as np

from fitting.errors import InputError
from fitting.inference.programs import RUN_BRIEFLY, numerics
from fitting.models.density import RESPONSE_STEP, Data, Model
from fitting.models.graph import run
from fitting.study.bound import BoundStudy

_POINTS = 3


def needs_probe(study: BoundStudy) -> bool:
    """A built-in model whose probabilities are all fitted gives every response some chance."""
    layout = study.layout
    fixed = [
        layout.constants.get(name, layout.fills.get(name, (0.5,))[0]) for name in layout.parameters if name != "values"
    ]
    return bool(study.source or study.structure.display) or any(
        np.isin(each, (0, 1)).any() and np.ndim(each) for each in fixed
    )


def probe(study: BoundStudy) -> None:
    positions = np.random.default_rng(0).normal(0, 0.5, (_POINTS, study.model.dimension))
    with numerics():
        outputs = tuple(study.structure.output(task.agent) for task in study.tasks.values())
        shapes = jax.eval_shape(lambda: _tables(study.model, outputs, positions[0], study.data))
        for task, shape in zip(study.tasks.values(), shapes, strict=True):
            expected = tuple(map(study.structure.size, task.agent.axes))
            grouped = bool(task.graph.factors(study.structure.output(task.agent)))
            if (found := getattr(shape, "shape", ())[grouped:]) != expected:
                raise InputError(
                    f"{study.spec.model}: {task.agent.step or task.agent.name} returns shape {found}, "
                    f"and should return {' × '.join(task.agent.axes)}, which is {expected}."
                )
        results = [jax.device_get(_tables_and_terms(study.model, outputs, each, study.data)) for each in positions]
    for at, (task, counted) in enumerate(zip(study.tasks.values(), study.counted.values(), strict=True)):
        tables, terms = (np.stack([result[part][at] for result in results]) for part in (0, 1))
        name = f"{study.spec.model}: {task.agent.step or task.agent.name}"
        if task.agent.degree and not ((tables >= 0) & (tables <= 1 + 1e-9)).all():
            raise InputError(f"{name} should return numbers from 0 to 1.")
        totals = np.ones(1) if task.agent.degree else np.exp(tables).sum(-1)
        for total in totals[~((np.abs(totals - 1) < 1e-6) | (totals == 0))][:1]:
            raise InputError(
                f"{name} has a row that sums to {total:.4g}, not to 1. It should return log probabilities "
                f"over {task.agent.asks}, as rsa_jax.normalise does."
            )
        never = np.isneginf(counted.log_likelihoods(terms, np.arange(len(counted.counts))))
        impossible = never.reshape(-1, len(counted.counts)).all(0) & (counted.counts > 0)
        for position in np.sort(counted.first_row[impossible])[:1]:
            table = study.trials[task.name]
            raise table.error(
                position,
                f"the model gives {table.describe(position, study.structure.columns(task))} probability zero, whatever "
                'its parameters. To allow for slips, add lapse = "Beta(1, 9)" to [parameters]'
                + " and lapse = true to the task" * task.is_calibration
                + ".",
            )


def _tables(model: Model, outputs: tuple[str, ...], position: Any, data: Data) -> list[Any]:
    sources = model.sources(model.constrain(position, data)[0], data)
    return [
        run(tuple(node for node in task.plan if node.name != RESPONSE_STEP), sources, arrays.indices)[output]
        for task, arrays, output in zip(model.tasks, data.tasks, outputs, strict=True)
    ]


@jax.jit(static_argnums=(0, 1), compiler_options=RUN_BRIEFLY)
def _tables_and_terms(model: Model, outputs: tuple[str, ...], position: Any, data: Data) -> tuple[list[Any], list[Any]]:
    return _tables(model, outputs, position, data), model.describe(position, data).terms
