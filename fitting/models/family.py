"""What a model family declares. Built-in families and users' own use the same pieces."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fitting.errors import InputError, suggestion
from fitting.spec import StudySpec, as_list, parameter_name
from fitting.tables import Table, find_label

type Range = Literal["positive", "unit", "real", "simplex"]


@dataclass(frozen=True)
class Parameter:
    """Fitted under `prior`, or fixed at `value` until a study asks to fit it. A simplex runs along its last dim."""

    prior: str
    range: Range = "positive"
    dims: tuple[str, ...] = ()
    value: Any = None


class Step:
    """A function whose arguments name parameters, constants, options or other steps.

    Keywords feed an argument from another name. An argument with a default may name nothing.
    """

    def __init__(self, function: Callable[..., Any], **sources: str) -> None:
        arguments = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        self.function = function
        self.sources = {each.name: parameter_name(each.name) for each in arguments} | sources
        self.optional = {each.name for each in arguments if each.default is not each.empty}

    def redirected(self, aliases: Mapping[str, str]) -> Step:
        return Step(self.function, **{argument: aliases.get(name, name) for argument, name in self.sources.items()})


@dataclass(frozen=True)
class Agent:
    """A step that tasks can be fitted to.

    It returns log probabilities [*given, asks]. With `degree`, it returns numbers in [0, 1], one for
    each combination of `given` and `each`. `told` marks a listener who also knows the speaker's goal.
    """

    name: str
    given: Sequence[str]
    asks: str
    step: str = ""
    degree: bool = False
    each: Sequence[str] = ()
    told: bool = False

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self.given, *(self.each if self.degree else [self.asks]))


@dataclass(frozen=True)
class Displays:
    """Contexts that differ by trial. `slots[axis]` holds each one's positions in that axis's labels, padded with −1."""

    table: str
    slots: Mapping[str, np.ndarray]
    constants: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Family:
    axes: Mapping[str, Sequence[Any]]
    parameters: Mapping[str, Parameter]
    steps: Mapping[str, Callable[..., Any] | Step]
    agents: Sequence[Agent]
    constants: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Hashable] = field(default_factory=dict)
    displays: Displays | None = None
    equations: Mapping[str, str] = field(default_factory=dict)  # by step, for the report


@dataclass(frozen=True)
class Setup:
    """What a family is built from: the study file, and its lookup tables."""

    spec: StudySpec
    name: str
    tables: Mapping[str, Table]

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.name}: {key}: {message}")

    @property
    def states(self) -> list[Any]:
        return self._labels("states")

    @property
    def utterances(self) -> list[Any]:
        return self._labels("utterances")

    def _labels(self, key: str) -> list[Any]:
        labels = getattr(self.spec, key)
        if len(labels) < 2:
            raise self.error(key, "list at least two.")
        return self.distinct(key, labels)

    def distinct(self, key: str, labels: Sequence[Any]) -> list[Any]:
        seen: set[str] = set()
        for label in labels:
            if str(label) in seen:
                raise self.error(key, f"{label!r} is listed twice.")
            seen.add(str(label))
        return list(labels)

    def refuse_keys(self, *keys: str) -> None:
        for key in keys:
            if getattr(self.spec, key):
                raise self.error(key, f"the {self.spec.model} model has no use for this key.")

    def table(self, name: str, key: str) -> Table:
        if name not in self.tables:
            raise self.error(key, f"no [tables.{name}]. {suggestion(name, self.tables)}")
        return self.tables[name]

    def on(self, table: str) -> list[str]:
        return as_list(self.spec.tables[table].on)

    def cost_classes(self, utterances: Sequence[Any]) -> dict[str, np.ndarray]:
        """For each class in [costs], how many times each utterance pays its cost."""
        return {name: self._amounts(f"costs.{name}", entry, utterances) for name, entry in self.spec.costs.items()}

    def _amounts(self, key: str, entry: list[Any] | dict[str, Any], utterances: Sequence[Any]) -> np.ndarray:
        amounts = np.zeros(len(utterances))
        if isinstance(entry, dict) and set(entry) == {"table", "column"}:
            table = self.table(entry["table"], key)
            rows = table.find("utterance", utterances)
            table.rows(rows >= 0).refuse_repeats(["utterance"], rows[rows >= 0])
            for absent in np.setdiff1d(np.arange(len(utterances)), rows)[:1]:
                raise InputError(f"{table.name}: no row for utterance {utterances[absent]!r}.")
            amounts[rows[rows >= 0]] = table.numbers(entry["column"])[rows >= 0]
            return amounts
        for label, amount in (entry if isinstance(entry, dict) else dict.fromkeys(entry, 1)).items():
            if (position := find_label(label, utterances)) < 0:
                raise self.error(key, f"unknown utterance {label!r}. {suggestion(label, utterances)}")
            if isinstance(amount, bool) or not isinstance(amount, int | float) or not np.isfinite(amount):
                raise self.error(key, f"the amount for {label!r} should be a number, not {amount!r}.")
            amounts[position] = amount
        return amounts
