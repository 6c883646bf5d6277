"""The keys of a study file."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

type Label = bool | int | float | str
type Names = str | list[str]


class _Section:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012


def as_list[T](one_or_more: T | list[T]) -> list[T]:
    return one_or_more if isinstance(one_or_more, list) else [one_or_more]


def parameter_name(argument: str) -> str:
    """In Python arguments λ is `lambda_`."""
    return "lambda" if argument == "lambda_" else argument


@dataclass(frozen=True)
class Exclusion(_Section):
    column: str | None = None
    equals: Label | list[Label] | None = None
    below: float | None = None
    above: float | None = None
    mean_below: float | None = None
    fewer_trials_than: int | None = None
    drop: Literal["trial", "participant"] = "trial"


@dataclass(frozen=True)
class TableSpec(_Section):
    file: str | None = None
    columns: dict[str, Names] = field(default_factory=dict)
    recode: dict[str, dict[str, Label]] = field(default_factory=dict)
    where: dict[str, Label | list[Label]] = field(default_factory=dict)
    constants: dict[str, Label] = field(default_factory=dict)
    skip_rows: int = 0
    sheet: Names = field(default_factory=list)
    encoding: str | None = None


@dataclass(frozen=True)
class LookupSpec(TableSpec):
    on: Names = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TaskSpec(TableSpec):
    agent: str = ""
    classes: dict[str, str] = field(default_factory=dict)
    per: str | None = None
    wide: str | None = None
    given: Names | None = None
    asks: str | None = None
    response: Literal["choice", "yes_no", "rating", "slider", "points"] | None = None
    scale: list[Label] | None = None
    about: Literal["option", "mean"] = "option"
    role: Literal["main", "calibration"] | None = None
    lapse: bool | None = None
    exclude: list[Exclusion] = field(default_factory=list)

    @property
    def agents(self) -> list[str]:
        return list(self.classes.values()) or [self.agent]

    def has_agent(self, *names: str) -> bool:
        return self.agent.lower() in names


def without_reading[T: TableSpec](spec: T) -> T:
    """The entry for a table that is already as the study needs it."""
    blank = TaskSpec()
    keys = [*(each.name for each in fields(TableSpec)), *(["wide", "exclude"] if isinstance(spec, TaskSpec) else [])]
    return replace(spec, **{key: getattr(blank, key) for key in keys})


@dataclass(frozen=True)
class ParameterSpec(_Section):
    prior: str | None = None
    value: Any = None
    table: str | None = None
    column: str | None = None
    by: Names = field(default_factory=list)
    fixed: dict[str, Any] = field(default_factory=dict)
    tied: dict[str, Label] = field(default_factory=dict)
    varies: Names = field(default_factory=list)
    random_slopes: str | None = None
    sd_prior: str | None = None
    predictors: Names = field(default_factory=list)
    slope_prior: str | None = None

    def pooled(self) -> ParameterSpec:
        return replace(self, varies=[], random_slopes=None, sd_prior=None)


@dataclass(frozen=True)
class StudySpec(_Section):
    model: str = "politeness"
    states: list[Label] = field(default_factory=list)
    utterances: list[Label] = field(default_factory=list)
    utterance_parts: list[str] = field(default_factory=list)
    costs: dict[str, list[Label] | dict[str, Any]] = field(default_factory=dict)
    cost_convention: Literal["outside_alpha", "inside_alpha"] = "outside_alpha"
    utilities: list[Literal["informational", "social", "presentational"]] | None = None
    meanness: bool = False
    phi_grid: list[float] | None = None
    features: list[str] | None = None
    meanings: Literal["boolean", "graded", "exponential"] | None = None
    literal_prior: bool = True
    displays: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    shared_participants: bool = False
    tasks: dict[str, TaskSpec] = field(default_factory=dict)
    tables: dict[str, LookupSpec] = field(default_factory=dict)
    parameters: dict[str, ParameterSpec] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
