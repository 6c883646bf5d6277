"""Any agent's table: at given parameters, or over a posterior, for conditions run or not."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from fitting.analysis.draws import evenly, stored_values
from fitting.analysis.people import NEW, with_people
from fitting.cache import use_compilation_cache
from fitting.errors import InputError, suggestion
from fitting.inference.programs import numerics
from fitting.models import Agent
from fitting.models.density import FINE_PHI_NODES, Data, Model
from fitting.models.graph import Groups, Node, run
from fitting.models.registry import build_family
from fitting.results import StoredFit
from fitting.results.tidy import estimates
from fitting.results.variables import labels_of
from fitting.spec import ParameterSpec, TaskSpec, as_list, parameter_name
from fitting.study import Study
from fitting.study.factors import find_levels
from fitting.study.layout import Layout
from fitting.study.structure import Structure
from fitting.tables import find_label, header_key

POSTERIOR_DRAWS = 1000
MAX_ROWS = 100_000
_ROWS_AT_ONCE = 5000


def predict(
    source: Study | StoredFit,
    agent: str,
    *,
    given: str | Sequence[str] | None = None,
    asks: str | None = None,
    at: Mapping[str, Any] | None = None,
    new: str | Sequence[str] = (),
    **values: Any,
) -> pd.DataFrame:
    """An agent's probabilities, without lapses or response noise.

    Args:
        source: A fit, or a study whose parameters are all given.
        agent: L0, S1, L1, S2, and so on.
        given: What it is told, if not the usual.
        asks: What it is asked, if not the usual.
        at: By column: levels to keep, people to name, or the values of a numeric predictor.
        new: Columns such as `participant`, to predict for one who is drawn from the population. Otherwise a prediction
            is for the typical person.
        **values: Parameters to fix. λ is `lambda_`.

    Returns:
        A tidy table: with intervals from a fit, or else with one `probability` or `value`.

    Examples:
        >>> table = fitting.predict(fit, "S1", at={"state": 1}, phi=0.2)
    """
    use_compilation_cache()
    study = source.study if isinstance(source, StoredFit) else source
    people, new = _people(source, at or {}, [new] if isinstance(new, str) else new)
    structure = _restructured(study, values, people)
    task = TaskSpec(agent=agent, given=given if given is None or isinstance(given, str) else list(given), asks=asks)
    chosen, at = structure.find_agent(task, "predict"), {key: as_list(value) for key, value in (at or {}).items()}
    names = {header_key(name): name for name in [*structure.factors, *structure.axes]}
    at = {names.get(header_key(key), key): value for key, value in at.items()}
    output = structure.output(chosen)
    factors, reach = structure.graph.factors(output), structure.graph.reach(output)
    structure.check_told(task, chosen, [*factors, "goal"], reach, "predict")
    levels = find_levels(structure, {}) | {
        name: known for name, known in study.layout.levels.items() if study.tasks and known
    }
    levels |= people
    at = {key: value for key, value in at.items() if key not in people}
    levels |= {name: [str(each) for each in at.pop(name)] for name in list(at) if f"{name} values" in reach}
    for factor in (factor for factor in factors if not levels[factor]):
        raise InputError(f"{study.name}: no levels of {factor} are known. Give a value for each, or one for all.")
    size = math.prod([*(len(levels[factor]) for factor in factors), *map(structure.size, chosen.axes)])
    if size > MAX_ROWS:
        raise InputError(f"the table would have {size:,} rows; the limit is {MAX_ROWS:,}.")
    layout = Layout(structure, reach, levels)
    grid = Groups.grid({factor: len(levels[factor]) for factor in factors})
    rows = _rows(layout, chosen, grid)
    wiring = structure.graph.wire(output, grid.sizes, grid.codes())

    posterior = source.tree.children["posterior"] if isinstance(source, StoredFit) else None
    draws = {}
    if posterior is not None:
        chosen_draws = evenly(posterior, POSTERIOR_DRAWS)
        draws = with_people(stored_values(posterior, layout, chosen_draws), posterior, layout, chosen_draws, new)
    if missing := [variable.name for variable in layout.variables if variable.name not in draws]:
        raise InputError(
            f"{study.name}: {chosen.name} needs values for {', '.join(missing)}. Give them, or predict from a fit."
        )
    data = Data(layout.constants, layout.fills, ()).with_phi_nodes(FINE_PHI_NODES)
    with numerics():
        tables = np.asarray(
            _tables(Model(tuple(layout.variables), ()), wiring.plan, output, draws, data, wiring.indices)
        )
    order = wiring.groups.find(grid.codes())
    tables = tables.reshape(len(tables), -1)
    columns = np.arange(tables.shape[1]).reshape(len(wiring.groups.keys), -1)[order].ravel()
    parts = (tables[:, columns[at : at + _ROWS_AT_ONCE]] for at in range(0, len(columns), _ROWS_AT_ONCE))
    parts = (part if chosen.degree else np.exp(part) for part in parts)
    if draws and isinstance(source, StoredFit):
        summaries = [pd.DataFrame(estimates(part, source.run["settings"]["interval"])) for part in parts]
        rows = pd.concat([rows, pd.concat(summaries, ignore_index=True)], axis=1)
    else:
        rows["value" if chosen.degree else "probability"] = np.concatenate([part[0] for part in parts])
    return kept_levels(rows.dropna(subset=list(chosen.axes)), at)


@jax.jit(static_argnums=(0, 1, 2))
def _tables(model: Model, plan: tuple[Node, ...], output: str, draws: Any, data: Data, indices: Any) -> Any:
    def table(values: Any) -> Any:
        return run(plan, model.sources(values, data), indices)[output]

    return jax.lax.map(table, draws) if draws else table({})[None]


def _people(
    source: Study | StoredFit, at: Mapping[str, Any], new: Sequence[str]
) -> tuple[dict[str, list[str]], list[str]]:
    """The levels to predict for, in each group that is asked about; and the groups whose one level is new."""
    layout = (source.study if isinstance(source, StoredFit) else source).layout
    groups, people = {header_key(group): group for group in layout.groups}, {}
    for column in (column for column in new if header_key(column) not in groups):
        raise InputError(f"no parameter varies by {column!r}. {suggestion(column, layout.groups)}")
    for column, wanted in at.items():
        if isinstance(source, StoredFit) and (group := groups.get(header_key(column))):
            known = layout.levels[group]
            for label in (label for label in as_list(wanted) if str(label) not in known):
                raise InputError(f"no {group} {label!r}. {suggestion(label, known)}")
            people[group] = list(dict.fromkeys(map(str, as_list(wanted))))
    new = [groups[header_key(column)] for column in new]
    for group in people.keys() & new:
        raise InputError(f"ask for a new {group} or for named ones, not both.")
    if new and not isinstance(source, StoredFit):
        raise InputError(f"{source.name}: individual effects are known only from a fit.")
    return people | {group: [NEW] for group in new}, new


def _restructured(study: Study, values: Mapping[str, Any], groups: Collection[str]) -> Structure:
    """Without tasks, with individual effects only for `groups`, and with `values` fixed."""
    declared = study.structure.family.parameters
    fitted = {variable.name: ParameterSpec() for variable in study.model.variables}
    entries = {}
    for name, spec in (fitted | study.spec.parameters).items():
        if name in declared:
            varies = [group for group in as_list(spec.varies) if group in groups]
            entries[name] = replace(spec, varies=varies) if varies else spec.pooled()
    for name, value in values.items():
        name = parameter_name(name)
        dims = declared[name].dims if name in declared else ()
        labels = study.structure.axes[dims[0]] if dims else []
        by_condition = isinstance(value, Mapping) and all(find_label(key, labels) < 0 for key in value)
        by = as_list(study.structure.spec_of(name).by) if by_condition else []
        if by_condition and not (by and all(find_label(key, study.layout.levels[by[0]]) >= 0 for key in value)):
            by = ["condition"]
        entries[name] = ParameterSpec(value=value, by=by)
    setup = replace(study.structure.setup, spec=replace(study.spec, tasks={}, parameters=entries))
    return Structure(setup, build_family(setup, study.source))


def _rows(layout: Layout, agent: Agent, grid: Groups) -> pd.DataFrame:
    """The labels of each entry of the flattened tables; NaN where a display is padded."""
    structure = layout.structure
    shape = (len(grid.keys), *map(structure.size, agent.axes))
    group, *places = np.indices(shape).reshape(len(shape), -1)
    codes = {factor: each[group] for factor, each in grid.codes().items()}
    rows = {
        ", ".join(structure.factors[name].columns): np.array(labels_of(layout, name), object)[each]
        for name, each in codes.items()
    }
    for axis, place in zip(agent.axes, places, strict=True):
        slots = structure.slots(axis)
        rows[axis] = np.array([*labels_of(layout, axis), np.nan], object)[
            place if slots is None else slots[codes[structure.display or ""], place]
        ]
    return pd.DataFrame(rows).infer_objects()


def kept_levels(rows: pd.DataFrame, at: Mapping[str, list[Any]]) -> pd.DataFrame:
    for column, wanted in at.items():
        if column not in rows:
            raise InputError(f"the table has no column {column!r}. {suggestion(column, rows.columns)}")
        labels = list(rows[column].unique())
        for label in (label for label in wanted if find_label(label, labels) < 0):
            raise InputError(f"no {column} {label!r}. {suggestion(label, labels)}")
        rows = rows[rows[column].isin([labels[find_label(label, labels)] for label in wanted])]
    return rows.reset_index(drop=True)
