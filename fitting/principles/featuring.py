"""Stories → the arrays that a classifier's head reads → logits."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fitting.principles.embedding import Embedder, TextEmbedder
from fitting.principles.stories import FLAGS, Stories
from rsa_jax.principles.ensemble import Ensemble
from rsa_jax.principles.network import FLAG, PaperNetwork
from rsa_jax.principles.transformer import Layer

type Head = Ensemble | PaperNetwork
type Tops = dict[str, list[Layer]]  # each encoder's fine-tuned last layers

ENCODER_OF = {"description": "text", "quote": "text", "image": "image"}
HEAD_ROWS = 128  # a head always sees this many stories, so it compiles once

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Featurer:
    inputs: tuple[str, ...]
    embedders: dict[str, Embedder]

    def __call__(self, stories: Stories, tops: Tops) -> dict[str, np.ndarray]:
        """An array for each input, with a row of zeros where a story lacks it."""
        features = {}
        for name in self.inputs:
            cells = stories.inputs.get(name, np.full(len(stories), "", object))
            if name == FLAG:
                features[name] = (cells[:, None] == np.array(FLAGS, object)).astype(np.float32)
            else:
                features[name] = self.embedders[ENCODER_OF[name]](list(cells), tops.get(ENCODER_OF[name], ()))
        return features

    def notes(self, stories: Stories) -> list[str]:
        """What of these stories the classifier cannot read. Each note is also logged as a warning."""
        text, notes = self.embedders["text"], []
        assert isinstance(text, TextEmbedder)
        for name in self.inputs:
            if name not in stories.inputs:
                notes.append(f"no story has {name!r}, which the classifier was trained with.")
            elif ENCODER_OF.get(name) == "text" and (cut := text.count_cut(stories.inputs[name])):
                notes.append(f"{cut:,} of {len(stories):,} {name}s were cut to the encoder's {text.max_tokens} tokens.")
        notes += [f"the classifier does not use {name!r}." for name in stories.inputs if name not in self.inputs]
        notes = [f"{stories.name}: {note}" for note in notes]
        for note in notes:
            log.warning(note)
        return notes


def logits(head: Head, features: Mapping[str, np.ndarray]) -> np.ndarray:
    count, head = len(features["description"]), jax.device_put(head)
    blocks = [np.minimum(np.arange(first, first + HEAD_ROWS), count - 1) for first in range(0, count, HEAD_ROWS)]
    scores = [np.asarray(_apply(head, {name: x[rows] for name, x in features.items()})) for rows in blocks]
    return np.concatenate(scores)[:count].astype(float)


@jax.jit
def _apply(head: Any, features: dict[str, jax.Array]) -> jax.Array:
    return head(features)
