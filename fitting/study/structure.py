"""All that follows from a study file before its trials are read: agents, responses, and what depends on what."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fitting.errors import suggestion
from fitting.models import Agent, Family, Parameter, Setup, Step
from fitting.models.classes import CLASS, CLASS_SHARE, SHARE, of_class
from fitting.models.density import RESPONSE_STEP
from fitting.models.graph import Graph
from fitting.models.responses import LAPSE, RESPONSES, Respond, Response
from fitting.spec import ParameterSpec, TaskSpec, as_list
from fitting.study.classes import classes_of
from fitting.study.effects import Effects
from fitting.tables.labels import header_key

RESERVED = frozenset({
    "chain", "draw", "mode", "sample", "fit", "parameter", "mean", "sd", "median", "lower", "upper", "interval",
    "r_hat", "ess_bulk", "ess_tail", "mcse_mean", "count", "judgment", "trials", "observed", "probability", "value",
    "fit_status", "dataset", "truth", "covered", "quantile", "trusted", "z", "p",
})  # fmt: skip
MAX_CELLS = 10_000


class Factor(NamedTuple):
    """What a parameter or a display varies with: a column of the trials, or the keys of a lookup table."""

    columns: tuple[str, ...]
    table: str | None = None


@dataclass(frozen=True)
class Task:
    name: str
    spec: TaskSpec
    agent: Agent
    response: Response
    graph: Graph
    per: str | None = None  # with latent classes, the column whose levels have one each
    outputs: tuple[str, ...] = (RESPONSE_STEP,)  # and with classes, their shares

    @property
    def is_calibration(self) -> bool:
        return is_calibration(self.spec)

    @property
    def response_name(self) -> str:
        return next(name for name, kind in RESPONSES.items() if type(self.response) is kind)

    @property
    def cell_axes(self) -> tuple[str, ...]:
        """The agent's axes that say what a trial presents."""
        return self.agent.axes[:-1] if self.response.over_options or self.spec.about == "mean" else self.agent.axes

    @property
    def response_column(self) -> str:
        return self.agent.asks if self.response_name == "choice" else "judgment"

    @property
    def reach(self) -> list[str]:
        return list(dict.fromkeys(name for output in self.outputs for name in self.graph.reach(output)))

    @property
    def factors(self) -> list[str]:
        """Those that a trial has a level of."""
        factors = [factor for output in self.outputs for factor in self.graph.factors(output)]
        if self.per:
            factors = [self.per, *(factor for factor in factors if factor != CLASS)]
        return list(dict.fromkeys(factors))


def is_calibration(task: TaskSpec) -> bool:
    return task.role == "calibration" if task.role else task.has_agent("semantics", "prior")


class Structure:
    def __init__(self, setup: Setup, family: Family) -> None:
        self.setup, self.family = setup, family
        self.axes = {name: list(labels) for name, labels in family.axes.items()}
        self.parameters: dict[str, Parameter] = {**family.parameters, "lapse": LAPSE}
        self.constants = {name: np.asarray(value) for name, value in family.constants.items()}
        self.factors: dict[str, Factor] = {}
        self.display: str | None = None
        self._sources: dict[str, tuple[str, ...]] = dict.fromkeys([*self.constants, "quadrature"], ())
        self.effects: dict[str, Effects] = {}
        self._steps = {name: step if isinstance(step, Step) else Step(step) for name, step in family.steps.items()}
        self.classes = classes_of(setup)
        self._add_displays()
        self._add_classes()
        agents = {name: self._agent(name, task) for name, task in setup.spec.tasks.items()}
        for name, agent in agents.items():
            if (cells := np.prod([self.size(axis) for axis in agent.axes])) > MAX_CELLS:
                raise setup.error(
                    f"tasks.{name}", f"{' × '.join(agent.axes)} is {cells:,}; the limit is {MAX_CELLS:,}."
                )
        responses = {name: self._response(name, agent) for name, agent in agents.items()}
        for name in setup.spec.parameters.keys() - {*self.parameters, SHARE}:  # a variant may have no classes
            raise setup.error(f"parameters.{name}", f"unknown parameter. {suggestion(name, self.parameters)}")
        for name in self.parameters:
            self._add_parameter(name)
        self._aliases = {name: effects.output for name, effects in self.effects.items()}
        steps = {name: step.redirected(self._aliases) for name, step in self._steps.items()}
        for effects in self.effects.values():
            steps |= effects.steps()
        self.graph = Graph(steps, self._sources, family.options)
        self.tasks = {name: self._task(name, agent, *responses[name]) for name, agent in agents.items()}

    def spec_of(self, parameter: str) -> ParameterSpec:
        return self.setup.spec.parameters.get(parameter, ParameterSpec())

    def lookup_keys(self, parameter: str) -> list[str]:
        """The columns that choose a parameter's value from its table."""
        dims = set(map(header_key, self.parameters[parameter].dims))
        return [key for key in self.setup.on(self.spec_of(parameter).table or "") if header_key(key) not in dims]

    def slots(self, axis: str) -> np.ndarray | None:
        return self.family.displays.slots.get(axis) if self.family.displays else None

    def size(self, axis: str) -> int:
        slots = self.slots(axis)
        return len(self.axes[axis]) if slots is None else slots.shape[1]

    def output(self, agent: Agent) -> str:
        name = agent.step or agent.name
        if name not in self.graph.steps and name not in self.graph.sources:
            raise self.setup.error("model", f"agent {agent.name} has no step. {suggestion(name, self.graph.steps)}")
        return self.source(name)

    def source(self, name: str) -> str:
        """The step that stands for a parameter with its effects, if it has any."""
        return self._aliases.get(name, name)

    def columns(self, task: Task) -> list[str]:
        """The columns that a task's trials need."""
        factors = [column for factor in task.factors for column in self.factors[factor].columns]
        options = [task.agent.asks] if task.response.over_options else []
        return list(dict.fromkeys([*factors, *task.cell_axes, *options, task.response_column]))

    def _add_displays(self) -> None:
        if displays := self.family.displays:
            self.display = self._lookup_factor(displays.table, self.setup.on(displays.table))
            per_display = {**displays.constants, **{f"{axis} slots": slots for axis, slots in displays.slots.items()}}
            self.constants |= per_display
            self._sources |= dict.fromkeys(per_display, (self.display,))

    def _add_classes(self) -> None:
        if self.classes:
            self._column_factor(self.classes.per, "per")
            self.axes[CLASS], self.parameters[SHARE] = self.classes.names, CLASS_SHARE
            self.constants["class number"] = np.arange(len(self.classes.names))
            self._sources["class number"], self.factors[CLASS] = (CLASS,), Factor(())

    def _agent(self, name: str, task: TaskSpec) -> Agent:
        """A task with classes has one agent, which is each class's in turn."""
        if not (self.classes and task.classes):
            return self.find_agent(task, f"tasks.{name}")
        names = self.classes.names
        agents = [self.find_agent(replace(task, agent=task.classes[each]), f"tasks.{name}") for each in names]
        first, step = agents[0], f"agent of the class in {name}"
        for other in agents:
            if (other.axes, other.asks, other.degree) != (first.axes, first.asks, first.degree):
                raise self.setup.error(
                    f"tasks.{name}.classes", f"{first.name} and {other.name} must be given and asked the same things."
                )
        tables = {f"table_{at}": agent.step or agent.name for at, agent in enumerate(agents)}
        self._steps[step] = Step(of_class, which="class number", **tables)
        listed = ", ".join(f"{each} ({agent.name})" for each, agent in zip(names, agents, strict=True))
        return replace(first, name=f"a class for each {self.classes.per}: {listed}", step=step)

    def _lookup_factor(self, table: str, columns: list[str]) -> str:
        name = f"{table}[{', '.join(columns)}]"
        self.factors[name] = Factor(tuple(columns), table)
        return name

    def _column_factor(self, column: str, key: str) -> str:
        if column in self.factors:
            return column
        if header_key(column) in {*RESERVED, *self.axes, *self.parameters}:
            raise self.setup.error(key, f"the name {column!r} is in use. Give the column another with `columns`.")
        self.factors[column] = Factor((column,))
        return column

    def _add_parameter(self, name: str) -> None:
        spec, declared, key = self.spec_of(name), self.parameters[name], f"parameters.{name}"
        for dim in set(declared.dims) - self.axes.keys():
            raise self.setup.error(
                "model", f"parameter {name} has an unknown dim {dim!r}. {suggestion(dim, self.axes)}"
            )
        by, varies = (self.setup.distinct(key, as_list(each)) for each in (spec.by, spec.varies))
        self.setup.distinct(key, by + varies)
        self._sources[name] = tuple(self._column_factor(column, f"{key}.by") for column in by)
        if spec.table:
            self.setup.table(spec.table, f"{key}.table")
            columns = self.lookup_keys(name)
            self._sources[name] = (self._lookup_factor(spec.table, columns),) if columns else ()
        elif spec.column:
            self._sources[name] = (self._column_factor(spec.column, f"{key}.column"),)
        effects = Effects.of(name, declared, spec, by_trial=bool(self._sources[name]) and not by)
        if effects.groups or effects.predictors:
            self.effects[name] = effects
            self._sources |= effects.sources()
            for column in filter(None, [*effects.predictors, *effects.groups, effects.slopes]):
                self._column_factor(column, key)
        if spec.random_slopes in varies:
            raise self.setup.error(f"{key}.random_slopes", "name a condition or a predictor, not a column of `varies`.")
        if self.classes and (CLASS in [*varies, *effects.predictors] or (name == SHARE and CLASS in by)):
            raise self.setup.error(key, f"only `by` can name the class, and not for {SHARE}.")

    def find_agent(self, task: TaskSpec, key: str) -> Agent:
        named = [agent for agent in self.family.agents if agent.name.lower() == task.agent.lower()]
        if not named:
            names = dict.fromkeys(agent.name for agent in self.family.agents)
            raise self.setup.error(f"{key}.agent", f"unknown agent {task.agent!r}. {suggestion(task.agent, names)}")
        fitting = [agent for agent in named if task.asks is None or task.asks.lower() == agent.asks.lower()]
        if task.given is not None:
            axes = {axis.lower() for agent in named for axis in agent.given}
            given = {column.lower() for column in as_list(task.given)}
            fitting = [agent for agent in fitting if {axis.lower() for axis in agent.given} == given & axes]
            fitting = [agent for agent in fitting if agent.told == bool(given - axes)] or fitting
        if not fitting:
            forms = dict.fromkeys(f"given {[*each.given, *['goal'] * each.told]} asks {each.asks!r}" for each in named)
            raise self.setup.error(key, f"{task.agent} can be: {'; '.join(forms)}.")
        if task.response in ("yes_no", "rating", "slider") and task.about == "option":
            fitting = [agent for agent in fitting if agent.degree and agent.asks == fitting[0].asks] or fitting
        for axis in set(fitting[0].axes) - self.axes.keys():
            raise self.setup.error(
                "model", f"agent {task.agent} has an unknown axis {axis!r}. {suggestion(axis, self.axes)}"
            )
        return fitting[0]

    def _response(self, name: str, agent: Agent) -> tuple[Response, dict[str, str]]:
        """The task's response type, and the study's names for its parameters."""
        task, key = self.setup.spec.tasks[name], f"tasks.{name}"
        kind = task.response or ("yes_no" if agent.asks == "judgment" else "slider" if agent.degree else "choice")
        if RESPONSES[kind].over_options and agent.degree:
            raise self.setup.error(
                f"{key}.response", f"{agent.name} gives a degree here: use yes_no, rating or slider."
            )
        if task.about == "mean" and (RESPONSES[kind].over_options or agent.degree):
            raise self.setup.error(f"{key}.about", "`mean` is for a yes_no, rating or slider response about options.")
        if task.scale is not None and kind not in ("rating", "slider"):
            raise self.setup.error(f"{key}.scale", f"a {kind} response has no scale.")
        size = 2 if kind == "yes_no" else self.size(agent.asks) if kind == "choice" else 0
        response = RESPONSES[kind](len(self.rating_scale(task, key)) if kind == "rating" else size)
        names = {}
        for argument, (parameter, declared) in response.parameters().items():
            if declared.dims == ("rating",):
                scale = self.rating_scale(task, key)
                suffix = "" if self.axes.setdefault("rating", scale) == scale else f"_{name}"
                parameter, declared = parameter + suffix, replace(declared, dims=(f"rating{suffix}",))
                self.axes[f"rating{suffix}"] = scale
            self.parameters[parameter], names[argument] = declared, parameter
        return response, names

    def rating_scale(self, task: TaskSpec, key: str) -> list:
        scale = task.scale or []
        if (
            len(scale) == 2
            and isinstance(scale[0], int)
            and isinstance(scale[1], int)
            and 0 < scale[1] - scale[0] <= 100
        ):
            return list(range(scale[0], scale[1] + 1))
        if not 2 < len(scale) <= 101:
            raise self.setup.error(
                f"{key}.scale", "give the ends, as [1, 7], or list 3 to 101 ratings from the lowest."
            )
        return self.setup.distinct(f"{key}.scale", scale)

    def _task(self, name: str, agent: Agent, response: Response, parameters: Mapping[str, str]) -> Task:
        spec = self.setup.spec.tasks[name]
        lapses = (
            "lapse" in self.setup.spec.parameters and not is_calibration(spec) if spec.lapse is None else spec.lapse
        )
        sources = {"table": self.output(agent), "lapse": "lapse" * lapses, "slots": "", "positions": "", **parameters}
        if lapses and self.slots(agent.asks) is not None:
            sources["slots"] = f"{agent.asks} slots"
        if spec.about == "mean":
            sources["positions"] = f"{agent.asks} positions"
            self.constants[sources["positions"]] = self._positions(agent.asks, f"tasks.{name}.about")
            self._sources[sources["positions"]] = ()
        step = Step(Respond(response, agent.degree), **sources).redirected(self._aliases)
        task = Task(name, spec, agent, response, self.graph._replace(steps={**self.graph.steps, RESPONSE_STEP: step}))
        if self.classes and spec.classes:
            task = replace(task, per=self.classes.per, outputs=(RESPONSE_STEP, self.source(SHARE)))
        elif self.classes and CLASS in task.factors:
            raise self.setup.error(
                f"tasks.{name}", "it depends on a parameter that differs by class, so it needs `classes`."
            )
        self.check_told(spec, agent, task.graph.factors(RESPONSE_STEP), task.reach, f"tasks.{name}")
        return task

    def check_told(self, spec: TaskSpec, agent: Agent, factors: list[str], reach: list[str], key: str) -> None:
        for told in as_list(spec.given or []):
            if header_key(told) not in map(header_key, [*agent.axes, *factors, *self.parameters.keys() & reach]):
                raise self.setup.error(
                    f"{key}.given",
                    f"{agent.name} is told {told!r}, but none of its parameters differs by it, "
                    f'as with phi = {{ by = "{told}" }}.',
                )

    def _positions(self, axis: str, key: str) -> np.ndarray:
        if self.slots(axis) is not None:
            raise self.setup.error(key, f"{axis}s differ by display, so they have no mean.")
        try:
            numbers = np.array(self.axes[axis], float)
        except ValueError:
            numbers = np.arange(len(self.axes[axis]), dtype=float)
        return (numbers - numbers.min()) / np.ptp(numbers)
