"""The one plan for all pairs of a query and a reference row.

Queries are cut into strips, and reference rows into groups of blocks. A `Reduction` folds a
group's blocks into a state for each strip, and each strip's states are merged in a fixed order.
A task takes some strips and some groups. It streams the blocks past the strips, from a
`BlockSource` that computes or reads them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

import numpy as np

from dkernel.engine import limits, rehearsal
from dkernel.engine.blocks import Block, BlockSource, Feed
from dkernel.engine.executor import Consumer, active_client, run
from dkernel.engine.limits import Span, spans
from dkernel.engine.nodes import Call, Constant, Inline, Node, PairwiseMerge, merge_down, merge_tree
from dkernel.engine.partition import part_count, run_length, task_count
from dkernel.engine.passes import stand_in
from dkernel.engine.readers import Reader, join
from dkernel.engine.rows import ComputedRows, Rows, bytes_per_row, provenance
from dkernel.errors import InputError

#: Strips are multiples of the first, and the tiles of a triangle of the second. Every SIMD panel
#: divides both.
STRIP_GRAIN, TILE_GRAIN = 48, 384
#: The most tiles along the side of a triangle.
_MOST_TILES = 128
#: The states that one task merges. They are small beside the work that made them.
_FAN_IN = 16


class Reduction:
    """What to make of all the reference rows, for each query. Subclasses are frozen dataclasses.

    A state belongs to one strip of queries. It may travel between workers.
    """

    #: Zero if a query's result does not depend on which others share its strip. Otherwise strips
    #: are cut by the data's shape alone, and this is the fewest rows that they work well with.
    strip_rows = 0

    def prepare(self, strip: Block) -> Any:
        """A strip in the form that the other methods take."""
        return strip

    def start(self, strip: Any) -> Any:
        """The state of a strip that has met no block."""
        raise NotImplementedError

    def needs(self, state: Any, strip: Any, rows: Span) -> bool:
        """Whether those rows could change the state. A block that no strip needs is not read."""
        return True

    def update(self, state: Any, strip: Any, block: Any) -> Any:
        """The state once the strip has met a further block. It may change the one given."""
        raise NotImplementedError

    def mirror(self, strip: Any, block: Any) -> tuple[Any, Any]:
        """For symmetric work: new states of the strip and of the block's rows, from one meeting."""
        raise NotImplementedError

    def diagonal(self, strip: Any, block: Any) -> Any:
        """For symmetric work: a new state of a strip that meets its own rows."""
        return self.update(self.start(strip), strip, block)

    def merge(self, first: Any, second: Any) -> Any:
        """Combine the states from earlier and later blocks, changing neither."""
        raise NotImplementedError

    def finish(self, state: Any) -> tuple[Any, ...]:
        """A block of each result. It may use the state up."""
        return state


@dataclass(frozen=True)
class Tiling:
    """The rows of queries in a strip and in a task, and of references in a group and in a task."""

    strip: int
    task_strips: int
    group: int
    task_groups: int
    #: Whether each pair is met once, on or above the diagonal.
    mirrored: bool = False


def _strips(reduction: Reduction, readers: list[Reader], cut: Sequence[Span]) -> list[Any]:
    blocks = (Block(span[0], [reader.read(*span) for reader in readers]) for span in cut)
    return [reduction.prepare(block) for block in blocks]


def _sweep(
    reduction: Reduction,
    readers: list[Reader],
    cut: Sequence[Span],
    feed: Feed,
    groups: Sequence[Span],
    block_rows: int,
) -> list[Any]:
    """Each strip's state after some groups."""
    strips = _strips(reduction, readers, cut)
    totals = [PairwiseMerge(reduction.merge) for _ in strips]
    for group in groups:
        states = [reduction.start(strip) for strip in strips]
        for span in spans(*group, block_rows):
            block = None  # The last one goes before the next is made.
            for at, strip in enumerate(strips):
                if reduction.needs(states[at], strip, span):
                    block = feed(span) if block is None else block
                    states[at] = reduction.update(states[at], strip, block)
        for total, state in zip(totals, states, strict=True):
            total.add(state)
    return [total.result() for total in totals]


def _sweep_mirrored(
    reduction: Reduction,
    readers: list[Reader],
    cut: Sequence[Span],
    feed: Feed,
    groups: Sequence[Span],
    block_rows: int,
) -> tuple[list[Any], list[Any]]:
    """The states of the strips and of the groups' own rows. On the diagonal those are the same."""
    strips = dict(zip(cut, _strips(reduction, readers, cut), strict=True))
    totals = {span: PairwiseMerge(reduction.merge) for span in {*cut, *groups}}
    for columns in groups:
        block = feed(columns)
        for rows, strip in strips.items():
            if rows == columns:
                totals[rows].add(reduction.diagonal(strip, block))
            elif rows < columns:
                own, other = reduction.mirror(strip, block)
                totals[rows].add(own)
                totals[columns].add(other)
    states = {span: total.result() for span, total in totals.items()}
    return [states[span] for span in cut], [states[span] for span in groups]


def _merge_each(reduction: Reduction, first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(reduction.merge, first, second))


def _finish(reduction: Reduction, parts: list[list[Any]]) -> tuple[Any, ...]:
    states = merge_tree(partial(_merge_each, reduction), parts)
    return tuple(map(join, zip(*map(reduction.finish, states), strict=True)))


def _triangle(source: BlockSource, work: float) -> Tiling | None:
    """Square tiles, unless there would be too many."""
    parts = max(part_count(work / 2), limits.task_count(work))  # Each tile has two states to merge.
    across = 1 if parts == 1 else 2 * math.ceil(math.sqrt(max(parts, 8) / 2))
    side = min(math.ceil(source.count / across / TILE_GRAIN), source.block // TILE_GRAIN or 1)
    side = source.block if source.kept else side * TILE_GRAIN
    if source.count > _MOST_TILES * side:
        return None
    # Tasks on the diagonal are half the size, so it takes twice as many to even the load.
    tasks_across = math.sqrt(4 * task_count(work))
    most = max(source.block / side, 1)
    task = side * run_length(source.count // side or 1, math.ceil(tasks_across), most)
    return Tiling(side, task, side, task, mirrored=True)


def _strip_count(tasks: int, blocks: int, source: BlockSource, work: float) -> int:
    """Each task reads and prepares streamed blocks anew, which must stay a small share of it."""
    wanted = max(math.ceil(tasks / blocks), min(tasks, int(work / (32 * source.reading + 1))))
    return min(wanted, max(1, limits.MOST_PARTS // source.fewest_groups))


def _most_queries(count: int, source: BlockSource, query_bytes: int) -> int:
    """That a task can hold. It holds more where that spares a scheduler a great many tasks."""
    most = max(limits.TASK_BYTES // query_bytes, 1)
    if count * source.fewest_groups <= most * limits.MOST_PARTS or not active_client():
        return most
    most *= limits.LARGEST_TASK
    tasks = math.ceil(count / most) * source.fewest_groups
    if tasks > 2 * limits.MOST_PARTS and source.fewest_groups > 1:
        raise InputError(
            f"Comparing so many rows with points that the workers hold would take over {tasks:,} "
            "tasks. Write those points with dkernel.to_zarr and pass the path, so that each task "
            "can read them for itself."
        )
    return most


def _rectangle(
    count: int, source: BlockSource, work: float, query_bytes: int, strip_rows: int
) -> Tiling:
    """Strips first. Where they are too few, the references are shared out as well."""
    total = work + source.reading
    blocks = math.ceil(source.count / source.block)
    parts = part_count(total)
    tasks = task_count(total)

    strips = _strip_count(parts, blocks, source, work)
    if strip_rows:
        coarse = _strip_count(limits.task_count(total), blocks, source, work)
        strips = max(coarse, min(strips, limits.power_of_two_below(count / strip_rows)))
    strips = max(strips, math.ceil(count * query_bytes / limits.TASK_BYTES))
    grain = STRIP_GRAIN if STRIP_GRAIN * query_bytes <= limits.TASK_BYTES else 1
    strip = grain * math.ceil(count / strips / grain)
    strips = math.ceil(count / strip)
    most = _most_queries(count, source, query_bytes) / strip
    task_strips = strip * run_length(strips, _strip_count(tasks, blocks, source, work), most)

    task_rows = math.ceil(count / task_strips)
    most = source.most_blocks(task_rows)
    group = min(math.ceil(blocks / max(1, round(parts / strips))), most)
    task_groups = group * run_length(blocks / group, max(1, round(tasks / task_rows)), most / group)
    return Tiling(strip, task_strips, group * source.block, task_groups * source.block)


def _plan(
    name: str,
    reduction: Reduction,
    queries: Sequence[Rows],
    source: BlockSource,
    work: float,
    state: int,
    symmetric: bool,
) -> tuple[Tiling, list[Node]]:
    """The tiling, and a node for the finished result of each task's strips."""
    count = len(queries[0])
    work += sum(rows.work for rows in queries)
    query_bytes = max(state + sum(rows.held for rows in queries), 1)
    tiling = None
    if height := source.cell_rows:
        mirrored = symmetric and height == source.block
        tiling = Tiling(height, height, source.block, source.block, mirrored)
    elif symmetric and count * state <= limits.TASK_BYTES // 2:  # All states may be held at once.
        tiling = _triangle(source, count * work / 2)
    tiling = tiling or _rectangle(count, source, count * work, query_bytes, reduction.strip_rows)

    shared = Constant(reduction)
    sweep = _sweep_mirrored if tiling.mirrored else _sweep
    strip = tiling.strip if tiling.mirrored or reduction.strip_rows else tiling.task_strips
    across = spans(0, source.count, tiling.task_groups)
    groups = {columns: tuple(spans(*columns, tiling.group)) for columns in across}
    feeds = source.feeds(across)
    parts: dict[Span, list[Node]] = {rows: [] for rows in spans(0, count, tiling.task_strips)}
    for rows in parts:
        readers = [
            each.window(*rows, shared=not (symmetric or source.cell_rows)) for each in queries
        ]
        cut = tuple(spans(*rows, strip))
        height = rows[1] - rows[0]
        for columns in across:
            if tiling.mirrored and columns < rows:
                continue
            arguments = shared, readers, cut, feeds(rows, columns), groups[columns], source.block
            share = (columns[1] - columns[0]) / source.count
            task = Call(
                name,
                sweep,
                *arguments,
                work=(work * height + source.reading) * share,
                nbytes=height * query_bytes + source.block_bytes,
            )
            parts[rows].append(Inline(getitem, task, 0) if tiling.mirrored else task)
            if tiling.mirrored and columns != rows:
                parts[columns].append(Inline(getitem, task, 1))
    return tiling, [_finished(name, shared, each) for each in parts.values()]


def _finished(name: str, reduction: Node, parts: list[Node]) -> Node:
    if len(parts) == 1 and isinstance(task := parts[0], Call):
        whole: list[Node] = [Inline(task.function, *task.arguments)]
        return Call(name, _finish, reduction, whole, work=task.work, nbytes=task.nbytes)
    parts = merge_down(name, Inline(partial, _merge_each, reduction), parts, _FAN_IN)
    return Call(f"{name}-finish", _finish, reduction, parts)


def all_pairs(
    name: str,
    reduction: Reduction,
    queries: Sequence[Rows],
    source: BlockSource,
    likes: Sequence[np.ndarray],
    work: float,
    state: int = 0,
    symmetric: bool = False,
) -> list[Rows]:
    """A reduction's results, with a row for each query. Nothing is computed until they are read.

    Parameters
    ----------
    queries
        The points, and whatever travels with them.
    likes
        The type and trailing shape of each result.
    work, state
        The multiply-adds that a query costs in all, and its bytes besides the results.
    symmetric
        The queries are the reference rows, and the reduction can `mirror`.
    """
    state += bytes_per_row(*likes)
    tiling, nodes = _plan(name, reduction, queries, source, work, state, symmetric)
    results: list[Rows] = [
        ComputedRows(
            like,
            len(queries[0]),
            tiling.task_strips,
            nodes,
            member,
            part=tiling.strip,
            recipe=(reduction, tuple(queries), source.recipe, member),
            **provenance(*queries, *source.inputs),
        )
        for member, like in enumerate(likes)
    ]
    if rehearsal.rehearsing() and len(queries[0]) * work > limits.CLUSTER_WORK:
        with rehearsal.instead_of(nodes):
            return list(map(stand_in, results, _first_tile(name, reduction, queries, source)))
    return results


def _first_tile(
    name: str, reduction: Reduction, queries: Sequence[Rows], source: BlockSource
) -> tuple[Any, ...]:
    """The results of a few queries against one block."""
    rows = 0, min(source.cell_rows or TILE_GRAIN, len(queries[0]))
    columns = 0, min(source.block, source.count)
    readers = [each.window(*rows) for each in queries]
    feed = source.feeds([columns])(rows, columns)
    task = Call(name, _sweep, reduction, readers, (rows,), feed, (columns,), source.block)
    return run([_finished(name, Constant(reduction), [task])])[0]


def run_pairs(
    name: str,
    reduction: Reduction,
    queries: Sequence[Rows],
    source: BlockSource,
    work: float,
    state: int,
    consume: Consumer,
) -> None:
    """`all_pairs` for results of unknown size, which go to `consume` with their strip's number."""
    _, nodes = _plan(name, reduction, queries, source, work, state, symmetric=False)
    rehearsal.end_before(nodes)
    run(nodes, consume)
