"""Running a family's steps, each once for every distinct combination of the factors that reach it."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from fitting.errors import InputError, suggestion
from fitting.models.family import Step
from fitting.models.vectorise import mapped

# Computing a few combinations that no trial has keeps shapes the same from one data set to the next.
_SPARE_COMBINATIONS = 1.25


class Input(NamedTuple):
    argument: str
    source: str
    how: Literal["shared", "aligned", "gathered"]


class Node(NamedTuple):
    name: str
    function: Callable[..., Any]
    inputs: tuple[Input, ...]
    options: tuple[tuple[str, Hashable], ...]


class Groups(NamedTuple):
    """Combinations of factor levels, as sorted positions in the factors' full grid."""

    sizes: dict[str, int]
    keys: np.ndarray

    @classmethod
    def grid(cls, sizes: dict[str, int]) -> Groups:
        return cls(sizes, np.arange(np.prod(list(sizes.values()), dtype=int)))

    @property
    def complete(self) -> bool:
        return len(self.keys) == np.prod(list(self.sizes.values()), dtype=float)

    def codes(self) -> dict[str, np.ndarray]:
        return (
            dict(zip(self.sizes, np.unravel_index(self.keys, list(self.sizes.values())), strict=True))
            if self.sizes
            else {}
        )

    def find(self, codes: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.searchsorted(self.keys, _ravel(self.sizes, codes))


def _ravel(sizes: dict[str, int], codes: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.asarray(np.ravel_multi_index([codes[name] for name in sizes], list(sizes.values())) if sizes else 0)


class Wiring(NamedTuple):
    plan: tuple[Node, ...]
    indices: dict[str, np.ndarray]
    groups: Groups


class Graph(NamedTuple):
    """`sources` gives the factors along which each parameter and constant varies."""

    steps: Mapping[str, Step]
    sources: Mapping[str, tuple[str, ...]]
    options: Mapping[str, Hashable]

    def inputs(self, name: str) -> dict[str, str]:
        step, known = self.steps[name], {*self.steps, *self.sources, *self.options}
        for argument, source in step.sources.items():
            if source not in known and argument not in step.optional:
                raise InputError(
                    f"the model's {name} needs {source!r}, which it lacks. {suggestion(source, sorted(known))}"
                )
        return {argument: source for argument, source in step.sources.items() if source in known}

    def reach(self, name: str) -> list[str]:
        """All that `name` depends on, each after its own inputs, and then itself."""
        order: dict[str, None] = {}

        def visit(name: str, path: tuple[str, ...]) -> None:
            if name in path:
                raise InputError(f"the model's steps depend on each other: {' → '.join((*path, name))}.")
            if name not in order:
                for source in self.inputs(name).values() if name in self.steps else ():
                    visit(source, (*path, name))
                order[name] = None

        visit(name, ())
        return list(order)

    def factors(self, name: str) -> list[str]:
        return list(dict.fromkeys(factor for each in self.reach(name) for factor in self.sources.get(each, ())))

    def wire(self, output: str, sizes: Mapping[str, int], codes: Mapping[str, np.ndarray]) -> Wiring:
        """Plan `output` for rows whose factor levels are `codes`."""
        groups: dict[str, Groups] = {}
        plan, indices = [], {}
        for name in self.reach(output):
            if name in self.sources:
                groups[name] = Groups.grid({factor: sizes[factor] for factor in self.sources[name]})
            if name not in self.steps:
                continue
            sources = {argument: source for argument, source in self.inputs(name).items() if source in groups}
            mine = {factor: size for source in sources.values() for factor, size in groups[source].sizes.items()}
            groups[name] = Groups(mine, np.unique(_ravel(mine, codes)))
            small = np.prod(list(mine.values()), dtype=float) <= _SPARE_COMBINATIONS * len(groups[name].keys)
            if small and all(groups[source].complete for source in sources.values()):
                groups[name] = Groups.grid(mine)
            inputs = []
            for argument, source in sources.items():
                index = groups[source].find(groups[name].codes())
                if not groups[source].sizes:
                    inputs.append(Input(argument, source, "shared"))
                elif np.array_equal(index, np.arange(len(groups[source].keys))):
                    inputs.append(Input(argument, source, "aligned"))
                else:
                    inputs.append(Input(argument, source, "gathered"))
                    indices[f"{name}.{argument}"] = index
            options = tuple(
                (arg, self.options[source]) for arg, source in self.inputs(name).items() if arg not in sources
            )
            plan.append(Node(name, self.steps[name].function, tuple(inputs), options))
        return Wiring(tuple(plan), indices, groups[output])


def run(plan: tuple[Node, ...], values: Mapping[str, Any], indices: Mapping[str, Any]) -> dict[str, Any]:
    """`values` and every step's result. Whatever varies has its groups along the first axis."""
    values = dict(values)
    for node in plan:
        shared = dict(node.options) | {
            each.argument: values[each.source] for each in node.inputs if each.how == "shared"
        }
        varying = {each.argument: values[each.source] for each in node.inputs if each.how == "aligned"}
        for each in node.inputs:
            if each.how == "gathered":
                index = indices[f"{node.name}.{each.argument}"]
                varying[each.argument] = jax.tree.map(
                    lambda leaf, index=index: gather(leaf, index), values[each.source]
                )
        try:
            call = partial(node.function, **shared)
            values[node.name] = mapped(call, varying) if varying else call()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the model's {node.name} failed: {type(error).__name__}: {error}") from error
    return values


def gather(array: Any, index: Any) -> jax.Array:
    return jax.numpy.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
