"""What `varies`, `random_slopes` and `predictors` add to a parameter, and what users see of it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fitting.models import Parameter, Step
from fitting.models.effects import Shift, effect_in_condition, own_effect, predicted_shift
from fitting.models.views import Centred, View
from fitting.spec import ParameterSpec, as_list

NUMERIC_TERMS = ["intercept", "slope"]


@dataclass(frozen=True)
class Effects:
    """Of one parameter. A *group* is a column that it varies with, and a *term* a part of a random slope."""

    name: str
    shift: Shift
    by: tuple[str, ...]
    event: tuple[str, ...]  # the parameter's own dims
    predictors: tuple[str, ...]
    groups: tuple[str, ...]
    slopes: str | None
    by_trial: bool  # its value comes from a table or a column, so the population has no one value

    @classmethod
    def of(cls, name: str, declared: Parameter, spec: ParameterSpec, *, by_trial: bool) -> Effects:
        by, predictors, groups = (tuple(as_list(each)) for each in (spec.by, spec.predictors, spec.varies))
        return cls(name, Shift(declared.range), by, declared.dims, predictors, groups, spec.random_slopes, by_trial)

    def named(self, part: str, column: str) -> str:
        return f"{self.name}_{part}_{column}"

    @property
    def output(self) -> str:
        return f"{self.name} with effects"

    @property
    def design(self) -> str:
        return f"{self.name} design"

    @property
    def slopes_are_numeric(self) -> bool:
        return self.slopes in self.predictors

    @property
    def term_dims(self) -> tuple[str, ...]:
        if not self.slopes:
            return ()
        return (f"{self.slopes}_term" if self.slopes_are_numeric else self.slopes,)

    @property
    def pair_dim(self) -> str:
        return f"{self.slopes}_pair"

    @property
    def condition_dims(self) -> tuple[str, ...]:
        """Along which a person's own value differs."""
        return self.by if self.slopes_are_numeric else tuple(dict.fromkeys([*self.by, *self.term_dims]))

    @property
    def view(self) -> View:
        """Of its shifts."""
        return Centred() if self.shift.range == "simplex" else View()

    def sources(self) -> dict[str, tuple[str, ...]]:
        """The variables and constants that it adds, with the factors along which each varies."""
        sources: dict[str, tuple[str, ...]] = {}
        for column in self.predictors:
            sources |= {self.named("slope", column): (), f"{column} values": (column,)}
        for group in self.groups:
            sources |= {self.named("sd", group): (), self.named("z", group): (group,)}
            if self.slopes:
                sources |= {self.named("cor", group): (), self.design: (self.slopes,)}
        return sources

    def steps(self) -> dict[str, Step]:
        own, shifts = {}, {}
        for column in self.predictors:
            slope = self.named("slope", column)
            shifts[f"{slope} shift"] = Step(predicted_shift, slope=slope, predictor=f"{column} values")
        for group in self.groups:
            name, sources = f"{self.name} of {group}", [self.named(part, group) for part in ("sd", "z", "cor")]
            effect = Step(own_effect, sd=sources[0], standard=sources[1], cholesky=sources[2])
            if self.slopes:
                own[name] = effect
                shifts[f"{name} by {self.slopes}"] = Step(effect_in_condition, effect=name, design=self.design)
            else:
                shifts[name] = effect
        added = {f"shift_{at}": name for at, name in enumerate(shifts)}
        return own | shifts | {self.output: Step(self.shift, population=self.name, **added)}

    def labels(self, levels: Sequence[str]) -> dict[str, list[str]]:
        """Of the dims that random slopes add, given the levels of their column."""
        terms = NUMERIC_TERMS if self.slopes_are_numeric else list(levels)
        pairs = [f"{one} & {other}" for one, other in itertools.combinations(terms, 2)]
        return {self.term_dims[0]: terms, self.pair_dim: pairs}

    def derived_dims(self) -> dict[str, tuple[str, ...]]:
        dims = {}
        if self.groups and not self.by_trial:
            dims[f"{self.name}_population_mean"] = (*self.condition_dims, *self.event)
        for group in self.groups:
            dims[f"{self.name}_{group}"] = (*self.condition_dims, group, *self.event)
            if self.slopes_are_numeric:
                dims[self.named(f"slope_{self.slopes}", group)] = (group, *self.event)
        return dims

    def derived(self, values: Mapping[str, Array], population: Array | None) -> dict[str, Array]:
        """For one draw. Around a value that differs by trial, only the shift is a person's own."""
        dims, found = self.derived_dims(), {}
        terms = () if self.slopes_are_numeric else self.term_dims
        variances = []
        for group in self.groups:
            sd, cholesky = values[self.named("sd", group)], values.get(self.named("cor", group))
            effects = jax.vmap(own_effect, (None, 0, None))(sd, values[self.named("z", group)], cholesky)
            if self.slopes and self.slopes_are_numeric:
                slopes = values[self.named("slope", self.slopes)][None] + effects[:, 1]
                found[self.named(f"slope_{self.slopes}", group)] = self.view.shown(slopes)
                sd, effects = sd[0], effects[:, 0]
            name = f"{self.name}_{group}"
            shift = along(effects, (group, *terms, *self.event), dims[name])
            if population is None:
                found[name] = self.view.shown(shift)
            else:
                found[name] = self.shift(along(population, (*self.by, *self.event), dims[name]), shift=shift)
            variances.append(sd**2)
        if population is not None:
            name = f"{self.name}_population_mean"
            sd = along(jnp.sqrt(sum(variances)), (*terms, *self.event), dims[name])
            found[name] = self.shift.mean(along(population, (*self.by, *self.event), dims[name]), sd)
        return found

    def effects_in(self, group: str, own: np.ndarray, population: np.ndarray | None) -> np.ndarray:
        """From own values, as `derived` gives them, back to shifts. Each array has draws along a first axis."""
        dims = ("draw", *self.derived_dims()[f"{self.name}_{group}"])
        if population is not None:
            own = self.shift.between(along(population, ("draw", *self.by, *self.event), dims), own)
        kept = ("draw", group, *(() if self.slopes_are_numeric else self.term_dims), *self.event)
        others = tuple(at for at, dim in enumerate(dims) if dim not in kept)
        shifts = np.ma.masked_invalid(own).mean(others, keepdims=True)  # a level that is fixed at a bound says nothing
        return along(np.ma.filled(shifts, 0).squeeze(others), [dim for dim in dims if dim in kept], kept)


def along(array: Any, dims: Sequence[str], wanted: Sequence[str]) -> Any:
    """With its axes in the wanted order, and one of length 1 for each dim that it lacks."""
    shape = [array.shape[dims.index(dim)] if dim in dims else 1 for dim in wanted]
    return array.transpose([dims.index(dim) for dim in wanted if dim in dims]).reshape(shape)
