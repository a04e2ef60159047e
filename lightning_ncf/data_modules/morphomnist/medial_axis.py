"""The medial axis of a shape, by thinning it from the edge inwards."""

from functools import cache
from heapq import heappop, heappush

import cv2
import numpy as np

# Bit k of a neighbourhood's code stands for the pixel at NEIGHBOURS[k]; bit 7 - k is opposite it.
NEIGHBOURS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column]
TIE_LEVELS = 4096


def medial_axis(squared_depth: np.ndarray) -> np.ndarray:
    """Return the flat indices of the pixels on a shape's medial axis.

    `squared_depth` holds each pixel's squared distance to the background, as whole numbers, and is
    zero along its border. Pixels are peeled off from shallow to deep, and one stays if it ends a
    line or joins two parts. This is the rule of `skimage.morphology.medial_axis`, which visits
    every pixel in turn. Here all pixels are first judged at once, as if every earlier one were
    gone, and only those beside a pixel that stayed are visited.
    """
    width = squared_depth.shape[1]
    turn = _peeling_turn(squared_depth).ravel()
    inside = np.flatnonzero(squared_depth > 0)
    steps = [row * width + column for row, column in NEIGHBOURS]

    start, stop = width + 1, turn.size - width - 1
    later = np.zeros(turn.size, np.uint8)
    for bit, step in enumerate(steps):
        # Of two equal neighbours, the one further along in memory goes later.
        follows = np.greater_equal if step > 0 else np.greater
        is_later = follows(turn[start + step : stop + step], turn[start:stop])
        later[start:stop] += is_later.view(np.uint8) * np.uint8(1 << bit)

    stays = _stays()
    seeds = inside[np.frombuffer(stays, bool)[later[inside]]]
    # One whole number holds both turn and place, as a heap of tuples is slower.
    size = turn.size
    queue = np.sort(turn[seeds].astype(np.int64) * size + seeds).tolist()
    turns, later_bits, present_bits = turn.data, later.tobytes(), bytearray(later)
    moves = _moves_to_later_neighbours()
    axis, previous = [], -1
    while queue:
        pixel = heappop(queue) % size
        if pixel != previous and stays[present_bits[pixel]]:
            axis.append(pixel)
            for bit, opposite in moves[later_bits[pixel]]:
                neighbour = pixel + steps[bit]
                present_bits[neighbour] |= opposite
                if stays[present_bits[neighbour]]:
                    heappush(queue, turns[neighbour] * size + neighbour)
        previous = pixel
    return np.array(axis, np.intp)


def _peeling_turn(squared_depth: np.ndarray) -> np.ndarray:
    """Shallow pixels go first, corners last among equals, and other ties in a scattered order."""
    shape = (squared_depth > 0).view(np.uint8)
    cornerness = 9 - cv2.boxFilter(shape, -1, (3, 3), normalize=False)
    height, width = shape.shape
    ties = _scattered_ties(1 << max(height, width).bit_length())[:height, :width]
    return (squared_depth.astype(np.int32) * 10 + cornerness) * TIE_LEVELS + ties


@cache
def _scattered_ties(side: int) -> np.ndarray:
    return np.random.RandomState(0).randint(TIE_LEVELS, size=(side, side), dtype=np.int32)


@cache
def _stays() -> bytes:
    """For each code of present neighbours, whether the pixel ends a line or joins two parts."""
    verdicts = []
    for code in range(256):
        patch = np.zeros((3, 3), np.uint8)
        for bit, (row, column) in enumerate(NEIGHBOURS):
            patch[row + 1, column + 1] = code >> bit & 1
        parts = cv2.connectedComponents(patch, connectivity=8)[0] - 1
        verdicts.append(code.bit_count() < 2 or parts > 1)
    return bytes(verdicts)


@cache
def _moves_to_later_neighbours() -> list[list[tuple[int, int]]]:
    return [[(bit, 128 >> bit) for bit in range(8) if code >> bit & 1] for code in range(256)]
