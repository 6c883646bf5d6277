"""What follows from a draw without being sampled: population means, and each person's own values and class."""

from dataclasses import dataclass

import jax
from jax import Array

from fitting.models.classes import CLASS
from fitting.models.density import Data, Model
from fitting.study.bound import BoundStudy
from fitting.study.effects import Effects


@dataclass(frozen=True)
class Derived:
    """A function of (position, data). Equal ones share compiled code."""

    model: Model
    effects: tuple[tuple[Effects, tuple[int, ...]], ...]  # each with the shape of its parameter
    per: str | None  # the column whose levels have classes

    @classmethod
    def of(cls, study: BoundStudy) -> Derived:
        layout, classes = study.layout, study.structure.classes
        effects = tuple(
            (each, tuple(len(layout.labels(dim)) for dim in layout.dims[each.name])) for each in layout.varying
        )
        return cls(study.model, effects, classes.per if classes else None)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The population's variables come first."""
        dims = {name: own for each, _ in self.effects for name, own in each.derived_dims().items()}
        dims = {name: own for name, own in dims.items() if name.endswith("_population_mean")} | dims
        return dims | ({f"{CLASS}_{self.per}": (self.per, CLASS)} if self.per else {})

    def __call__(self, position: Array, data: Data) -> dict[str, Array]:
        values, found = data.constants | self.model.constrain(position, data)[0], dict[str, Array]()
        for effects, shape in self.effects:
            found |= effects.derived(values, None if effects.by_trial else values[effects.name].reshape(shape))
        if self.per:
            found[f"{CLASS}_{self.per}"] = jax.nn.softmax(self.model.describe(position, data).class_log_odds)
        return found
