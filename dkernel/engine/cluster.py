"""Doing planned work on a dask cluster, whose workers may die at any moment.

The scheduler computes lost results again, unless they came from scattered data: then it cancels
them. The data is then sent again, and what is left of the work is submitted anew.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from dkernel.engine.nodes import Call, Constant, Node, ancestors, is_held
from dkernel.engine.workers import await_workers, check_newcomers

if TYPE_CHECKING:
    from distributed import Client

#: Smaller constants travel in the graph, from which the scheduler can send them again.
_SCATTER_BYTES = 1 << 20
#: Rounds in a row that may end with lost data and no new result.
_ATTEMPTS = 16
#: Seconds without a result, after which workers that have joined are checked.
_PATIENCE = 2


def _size(value: Any) -> int:
    """As it would travel. Arrays are counted without being copied."""
    import cloudpickle

    buffers: list[Any] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(buffer.raw().nbytes for buffer in buffers)


def _scatter(client: Client, value: Any) -> Any:
    for attempt in range(1, _ATTEMPTS + 1):
        key = f"input-{uuid.uuid4().hex}"
        try:
            return client.scatter({key: value})[key]
        except (OSError, KeyError):  # The worker died before, while or just after it took the data.
            if attempt == _ATTEMPTS:
                raise
            time.sleep(0.05 * attempt)
            await_workers(client)


def _submit(client: Client, nodes: Sequence[Node], watch: bool = False) -> tuple[list, list]:
    """Futures for the nodes and, if `watch`, for every task on the way to them."""
    from dkernel.engine.graphs import Graph

    await_workers(client)
    needed = list(ancestors(nodes, client=client))
    absent = [node for node in needed if not is_held(node, client)]
    watched = [node.future for node in needed if watch and is_underway(node, client)]
    for node in absent:
        node.future = node.lineage = None
        if isinstance(node, Constant) and _size(node.value) > _SCATTER_BYTES:
            node.future = _scatter(client, node.value)
    # What is to be kept has a graph of its own, so that its lineage holds nothing else.
    if kept := [node for node in absent if node.kept]:
        graph = Graph(client)
        keys = [graph.key(node) for node in kept]
        futures = client.get(graph.flat(), keys, sync=False)
        lineage = graph.lineage()
        for node, future in zip(kept, futures, strict=True):
            node.future = future
            node.lineage = lineage
        watched += futures if watch else []
    if all(node.kept for node in nodes):
        return [node.future for node in nodes], watched
    graph = Graph(client)
    keys = [graph.key(node) for node in nodes]
    steps = [key for node, key in graph.keys.items() if watch and isinstance(node, Call)]
    futures, steps = client.get(graph.flat(), [keys, steps], sync=False)
    return futures, watched + steps


def is_underway(node: Node, client: Client) -> bool:
    return is_held(node, client) and not node.future.done()


def keep_on_cluster(client: Client, nodes: Sequence[Node]) -> None:
    """Start computing the nodes, and leave their values with the workers for later graphs."""
    for node in nodes:
        node.kept = True
    _submit(client, nodes)


def _as_finished(client: Client, futures: set) -> Iterator[Any]:
    """Each future leaves the set as it ends, so that the workers let go of what has been used."""
    from distributed import as_completed

    finishing = as_completed(futures, loop=client.loop)
    try:
        while futures:
            with finishing.thread_condition:
                ready = finishing.thread_condition.wait_for(finishing.has_ready, _PATIENCE)
            if ready:
                futures.remove(future := next(finishing))
                yield future
            else:  # A worker that cannot load a task may never say so.
                check_newcomers(client)
    finally:
        finishing.clear()


def _round(
    client: Client, waiting: dict[int, Node], consume: Callable, tick: Callable | None
) -> None:
    futures, watched = _submit(client, list(waiting.values()), watch=tick is not None)
    positions: dict[Any, list[int]] = {}
    for at, future in zip(waiting, futures, strict=True):
        positions.setdefault(future.key, []).append(at)
    kept = {node.future for node in ancestors(waiting.values(), client=client)}
    unfinished = {*futures, *watched}
    del futures, watched
    try:
        for future in _as_finished(client, unfinished):
            if tick:
                tick()
            for at in positions.get(future.key, ()):
                consume(at, future.result())
                del waiting[at]
    finally:  # After an error, the rest must not go on for as long as the traceback lives.
        for future in unfinished - kept:
            future.release()


def _forget_lost_data(client: Client, nodes: Sequence[Node]) -> None:
    """Data that was lost while it was being scattered is never reported as lost."""
    sent = [node for node in ancestors(nodes, client=client) if isinstance(node, Constant)]
    holders = client.who_has([node.future for node in sent if is_held(node, client)])
    for node in sent:
        if node.future is not None and not holders.get(node.future.key):
            node.future = None


def run_on_cluster(
    client: Client,
    batch: dict[int, Node],
    consume: Callable[[int, Any], None],
    tick: Callable | None,
) -> None:
    from distributed import KilledWorker

    waiting = dict(batch)
    failures = 0
    while left := len(waiting):
        try:
            _round(client, waiting, consume, tick)
        except CancelledError:
            failures = failures + 1 if len(waiting) == left else 1
            if failures == _ATTEMPTS or client.status != "running":
                raise
            time.sleep(0.05 * failures)
            _forget_lost_data(client, list(waiting.values()))
        except KilledWorker as error:
            error.add_note(
                "Workers most often die of too little memory: allow 1 GB a thread. If they were "
                "pre-empted, raise dask's distributed.scheduler.allowed-failures."
            )
            raise
