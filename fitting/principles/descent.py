"""Training the paper's networks with optax: on cached embeddings, and then with the encoders' top layers if asked."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy.special import log_softmax

from fitting.errors import InputError
from fitting.principles.featuring import ENCODER_OF, Featurer, Tops, logits
from fitting.principles.splits import held_out
from fitting.principles.stacking import weigh
from fitting.principles.stories import Stories
from rsa_jax.principles.network import PaperNetwork, new_network

VALIDATION_SHARE = 0.15
BATCH, RATE, EPOCHS, PATIENCE = 32, 5e-4, 100, 8
TUNING_BATCH, TUNING_RATE, TUNING_EPOCHS = 16, 5e-5, 3
LEAST_STEPS = 16  # in an epoch: a small table is gone through several times, or patience would run out at once

log = logging.getLogger(__name__)


class Learner(NamedTuple):
    network: PaperNetwork
    tops: Tops


def fit_network(
    stories: Stories, inputs: Mapping[str, np.ndarray], featurer: Featurer, tuned_layers: int, seed: int
) -> Learner:
    """A share of the stories is held back, to choose the epoch and then the temperature."""
    random = np.random.default_rng(seed)
    check = held_out(stories.labels, stories.groups, VALIDATION_SHARE, random)
    if not check.any():
        raise InputError(f"{stories.name}: too few stories to hold some back while training. Use the default model.")
    train = np.flatnonzero(~check)

    def checked(learner: Learner) -> tuple[float, float]:
        """The best inverse temperature on the stories held back, and the loss under it."""
        cached = {name: x[check] for name, x in inputs.items()}
        features = featurer(stories.rows(check), learner.tops) if learner.tops else cached
        return _calibrate(logits(learner.network, features), stories.labels[check])

    def descend(learner: Learner, batches: Iterable[Any], plan: np.ndarray, rate: float) -> Learner:
        encoders = {kind: featurer.embedders[kind].encoder for kind in learner.tops}
        state, steps = _start(learner), zip(batches, plan.reshape(-1, plan.shape[-1]), strict=True)
        best, least, since = learner, checked(learner)[1], 0
        for epoch in plan:
            for batch, rows in islice(steps, len(epoch)):
                key = random.integers(2**31, dtype=np.int32)
                learner, state = _step(learner, state, encoders, batch, stories.labels[rows], key, rate)
            loss, since = checked(learner)[1], since + 1
            if loss < least:
                best, least, since = learner, loss, 0
            if since == PATIENCE:
                break
        return best

    network = new_network({name: x.shape[1] for name, x in inputs.items()}, len(stories.classes), random)
    plan = _plan(train, EPOCHS, BATCH, LEAST_STEPS, random)
    embedded = ({name: x[rows] for name, x in inputs.items()} for epoch in plan for rows in epoch)
    learner = descend(Learner(network, {}), embedded, plan, RATE)
    if tuned_layers:
        tops = {kind: list(each.encoder.layers)[-tuned_layers:] for kind, each in featurer.embedders.items()}
        tuning = _plan(train, TUNING_EPOCHS, TUNING_BATCH, 1, random)
        raw = _raw_batches(stories, inputs, featurer, tuning.reshape(-1, TUNING_BATCH))
        frozen = Learner(learner.network, tops)
        learner = descend(frozen, raw, tuning, TUNING_RATE)
        if learner is frozen:
            log.warning("%s: fine-tuning did not help on the stories held back, so it was undone.", stories.name)

    network, sharpness = nnx.clone(learner.network), checked(learner)[0]
    network.output = jax.tree.map(lambda weight: weight * sharpness, network.output)
    return Learner(network, learner.tops)


def _calibrate(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    sharpness = max(float(weigh(scores[None], labels)[0]), 0.01)  # at 0 the ranking would be lost
    return sharpness, -log_softmax(sharpness * scores, axis=1)[np.arange(len(labels)), labels].mean()


def _plan(rows: np.ndarray, epochs: int, batch: int, least: int, random: np.random.Generator) -> np.ndarray:
    """Shuffled rows by (epoch, step, place in the batch)."""
    shape = (epochs, max(-(-len(rows) // batch), least), batch)
    passes = -(-np.prod(shape) // len(rows))
    return np.resize(np.concatenate([random.permutation(rows) for _ in range(passes)]), shape)


def _raw_batches(
    stories: Stories, inputs: Mapping[str, np.ndarray], featurer: Featurer, steps: np.ndarray
) -> Iterator[dict[str, Any]]:
    """For each encoded input, an encoder's batch and each story's place in its output, or -1 where it has none."""

    def encoded(name: str) -> Iterator[tuple[Any, np.ndarray]]:
        cells = stories.inputs[name][steps]
        batches = featurer.embedders[ENCODER_OF[name]].steps([[cell for cell in row if cell] for row in cells])
        for row, (batch, places) in zip(cells, batches, strict=True):
            found = np.full(len(row), -1, np.int32)
            found[row != ""] = [places[at] for at in range(len(places))]
            yield batch, found

    streams = {name: encoded(name) for name in inputs if name in ENCODER_OF}
    for rows in steps:
        yield {name: next(streams[name]) if name in streams else x[rows] for name, x in inputs.items()}


def _optimiser(rate: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=0.01))


_start = jax.jit(_optimiser(RATE).init)


@partial(jax.jit, static_argnames="rate")
def _step(
    learner: Learner, state: Any, encoders: dict, batch: dict, labels: jax.Array, seed: jax.Array, rate: float
) -> tuple[Learner, Any]:
    def loss(learner: Learner) -> jax.Array:
        inputs = dict(batch)
        for name in batch:
            if (kind := ENCODER_OF.get(name, "")) in encoders:
                raw, places = batch[name]
                vectors = encoders[kind](raw, learner.tops[kind])
                inputs[name] = jnp.where(places[:, None] < 0, 0, vectors.reshape(-1, vectors.shape[-1])[places])
        scores = learner.network(inputs, nnx.Rngs(dropout=jax.random.key(seed)))
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

    updates, state = _optimiser(rate).update(jax.grad(loss)(learner), state, learner)
    return optax.apply_updates(learner, updates), state
