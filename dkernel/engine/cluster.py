"""Doing planned work on a dask cluster, whose workers may die at any moment."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import as_completed

from dkernel.engine.graphs import Graph
from dkernel.engine.nodes import Call, Constant, Node, ancestors, contents, is_held

#: Smaller constants travel in the graph, from which the scheduler can send them again.
_SCATTER_BYTES = 1 << 20
#: Rounds in a row that may end with lost data and no new result.
_ATTEMPTS = 8


def _size(value: Any) -> int:
    from dask.sizeof import sizeof

    return sum(sizeof(part) for part in contents(value) if hasattr(part, "shape"))


def _scatter(client: Any, nodes: Iterable[Node]) -> None:
    for node in ancestors(nodes):
        if not isinstance(node, Constant):
            continue
        if not (is_held(node) and node.future.client is client and node.future.status != "lost"):
            large = _size(node.value) > _SCATTER_BYTES
            node.future = client.scatter([node.value], hash=False)[0] if large else None


def _submit(client: Any, nodes: Sequence[Node], watch: bool = False) -> tuple[list, list]:
    """Futures for the nodes and, if `watch`, for every task on the way to them."""
    _scatter(client, nodes)
    graph = Graph(client, scattered=True)
    keys = [graph.key(node) for node in nodes]
    watched = [key for node, key in graph.keys.items() if watch and isinstance(node, Call)]
    return client.get(graph.flat(), [keys, watched], sync=False)


def keep_on_cluster(client: Any, nodes: Sequence[Node]) -> None:
    """Start computing the nodes, and leave their values with the workers for later graphs."""
    missing = [node for node in nodes if not (is_held(node) and node.future.client is client)]
    for node in missing:
        node.future = None
    if missing:
        for node, future in zip(missing, _submit(client, missing)[0], strict=True):
            node.future = future


def run_on_cluster(
    client: Any, batch: dict[int, Node], consume: Callable[[int, Any], None], tick: Callable | None
) -> None:
    """Scattered data dies with its worker. It is then sent again, and what is left is rerun."""
    waiting, failures = dict(batch), 0
    while waiting:
        try:
            futures, watched = _submit(client, list(waiting.values()), watch=tick is not None)
            positions = {future.key: at for at, future in zip(waiting, futures, strict=True)}
            finishing = as_completed({*futures, *watched}, loop=client.loop)
            del futures, watched  # so that the workers let go of each result once it is used
            for future in finishing:
                if tick:
                    tick()
                if future.key in positions:
                    consume(positions[future.key], future.result())
                    del waiting[positions[future.key]]
                    failures = 0
        except CancelledError:
            failures += 1
            if failures == _ATTEMPTS or client.status != "running":
                raise
