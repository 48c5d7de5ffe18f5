"""Approximate nearest neighbours by locality-sensitive hashing, at a fixed cost a query.

Each table holds the rows sorted by a long hash, and a query takes the few on either side of its own place (an LSH
forest). So a crowded region costs no more than an empty one, and the answer does not depend on the order of insertion.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

TABLES = 16
REACH = 12  # rows taken on each side, in each table

_HASH_BITS = 36

Keys = NDArray[np.uint64]  # tables × rows


def keys_of(vectors: NDArray[np.int8], ties: NDArray[np.uint64]) -> Keys:
    """Each vector's place in each table. The high bits of `ties` order the vectors that hash alike."""
    # Small whole numbers add up exactly, so no bit depends on how the rows were batched.
    sides = vectors.astype(np.float32) @ _planes(vectors.shape[1]) > 0
    bits = np.zeros((len(vectors), TABLES, 64), bool)
    bits[..., :_HASH_BITS] = sides.reshape(len(vectors), TABLES, _HASH_BITS)
    return np.packbits(bits, axis=2).view(">u8")[..., 0].T | (ties >> np.uint64(_HASH_BITS))


@cache
def _planes(dimensions: int) -> NDArray[np.float32]:
    # RandomState, because its stream is the same in every release of numpy.
    return (np.random.RandomState(0).standard_normal((dimensions, TABLES * _HASH_BITS)) * 16).round().astype(np.float32)


class _SortedRun:
    def __init__(self) -> None:
        self.keys = [np.zeros(0, np.uint64)] * TABLES
        self.rows = [np.zeros(0, np.int32)] * TABLES

    def __len__(self) -> int:
        return len(self.keys[0])

    def insert(self, table: int, keys: NDArray[np.uint64], rows: NDArray[np.int32]) -> None:
        order = np.argsort(keys)
        places = np.searchsorted(self.keys[table], keys[order])
        self.keys[table] = np.insert(self.keys[table], places, keys[order])
        self.rows[table] = np.insert(self.rows[table], places, rows[order])


class Neighbours:
    """Numbered rows, found by their keys."""

    def __init__(self) -> None:
        self._runs = (_SortedRun(), _SortedRun())  # the second stays short, so that few insertions move many rows

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add(self, keys: Keys, rows: NDArray[np.int32]) -> None:
        bulk, recent = self._runs
        for table in range(TABLES):
            recent.insert(table, keys[table], rows)
        if len(recent) > 8 * math.isqrt(len(bulk)):
            for table in range(TABLES):
                bulk.insert(table, recent.keys[table], recent.rows[table])
            self._runs = (bulk, _SortedRun())

    def near(self, keys: Keys) -> NDArray[np.int32]:
        """For each query, the rows beside it in any table. A row may repeat, and -1 fills the gaps."""
        runs = [run for run in self._runs if len(run)]
        shape = (*keys.shape, len(runs), 2 * REACH)
        found_keys, found_rows = np.zeros(shape, np.uint64), np.zeros(shape, np.int32)
        steps = np.arange(-REACH, REACH)
        for number, run in enumerate(runs):
            places = np.array([np.searchsorted(*pair) for pair in zip(run.keys, keys, strict=True)])[..., None] + steps
            for table in range(TABLES):
                found_keys[table, :, number] = run.keys[table].take(places[table], mode="clip")
                found_rows[table, :, number] = run.rows[table].take(places[table], mode="clip")
            outside = (places < 0) | (places >= len(run))
            found_rows[:, :, number][outside] = -1
            found_keys[:, :, number][outside] = np.where(places < 0, np.uint64(0), ~np.uint64(0))[outside]
        if len(runs) > 1:  # keep what one sorted run would give
            order = np.argsort(found_keys.reshape(*keys.shape, -1), axis=2, kind="stable")[..., REACH:-REACH]
            found_rows = np.take_along_axis(found_rows.reshape(*keys.shape, -1), order, axis=2)
        return found_rows.swapaxes(0, 1).reshape(keys.shape[1], -1)
