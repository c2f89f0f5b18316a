"""Reading the arrays that dkernel wrote, straight from their bytes and with every byte checked."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import tee

import numpy as np

from dkernel.errors import StoreError
from dkernel.storage import shards
from dkernel.storage.arrays import Positions, StoredArray, indexer, runs, split_by_cell
from dkernel.storage.files import Document, Range, Source, replaced, unreachable
from dkernel.storage.layout import TEXT, Index, Layout
from dkernel.storage.manifest import ROOT, Manifest

# Bytes to fetch, their chunk, and the part of the result that they fill (None for a footer).
_Step = tuple[Range, Index, tuple[slice, slice] | None]


class NativeArray(StoredArray):
    """An array of a dkernel store."""

    def __init__(self, files: Source, manifest: Manifest, layout: Layout) -> None:
        super().__init__(files)
        self._layout = layout
        self._attrs: Document | None = manifest.attrs
        self.shape = layout.shape
        self.dtype = layout.dtype
        self.chunks = layout.chunks
        self.inner_chunks = (layout.strip, *layout.chunks[1:])
        self.kind = manifest.kind
        self.fingerprint = manifest.fingerprint

    @property
    def attrs(self) -> Document:
        if self._attrs is None:
            self._attrs = self._manifest().attrs
        return self._attrs

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_attrs": None}

    def _select(self, rows: Positions, columns: Positions) -> np.ndarray:
        layout = self._layout
        out = np.empty((len(rows), len(columns)), self.dtype)
        if self.dtype == TEXT:
            self._fill_with_text(out, rows, columns)
            return out
        size = shards.strip_bytes(layout)
        steps, ahead = tee(self._steps(rows, columns))
        fetched = self._files.fetch(step[0] for step in ahead)
        for ((_, start, stop), index, part), data in zip(steps, fetched, strict=True):
            if part is None:
                if data.tobytes() != shards.footer(layout, index, layout.extent(index), start):
                    raise self._failure(index)
                continue
            if len(data) != stop - start or not shards.checksums_match(data, size):
                raise self._failure(index)
            top = index[0] * layout.chunks[0] + start // size * layout.strip
            down = indexer(rows[part[0]], top)
            across = indexer(columns[part[1]], (*index, 0)[1] * layout.width)
            _copy(shards.strips_of(layout, data), down, across, out[part])
        return out

    def _steps(self, rows: Positions, columns: Positions) -> Iterator[_Step]:
        layout = self._layout
        size = shards.strip_bytes(layout)
        batch = -(-self._files.batch_bytes // size) * layout.strip
        column_cells = split_by_cell(columns, layout.width)
        for row, held in split_by_cell(rows, layout.chunks[0]):
            parts = []
            for first, last, part in _batches(rows[held], row * layout.chunks[0], batch, layout):
                down = slice(held.start + part.start, held.start + part.stop)
                parts.append((first * size, (last + 1) * size, down))
            for column, across in column_cells:
                index = (row, column)[: self.ndim]
                key = layout.key(index)
                body = shards.body_bytes(layout, layout.extent(index)[0])
                for start, stop, down in parts:
                    yield (key, start, stop), index, (down, across)
                yield (key, body, body + shards.footer_bytes(layout)), index, None

    def _fill_with_text(self, out: np.ndarray, rows: Positions, columns: Positions) -> None:
        layout = self._layout
        for row, down in split_by_cell(rows, layout.strip):
            for column, across in split_by_cell(columns, layout.width):
                index = (row, column)[: self.ndim]
                text = shards.decode_text(layout, index, self._files.get(layout.key(index)))
                if text is None:
                    raise self._failure(index)
                out[down, across] = text[
                    indexer(rows[down], row * layout.strip),
                    indexer(columns[across], column * layout.width),
                ]

    def _manifest(self) -> Manifest:
        """The store's manifest as it is now, if it still has this array."""
        manifest = Manifest.read(self._files)
        if manifest is None and self._files.get(ROOT) is None:
            raise unreachable(self.place)
        if manifest is None or self._layout not in manifest.layouts.values():
            raise replaced(self.place)
        return manifest

    def _failure(self, index: Index) -> StoreError:
        self._manifest()
        return StoreError(
            f"{self.place} is damaged: chunk {self._layout.key(index)} is missing, cut short or "
            "altered. Run the job that wrote it again, which mends it, or restore it from a copy."
        )


def _batches(
    rows: Positions, top: int, batch: int, layout: Layout
) -> Iterator[tuple[int, int, slice]]:
    """Runs of consecutive strips in one chunk: the first, the last, and the rows that they hold."""
    if isinstance(rows, range):
        inside: Positions = range(rows.start - top, rows.stop - top)
        parts = [part for _, part in split_by_cell(inside, batch)]
    else:
        inside = rows - top
        parts = runs((np.diff(inside // layout.strip) > 1) | (np.diff(inside // batch) > 0))
    for part in parts:
        first = int(inside[part.start])
        last = int(inside[part.stop - 1])
        yield first // layout.strip, last // layout.strip, part


def _copy(
    strips: np.ndarray, rows: slice | np.ndarray, columns: slice | np.ndarray, out: np.ndarray
) -> None:
    """Copy rows, counted from the top of the first strip, without joining the strips first."""
    height = strips.shape[1]
    strips = strips[:, :, columns]
    if not isinstance(rows, slice):
        out[:] = strips[rows // height, rows % height]
    elif len(strips) == 1:
        out[:] = strips[0, rows]
    else:
        head = height - rows.start
        whole = len(strips) - 2
        end = head + whole * height
        out[:head] = strips[0, rows.start :]
        out[head:end].reshape(whole, height, out.shape[1])[:] = strips[1:-1]
        out[end:] = strips[-1, : len(out) - end]
