"""Texts and picture files → embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tokenizers import Tokenizer, Truncation

from fitting.principles.checkpoints import PICTURE_FAMILIES, TEXT_FAMILIES, WEIGHTS, Checkpoint, find_checkpoint
from fitting.principles.packing import LEAST_TOKENS, fill_rows, pack
from rsa_jax.principles.encoders import Encoder, PictureEncoder, Pooling, TextEncoder
from rsa_jax.principles.transformer import Layer

TOKENIZER, PREPROCESSOR = "tokenizer.json", "preprocessor_config.json"
ROW_WIDTH = 192  # wider rows pack tighter, but attention grows with the square
BATCH_TOKENS = 768
BATCH_PICTURES = 4
BATCHES_AT_ONCE = 2  # one keeps the cores busy while the other is between its matrix products

type Batch = tuple[Any, dict[int, int]]  # an encoder's input, and each item's place in its flattened output


class Embedder:
    """A pretrained encoder with what prepares its input."""

    checkpoint: Checkpoint
    encoder: Encoder

    def batches(self, items: Sequence[str]) -> Iterable[Batch]:
        """Batches of few shapes that cover `items`."""
        raise NotImplementedError

    def steps(self, groups: Sequence[Sequence[str]]) -> Iterator[Batch]:
        """A batch for each group, all of one shape."""
        raise NotImplementedError

    def __call__(self, items: Sequence[str], top: Sequence[Layer] = ()) -> np.ndarray:
        """A row for each item. Repeats are computed once, and "" stands for no item and gives zeros."""
        distinct = sorted(set(items) - {""})
        vectors = np.zeros((len(distinct) + 1, self.encoder.size), np.float32)

        def fill(batch: Batch) -> None:
            flat = np.asarray(self.encoder(batch[0], top)).reshape(-1, self.encoder.size)
            vectors[list(batch[1])] = flat[list(batch[1].values())]

        batches = iter(self.batches(distinct))
        if first := next(batches, None):
            fill(first)  # alone, so that it is compiled once
        with ThreadPoolExecutor(BATCHES_AT_ONCE) as pool:
            for few in batched(batches, 16 * BATCHES_AT_ONCE, strict=False):
                list(pool.map(fill, few))
        row = {item: at for at, item in enumerate(distinct)}
        return vectors[[row.get(item, -1) for item in items]]


class TextEmbedder(Embedder):
    def __init__(self, name: str, pooling: Pooling, revision: str | None = None) -> None:
        self.checkpoint = find_checkpoint(name, TOKENIZER, revision)
        architecture, weights = self.checkpoint.architecture(TEXT_FAMILIES), self.checkpoint.weights()
        try:
            self.encoder = TextEncoder(weights, architecture, pooling)
        except KeyError as error:
            raise self.checkpoint.error(WEIGHTS, f"it has no tensor for {error}.") from None
        try:
            self._tokenizer = Tokenizer.from_file(self.checkpoint.folder / TOKENIZER).compile()
        except ValueError as error:
            raise self.checkpoint.error(TOKENIZER, error) from None
        self.max_tokens = len(weights["positions.weight"]) - architecture.first_position

    def tokens(self, texts: Sequence[str], spare: int = 0) -> list[list[int]]:
        truncation = Truncation(self.max_tokens + spare)
        return [each.ids for each in self._tokenizer.encode_batch(list(texts), padding=None, truncation=truncation)]

    def count_cut(self, texts: Iterable[str]) -> int:
        """How many of the texts are longer than the encoder reads."""
        return sum(
            len(each) > self.max_tokens
            for few in batched(texts, 1024, strict=False)
            for each in self.tokens(few, spare=1)
        )

    def batches(self, items: Sequence[str]) -> Iterator[Batch]:
        texts = self.tokens(items)
        short = [at for at, text in enumerate(texts) if len(text) <= ROW_WIDTH]
        long = [at for at, text in enumerate(texts) if len(text) > ROW_WIDTH]
        for members, width in ((short, ROW_WIDTH), (long, self.max_tokens)):
            rows = [[members[at] for at in row] for row in fill_rows([len(texts[at]) for at in members], width)]
            height = max(1, BATCH_TOKENS // width)
            for few in batched(rows, height, strict=False):
                yield pack(texts, few, height, width)

    def steps(self, groups: Sequence[Sequence[str]]) -> Iterator[Batch]:
        tokens = [self.tokens(group) for group in groups]
        width = max([LEAST_TOKENS, *(len(text) for texts in tokens for text in texts)])
        rows = [fill_rows([len(text) for text in texts], width) for texts in tokens]
        height = max(1, *map(len, rows))
        return (pack(texts, filled, height, width) for texts, filled in zip(tokens, rows, strict=True))


class PictureEmbedder(Embedder):
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.checkpoint = find_checkpoint(name, PREPROCESSOR, revision)
        architecture, weights = self.checkpoint.architecture(PICTURE_FAMILIES), self.checkpoint.weights()
        try:
            self.encoder = PictureEncoder(weights, architecture)
        except KeyError as error:
            raise self.checkpoint.error(WEIGHTS, f"it has no tensor for {error}.") from None
        self._side = round((weights["positions"].shape[1] - 1) ** 0.5) * weights["patches.weight"].shape[-1]
        settings = self.checkpoint.settings(PREPROCESSOR)
        self._mean, self._sd = settings.get("image_mean", 0.5), settings.get("image_std", 0.5)
        self._resample = settings.get("resample", Image.Resampling.BILINEAR)

    def _batch(self, paths: Sequence[str], height: int, first: int = 0) -> Batch:
        pixels = np.zeros((height, self._side, self._side, 3), np.float32)
        for row, path in enumerate(paths):
            resized = open_picture(path).resize((self._side, self._side), self._resample)
            pixels[row] = (np.asarray(resized) / 255 - self._mean) / self._sd
        return pixels, {first + row: row for row in range(len(paths))}

    def batches(self, items: Sequence[str]) -> Iterator[Batch]:
        for first in range(0, len(items), BATCH_PICTURES):
            yield self._batch(items[first : first + BATCH_PICTURES], BATCH_PICTURES, first)

    def steps(self, groups: Sequence[Sequence[str]]) -> Iterator[Batch]:
        height = max(1, *map(len, groups))
        return (self._batch(group, height) for group in groups)


def open_picture(path: str) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, and on white where it is transparent."""
    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored)
        if picture.mode.startswith("I;16"):
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")
