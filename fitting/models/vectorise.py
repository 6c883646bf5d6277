"""`vmap` for many people, with the people along the last axis of every array.

`jax.vmap` puts them first, so a CPU loops over five states or utterances at a time, and cannot fill its vector
registers. With people last, the same arithmetic takes a third to two thirds of the time.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from rsa_jax.logspace import stored

MANY = 32  # fewer gain too little to repay a second tracing
_ELEMENTWISE = frozenset({
    "add_any", "and", "atan2", "clamp", "div", "eq", "ge", "gt", "le", "lt", "max", "min", "mul", "ne", "or",
    "pow", "select_n", "sub",
})  # fmt: skip


class _Value(NamedTuple):
    array: Any
    is_mapped: bool  # it has a last axis of people

    def mapped(self, shape: Sequence[int], count: int) -> Array:
        array = self.array if self.is_mapped else jnp.expand_dims(self.array, -1)
        return jnp.broadcast_to(array, (*shape, count))


def mapped(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """The same as `jax.vmap(function)(**arguments)`."""
    leaves, count = jax.tree.leaves(arguments), len(jax.tree.leaves(arguments)[0])
    if count < MANY:
        return jax.vmap(function)(**arguments)
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], jnp.result_type(leaf)), arguments)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(**one)
    outputs = _run(program, [_Value(stored(jnp.moveaxis(leaf, 0, -1)), True) for leaf in leaves], count)
    shapes, structure = jax.tree.flatten(shapes)
    results = [
        jnp.moveaxis(stored(each.mapped(shape.shape, count)), -1, 0)
        for each, shape in zip(outputs, shapes, strict=True)
    ]
    return jax.tree.unflatten(structure, results)


def _run(program: Any, arguments: Sequence[_Value], count: int) -> list[_Value]:
    constants = [_Value(each, False) for each in program.consts]
    values = dict(zip([*program.jaxpr.constvars, *program.jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> _Value:
        return _Value(variable.val, False) if isinstance(variable, Literal) else values[variable]

    for equation in program.jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(equation, list(map(read, equation.invars)), count), strict=True))
    return list(map(read, program.jaxpr.outvars))


def _apply(equation: JaxprEqn, operands: list[_Value], count: int) -> list[_Value]:
    """Only the operations that `vmap` would move the people for need a rule."""
    primitive, parameters, arrays = equation.primitive, equation.params, [each.array for each in operands]

    def bind(*arrays: Any) -> list[Any]:
        results = primitive.bind(*arrays, **primitive.get_bind_params(parameters))
        return results if primitive.multiple_results else [results]

    if not any(each.is_mapped for each in operands):
        return [_Value(each, False) for each in bind(*arrays)]
    shapes, shape = [each.aval.shape for each in equation.invars], equation.outvars[0].aval.shape  # type: ignore[attr-defined]
    match primitive.name:
        case "jit":
            return _run(parameters["jaxpr"], operands, count)
        case "add":  # logits are sums, and a softmax reads them three times
            results = list(map(stored, bind(*(each.mapped(shape, count) for each in operands))))
        case name if name in _ELEMENTWISE:
            results = bind(*(each.mapped(shape, count) for each in operands))
        case "concatenate" | "stack":
            results = bind(*(each.mapped(own, count) for each, own in zip(operands, shapes, strict=True)))
        case "broadcast_in_dim":
            axes = (*parameters["broadcast_dimensions"], len(shape))
            results = [lax.broadcast_in_dim(arrays[0], (*shape, count), axes)]
        case "transpose":
            results = [lax.transpose(arrays[0], (*parameters["permutation"], len(shape)))]
        case "reshape" | "squeeze" if primitive.name == "squeeze" or parameters["dimensions"] is None:
            results = [arrays[0].reshape(*shape, count)]
        case _:
            results = jax.vmap(bind, tuple(-1 if each.is_mapped else None for each in operands), -1)(*arrays)
    return [_Value(each, True) for each in results]
