"""All pairs within a distance as one long list, which need not fit in memory."""

import numpy as np

from dkernel.engine import limits
from dkernel.engine.joined import JoinedRows
from dkernel.engine.passes import take
from dkernel.engine.persist import persist
from dkernel.engine.rows import ArrayRows, Rows, StoredRows
from dkernel.engine.spool import Spool, require_disk
from dkernel.neighbors.radius import Within, checked_radius, gather, typical_size
from dkernel.neighbors.search import Searcher

#: Of a pair in the list, and at the worst moment while it is found.
_PAIR_BYTES = 24
_WORKING_BYTES = 64
#: Queries that are tried first, to see whether the list can fit on the disk.
_TRIALS = 16, 256


def _spooled(values: np.ndarray) -> Rows:
    spool = Spool(values.shape, values.dtype)
    spool[0 : len(values)] = values
    return StoredRows(spool.finish())


def pairs_within(searcher: Searcher, queries: Rows | None, radius: float) -> list[Rows]:
    """Each pair's query, reference row and distance, in order of query and then of distance.

    Without queries, each pair of rows is listed once, under the earlier. Exact copies are pairs.
    """
    radius = checked_radius(searcher.metric, radius)
    points = persist(searcher.queries(queries))
    for tried in _TRIALS:
        typical = typical_size(searcher, points, radius, [], tried) / (2 if queries is None else 1)
        remedy = "Use a smaller radius, or set TMPDIR to a larger disk."
        require_disk(typical * len(points) * _PAIR_BYTES, "The pairs within that radius", remedy)
    most = 4 * limits.TASK_BYTES // _WORKING_BYTES
    longest = max(1, 2 * limits.TASK_BYTES // (points.held + 32))
    size = int(np.clip(most / 2 / max(typical, 1), 1, longest))
    parts: list[list[Rows]] = []
    start = total = 0
    while start < len(points):
        positions = np.arange(start, min(start + size, len(points)))
        search = Within(
            searcher.metric,
            radius,
            "earlier" if queries is None else None,
            most if size > 1 else None,
        )
        lists = gather(
            searcher, search, [ArrayRows(take(points, positions)), ArrayRows(positions)], typical
        )
        if lists is None:  # these queries have far more pairs than most
            size = max(1, size // 4)
            continue
        start += len(positions)
        if found := len(lists.indices):
            total += found
            hold = ArrayRows if total * _PAIR_BYTES <= limits.KEPT_BYTES else _spooled
            columns = np.repeat(positions, np.diff(lists.starts)), lists.indices, lists.distances
            parts.append([hold(column) for column in columns])
        if found < most / 4:
            size = min(2 * size, longest)
    if not parts:
        return [ArrayRows(np.empty(0, dtype)) for dtype in (np.int64, np.int64, np.float64)]
    return [JoinedRows(column) for column in zip(*parts, strict=True)]
