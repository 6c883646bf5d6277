"""Latent classes. Each unit, such as a person, is of one class on all its trials, and the class is summed out."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

import rsa_jax
from fitting.models.family import Parameter
from fitting.models.graph import Node, gather, run

CLASS, SHARE = "class", "class_share"
CLASS_SHARE = Parameter("Dirichlet(1)", "simplex", (CLASS,))


def of_class(which: Array, **tables: Array) -> Array:
    """`table_N` is the table of class N's agent."""
    chosen = tables["table_0"]
    for at in range(1, len(tables)):
        chosen = jnp.where(which == at, tables[f"table_{at}"], chosen)
    return chosen


class ShareData(NamedTuple):
    indices: dict[str, Any]
    rows: Any  # each unit's, in the table of shares


class Shares(NamedTuple):
    """The steps that give the shares, which may differ by condition or with a predictor."""

    plan: tuple[Node, ...]
    output: str

    def logs(self, sources: Mapping[str, Any], data: ShareData) -> Array:
        """[unit, class]."""
        table = run(self.plan, sources, data.indices)[self.output]
        return gather(rsa_jax.log(table).reshape(-1, table.shape[-1]), data.rows)
