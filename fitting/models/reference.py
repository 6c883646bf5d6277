"""Reference games: vanilla RSA over displays whose objects and alternatives differ by trial."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

import rsa_jax
from fitting.errors import InputError
from fitting.models import common
from fitting.models.family import Displays, Family, Parameter, Setup, Step
from fitting.tables import Table, label_key

MAX_FEATURES = 6
MAX_MEANINGS = 50_000_000


def _phrase_semantics(uses: Array, true_of: Array, shown: Array, meanings: str, fidelity: Any = 1.0) -> Array:
    worth = rsa_jax.graded_semantics(uses, true_of, fidelity)
    return jnp.where(shown, jnp.exp(worth) if meanings == "exponential" else worth, 0.0)


def _listed_semantics(truth: Array, shown: Array, meanings: str, fidelity: Any = 1.0) -> Array:
    fidelity = jnp.reshape(fidelity, ())
    worth = truth * fidelity + (1 - truth) * (1 - fidelity)
    return jnp.where(shown, jnp.exp(worth) if meanings == "exponential" else worth, 0.0)


def _display_prior(object_slots: Array, state_prior: Array | None = None) -> Array:
    mass = jnp.where(object_slots >= 0, 1.0 if state_prior is None else state_prior[object_slots], 0.0)
    return mass / jnp.where(mass.sum() > 0, mass.sum(), 1.0)


class _Layout(NamedTuple):
    utterances: list[str]
    object_slots: np.ndarray
    utterance_slots: np.ndarray
    constants: dict[str, np.ndarray]


def family(setup: Setup) -> Family:
    spec = setup.spec
    setup.refuse_keys("states", "utterances", "utilities", "meanness", "phi_grid", "options")
    name = spec.displays or (next(iter(setup.tables)) if len(setup.tables) == 1 else "displays")
    table = setup.table(name, "displays")
    if not spec.features:  # the field's name for saying nothing
        table = table.with_spellings("utterance", table.spellings("utterance"), words=["null"])
    if not setup.on(name):
        raise setup.error(f"tables.{name}.on", "name the column that says which display a row belongs to.")
    objects, features = table.levels("object"), setup.distinct("features", spec.features or [])
    if len(features) > MAX_FEATURES:
        raise setup.error("features", f"more than the limit of {MAX_FEATURES}.")
    rows = table.groups(setup.on(name))
    table.refuse_repeats([*setup.on(name), "object", *([] if features else ["utterance"])])
    codes = table.codes("object", objects)
    _refuse_past_limit(table, rows, codes, features)
    layout = _from_features(table, rows, codes, features) if features else _from_truths(table, rows, codes)

    classes = setup.cost_classes(layout.utterances)
    paid = [amounts[layout.utterance_slots] for amounts in classes.values()]
    paid += [layout.constants["uses"][..., at] * 1.0 for at in range(len(features))]
    shown = (layout.utterance_slots >= 0)[:, :, None] & (layout.object_slots >= 0)[:, None, :]
    constants = {**layout.constants, "shown": shown, "object_slots": layout.object_slots}
    if paid:
        constants["cost_classes"] = np.stack(paid, 1)

    meanings, prior = spec.meanings or "boolean", common.state_prior(setup, "object", len(objects))
    has_prior = prior.value is None or "state_prior" in spec.parameters
    steps, agents, equations = common.recursion(setup, "object", "display_prior")
    steps |= {
        "semantics": Step(
            _phrase_semantics if features else _listed_semantics, fidelity="fidelity" * (meanings != "boolean")
        ),
        "display_prior": Step(_display_prior, state_prior="state_prior" * has_prior),
        "utterance_cost": common.utterance_cost if paid else common.no_cost,
    }
    if meanings != "boolean":
        product = "Π_words (x if true of s, else 1−x)"
        equations["semantics"] = f"θ(u,s) = exp({product})" if meanings == "exponential" else f"θ(u,s) = {product}"
    return Family(
        axes={
            "object": objects,
            "utterance": layout.utterances,
            "feature": features or ["word"],
            "cost_class": setup.distinct("costs", [*classes, *features]),
        },
        parameters={
            "alpha": common.ALPHA,
            "alpha2": common.ALPHA,
            "cost": common.COST,
            "fidelity": Parameter("Uniform(0.5, 1)", "unit", ("feature",)),
            "state_prior": prior,
        },
        steps=steps,
        agents=agents,
        options={"cost_convention": spec.cost_convention, "meanings": meanings},
        displays=Displays(name, {"object": layout.object_slots, "utterance": layout.utterance_slots}, constants),
        equations=equations,
    )


def _refuse_past_limit(table: Table, rows: list[np.ndarray], objects: np.ndarray, features: list[str]) -> None:
    """Every display is padded to the largest."""
    shown = max(len(set(objects[mine])) for mine in rows)
    if features:
        words = np.prod([len(table.spellings(feature)) + 1 for feature in features], dtype=float)
        said = min(words, shown * 2 ** len(features))
    else:
        said = max(len(set(table.text("utterance").array.codes[mine])) for mine in rows)
    if len(rows) * shown * said > MAX_MEANINGS:
        raise InputError(f"{table.name}: displays × objects × utterances could pass the limit of {MAX_MEANINGS:,}.")


def _padded(arrays: Sequence[Any], fill: Any) -> np.ndarray:
    arrays = [np.asarray(array) for array in arrays]
    stacked = np.full((len(arrays), *np.max([array.shape for array in arrays], 0)), fill)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked


def _from_truths(table: Table, rows: list[np.ndarray], objects: np.ndarray) -> _Layout:
    """A row for each object and utterance, with `true`. A pair with no row is false."""
    labels = table.levels("utterance")
    utterances, truth = table.codes("utterance", labels), table.degrees("true")
    object_slots, utterance_slots, matrices = [], [], []
    for mine in rows:
        (shown, across), (said, down) = (np.unique(codes[mine], return_inverse=True) for codes in (objects, utterances))
        matrix = np.zeros((len(said), len(shown)))
        matrix[down, across] = truth[mine]
        object_slots.append(shown)
        utterance_slots.append(said)
        matrices.append(matrix)
    return _Layout(labels, _padded(object_slots, -1), _padded(utterance_slots, -1), {"truth": _padded(matrices, 0.0)})


def _from_features(table: Table, rows: list[np.ndarray], objects: np.ndarray, features: list[str]) -> _Layout:
    """A row for each object. The alternatives are the phrases, of at most one word a feature, true of any of them."""
    for feature in features:
        table.refuse_unsure_letters(feature)
    words = np.column_stack(
        [np.where(table.missing(each), "", table.map(each, label_key, object)) for each in features]
    )
    subsets = np.array(list(itertools.product([False, True], repeat=len(features))))
    labels: dict[str, int] = {}
    utterance_slots, uses, true_of = [], [], []
    rows = [mine[np.argsort(objects[mine])] for mine in rows]
    for mine in rows:
        candidates = np.where(subsets[:, None], words[mine][None], "").reshape(-1, len(features))
        phrases = {" ".join(filter(None, phrase)): phrase for phrase in sorted(map(tuple, candidates)) if any(phrase)}
        if not phrases:
            raise table.error(int(mine[0]), "no object in this display has a word for any feature.")
        said = np.array(list(phrases.values()), object)
        utterance_slots.append([labels.setdefault(phrase, len(labels)) for phrase in phrases])
        uses.append(said != "")
        true_of.append(said[:, None] == words[mine][None])
    constants = {"uses": _padded(uses, False), "true_of": _padded(true_of, False)}
    return _Layout(list(labels), _padded([objects[mine] for mine in rows], -1), _padded(utterance_slots, -1), constants)
