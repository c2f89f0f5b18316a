"""The plan for all pairs of a query and a reference row.

A task takes a strip of queries and streams reference blocks past it. Where strips are too few to
keep the workers busy, the references are shared out as well, and the partial results merged.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.engine.executor import active_client
from dkernel.engine.nodes import Call, Constant, Inline, Node, evaluate, merged
from dkernel.engine.persist import keep_values, persist
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ArrayRows, ComputedRows, Rows, bytes_per_row, is_trifle
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread

#: Pairs of a strip and a group of blocks, beyond which both grow to this many times the usual.
_MOST_PARTS, _LARGEST_GROUP = 1 << 15, 4


class PairJob:
    """A reduction over reference rows, for each query. Subclasses are frozen dataclasses."""

    def sweep(self, start: int, queries: list[Any], blocks: Iterable[Any]) -> Any:
        """The partial result of some prepared blocks, for the queries from row `start` on."""
        raise NotImplementedError

    def merge(self, first: Any, second: Any) -> Any:
        """Combine partial results from earlier and later blocks, changing neither."""
        raise NotImplementedError

    def finish(self, partial: Any) -> tuple[np.ndarray, ...]:
        """The blocks of the results. It may use the partial result up."""
        return partial


def as_read(start: int, *blocks: Any) -> list[Any]:
    return list(blocks)


def _prepare(prepare: Callable, readers: list[Reader], start: int, stop: int) -> Any:
    return prepare(start, *(reader.read(start, stop) for reader in readers))


def _stream(prepare: Callable, readers: list[Reader], *window: int) -> Iterator[Any]:
    return (_prepare(prepare, readers, *span) for span in limits.spans(*window))


class References:
    """The reference side: points and whatever travels with them, prepared a block at a time.

    Parameters
    ----------
    prepare
        Takes a block's first row and the block of each input, and gives what `PairJob.sweep` needs.
    block
        Rows in a block, if not the engine's choice.
    work
        The multiply-adds that `prepare` spends on a row.
    """

    def __init__(
        self, inputs: Sequence[Rows], prepare: Callable = as_read, block: int = 0, work: float = 0
    ) -> None:
        self.inputs, self.prepare = tuple(inputs), prepare
        self.block = block or limits.block_rows(sum(rows.width for rows in inputs))
        self.count = len(inputs[0])
        self.work = work + sum(rows.work for rows in inputs)
        self.nbytes = size = sum(rows.nbytes for rows in inputs)
        # An index takes up to twice its rows again, and an array "in memory" may be a memmap.
        fits = size <= limits.KEPT_BYTES or (not inputs[0].lazy and 3 * size < limits.free_memory())
        #: Whether blocks are prepared once and kept, rather than by each task that streams them.
        self.kept = prepare is not as_read and fits
        self._prepared: dict[Any, list[Node]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": {}}

    @property
    def recipe(self) -> Any:
        return self.inputs, self.prepare

    @property
    def fewest_groups(self) -> int:
        """On a cluster, a task holds all its blocks at once unless it reads them from a store."""
        held = sum(rows.nbytes for rows in self.inputs if not rows.streams)
        return max(1, -(-held // (_LARGEST_GROUP * limits.TASK_BYTES)))

    def prepared(self) -> list[Node]:
        """A node for each prepared block, if they are `kept`."""
        place = getattr(active_client(), "id", None)
        if place not in self._prepared:
            prepare = Constant(self.prepare)
            # A dask input may be the queries too, and is computed only once.
            inputs = [
                persist(rows) if rows.lazy and not rows.streams else rows for rows in self.inputs
            ]
            calls: list[Node] = []
            for start, stop in limits.spans(0, self.count, self.block):
                readers = [rows.window(start, stop) for rows in inputs]
                work = self.work * (stop - start)
                calls.append(Call("index", _prepare, prepare, readers, start, stop, work=work))
            self._prepared = {place: keep_values(calls)}
        return self._prepared[place]

    def feeds(self, groups: int, strips: int = 1) -> list[Any]:
        """For each of at least `groups` groups of blocks, if there are as many: their iterator."""
        inputs = self.inputs if self.kept else [persist(rows) for rows in self.inputs]
        per_group = -(-self.count // (self.block * groups))
        streamed = not self.kept and all(rows.streams for rows in inputs)
        if active_client() and not streamed and self.nbytes > limits.KEPT_BYTES:
            # The worker has to hold all of a task's blocks before the task starts.
            block_bytes = self.block * sum(rows.row_bytes for rows in inputs)
            # It holds more of them where that spares the scheduler a great many tasks.
            spare = block_bytes * -(-self.count * strips // (self.block * _MOST_PARTS))
            held = min(max(spare, limits.TASK_BYTES), _LARGEST_GROUP * limits.TASK_BYTES)
            per_group = min(per_group, max(1, held // block_bytes))
        if self.kept:
            blocks = self.prepared()
            return [blocks[at : at + per_group] for at in range(0, len(blocks), per_group)]
        prepare = Constant(self.prepare)
        return [
            Inline(
                _stream, prepare, [rows.window(*span, False) for rows in inputs], *span, self.block
            )
            for span in limits.spans(0, self.count, self.block * per_group)
        ]


def _sweep(job: PairJob, readers: list[Reader], start: int, stop: int, blocks: Iterable) -> Any:
    return job.sweep(start, [reader.read(start, stop) for reader in readers], blocks)


def _sweep_all(job: PairJob, *arguments: Any) -> Any:
    return job.finish(_sweep(job, *arguments))


def _finish(job: PairJob, partial: Any) -> Any:
    return job.finish(partial)


def _require_plannable(parts: int, references: References) -> None:
    if parts > 2 * _MOST_PARTS and references.fewest_groups > 1:
        raise InputError(
            f"Comparing so many rows with {limits.readable_size(references.nbytes)} that the "
            f"workers hold would take over {parts:,} tasks. Write those points with "
            "dkernel.to_zarr and pass the path, so that each task can read them for itself."
        )


def strips(
    name: str,
    job: PairJob,
    queries: Sequence[Rows],
    references: References,
    work: float,
    state: int = 0,
    grain: int = 48,
) -> tuple[int, list[Node]]:
    """The rows in a strip of queries, and a node for each strip's finished result.

    A query costs `work` multiply-adds in all, and `state` bytes while it is swept. Every strip
    but the last has a multiple of `grain` rows.
    """
    count, blocks = len(queries[0]), -(-references.count // references.block)
    reading = 0 if references.kept else references.work * references.count
    work += sum(rows.work for rows in queries)
    tasks = limits.task_count(count * work + reading)
    # Each strip reads and prepares streamed blocks anew, which must stay a small part of its work.
    wanted = max(-(-tasks // blocks), min(tasks, int(count * work / (32 * reading + 1))))
    wanted = min(wanted, max(1, _MOST_PARTS // references.fewest_groups))
    most = limits.TASK_BYTES // (state + sum(rows.held for rows in queries))
    if count * references.fewest_groups > most * _MOST_PARTS and active_client():
        most *= _LARGEST_GROUP
        _require_plannable(-(-count // max(most, 1)) * references.fewest_groups, references)
    wanted = max(wanted, -(-count // max(most, 1)))
    size = -(-count // (wanted * grain)) * grain if most >= grain else max(most, 1)
    spans = limits.spans(0, count, size)
    feeds, shared = references.feeds(max(1, round(tasks / len(spans))), len(spans)), Constant(job)
    nodes: list[Node] = []
    for start, stop in spans:
        strip = shared, [rows.window(start, stop) for rows in queries], start, stop
        cost = (work * (stop - start) + reading) / len(feeds)
        if len(feeds) == 1:
            nodes.append(Call(name, _sweep_all, *strip, feeds[0], work=cost))
        else:
            parts = [Call(name, _sweep, *strip, feed, work=cost) for feed in feeds]
            total = merged(name, Inline(getattr, shared, "merge"), parts)
            nodes.append(Call(f"{name}-finish", _finish, shared, total))
    return size, nodes


def all_pairs(
    name: str,
    job: PairJob,
    queries: Sequence[Rows],
    references: References,
    likes: Sequence[np.ndarray],
    work: float,
    state: int = 0,
    grain: int = 48,
) -> list[Rows]:
    """The job's results, one for each of `likes`, with a row for each query. See `strips`."""
    if references.kept and not queries[0].lazy and is_trifle(queries, work):
        blocks = references.prepared()
        if all(isinstance(block, Constant) for block in blocks):
            with one_blas_thread():
                partial = job.sweep(0, [rows.array for rows in queries], evaluate(blocks, {}))
                made = zip(job.finish(partial), likes, strict=True)
            return [ArrayRows(np.ascontiguousarray(block, like.dtype)) for block, like in made]
    state += bytes_per_row(*likes)
    size, nodes = strips(name, job, queries, references, work, state, grain)
    results: list[Rows] = []
    for member, like in enumerate(likes):
        rows = ComputedRows(like, len(queries[0]), size, nodes, member)
        rows.inherit([*queries, *references.inputs])
        rows.lazy, rows.recipe = queries[0].lazy, (job, tuple(queries), references.recipe, member)
        results.append(rows)
    return results
