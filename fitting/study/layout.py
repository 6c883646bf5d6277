"""The parameters that a study reaches, laid out as fitted variables and fixed arrays."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fitting.errors import InputError, suggestion
from fitting.models.family import Range
from fitting.models.priors import Prior, parse_prior
from fitting.models.sites import Site, Variable
from fitting.models.views import CentredSds, Correlations, View
from fitting.spec import as_list
from fitting.study.classes import orders
from fitting.study.effects import Effects
from fitting.study.structure import Structure
from fitting.study.values import MAX_TABLE_VALUES, from_table, in_range, written
from fitting.tables import find_label
from fitting.tables.labels import as_number

MAX_POOLED_PARAMETERS = 2_000
MAX_PARAMETERS = 50_000
MAX_RANDOM_SLOPES = 12
SD_PRIOR = "HalfNormal(1)"
LKJ_CONCENTRATION = 2.0  # leans a little toward no correlation, which keeps the sampler off the edges
LARGE_PREDICTOR = 100  # past this, a slope near 1 would overflow


class Layout:
    """A position has the pooled model's coordinates, then the sds and correlations, then each group's effects."""

    def __init__(self, structure: Structure, reached: Collection[str], levels: Mapping[str, list[str]]) -> None:
        self.structure, self.levels = structure, levels
        self.variables: list[Variable] = []
        self.dims: dict[str, tuple[str, ...]] = {}
        self.constants = {name: value for name, value in structure.constants.items() if name in reached}
        self.fills: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._labels = {**structure.axes, **levels}
        self.parameters = [name for name in structure.parameters if name in reached]
        for name in self.parameters:
            self._add_parameter(name)
            for column in as_list(structure.spec_of(name).predictors):
                self._add_slope(name, column)
        self.pooled_size = self.size
        self._refuse_past(MAX_POOLED_PARAMETERS, "parameters, not counting participant and item effects")
        if structure.classes:
            self._put_classes_in_order()
        self.varying = [each for name, each in structure.effects.items() if name in reached and each.groups]
        for effects in self.varying:
            self._add_spread(effects)
        self.population_size = self.size
        self.groups = sorted(dict.fromkeys(group for each in self.varying for group in each.groups), key=self._count)
        for group in self.groups:
            for effects in (each for each in self.varying if group in each.groups):
                dims = (group, *effects.term_dims, *effects.event)
                self._add_free(effects.named("z", group), dims, parse_prior("Normal(0, 1)", "real"), is_effect=True)
        self._refuse_past(MAX_PARAMETERS, "parameters")

    @property
    def size(self) -> int:
        return sum(variable.site.size for variable in self.variables)

    def labels(self, dim: str) -> list[Any]:
        return self._labels[dim]

    def _count(self, dim: str) -> int:
        return len(self.labels(dim))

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
        effects = self.structure.effects[parameter]
        self._add_free(effects.named("slope", column), effects.event, prior, effects.view, unit=unit)

    def _add_spread(self, effects: Effects) -> None:
        """Each group's sds, and the correlations of its random slopes."""
        prior = self._prior(effects.name, "sd_prior", SD_PRIOR, "positive")
        if effects.slopes:
            self._labels |= effects.labels(self.levels[effects.slopes])
            with self._at_key(f"{effects.name}.random_slopes"):
                self.constants[effects.design] = self._design(effects, effects.slopes)
        view = CentredSds() if effects.shift.range == "simplex" else View()
        for group in effects.groups:
            self._add_free(effects.named("sd", group), (*effects.term_dims, *effects.event), prior, view)
            if effects.slopes:
                name, terms = effects.named("cor", group), self._count(*effects.term_dims)
                arguments = (("dimension", terms), ("concentration", LKJ_CONCENTRATION))
                site = Site(name, (terms, terms), Prior("LKJCholesky", arguments, (-np.inf, np.inf)))
                self.dims[name] = (effects.pair_dim,)
                self.variables.append(Variable(name, site, site.free_shape, 0, view=Correlations()))

    def _design(self, effects: Effects, column: str) -> np.ndarray:
        """[level, term]."""
        if effects.slopes_are_numeric:
            values = self.constants[f"{column} values"]
            if np.abs(values).max() > LARGE_PREDICTOR:
                raise ValueError(f"{column} passes ±{LARGE_PREDICTOR}. Give it in larger units.")
            return np.column_stack([np.ones(len(values)), values])
        if not 2 <= self._count(column) <= MAX_RANDOM_SLOPES:
            advice = "If it is a number, list it in `predictors` too."
            raise ValueError(
                f"{column} needs from 2 to {MAX_RANDOM_SLOPES} levels, not {self._count(column)}. {advice}"
            )
        return np.eye(self._count(column))

    def _add_free(
        self,
        name: str,
        dims: tuple[str, ...],
        prior: Prior,
        view: View | None = None,
        *,
        unit: float = 1.0,
        is_effect: bool = False,
    ) -> None:
        self.dims[name], shape = dims, tuple(map(self._count, dims))
        site = Site(name, shape, prior, unit)
        self.variables.append(Variable(name, site, shape, int(is_effect), is_effect, view or View()))

    def _put_classes_in_order(self) -> None:
        ordered = orders(self)
        self.variables = [
            each._replace(site=each.site._replace(ordered=tuple(ordered.get(each.name, ())))) for each in self.variables
        ]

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
