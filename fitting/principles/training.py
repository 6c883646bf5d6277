"""A table and settings → embeddings, computed once → a classifier trained on any part of the stories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy.special import softmax

from fitting.cache import use_compilation_cache
from fitting.errors import InputError
from fitting.principles.classifier import Classifier
from fitting.principles.conformal import COVERAGE, label_chances, likely_sets
from fitting.principles.descent import fit_network
from fitting.principles.embedding import Embedder, PictureEmbedder, TextEmbedder
from fitting.principles.featuring import ENCODER_OF, Featurer, logits
from fitting.principles.models import VIT, model_named
from fitting.principles.splits import held_out
from fitting.principles.stacking import fit_ensemble
from fitting.principles.stories import Stories, read_labelled
from fitting.tables import Source

NAME_PROMPT = "A story about {}."
UNSEEN_SHARE = 0.25  # more would weaken the second network, and so widen the sets


class Keywords(TypedDict, total=False):
    """The fields of `Settings`, for editors."""

    model: str
    encoder: str | None
    image_encoder: str | None
    fine_tune: int
    merge: Source | None
    group: str | None
    speakers: Sequence[str]
    seed: int


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str = "default"
    encoder: str | None = None
    image_encoder: str | None = None
    fine_tune: int = 0
    merge: Source | None = None
    group: str | None = None
    speakers: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.speakers, str):
            object.__setattr__(self, "speakers", [self.speakers])
        if self.seed < 0 or self.fine_tune < 0:
            raise InputError("the seed and the number of layers to fine-tune cannot be negative.")
        if self.fine_tune and self.model == "default":
            raise InputError("the default model keeps its encoders frozen. Fine-tune paper-text or paper-image-text.")

    def read(self, source: Source) -> Stories:
        model = model_named(self.model)
        stories = read_labelled(source, self.speakers, model.inputs, self.merge, self.group)
        if len(stories) > model.max_stories:
            raise InputError(
                f"{stories.name}: {len(stories):,} stories, and the model {self.model!r} trains on at most "
                f"{model.max_stories:,}. Take a sample; paper-text takes {model_named('paper-text').max_stories:,}."
            )
        return stories


class Trainer:
    def __init__(self, stories: Stories, settings: Settings) -> None:
        use_compilation_cache()
        self.stories, self.settings = stories, settings
        model = model_named(settings.model)
        inputs = tuple(name for name in model.inputs if name in stories.inputs)
        text = TextEmbedder(str(settings.encoder or model.encoder), model.pooling)
        embedders: dict[str, Embedder] = {"text": text}
        if "image" in inputs:
            embedders["image"] = PictureEmbedder(str(settings.image_encoder or VIT))
        self.featurer = Featurer(inputs, embedders)
        self.notes = self.featurer.notes(stories)
        self.features = self.featurer(stories, {})
        if settings.model == "default":
            names = text([NAME_PROMPT.format(name) for name in stories.classes])[:, -text.encoder.width :]
            self._names = {name: names for name in inputs if ENCODER_OF.get(name) == "text"}
            self._widths = {name: x.shape[1] for name, x in self.features.items()}

    def _features(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: x[rows] for name, x in self.features.items()}

    def fit(self, rows: np.ndarray) -> Classifier:
        """Train on the stories under a mask."""
        stories, features, settings = self.stories.rows(rows), self._features(rows), self.settings
        common = (settings.model, stories.classes, list(settings.speakers), self.featurer)
        if settings.model != "default":
            learner = fit_network(stories, features, self.featurer, settings.fine_tune, settings.seed)
            return Classifier(*common, *learner, self._chances_of_a_network(rows))
        classes = len(stories.classes)
        head, chances = fit_ensemble(features, stories.labels, stories.groups, self._widths, self._names, classes)
        return Classifier(*common, head, {}, chances)

    def _chances_of_a_network(self, rows: np.ndarray) -> np.ndarray:
        """From a second, frozen one. The stories that chose the first one's epoch and temperature flatter it."""
        stories, unseen = self.stories, np.zeros(len(rows), bool)
        random = np.random.default_rng([self.settings.seed, 1])
        unseen[rows] = held_out(stories.labels[rows], stories.groups[rows], UNSEEN_SHARE, random)
        seen = rows & ~unseen
        try:
            network, _ = fit_network(stories.rows(seen), self._features(seen), self.featurer, 0, self.settings.seed)
        except InputError:  # too few stories to vouch for any set but the whole
            return np.zeros(1)
        probabilities = softmax(logits(network, self._features(unseen)), axis=1)
        return label_chances(probabilities, stories.labels[unseen], stories.groups[unseen])

    def held_out(self, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities and the sets of the stories under a mask, from a classifier trained on the others."""
        classifier = self.fit(~test)
        tuned = classifier.tops
        probabilities = classifier.probabilities(
            self.featurer(self.stories.rows(test), tuned) if tuned else self._features(test)
        )
        assert classifier.label_chances is not None
        return probabilities, likely_sets(probabilities, classifier.label_chances, COVERAGE)
