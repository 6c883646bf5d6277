"""The parameters that a study reaches, laid out as fitted variables and fixed arrays."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fitting.errors import InputError, suggestion
from fitting.models.density import Site, Variable
from fitting.models.family import Range
from fitting.models.priors import Prior, parse_prior
from fitting.spec import as_list
from fitting.study.structure import Structure
from fitting.study.values import MAX_TABLE_VALUES, from_table, in_range, written
from fitting.tables import find_label
from fitting.tables.labels import as_number

MAX_POOLED_PARAMETERS = 2_000
MAX_PARAMETERS = 50_000
SD_PRIOR = "HalfNormal(1)"
LARGE_PREDICTOR = 100  # past this, a slope near 1 would overflow


class Layout:
    """Effects and their sds come last, so that a pooled fit's position begins the full one's."""

    def __init__(self, structure: Structure, reached: Collection[str], levels: Mapping[str, list[str]]) -> None:
        self.structure, self.levels = structure, levels
        self.variables: list[Variable] = []
        self.dims: dict[str, tuple[str, ...]] = {}
        self.constants = {name: value for name, value in structure.constants.items() if name in reached}
        self.fills: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.parameters = [name for name in structure.parameters if name in reached]
        for name in self.parameters:
            self._add_parameter(name)
            for column in as_list(structure.spec_of(name).predictors):
                self._add_slope(name, column)
        self.pooled_size = self.size
        self._refuse_past(MAX_POOLED_PARAMETERS, "parameters, not counting participant and item effects")
        for name in self.parameters:
            for column in as_list(structure.spec_of(name).varies):
                sd_prior = self._prior(name, "sd_prior", SD_PRIOR, "positive")
                self._add_free(f"{name}_sd_{column}", name, sd_prior)
                self._add_free(f"{name}_z_{column}", name, parse_prior("Normal(0, 1)", "real"), column)
        self._refuse_past(MAX_PARAMETERS, "parameters")

    @property
    def size(self) -> int:
        return sum(variable.site.size for variable in self.variables)

    def labels(self, dim: str) -> list[Any]:
        return self.levels[dim] if dim in self.levels else self.structure.axes[dim]

    def _refuse_past(self, limit: int, what: str) -> None:
        if self.size > limit:
            raise self.structure.setup.error(
                "parameters", f"the model has {self.size:,} {what}; the limit is {limit:,}."
            )

    @contextmanager
    def _at_key(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            raise self.structure.setup.error(f"parameters.{key}", str(error)) from None

    def _prior(self, parameter: str, key: str, default: str, range_: Range) -> Prior:
        with self._at_key(f"{parameter}.{key}"):
            return parse_prior(getattr(self.structure.spec_of(parameter), key) or default, range_)

    def _add_slope(self, parameter: str, column: str) -> None:
        """A large predictor's slope is sampled in units of the predictor's power of ten."""
        values = self.constants[f"{column} values"] = np.array(list(map(as_number, self.levels[column])))
        largest = np.abs(values).max(initial=0)
        unit = float(f"1e-{int(np.log10(largest))}") if largest > LARGE_PREDICTOR else 1.0
        prior = self._prior(parameter, "slope_prior", f"Normal(0, {unit})", "real")
        self._add_free(f"{parameter}_slope_{column}", parameter, prior, unit=unit)

    def _add_free(self, name: str, parameter: str, prior: Prior, *factors: str, unit: float = 1.0) -> None:
        dims = self.dims[name] = (*factors, *self.structure.parameters[parameter].dims)
        shape = tuple(len(self.labels(dim)) for dim in dims)
        site = Site(name, shape, prior, unit)
        self.variables.append(Variable(name, site, shape, len(factors), is_effect=bool(factors)))

    def _add_parameter(self, name: str) -> None:
        spec, declared = self.structure.spec_of(name), self.structure.parameters[name]
        by = tuple(as_list(spec.by))
        dims = self.dims[name] = by + declared.dims
        shape = tuple(len(self.labels(dim)) for dim in dims)
        if np.prod(shape, dtype=float) > MAX_TABLE_VALUES:
            raise self.structure.setup.error(
                f"parameters.{name}", f"has more than the limit of {MAX_TABLE_VALUES:,} values."
            )
        with self._at_key(name):
            if (fixed := self._fixed_value(name)) is not None:
                self.constants[name] = fixed.reshape((-1,) * bool(by) + fixed.shape[len(by) :])
                return
            simplex = shape[-1:] if declared.range == "simplex" else ()
            prior = parse_prior(spec.prior or declared.prior, declared.range, *simplex)
            site = Site(name, shape, prior)
            if spec.fixed or spec.tied:
                free, values, places = self._partly_fixed(name, dims[: len(dims) - len(simplex)])
                if not free:
                    self.constants[name] = values[places].reshape((-1,) * bool(by) + shape[len(by) :])
                    return
                site, self.fills[name] = Site(f"{name}_free", (free, *simplex), prior), (values, places)
        self.variables.append(Variable(name, site, shape, len(by)))

    def _fixed_value(self, name: str) -> np.ndarray | None:
        spec, declared = self.structure.spec_of(name), self.structure.parameters[name]
        given = [key for key in ("value", "table", "column") if getattr(spec, key) is not None]
        if not given:
            return (
                None
                if declared.value is None or name in self.structure.setup.spec.parameters
                else np.array(declared.value, float)
            )
        for other in (
            "prior",
            "fixed",
            "tied",
            "by" if given != ["value"] else "table",
            "value" * (given[0] != "value"),
        ):
            if getattr(spec, other, None) or (other == "table" and spec.column):
                raise ValueError(f"`{given[0]}` fixes the parameter, so it cannot also have `{other}`.")
        if spec.value is not None:
            return in_range(written(spec.value, [self.labels(dim) for dim in self.dims[name]]), declared.range)
        if spec.table:
            return from_table(self.structure, name)
        if declared.dims:
            raise ValueError("`column` gives one number a trial. For several, use `table`.")
        return in_range(np.array(list(map(as_number, self.levels[spec.column or ""]))), declared.range)

    def _partly_fixed(self, name: str, dims: tuple[str, ...]) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of free levels, the fixed values, and each level's place among the one and then the other."""
        spec, declared = self.structure.spec_of(name), self.structure.parameters[name]
        shape = [len(self.labels(dim)) for dim in dims]
        stands_for = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        values = np.full([len(self.labels(dim)) for dim in self.dims[name]], np.nan)
        for key, value in spec.fixed.items():
            chosen = self._choose(key, dims)
            axes = [self.labels(dim) for at, dim in enumerate(self.dims[name]) if at not in chosen]
            by_left = sum(at not in chosen for at in range(len(as_list(spec.by))))
            values[_index(chosen, len(dims))] = in_range(written(value, axes[by_left:]), declared.range)
        values = values.reshape(stands_for.size, *values.shape[len(dims) :])
        is_fixed = ~np.isnan(values.reshape(len(values), -1)[:, 0])
        for key, other in spec.tied.items():
            chosen, followed = self._choose(key, dims), self._choose(str(other), dims)
            if chosen.keys() != followed.keys() or chosen == followed:
                raise ValueError(f"{key!r} can be tied only to another level of the same kind, not to {other!r}.")
            if key in spec.fixed:
                raise ValueError(f"{key!r} is both fixed and tied.")
            for follower, leader in zip(
                *(np.ravel(stands_for[_index(each, len(dims))]).copy() for each in (chosen, followed)), strict=True
            ):
                stands_for[stands_for == follower] = leader
        leaders = stands_for.ravel()
        free = np.unique(leaders[~is_fixed[leaders]])
        places = np.where(
            is_fixed[leaders], len(free) + np.cumsum(is_fixed)[leaders] - 1, np.searchsorted(free, leaders)
        )
        return len(free), values[is_fixed], places

    def _choose(self, key: str, dims: tuple[str, ...]) -> dict[int, int]:
        """The position along each dim that a key such as "social" or "US, social" names."""
        whole = any(find_label(key, self.labels(dim)) >= 0 for dim in dims)
        chosen: dict[int, int] = {}
        for label in [key] if whole else key.split(","):
            found = {at: find_label(label, self.labels(dim)) for at, dim in enumerate(dims) if at not in chosen}
            found = {at: position for at, position in found.items() if position >= 0}
            if not found:
                choices = suggestion(label.strip(), [each for dim in dims for each in self.labels(dim)])
                raise ValueError(f"no level {label.strip()!r}. {choices}")
            if len(found) > 1 and whole:
                raise ValueError(f"{label!r} is a level of {' and '.join(dims[at] for at in found)}. Name one of each.")
            chosen[min(found)] = found[min(found)]
        return chosen


def _index(chosen: dict[int, int], dims: int) -> tuple[Any, ...]:
    return tuple(chosen.get(at, slice(None)) for at in range(dims))
