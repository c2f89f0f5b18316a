"""A block of binary rows, packed 64 to a word and compared by population counts."""

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.backend.compiling import frozen, in_place, inlined, popcount
from dkernel.backend.cpu.panels import pack
from dkernel.backend.cpu.table_index import TableIndex
from dkernel.backend.cpu.top_k import TopK, before, replace_worst
from dkernel.backend.entries import Block

#: The rows in a panel, and the words in one turn of the innermost loop.
_WIDTH = 128
_UNROLL = 4


def _words(rows: Block) -> np.ndarray:
    """Whatever is not zero is a one."""
    count, features = rows.shape
    packed = np.zeros((count, -(-features // (64 * _UNROLL)) * 8 * _UNROLL), np.uint8)
    for start in range(0, count, step := max(1, 2**22 // features)):
        some = rows[start : start + step].astype(bool, copy=False)
        bits = some if isinstance(some, np.ndarray) else some.toarray()
        packed[start : start + step, : -(-features // 8)] = np.packbits(bits, axis=1)
    return packed.view(np.int64)


def _ones(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words.view(np.uint64)).sum(axis=1, dtype=np.int64)


class BitIndex(TableIndex):
    """Its key is the number of bits that differ or, for `jaccard`, their share of those set."""

    def __init__(self, rows: Block, jaccard: bool) -> None:
        self.count, self._features = rows.shape
        self._jaccard = jaccard
        words = _words(rows)
        self._panels = pack(words, _WIDTH)
        self._ones = pack(_ones(words)[:, None], _WIDTH)[:, 0]

    def __sizeof__(self) -> int:
        return self._panels.nbytes + self._ones.nbytes

    def _sides(self, queries: Block) -> tuple[np.ndarray, ...]:
        require_width(queries.shape, self._features)
        words = _words(queries)
        return self._panels, self._ones, words, _ones(words), np.empty(_WIDTH, np.int64)

    def keys(self, queries: Block) -> np.ndarray:
        table = np.empty((queries.shape[0], self._ones.size))
        _fill_table(*self._sides(queries), self._jaccard, table)
        return table[:, : self.count]

    def top_k(self, queries: Block, best: TopK, indices: np.ndarray) -> None:
        _offer(*self._sides(queries), self._jaccard, frozen(indices), best)
        best.sort()


@inlined
def _count_differing(panel: np.ndarray, query: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for turn in range(len(query) // _UNROLL):
        word = _UNROLL * turn
        a = query[word]
        b = query[word + 1]
        c = query[word + 2]
        d = query[word + 3]
        for lane in range(_WIDTH):
            first = popcount(a ^ panel[word, lane]) + popcount(b ^ panel[word + 1, lane])
            second = popcount(c ^ panel[word + 2, lane]) + popcount(d ^ panel[word + 3, lane])
            out[lane] += first + second


@inlined
def _key(differing: int, ones: int, jaccard: bool) -> float:
    """`ones` counts those of both rows, so their union has (ones + differing) / 2."""
    return 2 * differing / max(ones + differing, 1) if jaccard else float(differing)


@in_place
def _fill_table(
    panels: np.ndarray,
    row_ones: np.ndarray,
    queries: np.ndarray,
    query_ones: np.ndarray,
    differing: np.ndarray,
    jaccard: bool,
    table: np.ndarray,
) -> None:
    for panel in range(len(panels)):
        for query in range(len(queries)):
            _count_differing(panels[panel], queries[query], differing)
            out = table[query, panel * _WIDTH :]
            for lane in range(_WIDTH):
                out[lane] = _key(
                    differing[lane], row_ones[panel, lane] + query_ones[query], jaccard
                )


@in_place
def _offer(
    panels: np.ndarray,
    row_ones: np.ndarray,
    queries: np.ndarray,
    query_ones: np.ndarray,
    differing: np.ndarray,
    jaccard: bool,
    row_indices: np.ndarray,
    best: TopK,
) -> None:
    keys, indices, counts = best
    for panel in range(len(panels)):
        ones = row_ones[panel]
        for query in range(len(queries)):
            _count_differing(panels[panel], queries[query], differing)
            # key ≤ worst, without a division: differing ≤ slope × ones + base.
            worst = min(keys[query, -1], 1.0 if jaccard else 1e18) * (1 + 1e-12)
            slope = worst / (2 - worst) if jaccard else 0.0
            base = slope * query_ones[query] if jaccard else worst
            hits = 0
            for lane in range(_WIDTH):
                hits += 1 if differing[lane] <= slope * ones[lane] + base else 0
            for lane in range(min(_WIDTH, len(row_indices) - panel * _WIDTH) if hits else 0):
                if differing[lane] <= slope * ones[lane] + base:
                    key = _key(differing[lane], ones[lane] + query_ones[query], jaccard)
                    index = row_indices[panel * _WIDTH + lane]
                    if before(key, index, keys[query, -1], indices[query, -1]):
                        replace_worst(keys[query], indices[query], counts[query], key, index)
                        counts[query] += 1
