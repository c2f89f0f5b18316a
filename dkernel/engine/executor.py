"""Doing planned work: inline if it is small, and otherwise wherever dask is set to run."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from dkernel.engine import limits, rehearsal, threads
from dkernel.engine.cluster import run_on_cluster
from dkernel.engine.nodes import Call, External, Inline, Node, ancestors, evaluate, is_held
from dkernel.engine.progress import bar
from dkernel.linalg.blas import one_blas_thread
from dkernel.storage import StoredArray

if TYPE_CHECKING:
    from distributed import Client

#: A scheduler is given about this many tasks at a time.
_BATCH = 20_000
#: The most values that are made ahead of the one that is wanted.
MOST_AHEAD = 16

Consumer = Callable[[int, Any], None]

_staying: ContextVar[bool] = ContextVar("staying", default=False)
#: Slight stores, and the client whose workers have read each.
_seen_by: WeakKeyDictionary[StoredArray, str] = WeakKeyDictionary()


def _scheduler() -> Callable:
    import dask.threaded

    if threads.in_pool():
        return dask.get
    if "distributed" in sys.modules:
        from distributed import default_client
        from distributed.worker import thread_state

        if hasattr(thread_state, "execution_state"):  # in a task, where waiting could deadlock
            return dask.get
        if _staying.get():
            return dask.threaded.get
        with suppress(ValueError):
            if not dask.config.get("scheduler", None):
                return default_client().get
    # Asked without a setting, dask would import all of distributed to look for a client.
    return dask.base.get_scheduler() if dask.config.get("scheduler", None) else dask.threaded.get


def active_client() -> Client | None:
    """The dask client that work goes to, or None."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    owner = getattr(_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def worker_count() -> int:
    """The threads that work would now be shared among."""
    client = active_client()
    return max(sum(client.nthreads().values()), 1) if client else threads.thread_count()


@contextmanager
def run_locally() -> Iterator[None]:
    """Give work to this process's threads, if it would otherwise go to a cluster."""
    token = _staying.set(_staying.get() or active_client() is not None)
    try:
        yield
    finally:
        _staying.reset(token)


def needs_cluster(nodes: Sequence[Node], work: float = 0) -> bool:
    """Whether there is a cluster, and the nodes and so much further work are worth the trip."""
    if not (client := active_client()):
        return False
    for node in ancestors(nodes, client=client):
        if isinstance(node, External) or node.kept or _reads_for_workers(node, client):
            return True
        work += node.work if isinstance(node, Call) else 0
    return work >= limits.CLUSTER_WORK


def placed(nodes: Sequence[Node], work: float = 0) -> AbstractContextManager:
    """`run_locally`, unless the work `needs_cluster`."""
    return run_locally() if active_client() and not needs_cluster(nodes, work) else nullcontext()


def shares_memory() -> bool:
    """Whether tasks run in this process, and so can write into its arrays."""
    if "dask" not in sys.modules:
        return True
    import dask.threaded

    return _scheduler() in (dask.threaded.get, dask.get)


def run(nodes: Sequence[Node], consume: Consumer | None = None) -> list[Any]:
    """The nodes' values. If `consume` is given, it takes each (position, value) instead, in any
    order and from any thread, so that they need not all be in memory at once."""
    results: list[Any] = [None] * len(nodes)
    streaming = consume is not None
    consume = consume or results.__setitem__
    rehearsal.record(nodes)
    with placed(nodes), one_blas_thread():
        client = active_client()
        needed = list(ancestors(nodes, client=client))
        if not client and _runs_inline(needed):
            known: dict[Node, Any] = {}
            for position, node in enumerate(nodes):
                consume(position, evaluate(node, known))
            return results
        calls = [node for node in needed if isinstance(node, Call) and not _is_done(node, client)]
        name = max(calls, key=lambda call: call.work).name if calls else "read"
        with bar(name, len(calls)) as tick:
            for batch in _batches(nodes, client):
                if client:
                    run_on_cluster(client, batch, consume, tick)
                else:
                    _run_on_threads(batch, consume, streaming, tick)
    if client:
        stores = chain.from_iterable(map(_stores_read, needed))
        _seen_by.update((each, client.id) for each in stores if limits.is_slight(each.nbytes))
    return results


def run_ahead(calls: Iterable[Call]) -> Iterator[Any]:
    """The values of calls without inputs, in order, while this process's threads make the next."""
    calls = iter(calls)
    first = list(islice(calls, 2))
    alone = threads.in_pool() or threads.thread_limit() == 1
    if len(first) < 2 or alone or rehearsal.rehearsing():
        for call in chain(first, calls):
            rehearsal.record([call])
            yield evaluate(call, {})
        return
    count = threads.thread_count()
    pending: deque[Future] = deque()
    try:
        for call in chain(first, calls):
            pending.append(threads.pool(count).submit(evaluate, call, {}))
            if len(pending) > min(2 * count, MOST_AHEAD):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _runs_inline(needed: list[Node]) -> bool:
    """Whether some nodes, with all their ancestors, are too little work to be worth a graph."""
    if any(isinstance(node, External) for node in needed):
        return False
    work = [node.work for node in needed if isinstance(node, Call)]
    return len(work) == 1 or sum(work) < limits.INLINE_WORK


def _is_done(node: Node, client: Client | None) -> bool:
    return is_held(node, client) and node.future.done()


def _stores_read(node: Node) -> list[StoredArray]:
    """Those that workers could read too."""
    if not isinstance(node, Inline):
        return []
    parts = getattr(node.function, "__self__", None), *node.arguments
    return [part for part in parts if isinstance(part, StoredArray) and part.is_shared]


def _reads_for_workers(node: Node, client: Client) -> bool:
    """However small a store is, they read it first, so that a path they cannot see always fails."""
    return any(_seen_by.get(store) != client.id for store in _stores_read(node))


def _batches(nodes: Sequence[Node], client: Client | None) -> Iterator[dict[int, Node]]:
    batch: dict[int, Node] = {}
    seen: set[Node] = set()
    tasks = 0
    for position, node in enumerate(nodes):
        batch[position] = node
        needed = ancestors([node], seen, client)
        tasks += sum(isinstance(each, Call | External) for each in needed)
        if tasks >= _BATCH or position == len(nodes) - 1:
            yield batch
            batch = {}
            seen = set()
            tasks = 0


def _run_on_threads(
    batch: dict[int, Node], consume: Consumer, streaming: bool, tick: Callable | None
) -> None:
    import dask.threaded
    from dask.task_spec import Task, TaskRef

    from dkernel.engine.graphs import Graph, LocalGraph

    graph = LocalGraph() if shares_memory() else Graph()
    get = _scheduler()
    keys = [graph.key(node) for node in batch.values()]
    options: dict[str, Any] = {}
    if get is dask.threaded.get and not dask.config.get("pool", None):
        options["pool"] = threads.pool(threads.thread_count())
    if tick:
        counted = {key for node, key in graph.keys.items() if isinstance(node, Call)}
        options["callbacks"] = [(None, None, None, lambda key, *_: key in counted and tick(), None)]
    tasks = graph.flat()
    if streaming and shares_memory():  # each value is let go as soon as it is made
        outlets = [(f"deliver-{graph.token}", position) for position in batch]
        for outlet, key in zip(outlets, keys, strict=True):
            tasks[outlet] = Task(outlet, partial(consume, outlet[1]), TaskRef(key))
        get(tasks, outlets, **options)
    else:
        for position, value in zip(batch, get(tasks, keys, **options), strict=True):
            consume(position, value)
