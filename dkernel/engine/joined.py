"""Rows that follow one another."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from dkernel.engine.nodes import Inline, Node
from dkernel.engine.readers import Array, Reader, join
from dkernel.engine.rows import Rows, provenance


class _JoinedReader(Reader):
    """The i-th reader's rows are `edges[i]` to `edges[i + 1]`."""

    def __init__(self, edges: Sequence[int], readers: Sequence[Reader], dtype: np.dtype) -> None:
        self.parts = list(zip(readers, edges, edges[1:], strict=False))
        self.dtype = dtype

    def read(self, start: int, stop: int) -> Array:
        blocks = [
            reader.read(max(start, first) - first, min(stop, end) - first)
            for reader, first, end in self.parts
            if first < stop and start < end
        ]
        return join(blocks).astype(self.dtype, copy=False)

    def take(self, rows: np.ndarray) -> Array:
        groups = [
            (reader, rows[(first <= rows) & (rows < end)] - first)
            for reader, first, end in self.parts
        ]
        return join([reader.take(own) for reader, own in groups if len(own)]).astype(
            self.dtype, copy=False
        )


class JoinedRows(Rows):
    """Parts of one trailing shape, none of them empty, in the type that holds them all."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self.parts: tuple[Rows, ...] = tuple(
            inner
            for part in parts
            for inner in (part.parts if isinstance(part, JoinedRows) else [part])
        )
        self.edges = [0, *accumulate(map(len, self.parts))]
        super().__init__(
            (self.edges[-1], *parts[0].shape[1:]),
            np.result_type(*(part.dtype for part in parts)),
            width=sum(len(part) * part.width for part in parts) // self.edges[-1],
            sparse=parts[0].sparse,
            cheap=all(part.cheap for part in parts),
            streams=all(part.streams for part in parts),
            checked=all(part.checked for part in parts),
            recipe=("joined", self.parts),
            **provenance(*parts),
        )

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        first = bisect_right(self.edges, start) - 1
        last = bisect_right(self.edges, stop - 1)
        readers = [
            part.window(max(start - edge, 0), min(stop - edge, len(part)), shared)
            for part, edge in zip(self.parts[first:last], self.edges[first:], strict=False)
        ]
        return Inline(_JoinedReader, tuple(self.edges[first : last + 1]), readers, self.dtype)
