"""A study file's text → a checked `StudySpec`."""

import dataclasses
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fitting.errors import InputError, suggestion
from fitting.spec import Exclusion, LookupSpec, ParameterSpec, StudySpec, TaskSpec, parameter_name
from fitting.tables import header_key
from fitting.tables.text import decode

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_SECTIONS = {"tasks": TaskSpec, "tables": LookupSpec, "parameters": ParameterSpec, "exclude": Exclusion}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(path.read_bytes(), str(path))[0])
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Text needs straight quotes, and paths forward slashes."
        ) from None


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Tables merge key by key, except that a parameter's new entry replaces its old one, as a task's new `agent` or
    `classes` does either.
    """
    result = dict(base)
    if path[-2:-1] == ("tasks",) and overrides.keys() & {"agent", "classes"}:
        replaced = ("agent", "classes") if "classes" in overrides else ("agent", "classes", "per")
        result = {key: value for key, value in base.items() if key not in replaced}
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
            value = {**base[key], **value} if key == "parameters" else merged(base[key], value, (*path, key))
        result[key] = value
    return result


def parse[T](kind: type[T], document: Mapping[str, Any], name: str) -> T:
    from pydantic import ValidationError  # late: a spec built in Python needs no pydantic

    try:
        return _adapter(kind).validate_python(document)  # type: ignore[arg-type]
    except ValidationError as error:
        problems = error.errors()
    unknown = [problem for problem in problems if problem["type"] == "unexpected_keyword_argument"]
    problem = (unknown or problems)[0]
    path = [
        str(part) for part in problem["loc"] if "[" not in str(part) and part not in ("str", "int", "bool", "float")
    ]
    where = f"{name}: {'.'.join(path)}"
    if unknown:
        section: Any = _SECTIONS.get(path[-3], kind) if len(path) > 2 else kind
        raise InputError(f"{where}: unknown key. {suggestion(path[-1], [f.name for f in dataclasses.fields(section)])}")
    if problem["type"] == "missing":
        raise InputError(f"{where}: this key is required.")
    expected = "Input should be a table" if problem["type"] == "dataclass_type" else problem["msg"]
    raise InputError(f"{where}: {expected.replace('Input should', 'should')}, not {problem['input']!r}.")


def parse_study(document: Mapping[str, Any], name: str) -> StudySpec:
    parameters = document.get("parameters", {})
    if isinstance(parameters, Mapping):
        spelt_out = {parameter_name(key): _spelt_out(entry) for key, entry in parameters.items()}
        document = {**document, "parameters": spelt_out}
    spec = parse(StudySpec, document, name)
    _refuse_truths(document, name)
    return dataclasses.replace(spec, parameters=_spelt_alike(spec))


def _refuse_truths(document: Mapping[str, Any], name: str) -> None:
    """Pydantic would take `true` for 1."""
    numbers = [("phi_grid", each) for each in document.get("phi_grid") or []]
    for section in ("tasks", "tables"):
        for key, entry in document.get(section, {}).items():
            numbers.append((f"{section}.{key}.skip_rows", entry.get("skip_rows")))
            for rule in entry.get("exclude", []):
                numbers += [(f"{section}.{key}.exclude.{test}", rule[test]) for test in rule if test != "equals"]
    for key, value in numbers:
        if isinstance(value, bool):
            raise InputError(f"{name}: {key}: should be a number, not {str(value).lower()}.")


def _spelt_alike(spec: StudySpec) -> dict[str, ParameterSpec]:
    """A column is one factor, however its name is spelt."""
    spellings = {"class": "class"} if any(task.classes for task in spec.tasks.values()) else {}

    def first(names: str | list[str]) -> Any:
        return spellings.setdefault(header_key(names), names) if isinstance(names, str) else list(map(first, names))

    return {
        name: dataclasses.replace(
            entry,
            by=first(entry.by),
            varies=first(entry.varies),
            predictors=first(entry.predictors),
            random_slopes=entry.random_slopes and first(entry.random_slopes),
        )
        for name, entry in spec.parameters.items()
    }


def _spelt_out(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return entry
    return (
        {"prior": entry} if isinstance(entry, str) else {"value": entry.tolist() if hasattr(entry, "tolist") else entry}
    )


@cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def document_of(spec: Any) -> Any:
    """The keys that differ from their defaults: what a study file would say."""
    if isinstance(spec, dict):
        return {key: document_of(value) for key, value in spec.items()}
    if isinstance(spec, list):
        return [document_of(value) for value in spec]
    if not dataclasses.is_dataclass(spec):
        return spec
    defaults = {
        f.name: f.default_factory() if callable(f.default_factory) else f.default for f in dataclasses.fields(spec)
    }
    return {key: document_of(getattr(spec, key)) for key, default in defaults.items() if getattr(spec, key) != default}
