"""The merging of fragments into objects, by the mean evidence for an edge along each shared border.

The weakest border is removed first, so that a gap in an edge is outweighed by the rest of that edge. This is sequential
work on a few hundred rows, so it is one thread on the host.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import numpy as np
import warp as wp

from ....support.warp_launch import bind_kernel, get_row, wrap_host_array
from ..instances import MAX_OBJECTS
from .border_strength import BorderRow, EdgeWeights, compute_strength, is_background
from .fragment_tables import (
    AREA,
    BORDER_CAPACITY,
    BORDER_TABLE_SHAPE,
    BOTTOM,
    FRAGMENT_TABLE_SHAPE,
    LENGTH,
    NEGATED_LEFT,
    PAIR,
    SIGNED_STEP_SUM,
    BorderTable,
    FragmentTable,
    decode_pair,
    encode_pair,
)
from .watershed import MAX_FRAGMENTS

wp.set_module_options({"enable_backward": False})

NEVER = wp.constant(1.0e9)


@wp.func
def rank_border(table: FragmentTable, border: BorderRow, weights: EdgeWeights, min_area: int) -> float:
    """Borders are removed in this order: weak ones below 1, and then those of specks and background."""
    first_region, second_region = decode_pair(border[PAIR])
    first, second = get_row(table, first_region), get_row(table, second_region)
    strength = compute_strength(first, second, border, weights)
    if strength < 1.0:
        return strength
    is_speck = wp.min(first[AREA], second[AREA]) < wp.int64(min_area)
    if is_speck or is_background(first, second, border, -1.0) or is_background(second, first, border, 1.0):
        return 2.0 - 1.0 / strength
    return NEVER


@wp.func
def merge_regions(
    table: FragmentTable, borders: BorderTable, border_count: int, pair: int, rows: wp.array[int]
) -> None:
    """Merges the pair's second region into its first. A border that ceases to exist gets the pair 0."""
    kept, removed = decode_pair(pair)
    for column in range(BOTTOM + 1):
        old, new = table[kept, column], table[removed, column]
        table[kept, column] = wp.where(column < NEGATED_LEFT, old + new, wp.max(old, new))
    table[removed, AREA] = wp.int64(0)
    for row in range(border_count):
        border = get_row(borders, row)
        first, second = decode_pair(border[PAIR])
        is_first, is_second = (
            wp.where(first == removed, kept, first) == kept,
            wp.where(second == removed, kept, second) == kept,
        )
        if is_first and is_second:
            border[PAIR] = 0
        elif is_first or is_second:
            other = wp.where(is_first, second, first)
            border[PAIR] = encode_pair(kept, other)
            if is_first != (kept < other):
                border[SIGNED_STEP_SUM] = -border[SIGNED_STEP_SUM]
            twin = rows[other]  # stale unless it has the same pair
            if twin < row and borders[twin, PAIR] == border[PAIR]:
                for column in range(LENGTH, SIGNED_STEP_SUM + 1):
                    borders[twin, column] = borders[twin, column] + border[column]
                border[PAIR] = 0
            else:
                rows[other] = row


@wp.func
def label_regions(
    table: FragmentTable, owners: wp.array[int], min_area: int, labels: wp.array[wp.uint8], objects: FragmentTable
) -> int:
    """Numbers the largest regions from 1, copies their rows to `objects`, and returns their count."""
    object_count = int(0)
    for region in range(MAX_FRAGMENTS + 1):
        area, rank = table[region, AREA], int(0)
        labels[region] = wp.uint8(0)
        if owners[region] != region:  # an owner has a lower number, so its label is final
            labels[region] = labels[owners[region]]
        elif area >= wp.int64(min_area):
            for other in range(MAX_FRAGMENTS + 1):
                rank += int(table[other, AREA] + wp.int64(other < region) > area)
            if rank < MAX_OBJECTS:
                labels[region] = wp.uint8(rank + 1)
                object_count += 1
                for column in range(BOTTOM + 1):
                    objects[rank, column] = table[region, column]
    return object_count


@wp.kernel
def merge_fragments(
    table: FragmentTable,
    borders: BorderTable,
    weights: wp.array[EdgeWeights],
    min_area: wp.array[int],
    ranks: wp.array[float],
    rows: wp.array[int],
    owners: wp.array[int],
    labels: wp.array[wp.uint8],
    objects: FragmentTable,
    object_count: wp.array[int],
) -> None:
    """Updates both tables in place, and fills the last three arrays. The three before them are temporary storage."""
    for fragment in range(MAX_FRAGMENTS + 1):
        owners[fragment] = fragment
    border_count = int(0)
    for row in range(BORDER_CAPACITY):
        if borders[row, PAIR] != 0:
            for column in range(SIGNED_STEP_SUM + 1):
                borders[border_count, column] = borders[row, column]
            border_count += 1
    kept, pair = int(0), int(-1)
    while pair != 0:
        lowest = float(NEVER)
        pair = int(0)
        row = int(0)
        while row < border_count:
            border = get_row(borders, row)
            first, second = decode_pair(border[PAIR])
            if first == 0:  # the last border replaces it
                border_count -= 1
                ranks[row] = ranks[border_count]
                for column in range(SIGNED_STEP_SUM + 1):
                    border[column] = borders[border_count, column]
            else:
                if kept == 0 or first == kept or second == kept:
                    ranks[row] = rank_border(table, border, weights[0], min_area[0])
                if ranks[row] < lowest or (ranks[row] == lowest and border[PAIR] < pair):  # rows are in no fixed order
                    lowest = ranks[row]
                    pair = border[PAIR]
                row += 1
        if pair != 0:
            merge_regions(table, borders, border_count, pair, rows)
            kept = pair >> 8
            owners[pair & 0xFF] = kept
    object_count[0] = label_regions(table, owners, min_area[0], labels, objects)


class FragmentMerger:
    """The bound kernel, for one thread at a time."""

    def __init__(self) -> None:
        self._table, self._borders = np.empty(FRAGMENT_TABLE_SHAPE, np.int64), np.empty(BORDER_TABLE_SHAPE, np.int32)
        weights = wp.zeros(1, dtype=EdgeWeights, device="cpu")
        self._weights = weights.numpy().view(np.float32)
        self._min_area, self._object_count = np.empty((2, 1), np.int32)
        self._labels, self._objects = np.empty(MAX_FRAGMENTS + 1, np.uint8), np.empty_like(self._table[:MAX_OBJECTS])
        scratch = np.empty(BORDER_CAPACITY, np.float32), *np.zeros((2, MAX_FRAGMENTS + 1), np.int32)
        arrays = map(wrap_host_array, (self._min_area, *scratch, self._labels, self._objects, self._object_count))
        self._step = bind_kernel(
            merge_fragments, 1, *map(wrap_host_array, (self._table, self._borders)), weights, *arrays
        )

    def merge(
        self, table: np.ndarray, borders: np.ndarray, weights: np.ndarray, min_area: int
    ) -> tuple[np.ndarray, list[list[int]]]:
        """Each fragment's label, and the table's row for each label from 1. Labels are in order of decreasing area."""
        self._table[:], self._borders[:], self._weights[:], self._min_area[0] = table, borders, weights, min_area
        self._step(None)
        return self._labels.copy(), self._objects[: self._object_count.item()].tolist()
