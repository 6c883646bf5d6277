"""Laying texts of mixed length end to end in rows of one width."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Any

import numpy as np

from rsa_jax.principles.encoders import PackedText

LEAST_TOKENS = 8  # a shorter text takes up this much room, which bounds the texts in a row


def fill_rows(lengths: Sequence[int], width: int) -> list[list[int]]:
    """Which texts share each row. Longest first, each goes to the fullest row that has room."""
    rows: list[list[int]] = []
    room: list[tuple[int, int]] = []
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        needed = max(lengths[text], LEAST_TOKENS)
        at = bisect_left(room, (needed, 0))
        if at == len(room):
            room.append((width, len(rows)))
            rows.append([])
        left, row = room.pop(at)
        rows[row].append(text)
        insort(room, (left - needed, row))
    return rows


def pack(
    texts: Sequence[Sequence[int]], rows: Sequence[Sequence[int]], height: int, width: int
) -> tuple[PackedText, dict[int, int]]:
    """A batch of `height` rows, and each text's place among its slots, counted row by row."""
    tokens: Any = np.zeros((height, width), np.int32)
    starts: Any = np.zeros((height, width // LEAST_TOKENS), np.int32)
    positions, slots, places = tokens.copy(), tokens - 1, {}
    for row, members in enumerate(rows):
        start = 0
        for slot, text in enumerate(members):
            span = slice(start, start + len(texts[text]))
            tokens[row, span], positions[row, span], slots[row, span] = texts[text], range(len(texts[text])), slot
            starts[row, slot], places[text], start = start, row * starts.shape[1] + slot, span.stop
    return PackedText(tokens, positions, slots, starts), places
